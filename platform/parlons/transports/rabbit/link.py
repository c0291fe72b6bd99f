"""A process's two connections to the broker, kept up by a side loop.

That loop answers heartbeats and renews leases while a handler blocks the agents' loop. One connection
publishes and the other consumes, because a broker short of memory or disk blocks publishers only. Each pair
is an epoch: delivery tags and pending confirms mean nothing in the next one.
"""

import asyncio
import itertools
import logging
import math
import random
import time
from collections import Counter, deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from contextvars import Context
from functools import partial
from typing import Any, Protocol, cast

import pika
from pika.adapters.asyncio_connection import AsyncioConnection
from pika.exceptions import AMQPError, ChannelClosedByBroker

from parlons.errors import UsageError
from parlons.ports import LEASE, PREFETCH, RENEWAL, Arrival, Verdict

from .address import Broker
from .calls import call, settle
from .locks import Locks
from .reading import MailboxChanged, Mailboxes
from .sideloop import SideLoop
from .topology import Topology

Publication = tuple[str, str, bytes, Callable[[Verdict], None] | None, bytes]
"""An exchange, a routing key, a body, whom to tell what the broker made of it, and a note."""

_HEARTBEAT = 10
_FIRST_TRY_FOR = 4.0
_CLUSTER_PATIENCE = 12.0
_PERSISTENT = pika.BasicProperties(delivery_mode=2)
_FLEETING = pika.BasicProperties(expiration=str(int(LEASE * 1000)))
_NOTE = "parlons"
"""The header that holds a body's note."""
log = logging.getLogger("parlons.broker")


class _Connection(AsyncioConnection):
    def _output_marshaled_frames(self, marshaled_frames: Sequence[bytes]) -> None:
        """One write for a message's three frames, which pika would send with a system call each."""
        super()._output_marshaled_frames([b"".join(marshaled_frames)])


class Listener(Protocol):
    """Its methods are called in the loop that made the link."""

    def connected(self, epoch: int, mail_was_lost: bool, marks: Mapping[str, bytes]) -> None: ...
    def saw_marks(self, marks: Mapping[str, bytes]) -> None: ...
    def arrived(self, arrival: Arrival, is_fleeting: bool) -> None: ...
    def gave_up(self, error: UsageError) -> None: ...


