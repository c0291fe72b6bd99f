"""An administrator's work on queues: making them, binding them, and moving mail between them."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

import pika
from pika.exceptions import AMQPError, ChannelClosedByBroker
from pika.spec import NOT_FOUND, PRECONDITION_FAILED

from parlons.errors import UsageError

from .address import Broker
from .topology import Topology, queue_kind

_AT_ONCE = 32
"""Channels that bind side by side: the broker syncs once for all the changes that are waiting."""
_BATCH = 100
_PATIENCE = 60

Route = Callable[[str], Iterable[tuple[str, str]]]
"""From a body's routing key to each queue that it moves to, with its key there."""


class Load(NamedTuple):
    bodies: int
    """Those that no one has in hand."""
    readers: int


class Queues:
    """Every method blocks."""

    def __init__(self, connection: pika.Connection, topology: Topology, replicated: bool) -> None:
        self.topology = topology
        self.replicated = replicated
        self._connection = connection
        self.channel = connection.channel()
        self._sender: tuple[Any, SimpleQueue[Any]] | None = None
        self._sent = 0

    def attempt(self, refusal: int, method: str, *args: Any, **options: Any) -> Any:
        """The answer to that call, or None if the broker refuses it with that code. Then `channel` is a new one."""
        try:
            return getattr(self.channel, method)(*args, **options, timeout=_PATIENCE)
        except ChannelClosedByBroker as error:
            if error.reply_code != refusal:
                raise
            self.channel = self._connection.channel()
            return None

    def load(self, queue: str) -> Load | None:
        """None if there is no such queue."""
        answer = self.attempt(NOT_FOUND, "queue_declare", queue, passive=True)
        return Load(answer.method.message_count, answer.method.consumer_count) if answer else None

    def require_unread(self, queue: str) -> None:
        if (load := self.load(queue)) and load.readers:
            raise UsageError(f"the mail in {queue} has to move, and a service is reading it. Stop that service first")

    def declare(
        self, queue: str, bounds: Mapping[str, object], keys: Sequence[str] = (), has: Sequence[str] = ()
    ) -> None:
        """Make the queue and bind it to `keys`, beside those that it `has` if it exists.

        One that was made before the broker became a cluster is made anew, with its mail.
        """
        held, all_keys = f"{queue}.held", [*keys, *has]
        if not self._declare(queue, bounds, self.replicated):
            if not self._declare(queue, bounds, not self.replicated):
                raise UsageError(f"{queue} already has another limit, which cannot be changed")
            if self.replicated:
                self.require_unread(queue)
                self._declare(held, {}, replicated=True)
                self.hand_over(queue, {held: all_keys}, lambda key: [(held, key)])
                self._declare(queue, bounds, replicated=True)
            self.replicated = True  # the system is on a cluster, even if this URL names one node
        if self.replicated and self.load(held):
            self.hand_over(held, {queue: all_keys}, lambda key: [(queue, key)])
        self.bind({queue: keys})

    def _declare(self, queue: str, bounds: Mapping[str, object], replicated: bool) -> bool:
        arguments = {**queue_kind(replicated), **bounds}
        return bool(self.attempt(PRECONDITION_FAILED, "queue_declare", queue, durable=True, arguments=arguments))

    def bind(self, keys: Mapping[str, Sequence[str]], method: str = "queue_bind") -> None:
        """Give each queue the mail with those keys."""
        bindings = [(queue, self.topology.exchange, key) for queue, its_keys in keys.items() for key in its_keys]

        def bind_on(channel: Any, first: int, step: int) -> None:
            for binding in bindings[first::step]:
                getattr(channel, method)(*binding, timeout=_PATIENCE)

        if len(bindings) < 2 * _AT_ONCE:
            bind_on(self.channel, 0, 1)
            return
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            channels = [self._connection.channel() for _ in range(_AT_ONCE)]
            list(pool.map(bind_on, channels, range(_AT_ONCE), [_AT_ONCE] * _AT_ONCE))
        for channel in channels:
            channel.close()

    def hand_over(self, old: str, keys: Mapping[str, Sequence[str]], route: Route) -> None:
        """Other queues take the place of `old`: first its mail, so that none overtakes it, and then those keys."""
        self._move(old, route)
        self.bind(keys)
        self.bind({old: [key for its_keys in keys.values() for key in its_keys]}, "queue_unbind")
        self._move(old, route)
        self.delete(old)

    def delete(self, queue: str) -> int:
        """Returns how many bodies went with it."""
        return self.channel.queue_delete(queue, timeout=_PATIENCE).method.message_count or 0

    def _move(self, old: str, route: Route) -> None:
        # A body keeps its key, which proves its sender. Only an exchange that ignores keys can steer it.
        funnels: dict[str, str] = {}
        while batch := self.fetch(old, _BATCH):
            bodies = []
            for method, properties, body in batch:
                properties.user_id = None  # the broker would hold it against this login
                for queue, key in route(method.routing_key):
                    if queue not in funnels:
                        funnels[queue] = self._funnel(queue)
                    bodies.append((funnels[queue], key, body, properties))
            self.send(bodies, f"the mail in {old} does not fit into its new mailbox, and the rest of it stays")
            self.channel.basic_ack(batch[-1][0].delivery_tag, multiple=True)
        for funnel in funnels.values():
            self.channel.exchange_delete(funnel)

    def _funnel(self, queue: str) -> str:
        self.channel.exchange_declare(funnel := f"{queue}.funnel", "fanout", durable=True)
        self.channel.queue_bind(queue, funnel)
        return funnel

    def fetch(self, queue: str, most: int) -> list[Any]:
        """The first bodies, each with its method and properties. They come again unless they are acknowledged."""
        batch: list[Any] = []
        while len(batch) < most and (fetched := self.channel.basic_get(queue))[0]:
            batch.append(fetched)
        return batch

    def send(self, bodies: Sequence[tuple[str, str, bytes, Any]], if_refused: str) -> None:
        """Publish each to its exchange, under its key, and wait until the broker has them all."""
        if self._sender is None:
            self._sender = self._connection.channel(), SimpleQueue()
            self._sender[0].confirm_delivery(self._sender[1].put)
        channel, confirms = self._sender
        awaited = set(range(self._sent + 1, self._sent + len(bodies) + 1))
        self._sent += len(bodies)
        for body in bodies:
            channel.basic_publish(*body)
        while awaited:
            answer = confirms.get(timeout=_PATIENCE).method
            if not isinstance(answer, pika.spec.Basic.Ack):
                raise UsageError(if_refused)
            awaited -= {tag for tag in awaited if tag < answer.delivery_tag and answer.multiple} | {answer.delivery_tag}


@contextmanager
def queues_of(broker: Broker, system: str) -> Iterator[Queues]:
    """Raises UsageError for whatever goes wrong with the broker."""
    topology = Topology(system)
    connection = broker.connect()
    try:
        yield Queues(connection, topology, broker.is_cluster)
    except (AMQPError, TimeoutError) as error:
        raise UsageError(f"{broker}: {broker.explain(error)}") from None
    except Empty:
        raise UsageError(f"{broker} does not confirm mail: it may be short of memory or disk") from None
    finally:
        connection.abort()
