"""A scenario that runs in this process, on the real clock, for as long as a program talks to it."""

import tempfile
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import ExitStack, asynccontextmanager, closing
from pathlib import Path
from typing import Any

from parlons.agent import Agent
from parlons.errors import AgentFailed, UsageError
from parlons.ports import MAILBOX_LIMIT
from parlons.scenario.build import build, named
from parlons.scenario.faults import Noise
from parlons.scenario.file import load
from parlons.scenario.modules import modules_of
from parlons.trace.schema import FILE_NAME
from parlons.trace.spool import Spool
from parlons.trace.writer import TraceWriter

from .hosts import VISITOR
from .world import World


@asynccontextmanager
async def visit_scenario(
    source: str | Path | Mapping[str, Agent],
    visitor: Agent,
    name: str | None,
    *,
    seed: int,
    set: Mapping[str, Any] | None,
    out: Path | None,
) -> AsyncIterator[Callable[[], Exception | None]]:
    """Yields a way to ask whether an agent has failed. Raises UsageError."""
    with ExitStack() as stack:
        scenario = None
        if isinstance(source, Mapping):
            agents = named(source)
        else:
            scenario = load(source, set)
            stack.enter_context(modules_of(scenario).in_use())
            agents = build(scenario)
        name = VISITOR if name is None else name
        if name in agents:
            raise UsageError(f"the name {name} is in use: the scenario has such an agent")
        folder = out or Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="parlons-")))
        if (folder / FILE_NAME).exists():
            raise UsageError(f"{folder} already holds a run. Name another folder")
        about = {"scenario": scenario.name if scenario else "", "seed": seed, "clock": "real"}
        spool = stack.enter_context(closing(Spool(TraceWriter(folder, about, durable=False, light=out is None))))
        world = World(seed, Noise.checked(0, 0, 0, 0, MAILBOX_LIMIT), spool, folder / "agents")
        world.add({**agents, **named({name: visitor})}, scenario.faults if scenario else ())
        try:
            yield lambda: AgentFailed(world.failure) if world.failure else None
        finally:
            await world.stop()
