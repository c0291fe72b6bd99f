"""The directory: who is alive, and what each can do."""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import lru_cache
from typing import Any

from parlons_protocols import Description, Message

from .agent import Agent
from .declaring.markers import action, variable
from .errors import Failed, suggest
from .runtime.handlers import AFRESH, GONE

RENEWAL = 2.0
"""Seconds between an agent's renewals of its lease."""
MISSED_RENEWALS = 5
LEASE = RENEWAL * MISSED_RENEWALS


class Directory(Agent):
    """Knows who is alive and what each can do. Entries are leases, which their holders' transports renew."""

    agents: dict[str, Description] = variable({})
    alive: list[str] = variable([])
    lapsed: set[str] = variable(set(), public=False)
    memories: dict[str, str] = variable({}, public=False)
    afresh: set[str] = variable(set(), public=False)
    """Those that came back within their lease but without their state, and whose subscribers do not know yet."""

    def __init__(self, **settings: object) -> None:
        super().__init__(**settings)
        self._missed: dict[str, int] = {}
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

    def _list(self, names: Iterable[str]) -> None:
        self.alive = sorted(names)
        self._having.cache_clear()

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

    async def _until(self, satisfied: Callable[[], bool], within: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(within):
                while not satisfied():
                    await self._joined.wait()

    def renew(self, name: str, description: Description) -> None:
        self._missed[name] = 0
        if self.agents.get(name) != description or name not in self.alive:
            if name in self.lapsed:
                self.lapsed.remove(name)
                self._endpoint.event("back", names=[name])
                self.spawn(self._tell_who_left_meanwhile(name))
            self.agents[name] = description
            self._list({*self.alive, name})
            self._joined.set()
            self._joined = asyncio.Event()

    def note_memory(self, name: str, memory: str) -> None:
        if self.memories.setdefault(name, memory) != memory:
            self.memories[name] = memory
            self.afresh.add(name)

    def leave(self, name: str) -> None:
        """It is no longer listed, but its subscriptions last as long as its lease: it may only be restarting."""
        if name in self.alive:
            self._list(set(self.alive) - {name})

    def count_a_renewal_period(self) -> None:
        """Called when the directory's own renewal comes back to it, so that an outage costs no one their lease."""
        self._missed = {name: self._missed.get(name, 0) + 1 for name in self.agents}
        self.lapse(name for name, missed in self._missed.items() if missed > MISSED_RENEWALS)
        if self.afresh:
            self.spawn(self._tell(list(self.agents), AFRESH, sorted(self.afresh)))
            self.afresh = set()

    def lapse(self, names: Iterable[str]) -> None:
        gone = [name for name in names if name in self.agents]
        if gone:
            told = list(self.agents)
            for name in gone:
                del self.agents[name]
                self.memories.pop(name, None)
                self.lapsed.add(name)
            self._list(name for name in self.alive if name in self.agents)
            self.spawn(self._announce(gone, told))

    async def _announce(self, gone: list[str], told: list[str]) -> None:
        self._endpoint.event("gone", names=gone)
        for name in gone:
            self._endpoint.publisher.drop(name)
        await self._tell(told, GONE, gone)

    async def _tell_who_left_meanwhile(self, returned: str) -> None:
        if self.lapsed:
            await self.sleep(RENEWAL * 2)  # those who were cut off with it come back too
            if still_gone := sorted(self.lapsed - {returned}):
                await self._tell([returned], GONE, still_gone)

    async def _tell(self, told: list[str], news: str, names: list[str]) -> None:
        for name in told:
            await self.send(Message(performative="inform", receiver=name, content={"names": names}, ontology=news))
