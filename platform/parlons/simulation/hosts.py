"""Where a simulation's agents live. They share one host, and those that a fault takes down come back in another."""

import asyncio
import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from contextvars import Context
from dataclasses import replace
from pathlib import Path
from random import Random
from typing import Any

from msgspec import Raw

from parlons.actor.actor import Actor, Surroundings
from parlons.agent import Agent
from parlons.clocks.real import RealClock, Stopwatch
from parlons.clocks.virtual import VirtualLoop
from parlons.declare.markers import variable
from parlons.errors import UsageError, suggest
from parlons.host import directory
from parlons.host.host import Host, Options
from parlons.host.stopping import Stop
from parlons.ports import LEASE, Clock, Event, Observer, Saved
from parlons.scenario.faults import Noise
from parlons.scenario.file import Scenario
from parlons.scenario.networks import connect
from parlons.stores.memory import MemoryStore
from parlons.times.calendar import Calendar
from parlons.transports.memory import Link, Wire
from parlons_protocols import DIRECTORY, Description, home
from parlons_protocols.encoding import encode
from parlons_protocols.groups import group_address
from parlons_protocols.wire import Lease

from .machine import Machine

VISITOR = "visitor"


class Directory(directory.Directory):
    """Knows who is alive and what each can do."""

    # Each of its lives is told of all leases at once.
    agents: dict[str, Description] = variable({}, persist=False)
    alive: list[str] = variable([], persist=False)