class Link:
    def __init__(
        self,
        broker: Broker,
        topology: Topology,
        mailboxes: Mailboxes,
        listener: Listener,
        *,
        patient: bool,
    ) -> None:
        """A `patient` link waits for a broker that is down at the start."""
        self._broker = broker
        self._topology = topology
        self._mailboxes = mailboxes
        self._listener = listener
        self._patient = patient
        self._nodes = itertools.cycle(broker.nodes)
        self._node = broker
        self._tries = 0
        self._locks: Locks | None = None
        self._awake_until = math.inf
        self._home = asyncio.get_running_loop()
        self._side = SideLoop(self._pass_on)
        self._loop = self._side.loop
        self._news: deque[tuple[Callable[..., None], tuple[Any, ...]]] = deque()
        self._closed = self._mailbox_was_missing = self.is_blocked = False
        self.leases: Callable[[], Sequence[Publication]] = tuple
        """Gives, in either thread, what to publish at each renewal."""
        self.loads: Sequence[Publication] = ()
        """To publish with them. Replace the list, do not change it."""
        self._epoch = 0
        self._connections: list[AsyncioConnection] = []
        self._publisher: Any = None
        self._consumer: Any = None
        self._unconfirmed: dict[int, Publication] = {}
        self._unroutable: set[int] = set()
        self._published = 0
        self._lost: asyncio.Future[BaseException] = self._loop.create_future()
        self._keeper = self._loop.create_task(self._keep_connected())
        self._side.start(self._run)
        self._look_out()

    # Called from the agents' loop

    def publish(self, epoch: int, publications: Sequence[Publication]) -> None:
        self._borrow(self._publish, epoch, publications)

    def acknowledge(self, epoch: int, all_up_to: int, others: Sequence[int]) -> None:
        self._borrow(self._acknowledge, epoch, all_up_to, others)

    def close(self) -> None:
        self._closed = True
        self._lookout.cancel()
        self._side.close(self._keeper.cancel, 1.5)

    @property
    def is_connected(self) -> bool:
        return self._publisher is not None

    def unseen(self) -> Counter[str]:
        """From any thread: the bodies that the agents' loop has yet to look at, by receiver."""
        return Counter(args[0].receiver for method, args in self._news.copy() if method == self._listener.arrived)

    def _look_out(self) -> None:
        """After the process has stood still, no agent runs until the marks show whether it has been replaced.

        This timer is then due as well, and it runs before any task that another timer wakes.
        """
        self._lookout = self._home.call_later(RENEWAL, self._look_out, context=Context())
        until = time.monotonic() + _FIRST_TRY_FOR
        while self._awake_until < self._loop.time() and time.monotonic() < until:
            time.sleep(0.005)
        self._pass_on()

    def _borrow(self, work: Callable[..., object], *args: Any) -> None:
        self._side.borrow(work, *args)
        if self._news:  # not at once: the caller may be in the middle of a commit
            self._home.call_soon(self._pass_on)

    def _pass_on(self) -> None:
        while self._news and not self._closed:
            method, args = self._news.popleft()
            method(*args)

    # Called in the side loop

    def _run(self) -> None:
        with suppress(asyncio.CancelledError):
            self._loop.run_until_complete(self._keeper)
        self._loop.run_until_complete(self._leave())

    async def _leave(self) -> None:
        if self._mailboxes.is_temporary and self._consumer and self._consumer.is_open:
            for name in self._mailboxes.members:
                self._consumer.queue_delete(self._mailboxes.queue(name))
        await self._disconnect(1.0)

    def _tell(self, method: Callable[..., None], *args: Any) -> None:
        self._news.append((method, args))
        if asyncio.get_running_loop() is self._loop:
            with suppress(RuntimeError):  # the agents' loop has closed
                self._home.call_soon_threadsafe(self._pass_on)

    async def _keep_connected(self) -> None:
        began, pause, complaint = self._loop.time(), 0.1, ""
        while True:
            self._lost = self._loop.create_future()
            if await self._before_loss(self._connect_in_time()):
                if complaint and (self._epoch > 1 or self._patient):
                    log.info("connected to %s", self._broker)
                self._patient, pause, complaint = True, 0.1, ""
                await self._before_loss(self._renew_for_ever())
            if not self.is_connected or self._awake_until > self._loop.time():  # no stall, or no way to know more
                self._awake_until = math.inf
            error = self._lost.result()
            await self._disconnect(0)
            cause = self._explain(error)
            code = error.reply_code if isinstance(error, ChannelClosedByBroker) else None
            forbidden = code == 403
            self._mailbox_was_missing |= code == 404 or isinstance(error, MailboxChanged)
            has_tried_all = self._tries >= len(self._broker.nodes)
            never_worked = not self._epoch and has_tried_all and self._loop.time() - began > _FIRST_TRY_FOR
            lasting = isinstance(error, ChannelClosedByBroker) or "wrong login" in cause
            if (forbidden and "exclusive" not in str(error)) or (never_worked and (lasting or not self._patient)):
                self._tell(self._listener.gave_up, UsageError(cause))
                return
            if self._patient and cause != complaint:
                log.warning("%s; trying again", cause)
            complaint = cause
            await asyncio.sleep(pause * random.uniform(0.5, 1))
            pause = min(pause * 2, 2.0)

    async def _before_loss(self, work: Any) -> bool:
        task = self._loop.create_task(work)
        try:
            await asyncio.wait([task, self._lost], return_when=asyncio.FIRST_COMPLETED)
        finally:
            task.cancel()
        if not self._lost.done() and (error := task.exception()):
            self._lost.set_result(error)
        return not self._lost.done()

    def _explain(self, error: BaseException) -> str:
        if isinstance(error, ChannelClosedByBroker):
            members = self._mailboxes.members
            name = next(
                (min(members[it]) for it in members if f"'{self._mailboxes.queue(it)}'" in error.reply_text), ""
            )
            system = self._topology.system
            if error.reply_code == 404 and (self._mailboxes.is_temporary or not name):
                return f"there is no system named {system} on {self._broker}. Check --system, or `parlons admit NAME`"
            if error.reply_code == 404:
                return f"{name} has no mailbox in the system {system}. Admit it first: parlons admit {name}"
            if "exclusive" in error.reply_text:
                return f"the name {name} is in use: another process reads its mailbox in the system {system}"
        verb = "lost" if self._epoch else "cannot connect to"
        return f"{verb} {self._broker}: {self._node.explain(error)}"

    async def _connect_in_time(self) -> None:
        """A node that is cut off from its cluster takes connections, and then answers nothing."""
        self._tries += 1
        patience = _CLUSTER_PATIENCE + len(self._mailboxes.members) / 2  # known from the first try on
        async with asyncio.timeout(patience if self._broker.is_cluster else None):
            await self._connect()

    async def _connect(self) -> None:
        mailboxes, self._node = self._mailboxes, next(self._nodes)
        consumer, publisher = await self._open_channel(), await self._open_channel()
        await call(publisher.confirm_delivery, partial(self._confirmed, publisher))
        publisher.add_on_return_callback(self._returned)
        await call(consumer.basic_qos, prefetch_count=PREFETCH)
        lose = partial(self._lose, self._lost)
        consumer.add_on_cancel_callback(lambda _: lose(None, MailboxChanged(0, "a mailbox was removed")))
        await mailboxes.choose(consumer.connection, is_first=not self._epoch)
        if mailboxes.is_temporary and (not self._epoch or self._mailbox_was_missing):
            await mailboxes.declare(consumer)
        if self._epoch:  # whoever has replaced this process would keep it from reading
            self._tell(self._listener.saw_marks, await mailboxes.marks())
        early: deque[tuple[Any, ...]] = deque()
        if self._broker.is_cluster:
            knocker = await call(publisher.connection.channel, via="on_open_callback")
            self._locks = Locks(self._topology, consumer, knocker, lambda: self.is_blocked, had_them=bool(self._epoch))
        await mailboxes.consume(consumer, partial(self._delivered, early), self._patient, self._locks)
        marks = await mailboxes.marks()
        self._epoch += 1
        self._publisher, self._consumer, self._published = publisher, consumer, 0
        self._awake_until = math.inf
        self._side.share(True)
        self._tell(self._side.follow_sharing)
        self._tell(self._listener.connected, self._epoch, self._mailbox_was_missing, marks)
        self._mailbox_was_missing = False
        while early:
            self._delivered(*early.popleft())

    async def _open_channel(self) -> Any:
        parameters, lose = self._node.parameters(), partial(self._lose, self._lost)
        self._heartbeat = cast(int, parameters.heartbeat or _HEARTBEAT)  # a URL gives no function
        parameters.heartbeat = self._heartbeat
        connect = partial(_Connection, parameters, custom_ioloop=self._loop)
        opened = self._loop.create_future()
        connection = connect(partial(settle, opened), on_open_error_callback=lose, on_close_callback=lose)
        self._connections.append(connection)
        await opened
        connection.add_on_connection_blocked_callback(self._blocked)
        connection.add_on_connection_unblocked_callback(lambda *_: setattr(self, "is_blocked", False))
        channel = await call(connection.channel, via="on_open_callback")
        channel.add_on_close_callback(lose)
        return channel

    def _blocked(self, _connection: Any, frame: Any) -> None:
        self.is_blocked = True
        log.warning("the broker takes no messages for now (%s); they wait in the outbox", frame.method.reason)

    @staticmethod
    def _lose(lost: asyncio.Future[BaseException], _source: object, error: BaseException) -> None:
        settle(lost, error)

    async def _disconnect(self, patience: float) -> None:
        self._side.share(False)
        self._tell(self._side.follow_sharing)
        self._publisher = self._consumer = None
        self.is_blocked = False
        self._unconfirmed, self._unroutable = {}, set()
        connections, self._connections = self._connections, []
        for connection in connections:
            with suppress(AMQPError):
                connection.close()
        until = self._loop.time() + patience
        while self._loop.time() < until and not all(connection.is_closed for connection in connections):
            await asyncio.sleep(0.005)

    async def _renew_for_ever(self) -> None:
        looking = self._loop.create_task(self._watch_mailboxes())
        try:
            while self._has_stayed_awake():
                self._awake_until = self._loop.time() + RENEWAL + self._heartbeat
                self._publish(self._epoch, [*self.leases(), *self.loads])
                if self._locks:
                    self._locks.keep()
                await asyncio.sleep(RENEWAL)
        finally:
            looking.cancel()

    async def _watch_mailboxes(self) -> None:
        try:
            while True:
                await asyncio.sleep(RENEWAL)
                await self._mailboxes.look_again()
        except (MailboxChanged, AMQPError) as error:
            settle(self._lost, error)

    def _has_stayed_awake(self) -> bool:
        """A process that stood still may have been replaced, though one of its connections still seems to work."""
        if self._loop.time() > self._awake_until:
            settle(self._lost, ConnectionError(0, "this process stood still for longer than a heartbeat"))
        return not self._lost.done()

    def _publish(self, epoch: int, publications: Sequence[Publication]) -> None:
        channel = self._publisher
        if epoch != self._epoch or not (channel and channel.is_open and self._has_stayed_awake()):
            return  # they are sent again in the next epoch
        for publication in publications:
            exchange, key, body, tell, note = publication
            properties = _PERSISTENT if tell else _FLEETING
            if note:
                properties = pika.BasicProperties(delivery_mode=2, headers={_NOTE: note.decode()})
            channel.basic_publish(exchange, key, body, properties, mandatory=bool(tell))
            self._published += 1
            self._unconfirmed[self._published] = publication

    def _acknowledge(self, epoch: int, all_up_to: int, others: Sequence[int]) -> None:
        if epoch == self._epoch and self._consumer and self._consumer.is_open:
            if all_up_to:
                self._consumer.basic_ack(all_up_to, multiple=True)
            for tag in others:
                self._consumer.basic_ack(tag)

    def _returned(self, channel: Any, method: Any, _properties: Any, body: bytes) -> None:
        """The broker returns what it cannot route, and then confirms it all the same."""
        for tag, (_, key, sent, *_) in self._unconfirmed.items() if channel is self._publisher else ():
            if key == method.routing_key and sent == body and tag not in self._unroutable:
                self._unroutable.add(tag)
                return

    def _confirmed(self, channel: Any, frame: Any) -> None:
        if channel is not self._publisher:
            return
        last = frame.method.delivery_tag
        verdict: Verdict = "accepted" if isinstance(frame.method, pika.spec.Basic.Ack) else "full"
        tags = list(itertools.takewhile(last.__ge__, self._unconfirmed)) if frame.method.multiple else [last]
        for tag in tags:
            if tell := self._unconfirmed.pop(tag, ("", "", b"", None, b""))[3]:
                self._tell(tell, "unroutable" if tag in self._unroutable else verdict)
                self._unroutable.discard(tag)

    def _delivered(self, early: Any, channel: Any, method: Any, properties: Any, body: bytes) -> None:
        if channel is not self._consumer:
            early.append((early, channel, method, properties, body))
        elif self._has_stayed_awake():
            sender, _, receiver = method.routing_key.partition(".")
            if receiver not in self._mailboxes.members.get(mailbox := method.consumer_tag, ()):
                receiver = mailbox
            note = str((properties.headers or {}).get(_NOTE, "")).encode()
            arrival = Arrival(sender, receiver, body, method.delivery_tag, method.redelivered, note)
            self._tell(self._listener.arrived, arrival, properties.expiration == _FLEETING.expiration)
