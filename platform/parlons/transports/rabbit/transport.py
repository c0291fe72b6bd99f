"""A host's transport over RabbitMQ."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from contextvars import Context
from functools import lru_cache
from typing import Any

from parlons.errors import UsageError
from parlons.ports import TRACE, Arrival, Listener, Publication
from parlons_protocols import DIRECTORY, VISITOR_PREFIX, home
from parlons_protocols.bundles import Load, lease_bundles, load_bundle
from parlons_protocols.encoding import encode
from parlons_protocols.groups import LARGEST_APART, is_group_address

from .address import Broker
from .link import Link
from .reading import Mailboxes
from .topology import Topology

_LEASES_PER_BODY = 10_000
_shared = lru_cache(256)(lambda lease: lease)
"""Thousands of agents of one class then keep one copy of their lease."""
_TAGS_PER_EPOCH = 2**48
"""The broker counts from 1 on each connection, and a tag of an earlier one must never pass for a new one."""


_RUN_WHOLE = (
    f"A group of over {LARGEST_APART} agents shares one mailbox, so run all of it, or change its `group` in the "
    "scenario and admit that again"
)


class RabbitTransport:
    messages_per_body = 1000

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
        self._takes: Callable[[Arrival], bool] = lambda arrival: False
        self._is_visitor = False
        self.marks: Mapping[str, bytes] = {}
        self._exchanges: dict[str, str] = {}
        self._leases: dict[str, bytes] = {}
        self._held: list[Arrival] | None = []
        """While no one takes them."""
        self._in_hand: dict[int, None] = {}

    async def connect(
        self, names: Collection[str], groups: Mapping[str, Sequence[str]], *, patient: bool, lasts: bool
    ) -> None:
        """Raises UsageError, though if `patient` it waits for a broker that is down.

        `groups` are the scenario's large ones, by address. The names' state `lasts`, unless it is only in memory.
        """
        hosted = set(names)
        whole = {address: members for address, members in groups.items() if hosted.issuperset(members)}
        read = [*names, TRACE] if self.on_trace else names
        self.mailboxes = Mailboxes(self._topology, read, whole, self._broker.is_cluster)
        self.mailboxes.has_marks = lasts
        self._is_visitor = not lasts and all(name.startswith(VISITOR_PREFIX) for name in names)
        self.mailboxes.is_temporary = self._is_visitor
        for name in names:
            self._topology.mailbox(name)
        self.link = Link(self._broker, self._topology, self.mailboxes, self, patient=patient)
        try:
            await self._first_connection
        except UsageError as error:
            is_part = any(address not in whole and hosted.intersection(it) for address, it in groups.items())
            raise UsageError(f"{error}. {_RUN_WHOLE}") if is_part else error from None
        for address, members in self.mailboxes.members.items():
            if is_group_address(address):
                self._exchanges |= self._topology.exchanges_of(members)

    def close(self) -> None:
        link, self.link = self.link, None
        if link:
            link.close()

    # The port

    def listen(self, listener: Listener) -> None:
        self._listener = listener
        self._loop.call_soon(self._hand_over_held, context=Context())

    def intercept(self, takes: Callable[[Arrival], bool]) -> None:
        """Offer it each body first, also before anyone listens. One that it takes is acknowledged at once."""
        self._takes = takes
        held, self._held = self._held or [], []
        for arrival in held:
            self._hand_over(arrival)

    def publish(self, publications: Sequence[Publication]) -> None:
        if self.link:
            self.link.publish(self._epoch, [self._routed(*it) for it in publications])

    def _routed(self, sender: str, receiver: str, *rest: Any) -> Any:
        return self._exchanges.get(sender, self._topology.exchange), f"{sender}.{receiver}", *rest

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
        at_once = {}
        for name in names:
            lease = self._listener.lease(name)
            encoded = encode(lease.model_copy(update={"leaving": leaving}))
            # An admitted agent's change waits for the next renewal, by which the directory keeps time.
            if leaving or name not in self._leases or name != home(name):
                at_once[name] = encoded
            if leaving or lease.retired:
                self._leases.pop(name, None)
            else:
                self._leases[name] = _shared(encoded)
        self.link.leases = lambda: self._lease_bodies(self._leases.copy())
        self.link.publish(self._epoch, self._lease_bodies(at_once))

    def report(self, loads: Mapping[str, Load]) -> None:
        """From any thread: have these go to the directory with each renewal. They are by mailbox."""
        if link := self.link:
            link.loads = [
                self._routed(signer, DIRECTORY, load_bundle(signer, self.mailboxes.members[signer], load), None, b"")
                for signer, load in loads.items()
                if load != Load()
            ]

    def _lease_bodies(self, leases: Mapping[str, bytes]) -> list[Any]:
        """From any thread."""
        publications = []
        by_home = defaultdict(list)
        for name in leases:
            by_home[home(name)].append(name)
        for signer, members in self.mailboxes.members.items():
            holders = [name for member in members for name in by_home.get(member, ())]
            for start in range(0, len(holders), _LEASES_PER_BODY):
                some = {name: leases[name] for name in holders[start : start + _LEASES_PER_BODY]}
                publications += [
                    self._routed(signer, DIRECTORY, body, None, b"") for body in lease_bundles(signer, members, some)
                ]
        return publications

    # The link's listener

    def connected(self, epoch: int, mail_was_lost: bool, marks: Mapping[str, bytes]) -> None:
        self._epoch = epoch
        self.marks = marks
        self._in_hand = {}
        if self._held:
            self._held = []
        if self._listener:
            self._listener.reconnected(mail_was_lost)
        if not self._first_connection.done():
            self._first_connection.set_result(None)

    def saw_marks(self, marks: Mapping[str, bytes]) -> None:
        self.marks = marks
        if self._listener:
            self._listener.saw_marks()

    def arrived(self, arrival: Arrival, is_fleeting: bool) -> None:
        self.arrivals += not is_fleeting and arrival.receiver != TRACE
        arrival = arrival._replace(tag=self._epoch * _TAGS_PER_EPOCH + arrival.tag)
        self._in_hand[arrival.tag] = None
        self._hand_over(arrival)

    def _hand_over_held(self) -> None:
        held, self._held = self._held or [], None
        for arrival in held:
            self._hand_over(arrival)

    def _hand_over(self, arrival: Arrival) -> None:
        if self._takes(arrival):
            self.acknowledge([arrival.tag])
        elif self._held is not None:
            self._held.append(arrival)
        elif self.on_trace and arrival.receiver == TRACE:
            self.on_trace(arrival)
        elif self._listener:
            self._listener.arrived(arrival)

    def gave_up(self, error: UsageError) -> None:
        if self._first_connection.done():
            self._give_up(error)
        else:
            self._first_connection.set_exception(error)
