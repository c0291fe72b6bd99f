"""A host's transport over RabbitMQ."""

import asyncio
from collections.abc import Callable, Collection, Sequence
from contextvars import Context

from parlons.errors import UsageError
from parlons.ports import TRACE, Arrival, Listener, Publication
from parlons_protocols import DIRECTORY
from parlons_protocols.encoding import encode
from parlons_protocols.wire import MESSAGES_PER_BODY, VERSION

from .address import Broker
from .link import Link
from .topology import Topology

_TAGS_PER_EPOCH = 2**48
"""The broker counts from 1 on each connection, and a tag of an earlier one must never pass for a new one."""


class RabbitTransport:
    messages_per_body = MESSAGES_PER_BODY

    def __init__(self, broker: Broker, system: str, give_up: Callable[[Exception], None]) -> None:
        self._broker = broker
        self._topology = Topology(system)
        self._give_up = give_up
        self._loop = asyncio.get_running_loop()
        self._first_connection: asyncio.Future[None] = self._loop.create_future()
        self.on_trace: Callable[[Arrival], None] | None = None
        """Set it before `connect`, to be the system's recorder."""
        self.link: Link | None = None
        self._listener: Listener | None = None
        self._epoch = self.arrivals = 0
        self._is_visitor = False
        self._held: list[Arrival] | None = []
        """While no one takes them."""
        self._in_hand: dict[int, None] = {}

    async def connect(self, names: Collection[str], *, patient: bool, temporary: bool) -> None:
        """Raises UsageError, though if `patient` it waits for a broker that is down."""
        queues = {name: self._topology.mailbox(name) for name in names}
        if self.on_trace:
            queues[TRACE] = self._topology.trace
        self._is_visitor = temporary
        self.link = Link(self._broker, self._topology, queues, self, patient=patient, temporary=temporary)
        await self._first_connection

    def close(self) -> None:
        link, self.link = self.link, None
        if link:
            link.close()

    # The port

    def listen(self, listener: Listener) -> None:
        self._listener = listener
        self._loop.call_soon(self._hand_over_held, context=Context())

    def stop_listening(self) -> None:
        """Further mail stays with the broker."""
        self._held = []

    def publish(self, publications: Sequence[Publication]) -> None:
        if self.link:
            self.link.publish(
                self._epoch, [(f"{it.sender}.{it.receiver}", it.body, it.on_verdict) for it in publications]
            )

    def acknowledge(self, tags: Sequence[int]) -> None:
        done = []
        for tag in filter(self._in_hand.__contains__, tags):
            del self._in_hand[tag]
            done.append(tag % _TAGS_PER_EPOCH)
        oldest_in_hand = next((tag % _TAGS_PER_EPOCH for tag in self._in_hand), _TAGS_PER_EPOCH)
        all_up_to = max((tag for tag in done if tag < oldest_in_hand), default=0)
        if self.link:
            self.link.acknowledge(self._epoch, all_up_to, [tag for tag in done if tag > oldest_in_hand])

    def renew(self, names: Collection[str], leaving: bool = False) -> None:
        if self._is_visitor or not (self.link and self._listener):
            return
        leases = {name: self._listener.lease(name).model_copy(update={"leaving": leaving}) for name in names}
        bodies = {f"{name}.{DIRECTORY}": encode({"version": VERSION, "lease": it}) for name, it in leases.items()}
        # A change waits for the next renewal, by which the directory keeps time.
        at_once = [(key, body, None) for key, body in bodies.items() if leaving or key not in self.link.leases]
        self.link.leases = {} if leaving else self.link.leases | bodies
        self.link.publish(self._epoch, at_once)

    # The link's listener

    def connected(self, epoch: int, mail_was_lost: bool) -> None:
        self._epoch = epoch
        self._in_hand = {}
        if self._held:
            self._held = []
        if self._listener:
            self._listener.reconnected(mail_was_lost)
        if not self._first_connection.done():
            self._first_connection.set_result(None)

    def arrived(self, arrival: Arrival) -> None:
        arrival = arrival._replace(tag=self._epoch * _TAGS_PER_EPOCH + arrival.tag)
        self._in_hand[arrival.tag] = None
        self._hand_over(arrival)

    def _hand_over_held(self) -> None:
        held, self._held = self._held or [], None
        for arrival in held:
            self._hand_over(arrival)

    def _hand_over(self, arrival: Arrival) -> None:
        if self._held is not None:
            self._held.append(arrival)
        elif self.on_trace and arrival.receiver == TRACE:
            self.on_trace(arrival)
        elif self._listener:
            self.arrivals += 1
            self._listener.arrived(arrival)

    def gave_up(self, error: UsageError) -> None:
        if self._first_connection.done():
            self._give_up(error)
        else:
            self._first_connection.set_exception(error)
