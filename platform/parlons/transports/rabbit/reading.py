"""The queues that a process reads: which they are, how full, and the mark that lies beside each."""

import asyncio
import itertools
import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any

import pika
from pika.exceptions import ChannelClosedByBroker

from parlons.ports import TRACE

from .calls import call, settle
from .locks import Locks
from .topology import Topology, visitors_arguments

_LOOKS_AT_ONCE = 20
log = logging.getLogger("parlons.broker")


class MailboxChanged(ConnectionError):
    """One was removed, or is back."""


def _get(channel: Any, queue: str) -> asyncio.Future[tuple[int, bytes] | None]:
    answer = asyncio.get_running_loop().create_future()
    channel.add_callback(lambda _: settle(answer, None), [pika.spec.Basic.GetEmpty])
    channel.basic_get(queue, lambda _channel, method, _properties, body: settle(answer, (method.delivery_tag, body)))
    return answer


class Mailboxes:
    """Its coroutines run in the link's side loop."""

    def __init__(
        self, topology: Topology, names: Collection[str], groups: Mapping[str, Sequence[str]], is_cluster: bool
    ) -> None:
        """`groups` are those whose members are all among `names`, by address. They may have a shared mailbox."""
        self._topology = topology
        self._names = names
        self._groups = groups
        self._is_cluster = is_cluster
        self.is_temporary = self.has_marks = False
        self.members: dict[str, Collection[str]] = {}
        """Whose mail each mailbox holds, by its name or address."""
        self.depths: dict[str, int] = {}
        """How many bodies waited in each at the last look."""
        self.missing: set[str] = set()
        self._connection: Any = None
        self._spare: Any = None
        self._has_warned = False

    def queue(self, name: str) -> str:
        return self._topology.trace if name == TRACE else self._topology.mailbox(name)

    async def choose(self, connection: Any, is_first: bool) -> None:
        self._connection, self._spare = connection, None
        if is_first:
            shared = {it: names for it, names in self._groups.items() if await self._look(self._topology.life(it))}
            together = {name for names in shared.values() for name in names}
            self.members = {name: (name,) for name in self._names if name not in together}
            self.members |= {address: frozenset(names) for address, names in shared.items()}
            self._in_turn = itertools.cycle(self.members)

    async def declare(self, channel: Any) -> None:
        """A visitor makes its own."""
        for name in self.members:
            await call(
                channel.queue_declare, self.queue(name), durable=True, arguments=visitors_arguments(self._is_cluster)
            )
            await call(channel.queue_bind, self.queue(name), self._topology.exchange, self._topology.binding(name))

    async def consume(
        self, channel: Any, deliver: Callable[..., None], goes_on_without: bool, locks: Locks | None
    ) -> None:
        """If it `goes_on_without`, mailboxes that are missing are left out, unless all are."""
        found = {name: await self._look(self.queue(name)) for name in self.members}
        missing = {name for name, it in found.items() if not it} if goes_on_without and any(found.values()) else set()
        for name in sorted(missing - self.missing):
            log.warning("%s has lost its mailbox, and gets no mail until it is admitted again", name)
        self.missing = missing
        self.depths = {name: it.message_count for name, it in found.items() if it}
        # Counting serves a cluster's queue too, until a node dies. The directory's lock stands for the trace.
        in_use = {name for name, it in found.items() if it and it.consumer_count and not self.is_temporary}
        if locks and (locked := await self._with_a_lock()):
            in_use = in_use.difference(locked, [TRACE]) | await locks.take(locked)
        if in_use:
            raise ChannelClosedByBroker(403, f"queue '{self.queue(min(in_use))}' is in exclusive use")
        for name in [name for name in found if name not in missing]:
            await call(channel.basic_consume, self.queue(name), deliver, exclusive=True, consumer_tag=name)

    async def _with_a_lock(self) -> list[str]:
        names = () if self.is_temporary else sorted(self.members.keys() - {TRACE})
        return [name for name in names if await self._look(self._topology.lock(name))]

    async def look_again(self) -> None:
        """Raises MailboxChanged."""
        for name in [*self.missing, *itertools.islice(self._in_turn, min(len(self.members), _LOOKS_AT_ONCE))]:
            if found := await self._look(self.queue(name)):
                if name in self.missing:
                    raise MailboxChanged(0, "a mailbox is back")
                self.depths[name] = found.message_count

    async def marks(self) -> dict[str, bytes]:
        marks, unmarked = {}, []
        for name in [name for name in self.members if name != TRACE] if self.has_marks else ():
            mark = await self._on_spare_channel(partial(self._read_mark, self._topology.life(name)))
            if mark is None:
                unmarked.append(name)
            else:
                marks[name] = mark
        if unmarked and not self._has_warned and not self.missing:
            self._has_warned = True
            log.warning(
                "run `parlons admit` again: until then, a twin or an older state of %s goes unseen", unmarked[0]
            )
        return marks

    async def _read_mark(self, queue: str, channel: Any) -> bytes:
        """A cluster's queue may hold an earlier one as well."""
        tag, mark = 0, b""
        while got := await _get(channel, queue):
            tag, mark = got
        if tag:
            channel.basic_nack(tag, multiple=True)
        return mark

    async def _look(self, queue: str) -> Any:
        frame = await self._on_spare_channel(lambda channel: call(channel.queue_declare, queue, passive=True))
        return frame and frame.method

    async def _on_spare_channel(self, ask: Callable[[Any], Any]) -> Any:
        """None if the broker says no, which it does by closing the channel."""
        if self._spare is None or not self._spare.is_open:
            self._spare = await call(self._connection.channel, via="on_open_callback")
            self._closed = closed = asyncio.get_running_loop().create_future()
            self._spare.add_on_close_callback(lambda _, error: settle(closed, error))
        asking = asyncio.ensure_future(ask(self._spare))
        try:
            await asyncio.wait([asking, self._closed], return_when=asyncio.FIRST_COMPLETED)
            return asking.result() if asking.done() else None
        finally:
            asking.cancel()
