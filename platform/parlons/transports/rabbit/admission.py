"""Making and removing mailboxes. Agents declare nothing themselves, so their accounts can be narrow."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import partial

import pika

from parlons.errors import UsageError
from parlons.host.marks import handed_on, who_has_lived
from parlons.ports import ASIDE, MAILBOX_BYTES, MAILBOX_LIMIT, TRACE
from parlons_protocols import DIRECTORY, VISITOR_PREFIX

from .address import Broker
from .layout import Groups, Layout, addresses, layout_of, regrouped
from .queues import Queues, queues_of
from .topology import Topology

_LATEST_ONLY = {"x-max-length": 1, "x-overflow": "drop-head"}
_ONE_READER = _LATEST_ONLY | {"x-single-active-consumer": True}


def admissible(name: str) -> str:
    """Return `name` if an agent may be admitted under it, else raise UsageError."""
    if name.startswith((VISITOR_PREFIX, "_")):
        raise UsageError(f"{name} cannot be admitted: names of that form belong to the platform and its visitors")
    return name


def admit(
    broker: Broker,
    system: str,
    names: Iterable[str],
    mailbox_limit: int = MAILBOX_LIMIT,
    groups: Iterable[Collection[str]] = (),
) -> None:
    """Give each name a durable mailbox, and make what the system shares. Blocks.

    Each of `groups` that is large shares one, and the members of the others have their own. A name that is in none
    stays where it is. Mail that waits goes with its receiver. A mailbox refuses mail beyond `mailbox_limit` bodies or
    256 MiB.
    """
    topology = Topology(system)
    groups = list(groups)
    names = [name for name in names if topology.mailbox(admissible(name)) and name != DIRECTORY]
    with queues_of(broker, system) as queues, layout_of(queues) as layout:
        mailboxes = _Mailboxes(queues, layout, mailbox_limit)
        queues.channel.exchange_declare(topology.exchange, "topic", durable=True)
        # No bound: a trace that waits for its recorder must not lose records.
        queues.declare(topology.trace, {}, [topology.binding(TRACE)])
        # Setting a message aside must always succeed, so here the oldest gives way. The trace still names it.
        queues.declare(topology.aside, _bounds(MAILBOX_LIMIT, "drop-head"), [topology.binding(ASIDE)])
        mailboxes.make(DIRECTORY)
        mailboxes.rearrange(regrouped(layout.groups, groups, ()))
        shared = addresses(layout.groups)
        for receiver in dict.fromkeys(shared.get(name, name) for name in names):
            mailboxes.make(receiver)
        if layout.groups:
            queues.declare(topology.groups, {})


def dismiss(broker: Broker, system: str, names: Collection[str]) -> list[str]:
    """Delete these agents' mailboxes, and leave the rest of the system. Returns those whose mail waited. Blocks."""
    names = [name for name in names if name != DIRECTORY]
    with queues_of(broker, system) as queues, layout_of(queues) as layout:
        mailboxes, shared = _Mailboxes(queues, layout, MAILBOX_LIMIT), addresses(layout.groups)
        mailboxes.rearrange(regrouped(layout.groups, (), names), removed=set(names))
        return [
            name for name in names if name in mailboxes.lost_mail or (name not in shared and mailboxes.delete(name))
        ]


def remove(broker: Broker, system: str, names: Iterable[str]) -> None:
    """Delete a whole system, whose agents are `names`, with any mail that still waits. Blocks."""
    with queues_of(broker, system) as queues, layout_of(queues) as layout:
        topology, mailboxes = queues.topology, _Mailboxes(queues, layout, MAILBOX_LIMIT)
        groups = layout.groups | layout.unfinished
        for receiver in {DIRECTORY, *names, *groups}.difference(addresses(layout.groups)):
            mailboxes.delete(receiver, groups.get(receiver, ()))
        for queue in (topology.trace, topology.aside, topology.groups):
            queues.delete(queue)
        queues.channel.exchange_delete(topology.exchange)


def shared_mailboxes(broker: Broker, system: str) -> Groups:
    """The members of each group that shares a mailbox, by its address. Blocks."""
    with queues_of(broker, system) as queues, layout_of(queues) as layout:
        return layout.groups


def admitted(broker: Broker, system: str, names: Iterable[str]) -> list[str]:
    """Those of `names` that have a mailbox. Blocks. Raises UsageError if there is no such system."""
    with queues_of(broker, system) as queues, layout_of(queues) as layout:
        if not queues.load(queues.topology.trace):
            raise UsageError(f"there is no system named {system} on {broker}. Check --system")
        shared = addresses(layout.groups)
        return [name for name in names if name in shared or queues.load(queues.topology.mailbox(name))]


def waiting(broker: Broker, queues: Iterable[str]) -> list[int]:
    """How many bodies each queue holds that no one has in hand. Blocks."""
    with broker.channel() as channel:
        return [channel.queue_declare(queue, passive=True).method.message_count or 0 for queue in queues]


