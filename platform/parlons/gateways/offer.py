"""Using a tool: the checks, the call, its progress, and the words for what went wrong. MCP and A2A share it."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from parlons import AgentFailed, AsyncConnection, Expression, Failed, Refused, suggest
from parlons_protocols import Description
from parlons_protocols.contents import Running
from parlons_protocols.encoding import WireError, encode, encode_field

from .exposure import Exposure
from .limits import MAX_CALLS
from .tools import LIST_AGENTS, WHAT_ORDER, Tool, tools_of

OnProgress = Callable[[Mapping[str, Any] | None], Awaitable[None]]
"""Gets what the action last gave to `report_progress`, if anything."""
_FIRST_LOOK, _SLOWEST_LOOK = 0.25, 2.0


class Problem(Exception):
    """Why a tool gave no result, in words for whoever used it. If `is_refusal`, nothing was done."""

    def __init__(self, text: str, is_refusal: bool = True, code: str = "", **details: Any) -> None:
        super().__init__(text)
        self.is_refusal = is_refusal
        self.code = code
        self.details = details


@dataclass(frozen=True)
class Use:
    """One use of a tool, once it has been checked against what is exposed."""

    tool: str
    agent: str
    action: str | None
    args: dict[str, Any] = field(default_factory=dict)


class Offer:
    def __init__(self, system: AsyncConnection, exposure: Exposure, timeout: float, can_watch: bool = False) -> None:
        self.system = system
        self.exposure = exposure
        self.timeout = timeout
        self._can_watch = can_watch
        self._tools: dict[str, Tool] = {}
        self._tools_are_of: Mapping[str, Description] | None = None
        self._under_way = 0

    @property
    def tools(self) -> dict[str, Tool]:
        if self._tools_are_of is not self.exposure.agents:
            self._tools_are_of = self.exposure.agents
            self._tools = tools_of(self.exposure.agents, self._can_watch)
        return self._tools

    async def check(self, tool: str, arguments: Mapping[str, Any]) -> Use:
        """Raises Problem. What is not exposed gets the same answer as what does not exist."""
        with suppress(Problem):
            return self._check(tool, dict(arguments))
        await self.exposure.refresh()  # the agent may be new
        return self._check(tool, dict(arguments))

    def _check(self, name: str, args: dict[str, Any]) -> Use:
        tool = self.tools.get(name)
        if tool is None:
            raise Problem(f"There is no {name[:100]!r} here. {suggest(name, self.tools)}")
        agent = args.pop(tool.chooser, next(iter(tool.agents)) if len(tool.agents) == 1 else "")
        if tool.agents and not (isinstance(agent, str) and agent in tool.agents):
            hint = suggest(str(agent), sorted(tool.agents), "agents")
            raise Problem(f"{name} needs `{tool.chooser}` to name an agent that has it. {hint}")
        try:
            encode_field(args)
        except WireError as error:
            raise Problem(f"The arguments cannot be sent: {error}") from None
        if tool.action is None and (unknown := args.keys() - tool.arguments["properties"].keys()):
            raise Problem(f"{name} has no argument {min(unknown)[:100]!r}.")
        if tool.action is None and "names" in tool.arguments["properties"]:
            args["names"] = self.variables(agent, args.get("names"))
        return Use(name, agent, tool.action, args)

    def variables(self, agent: str, names: Any = None) -> list[str]:
        """These variables of `agent`, or else all that are exposed. Raises Problem."""
        known = self.exposure.agents.get(agent, Description()).variables
        for name in names if isinstance(names, list) else [names] if names is not None else []:
            if not (isinstance(names, list) and isinstance(name, str) and name in known):
                hint = suggest(str(name), known, "variables")
                raise Problem(f"{agent[:100]} has no such list of variables as {names!r:.100}. {hint}")
        return list(dict.fromkeys(names or known))

    async def do(
        self, use: Use, traceparent: object = None, on_progress: OnProgress | None = None, **options: Any
    ) -> Any:
        """The result. `options` are those of `request`. Cancelling this task cancels the action. Raises Problem."""
        if self._under_way >= MAX_CALLS:
            raise Problem(f"{MAX_CALLS:,} calls are under way already. Try again later.")
        is_traced = isinstance(traceparent, str) and len(traceparent) < 200 and traceparent.isascii()
        system = self.system.with_tags(traceparent=traceparent) if is_traced else self.system
        watching = None
        if on_progress and use.action:
            watching = asyncio.create_task(self._watch(use, options.get("key"), on_progress))
        self._under_way += 1
        try:
            if use.action is None:
                return await self._look(system, use)
            return await system.request(use.agent, use.action, use.args, **{"timeout": self.timeout, **options})
        except Refused as refusal:
            raise await self._explained(system, use, refusal) from None
        except WireError as error:
            raise Problem(str(error)) from None
        except Failed as failure:
            raise Problem(str(failure), is_refusal=False, code=failure.code) from None
        except AgentFailed:
            raise Problem("An agent has failed, and the gateway stops. Its log says why.", is_refusal=False) from None
        except TimeoutError:
            raise Problem(f"{use.agent} did not answer in time. What it has begun goes on.", is_refusal=False) from None
        finally:
            self._under_way -= 1
            if watching:
                watching.cancel()

    async def _look(self, system: AsyncConnection, use: Use) -> Any:
        if use.tool == LIST_AGENTS:
            await self.exposure.refresh()
            return self._roster()
        if use.tool == WHAT_ORDER:
            tools = {it.action: it.name for it in self.tools.values() if it.action and use.agent in it.agents}
            orders = [order for order in await system.what_order(use.agent) if order.action in tools]
            return [{"use": tools[it.action], "args": it.args, "open": list(it.open)} for it in orders]
        values = await self._values(system, use.agent, use.args["names"])
        if not values:
            raise Problem(f"{use.agent} does not tell {', '.join(use.args['names'])} now.")
        return values

    def _roster(self) -> list[dict[str, Any]]:
        kinds = defaultdict(list)
        for name, it in self.exposure.agents.items():
            kinds[it.doc, tuple(it.actions), tuple(it.variables)].append(name)
        return [
            {"agents": names, "doc": doc, "actions": list(actions), "variables": list(variables)}
            for (doc, actions, variables), names in kinds.items()
        ]

    async def _values(self, system: AsyncConnection, agent: str, names: list[str]) -> dict[str, Any]:
        """Without those that it does not tell just now."""
        values = {}
        for name in names:
            with suppress(Refused):
                values[name] = await system.query(agent, name)
        return values

    async def _explained(self, system: AsyncConnection, use: Use, refusal: Refused) -> Problem:
        """With the values of the arguments and the exposed variables that its failed conditions name."""
        texts = [condition.text for condition in refusal.conditions]
        values = {}
        with suppress(Failed, TimeoutError, ValueError):
            named = {name for text in texts for name in Expression(text).names}
            values = {name: value for name, value in use.args.items() if name in named}
            exposed = [name for name in refusal.variables if self.exposure.covers(use.agent, name)]
            values |= await self._values(system, use.agent, exposed)
        told = ", ".join(f"{name} = {_brief(value)}" for name, value in values.items())
        return Problem(f"{refusal}. Now {told}." if told else str(refusal), conditions=texts, values=values)

    async def _watch(self, use: Use, key: str | None, on_progress: OnProgress) -> None:
        pause = _FIRST_LOOK
        while True:
            await asyncio.sleep(pause)
            pause = min(_SLOWEST_LOOK, pause * 1.25)
            work: list[Running] = []  # the agent's own latest report may be of other work, which may not be exposed
            with suppress(Refused, Failed, TimeoutError):
                work = (await self.system.activity(use.agent)).work
            reports = [it.progress for it in work if (it.name, it.key) == (use.action, key)]
            await on_progress(reports[0] if len(reports) == 1 else None)


def as_json(value: Any) -> str:
    return encode(value).decode()


def _brief(value: Any) -> str:
    text = as_json(value)
    return text if len(text) <= 500 else f"{text[:500]}..."