class Hosts:
    """Make it inside the loop that will run it."""

    def __init__(
        self,
        seed: int,
        noise: Noise,
        folder: Path,
        observer: Observer,
        on_error: Callable[[Exception], None],
        scenario: Scenario | None,
    ) -> None:
        self.loop = asyncio.get_running_loop()
        calendar = (scenario and scenario.calendar) or Calendar()
        networks = connect(scenario.networks, seed) if scenario else {}
        real: Clock = Stopwatch() if calendar.counts_from_zero else RealClock()
        self.clock: Clock = self.loop if isinstance(self.loop, VirtualLoop) else real
        self.surroundings = Surroundings(self.clock, seed, True, folder, "", calendar=calendar, networks=networks)
        self.chance = Random(f"{seed}/network")
        self.noise = noise
        self._observer = observer
        self._on_error = on_error
        self.wire = Wire(self.chance, noise.duplicate, noise.delay, noise.mailbox_limit)
        self.wire.is_admitted = self._is_admitted
        self.wire.on_leases = self._review_leases
        self.disk: dict[str, Saved] = {}
        self.agents: dict[str, Agent] = {}
        """Each one's latest life."""
        self.host_of: dict[str, Host] = {}
        self.links: dict[Host, Link] = {}
        self.on_machine: Callable[[Host, Machine], None] | None = None
        self._shared: Host | None = None
        self._restarts = itertools.count(2)
        self._notes = itertools.count(1)
        self._kinds: dict[str, type[Agent]] = {}
        self._created: dict[str, dict[str, Description]] = {}
        """By home, the created agents that hold a lease."""
        self._lapsing: dict[str, tuple[Lease, asyncio.TimerHandle]] = {}

    def add(self, agents: Mapping[str, Agent]) -> None:
        for name in agents.keys() & self.agents.keys():
            raise UsageError(f"the name {name} is in use")
        self.agents.update(agents)
        if self.noise:
            for name, agent in agents.items():
                self._move_in(self._new_host("", [name]), {name: agent})
            return
        self._shared = self._shared or self._new_host("", [])
        self._move_in(self._shared, agents)

    def restart(self, names: Collection[str]) -> None:
        """Those of them that are down come back together, as new objects."""
        if agents := {name: self.agents[name]._parlons_anew() for name in names if self.actor(name) is None}:
            self.agents.update(agents)
            host = self._new_host(f"r{next(self._restarts)}", agents)
            self._move_in(host, agents)

    def _new_host(self, tag: str, names: Collection[str]) -> Host:
        noise = self.noise
        surroundings = replace(self.surroundings, tag=tag)
        can_fail = self.on_machine and not {VISITOR, DIRECTORY}.intersection(names)
        mailboxes = self._mailboxes_for(names) if can_fail else {}
        options = Options(
            self._on_error,
            known=self.agents,
            kinds=self._kinds,
            mailboxes=mailboxes,
            wants_receipts=bool(self.on_machine),
            mails_trace=bool(can_fail),
            shows_status=not can_fail,  # it goes by the wall clock, and would move the points of failure
            mailbox_limit=noise.mailbox_limit,
            keeps_mail=not (noise.loss or noise.duplicate or noise.delay[1]),
            loses=(lambda: self.chance.random() < noise.loss) if noise.loss else None,
        )
        if self.on_machine and can_fail:
            link: Link = (machine := Machine(self.wire, self.disk, self._observer, self.chance))
            host = Host(surroundings, machine, machine, machine, options)
            self.on_machine(host, machine)
        else:
            link = Link(self.wire, messages_per_body=1)  # each has its own delay and its own place in a mailbox
            host = Host(surroundings, MemoryStore(self.disk), link, self._observer, options)
        self.links[host] = link
        return host

    def _mailboxes_for(self, names: Collection[str]) -> dict[str, Sequence[str]]:
        """Agents that come back together get an address half of the time, as a large group has."""
        if len(names) < 2 or self.chance.random() < 0.5:
            return {name: [name] for name in names}
        self.wire.groups[address := group_address(names)] = sorted(names)
        return {address: sorted(names)}

    def _move_in(self, host: Host, agents: Mapping[str, Agent]) -> None:
        self.host_of.update(dict.fromkeys(agents, host))
        self.wire.attach(agents, self.links[host])
        host.add(agents)
        if self.wire.partitions:
            host.router.doubt(list(agents))

    def actor(self, name: str) -> Actor | None:
        """None while the agent is down."""
        if "/" in name:
            raise UsageError(f"{name} lives in the process of {home(name)}, and shares its faults. Name that one")
        if not self._is_admitted(name):
            raise UsageError(f"there is no agent named {name!r}. {suggest(name, self.agents, 'agents')}")
        return self.host_of[name].actors[name] if name in self.host_of else None

    def family(self, name: str) -> list[Actor]:
        """The agent and all that it has created, or nothing while it is down."""
        host = self.actor(name) and self.host_of[name]
        return [host.actors[member] for member in host.family.members(name)] if host else []

    def created(self, name: str) -> Actor | None:
        """None while its creator is down."""
        members = {actor.output.name: actor for actor in self.family(home(name))}
        if members and name not in members:
            raise UsageError(f"there is no agent named {name!r}. {suggest(name, members, 'agents')}")
        return members.get(name)

    # Faults

    def crash(self, name: str) -> None:
        if self.actor(name):
            members = self.host_of[name].family.members(name)
            self.host_of[name].remove(name)
            for member in members:
                self.note("crash", member)
            self.move_out([name])

    async def stop(self, names: Collection[str]) -> None:
        actors = [actor for name in names if (actor := self.actor(name))]
        await Stop([member for name in names for member in self.family(name)]).finish(is_for_good=False)
        for name in [actor.output.name for actor in actors]:
            if self.actor(name) in actors:  # it may have crashed meanwhile
                self.host_of[name].remove(name)
                self.move_out([name], is_orderly=True)

    def move_out(self, names: Collection[str], is_orderly: bool = False) -> None:
        self.wire.detach(names)
        self.wire.groups = {address: it for address, it in self.wire.groups.items() if set(it).isdisjoint(names)}
        for name in names:
            if (host := self.host_of.pop(name, None)) and (not host.is_alive or not host.actors):
                self.links.pop(host, None)
                self._shared = None if host is self._shared else self._shared
                host.crash()
            self._let_lapse(name, is_orderly)

    def partition(self, names: Collection[str]) -> None:
        """Cut these agents off from the others. Mail across the cut waits, as it does in an outbox."""
        for name in names:
            self.actor(name)
            self.note("partition", name)
        for host in list(self.links):
            host.commit()
            host.router.doubt(list(host.actors))
        self.wire.partitions.append(frozenset(names))
        self._review_leases(list(self.host_of))

    def heal(self, names: Collection[str] | None = None) -> None:
        for name in names or sorted({name for side in self.wire.partitions for name in side}):
            self.note("heal", name)
        self.wire.heal(names)
        self._review_leases(list(self.host_of))

    def note(self, kind: str, agent: str, **detail: Any) -> None:
        """Trace something that happened to an agent without its knowing."""
        event = Event(f"simulation-{next(self._notes)}", kind, self.clock.now(), agent, None, None, Raw(encode(detail)))
        self._observer.record([], [event])

    # Leases. They are renewed without messages here, so a year of virtual time costs nothing.

    def _is_admitted(self, name: str) -> bool:
        if name == DIRECTORY and name not in self.agents:  # it starts when it is first needed
            self.agents[name] = Directory()
            self._move_in(self._new_host("", [name]), {name: self.agents[name]})
        return name in self.agents

    def _review_leases(self, names: Collection[str]) -> None:
        listing = self._directory()
        if listing and DIRECTORY in names:
            names = list(self.host_of)
            for name, (lease, _) in self._lapsing.items():
                listing.renew(name, lease.model_copy(update={"leaving": False}))
                listing.renew(name, lease)
        for name in names:
            if name in (DIRECTORY, VISITOR) or home(name) not in self.host_of:
                continue
            if self.wire.separates(home(name), DIRECTORY):
                self._let_lapse(name, is_orderly=False)
                continue
            members = self.host_of[name].family.members(name) if name in self.host_of else [name]
            for member in dict.fromkeys([*members, *self._created.get(name, ())]):
                self._renew(member, listing)

    def _renew(self, name: str, listing: directory.Directory | None) -> None:
        if name in self._lapsing:
            self._lapsing.pop(name)[1].cancel()
        if listing or "/" in name:
            lease = self.host_of[home(name)].listener.lease(name)
            if lease.retired:
                self._created.get(home(name), {}).pop(name, None)
            elif "/" in name:
                self._created.setdefault(home(name), {})[name] = lease.description
            if listing:
                listing.renew(name, lease)

    def _let_lapse(self, name: str, is_orderly: bool) -> None:
        if name not in self.agents or name in (DIRECTORY, VISITOR) or name in self._lapsing:
            return
        holders = {name: self.agents[name]._blueprint.description, **self._created.get(name, {})}
        for holder, description in holders.items():
            lease = Lease(description=description, leaving=is_orderly, watches=[])
            self._lapsing[holder] = lease, self.loop.call_later(LEASE, self._lapse, holder, context=Context())
            if is_orderly and (listing := self._directory()):
                listing.renew(holder, lease)

    def _lapse(self, name: str) -> None:
        self._is_admitted(DIRECTORY)
        del self._lapsing[name]
        if listing := self._directory():
            listing.lapse([name])

    def _directory(self) -> directory.Directory | None:
        listing = self.agents[DIRECTORY] if DIRECTORY in self.host_of else None
        return listing if isinstance(listing, directory.Directory) else None
