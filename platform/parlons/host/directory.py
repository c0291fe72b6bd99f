"""The directory: who is alive, and what each can do."""

import asyncio
from bisect import bisect_left
from collections.abc import Callable, Container, Iterable
from contextlib import suppress
from functools import lru_cache
from typing import Any

from msgspec.structs import asdict

from parlons.agent import Agent
from parlons.declare.markers import action, variable
from parlons.errors import Failed, suggest
from parlons.ports import MISSED_RENEWALS, RENEWAL
from parlons_protocols import Description, home
from parlons_protocols.bundles import Load
from parlons_protocols.contents import AFRESH, GONE
from parlons_protocols.encoding import encode_field
from parlons_protocols.wire import Lease

_LOAD_LASTS = 2


class Directory(Agent):
    """Knows who is alive and what each can do. Entries are leases, which their holders' transports renew."""

    agents: dict[str, Description] = variable({})
    alive: list[str] = variable([])
    watches: dict[str, list[str]] = variable({}, public=False)
    """Of whom each agent wants news. One that is not in here gets the news of all."""
    lapsed: set[str] = variable(set(), public=False)
    left: set[str] = variable(set(), public=False)
    """Those whose leases ended after an orderly stop."""
    memories: dict[str, str] = variable({}, public=False)
    afresh: set[str] = variable(set(), public=False)
    """Those that came back within their lease but without their state, and whose subscribers do not know yet."""

    def __init__(self, **settings: object) -> None:
        super().__init__(**settings)
        self._missed: dict[str, int] = {}
        self._lately_afresh: dict[str, int] = {}
        """For how many more periods a watcher that it has not heard of yet may have missed that news."""
        self._loads: dict[str, tuple[Load, int]] = {}
        """Each with the number of periods for which it still counts."""
        self._joined = asyncio.Event()
        self._having = lru_cache(256)(self._scan)

    @action
    async def search(
        self,
        action: str | None = None,
        variable: str | None = None,
        topic: str | None = None,
        at_least: int = 0,
        within: float = 0,
    ) -> list[str]:
        """The live agents, except the asker, that have all of these. Waits `within` seconds for `at_least`."""

        def matches() -> list[str]:
            asker = self.message.sender
            return [name for name in self._having(action, variable, topic) if name != asker]

        if len(found := matches()) < at_least:
            await self._until(lambda: len(matches()) >= at_least, within)
            found = matches()
        if len(found) >= at_least:
            return found
        wanted = {"action": action, "variable": variable, "topic": topic}
        reason = f"found {len(found)} of {at_least} agents"
        for kind, name in wanted.items():
            known = {known: None for entry in self.agents.values() for known in getattr(entry, f"{kind}s")}
            reason += f" with the {kind} {name!r}" if name else ""
            if name and name not in known:
                reason += f". {suggest(name, known, f'{kind}s')}"
                break
        raise Failed(reason, code="too-few")

    def _scan(self, action: str | None, variable: str | None, topic: str | None) -> list[str]:
        entries = self.agents
        return [
            name
            for name in self.alive
            if (action is None or action in entries[name].actions)
            and (variable is None or variable in entries[name].variables)
            and (topic is None or topic in entries[name].topics)
        ]

    def _list(self, name: str, is_alive: bool) -> bool:
        """Says whether that is a change."""
        place = bisect_left(self.alive, name)
        if is_alive == (self.alive[place : place + 1] == [name]):
            return False
        if is_alive:
            self.alive.insert(place, name)
        else:
            del self.alive[place]
        self._having.cache_clear()
        return True

    @action
    async def wait_for(self, names: list[str], within: float) -> list[str]:
        """Wait `within` seconds for all of these agents to be alive, and return those that are not."""
        await self._until(lambda: set(names) <= set(self.alive), within)
        return sorted(set(names) - set(self.alive))

    @action
    def catalogue(self) -> list[dict[str, Any]]:
        """The live agents' descriptions, each once, with the names that share it."""
        kinds: dict[str, dict[str, Any]] = {}
        for name in self.alive:
            kind = {"names": [], "description": self.agents[name]}
            kinds.setdefault(self.agents[name].model_dump_json(), kind)["names"].append(name)
        return list(kinds.values())

    @action
    def loads(self) -> dict[str, dict[str, float]]:
        """The mailbox depth, outbox age and turn time of each live agent that is not idle."""
        return {name: asdict(load) for name, (load, _) in self._loads.items() if name in self.agents}

    def note_load(self, names: Iterable[str], load: Load) -> None:
        self._loads.update(dict.fromkeys(names, (load, _LOAD_LASTS)))

    async def _until(self, satisfied: Callable[[], bool], within: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(within):
                while not satisfied():
                    await self._joined.wait()

    def renew(self, name: str, lease: Lease) -> None:
        if lease.retired:
            self._forget(name)
            return
        if lease.leaving:
            # It is no longer listed, but its subscriptions last as long as its lease: it may only be restarting.
            self._list(name, False)
            return
        self._missed[name] = 0
        is_new = self._list(name, True)
        if self.agents.get(name) != lease.description or is_new:
            self.agents[name] = lease.description
            self._having.cache_clear()
            self._joined.set()
            self._joined = asyncio.Event()
        if name in self.lapsed:
            self.lapsed.remove(name)
            if name not in self.left:
                self._parlons.output.event("back", names=[name])
            self.left.discard(name)
            if lease.watches:  # it was only cut off, and must subscribe again
                self._tell(name, GONE, {name})
        if lease.memory and self.memories.setdefault(name, lease.memory) != lease.memory:
            self.memories[name] = lease.memory
            self.afresh.add(name)
        if is_new or dict.get(self.watches, name) != lease.watches:
            self._note_watches(name, lease.watches)

    def _forget(self, name: str) -> None:
        """A retired agent has told its subscribers itself, and never comes back."""
        self._list(name, False)
        for entries in (self.agents, self.watches, self.memories):
            entries.pop(name, None)
        for names in (self.lapsed, self.left, self.afresh):
            names.discard(name)

    def _note_watches(self, name: str, watches: list[str] | None) -> None:
        if watches is None:
            self.watches.pop(name, None)
        else:
            newly_watched = set(watches).difference(self.watches.get(name, ()))
            self._tell(name, AFRESH, newly_watched.intersection(self._lately_afresh))
            self.watches[name] = list(watches)
        if self._gone_for(name):
            self.spawn(self._tell_who_left_meanwhile(name))

    def count_a_renewal_period(self, spared: Container[str] = ()) -> None:
        """Called when the directory's own renewal comes back to it, so that an outage costs no one their lease."""
        self._missed = {name: self._missed.get(name, 0) + 1 for name in self.agents if home(name) not in spared}
        self.lapse([name for name, missed in self._missed.items() if missed > MISSED_RENEWALS])
        # A crash may have swallowed the word that one retired. Its lease has ended, and its home's goes on.
        for name in [name for name in self.lapsed if "/" in name and self._missed.get(home(name)) == 1]:
            self._forget(name)
        self._loads = {name: (load, left - 1) for name, (load, left) in self._loads.items() if left}
        self._lately_afresh = {name: left - 1 for name, left in self._lately_afresh.items() if left}
        if self.afresh:
            self._lately_afresh.update(dict.fromkeys(self.afresh, MISSED_RENEWALS))
            self._tell_watchers(AFRESH, set(self.afresh))
            self.afresh = set()

    def lapse(self, names: Iterable[str]) -> None:
        gone = {name for name in names if name in self.agents}
        if not gone:
            return
        for name in gone:
            self.lapsed.add(name)
        self._tell_watchers(GONE, gone)
        self._parlons.publisher.drop(gone)
        died = []
        for name in sorted(gone):
            del self.agents[name]
            self.watches.pop(name, None)
            self.memories.pop(name, None)
            if self._list(name, False):
                died.append(name)
            else:
                self.left.add(name)
        if died:
            self._parlons.output.event("gone", names=died)

    def _tell_watchers(self, news: str, names: set[str]) -> None:
        for watcher in self.agents:
            watched = dict.get(self.watches, watcher)
            if watched is None:
                self._tell(watcher, news, names)
            elif watched and watcher not in self.lapsed:
                self._tell(watcher, news, names.intersection(watched))

    async def _tell_who_left_meanwhile(self, name: str) -> None:
        await self.sleep(RENEWAL * 2)  # those who were cut off with it come back too
        if name in self.agents:
            self._tell(name, GONE, self._gone_for(name))

    def _gone_for(self, watcher: str) -> set[str]:
        watched = dict.get(self.watches, watcher)
        return set(self.lapsed) if watched is None else {name for name in watched if name in self.lapsed}

    def _tell(self, watcher: str, news: str, names: set[str]) -> None:
        if names:
            self._parlons.output.post("inform", watcher, encode_field({"names": sorted(names)})).ontology = news