class _Mailboxes:
    """A receiver is an agent with a mailbox of its own, or a group's address."""

    def __init__(self, queues: Queues, layout: Layout, limit: int) -> None:
        self._queues = queues
        self._topology = queues.topology
        self._layout = layout
        self._limit = limit
        self._is_a_new_system = not queues.load(self._topology.trace)
        self.lost_mail: set[str] = set()

    def make(self, receiver: str) -> None:
        queue, members = self._topology.mailbox(receiver), self._layout.groups.get(receiver, [])
        if members and not self._queues.load(queue):  # it was deleted, and its bindings with it
            self._layout.note(self._layout.groups, {receiver: members})
            self.rearrange(self._layout.groups)
        self._declare(receiver, self._keys([receiver]), self._keys(members))

    def _declare(self, receiver: str, keys: list[str], has: Sequence[str] = ()) -> None:
        limit = MAILBOX_LIMIT if receiver == DIRECTORY else self._limit
        self._queues.declare(self._topology.mailbox(receiver), _bounds(limit), keys, has)
        self._queues.declare(self._topology.life(receiver), _LATEST_ONLY, [f"{receiver}._life"])
        if self._queues.replicated:
            self._queues.declare(self._topology.lock(receiver), _ONE_READER, [f"{receiver}._lock"])

    def delete(self, receiver: str, members: Collection[str] = ()) -> int:
        for exchange in self._exchanges(members):
            self._queues.channel.exchange_delete(exchange)
        self._queues.delete(self._topology.life(receiver))
        self._queues.delete(self._topology.lock(receiver))
        return self._queues.delete(self._topology.mailbox(receiver))

    def rearrange(self, groups: Groups, removed: Collection[str] = ()) -> None:
        layout, queues, mailbox = self._layout, self._queues, self._topology.mailbox
        known = layout.groups | groups
        changing = {address: known[address] for address in layout.groups.keys() ^ groups.keys()} | layout.unfinished
        had_none = addresses(layout.groups).keys() - addresses(layout.unfinished).keys()
        newcomers = () if self._is_a_new_system else addresses(changing).keys() & addresses(groups).keys() - had_none
        loners = [name for name in sorted(newcomers) if queues.load(mailbox(name))]
        dissolved = {address: members for address, members in changing.items() if address not in groups}
        for receiver in (*loners, *(address for address in dissolved if set(dissolved[address]).difference(removed))):
            queues.require_unread(mailbox(receiver))

        layout.note(groups, changing)
        place = addresses(groups)
        for address in changing.keys() & groups.keys():
            self._declare(address, self._keys([address]))
            for exchange in self._exchanges(groups[address]):
                queues.channel.exchange_declare(exchange, "topic", durable=True)
                queues.channel.exchange_bind(self._topology.exchange, exchange, "#")
        given_up = {name: [name] for name in loners} | dissolved
        heirs = {name: place.get(name, name) for name in addresses(given_up) if name not in removed}
        for name in heirs.keys() - place.keys():
            self._declare(name, [])
        self._hand_marks_on(given_up, heirs)
        for old, members in given_up.items():
            self._hand_over(old, {name: heirs[name] for name in members if name in heirs})
            self.delete(old, dissolved.get(old, ()))
        queues.bind({mailbox(address): self._keys(groups[address]) for address in changing.keys() & groups.keys()})
        layout.note(groups, {})

    def _hand_marks_on(self, given_up: Groups, heirs: Mapping[str, str]) -> None:
        """Or else an agent whose state was left behind would pass for a new one."""
        by_heir: dict[str, dict[str, int]] = defaultdict(dict)
        for old, members in given_up.items():
            for name, serial in self._who_has_lived(old, members).items():
                if name in heirs:
                    by_heir[heirs[name]][name] = serial
        for heir, lived in by_heir.items():
            earlier = self._who_has_lived(heir, self._layout.groups.get(heir, [heir]))  # if a change was cut short
            mark = ("", self._topology.life(heir), handed_on(lived | earlier), pika.BasicProperties(delivery_mode=2))
            self._queues.send([mark], "the broker is full")

    def _who_has_lived(self, receiver: str, members: Collection[str]) -> dict[str, int]:
        queues, life = self._queues, self._topology.life(receiver)
        if not (queues.load(life) and (marks := queues.fetch(life, 100))):
            return {}
        queues.channel.basic_nack(0, multiple=True)
        return who_has_lived(marks[-1][2], members)

    def _hand_over(self, old: str, heirs: dict[str, str]) -> None:
        """`heirs` has the receiver that takes over each name."""
        mailbox, keys = self._topology.mailbox, defaultdict(list)
        for name, heir in heirs.items():
            keys[mailbox(heir)].append(self._topology.binding(name))
        if self._queues.load(mailbox(old)):
            self._queues.hand_over(mailbox(old), keys, partial(self._route, old, heirs))
        else:
            self._queues.bind(keys)

    def _route(self, old: str, heirs: dict[str, str], key: str) -> list[tuple[str, str]]:
        sender, _, receiver = key.partition(".")
        if receiver in heirs:
            return [(self._topology.mailbox(heirs[receiver]), key)]
        if receiver == old:  # for any of the group's members: each host takes what is its own
            return [(self._topology.mailbox(heir), f"{sender}.{heir}") for heir in dict.fromkeys(heirs.values())]
        self.lost_mail.add(receiver)
        return []

    def _keys(self, receivers: Iterable[str]) -> list[str]:
        return [self._topology.binding(receiver) for receiver in receivers]

    def _exchanges(self, members: Collection[str]) -> set[str]:
        return set(self._topology.exchanges_of(members).values())


def _bounds(bodies: int, overflow: str = "reject-publish") -> dict[str, object]:
    return {"x-max-length": bodies, "x-max-length-bytes": MAILBOX_BYTES, "x-overflow": overflow}
