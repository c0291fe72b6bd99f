"""What `--expose` names. Nothing else is reachable through a gateway."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from fnmatch import fnmatchcase

from parlons import Failed, UsageError, suggest
from parlons_protocols import DIRECTORY, Description

STARTING = 10.0
"""Seconds for which a gateway waits for the agents that it is to expose."""
_FRESH = 1.0
_PATIENCE = 2.0


class Exposure:
    """The live agents that match the patterns `AGENT.MEMBER`, each described by its exposed members alone."""

    def __init__(self, patterns: Iterable[str], own_name: str) -> None:
        self._patterns = {text: _split(text) for text in patterns}
        self._hidden = {DIRECTORY, own_name}
        self.agents: dict[str, Description] = {}
        """Replaced as a whole when anything changes."""
        self.changed = time.time()
        self._alive: Mapping[str, Description] = {}
        self._looked = 0.0

    def covers(self, agent: str, member: str) -> bool:
        """Whether that action or variable is exposed. The member `*` asks whether the whole agent is."""
        return agent not in self._hidden and any(
            fnmatchcase(agent, agents) and (members == "*" or (member != "*" and fnmatchcase(member, members)))
            for agents, members in self._patterns.values()
        )

    async def start(self, live_agents: Callable[[], Awaitable[Mapping[str, Description]]], patience: float) -> None:
        """Raises UsageError if a pattern still matches nothing after `patience` seconds."""
        self._live_agents = live_agents
        until = time.monotonic() + patience
        try:
            await self._look()
        except TimeoutError:
            raise UsageError("the system's directory does not answer. Is `parlons record` running?") from None
        while mistake := self._mistake():
            if time.monotonic() >= until:
                raise UsageError(mistake)
            await asyncio.sleep(0.2)
            await self._look()

    async def refresh(self) -> None:
        """Ask the directory who is alive, at most once a second. While it is down, its last answer holds."""
        if time.monotonic() - self._looked > _FRESH:
            with suppress(TimeoutError, Failed):
                await asyncio.wait_for(self._look(), _PATIENCE)

    async def _look(self) -> None:
        self._looked = time.monotonic()
        self._alive = await self._live_agents()
        named = [it for it in self._alive if any(fnmatchcase(it, agents) for agents, _ in self._patterns.values())]
        agents = {name: self._part_of(name) for name in sorted(named) if name not in self._hidden}
        agents = {name: it for name, it in agents.items() if it.actions or it.variables or self.covers(name, "*")}
        if agents != self.agents:
            self.agents = agents
            self.changed = time.time()

    def _part_of(self, name: str) -> Description:
        whole = self._alive[name]
        if self.covers(name, "*"):
            return whole
        actions = {action: it for action, it in whole.actions.items() if self.covers(name, action)}
        variables = {variable: it for variable, it in whole.variables.items() if self.covers(name, variable)}
        bids = [action for action in whole.bids if action in actions]
        return Description(doc=whole.doc, actions=actions, variables=variables, bids=bids)

    def _mistake(self) -> str | None:
        known = {name: it for name, it in self._alive.items() if name not in self._hidden}
        for text, (agents, members) in self._patterns.items():
            matched = [it for name, it in known.items() if fnmatchcase(name, agents)]
            if not matched:
                return f"--expose {text}: no live agent is called {agents}. {suggest(agents, known, 'agents')}"
            names = {name: None for it in matched for name in (*it.actions, *it.variables)}
            if members != "*" and not any(fnmatchcase(name, members) for name in names):
                hint = suggest(members, names, "actions and variables")
                return f"--expose {text}: {agents} has no action or public variable {members}. {hint}"
        return None


def _split(pattern: str) -> tuple[str, str]:
    agents, dot, members = pattern.strip().rpartition(".")
    return (agents, members) if dot else (members, "*")
