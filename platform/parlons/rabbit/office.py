"""A process's traffic with the broker: all its mailboxes share one link, and one tick for what can wait."""

import asyncio
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Protocol

from parlons.errors import UsageError
from parlons_protocols import DIRECTORY, Description
from parlons_protocols.wire import VERSION, Lease, encode

from .address import Broker
from .link import PREFETCH, Arrival, Link
from .mailbox import BrokerMailbox
from .outbox import Outbox
from .state import StateFile
from .topology import TRACE, Topology

_TICK = 0.05
_FILES_AT_ONCE = 32
"""Opening and closing a state file is mostly waiting for the disk."""


class TraceSink(Protocol):
    """The recorder, in the one process that has it."""

    def heard_lease(self, sender: str, lease: Lease) -> None: ...
    def add(self, author: str, body: bytes) -> None: ...
    def commit(self) -> None: ...


class PostOffice:
    def __init__(self, broker: Broker, system: str, give_up: Callable[[Exception], None]) -> None:
        self._broker, self._topology, self._give_up = broker, Topology(system), give_up
        self._loop = asyncio.get_running_loop()
        self.mailboxes: dict[str, BrokerMailbox] = {}
        self._sink: TraceSink | None = None
        self._link: Link | None = None
        self._epoch = 0
        self._first_connection: asyncio.Future[None] = self._loop.create_future()
        self._held: list[Arrival] | None = []
        self._in_hand: dict[int, None] = {}
        self._dealt_with: list[int] = []
        self._busy: dict[BrokerMailbox, None] = {}
        self._tick_timer: asyncio.TimerHandle | None = None

    def open_mailboxes(self, names: Collection[str], folder: Path | None, known: Collection[str]) -> None:
        def open_state(name: str) -> StateFile:
            return StateFile(folder and folder / f"{name}.sqlite", name, self._topology.system)

        with ThreadPoolExecutor(_FILES_AT_ONCE) as threads:
            for name, state in zip(names, threads.map(open_state, names), strict=True):
                self.mailboxes[name] = BrokerMailbox(name, state, self, known)

    async def connect(self, sink: TraceSink | None = None, temporary: bool = False) -> None:
        """Raises UsageError. Agents that have run before wait for a broker that is down."""
        queues = {name: self._topology.mailbox(name) for name in self.mailboxes}
        if sink:
            self._sink, queues[TRACE] = sink, self._topology.trace
            self.mailboxes[DIRECTORY].on_lease = sink.heard_lease
        patient = all(mailbox.state.has_lived for mailbox in self.mailboxes.values())
        self._link = Link(self._broker, self._topology, queues, self, patient=patient, temporary=temporary)
        await self._first_connection

    def begin(self) -> None:
        """Call it once each mailbox has its endpoint."""
        held, self._held = self._held or [], None
        for mailbox in self.mailboxes.values():
            self.send(mailbox)
        for arrival in held:
            self.arrived(arrival)

    @property
    def unseen(self) -> int:
        """Bodies that arrived while a handler was blocking. Any thread may ask."""
        return self._link.unseen if self._link else 0

    def hold_leases(self, descriptions: dict[str, Description], leaving: bool = False) -> None:
        if self._link is None:
            return
        leases = {}
        for name, description in descriptions.items():
            lease = {"description": description, "leaving": leaving, "memory": self.mailboxes[name].state.stream}
            leases[f"{name}.{DIRECTORY}"] = encode({"version": VERSION, "lease": lease})
        self._link.leases = {} if leaving else leases
        self._link.publish(self._epoch, [(key, body, None) for key, body in leases.items()])

    # The link's listener

    def connected(self, epoch: int, mail_was_lost: bool) -> None:
        self._epoch, self._in_hand, self._dealt_with = epoch, {}, []
        if self._held is not None:
            self._held = []
        for mailbox in self.mailboxes.values():
            mailbox.reconnected()
            if self._held is None:  # before `begin` there is no endpoint yet to hear of a failure
                self.send(mailbox)
                if mail_was_lost:  # publishers drop a subscriber that has no mailbox
                    mailbox.endpoint.context.run(mailbox.endpoint.handlers.subscribe_again)
        if not self._first_connection.done():
            self._first_connection.set_result(None)

    def arrived(self, arrival: Arrival) -> None:
        if self._held is not None:
            self._held.append(arrival)
            return
        receiver, tag, key, again, body = arrival
        self._in_hand[tag] = None
        try:
            if self._sink and receiver == TRACE:
                self._sink.add(key.partition(".")[0], body)
                self.dealt_with(tag)
            else:
                self.mailboxes[receiver].receive(tag, key, again, body)
        except Exception as error:
            self._give_up(error)

    def gave_up(self, error: UsageError) -> None:
        if self._first_connection.done():
            self._give_up(error)
        else:
            self._first_connection.set_exception(error)

    # The mailboxes' calls

    def send(self, mailbox: BrokerMailbox) -> None:
        self._publish(mailbox.outbox)
        self._busy[mailbox] = None
        self._tick_soon()

    def _publish(self, outbox: Outbox) -> None:
        if outbox.to_publish and self._link:
            self._link.publish(self._epoch, outbox.to_publish)
            outbox.to_publish = []

    def dealt_with(self, tag: int) -> None:
        del self._in_hand[tag]
        self._dealt_with.append(tag)
        if len(self._dealt_with) == PREFETCH // 2:
            self._loop.call_soon(self._guarded, self._acknowledge)
        self._tick_soon()

    def _tick_soon(self) -> None:
        if self._tick_timer is None:
            self._tick_timer = self._loop.call_later(_TICK, self._guarded, self._tick)

    def _guarded(self, work: Callable[[], None]) -> None:
        try:
            work()
        except Exception as error:  # a full disk, above all
            self._give_up(error)

    def _tick(self) -> None:
        busy, self._busy, self._tick_timer = self._busy, {}, None
        if self._link is None:
            return
        for mailbox in busy:
            if self._held is None and (prefetch := mailbox.prefetch_to_ask_for()) is not None:
                self._link.set_prefetch(self._epoch, mailbox.name, prefetch)
            mailbox.trim()
            mailbox.outbox.trace()
            self._publish(mailbox.outbox)
        self._acknowledge()

    def _acknowledge(self) -> None:
        if not (self._dealt_with and self._link):
            return
        if self._sink:
            self._sink.commit()
        # Unacknowledged bodies stop the flow of new ones, whose answers would only swell a full outbox.
        elif any(mailbox.full for mailbox in self.mailboxes.values()):
            return
        oldest_in_hand = next(iter(self._in_hand), float("inf"))
        dealt_with, self._dealt_with = self._dealt_with, []
        all_up_to = max((tag for tag in dealt_with if tag < oldest_in_hand), default=0)
        self._link.acknowledge(self._epoch, all_up_to, [tag for tag in dealt_with if tag > oldest_in_hand])

    async def close(self, patience: float) -> list[str]:
        """Returns the agents whose outbox could not be emptied in time. Their mail waits for their next start."""
        until, self._held = self._loop.time() + patience, []
        while self._epoch and self._loop.time() < until and any(box.outbox.count for box in self.mailboxes.values()):
            self._guarded(self._tick)
            await asyncio.sleep(0.005)
        self._guarded(self._tick)
        link, self._link = self._link, None
        if link:
            link.close()
        with ThreadPoolExecutor(_FILES_AT_ONCE) as threads:
            list(threads.map(StateFile.close, [mailbox.state for mailbox in self.mailboxes.values()]))
        return [name for name, mailbox in self.mailboxes.items() if mailbox.outbox.count and self._epoch]
