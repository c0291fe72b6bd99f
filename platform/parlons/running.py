"""`parlons.run`: a scenario from start to end, in the simulation or as processes on a broker."""

import asyncio
import tempfile
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from .agent import Agent
from .errors import AgentFailed, UsageError
from .loops import on_stop_signal, run_briefly, tuned_interpreter
from .runtime.life import catching_forgotten_awaits
from .scenario.build import build
from .scenario.file import Scenario, load
from .simulation.network import Noise
from .simulation.world import World
from .trace.reader import Trace
from .trace.schema import FILE_NAME
from .trace.spool import Spool
from .trace.writer import TraceWriter


@dataclass(frozen=True)
class Run:
    results: dict[str, Any]
    """What each agent's `run` returned."""
    metrics: list[dict[str, Any]]
    """One row per recorded value: at, agent, metric, value and the tags. `pandas.DataFrame` takes them."""
    messages: int
    folder: Path | None


@dataclass(frozen=True)
class Plan:
    """A run that has been checked, and has not started."""

    scenario: Scenario
    overrides: Mapping[str, Any]
    agents: Mapping[str, Callable[[], Agent]]
    seed: int
    noise: Noise
    duration: float | None
    broker: str | None
    clock: Literal["virtual", "real"]


@dataclass(frozen=True)
class Ending:
    results: dict[str, Any]
    failure: str | None
    late: list[str]


def run(
    scenario: str | Path,
    *,
    seed: int = 0,
    set: Mapping[str, Any] | None = None,
    duration: float | None = None,
    loss: float = 0.0,
    duplicate: float = 0.0,
    delay: tuple[float, float] = (0.0, 0.0),
    clock: Literal["virtual", "real"] = "virtual",
    broker: str | None = None,
    out: str | Path | None = None,
) -> Run:
    """Run a scenario file, or a bundled one by its name. The trace is kept only if `out` names a folder.

    Raises ScenarioError for a wrong scenario, and AgentFailed if an agent raised or nothing could happen any more.
    """
    plan = make_plan(scenario, set or {}, seed, Noise(loss, duplicate, delay), duration, broker, clock)
    with ExitStack() as stack:
        folder = Path(out) if out else Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="parlons-")))
        if asyncio._get_running_loop():  # a notebook has a loop of its own
            ending = stack.enter_context(ThreadPoolExecutor(1)).submit(carry_out, plan, folder).result()
        else:
            ending = carry_out(plan, folder)
        if ending.failure:
            raise AgentFailed(ending.failure)
        with Trace(folder) as trace:
            return Run(ending.results, trace.metrics(), trace.count(), folder if out else None)


@tuned_interpreter()
def make_plan(
    reference: str | Path,
    overrides: Mapping[str, Any],
    seed: int,
    noise: Noise,
    duration: float | None,
    broker: str | None,
    clock: Literal["virtual", "real"],
) -> Plan:
    if duration is not None and not duration >= 0:
        raise UsageError(f"a run lasts 0 seconds or more, not {duration}")
    scenario = load(reference, overrides)
    if broker and (noise or scenario.faults):
        raise UsageError(
            "loss, duplication, delay and [[faults]] belong to the simulation, and do not go with a broker"
        )
    return Plan(scenario, overrides, build(scenario), seed, noise, duration, broker, clock)


def carry_out(plan: Plan, folder: Path, ends_at_ctrl_c: bool = False) -> Ending:
    if (folder / FILE_NAME).exists():
        raise UsageError(f"{folder} already holds a run. Name another folder")
    if plan.broker:
        from .rabbit.launcher import launch

        return launch(plan, folder, ends_at_ctrl_c)
    spool = Spool(TraceWriter(folder, {"scenario": plan.scenario.name, "seed": plan.seed, "clock": plan.clock}, False))
    try:
        with catching_forgotten_awaits():
            return run_briefly(_simulate(plan, spool, folder, ends_at_ctrl_c), plan.clock == "virtual")
    finally:
        spool.close()


async def _simulate(plan: Plan, spool: Spool, folder: Path, ends_at_ctrl_c: bool) -> Ending:
    world = World(plan.seed, plan.noise, spool, folder / "agents")
    world.add(plan.agents)
    for fault in plan.scenario.faults:
        world.schedule(fault)
    with on_stop_signal(world.interrupt if ends_at_ctrl_c else None):
        await world.finish(plan.duration)
    late = await world.stop()
    return Ending({name: world.results[name] for name in plan.agents if name in world.results}, world.failure, late)
