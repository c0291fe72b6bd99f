"""`parlons.run`: a scenario from start to end, in the simulation or as processes on a broker."""

import asyncio
import tempfile
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, ValidationError

from .agent import Agent
from .errors import AgentFailed, UsageError, explain_invalid
from .loops import on_stop_signal, run_briefly, tuned_interpreter
from .runtime.life import catching_forgotten_awaits
from .scenario.build import build
from .scenario.file import Scenario, load
from .scenario.portable import check_portable
from .simulation.network import Noise
from .simulation.world import World
from .trace.folders import shortened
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
    home: Path
    """Where relative paths begin. An agent's code may change directory, even while it is imported."""


@dataclass(frozen=True)
class Ending:
    results: dict[str, Any]
    failure: str | None
    late: list[str]


class _Arguments(BaseModel):
    """Those of `run` that the command line's parser checks for `parlons run`."""

    model_config = ConfigDict(defer_build=True)

    scenario: Path
    seed: int
    set: Mapping[str, Any] | None
    duration: float | None
    clock: Literal["virtual", "real"]
    broker: str | None
    out: Path | None


def run(
    scenario: str | Path,
    *,
    seed: int = 0,
    set: Mapping[str, Any] | None = None,
    duration: float | None = None,
    loss: float = 0.0,
    duplicate: float = 0.0,
    delay: float | tuple[float, float] = 0.0,
    clock: Literal["virtual", "real"] = "virtual",
    broker: str | None = None,
    out: str | Path | None = None,
) -> Run:
    """Run a scenario file, or a bundled one by its name. The trace is kept only if `out` names a folder.

    Raises UsageError for a wrong argument or a folder that cannot be written, its subclass ScenarioError for a wrong
    scenario, and AgentFailed if an agent raised or nothing could happen any more.
    """
    given = {"scenario": scenario, "seed": seed, "set": set, "duration": duration, "clock": clock}
    try:
        valid = _Arguments.model_validate({**given, "broker": broker, "out": out})
    except ValidationError as error:
        raise UsageError(explain_invalid(error)) from None
    noise = Noise.checked(loss, duplicate, delay)
    plan = make_plan(scenario, valid.set or {}, valid.seed, noise, valid.duration, valid.broker, valid.clock)
    with ExitStack() as stack:
        folder = plan.home / (out or stack.enter_context(tempfile.TemporaryDirectory(prefix="parlons-")))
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
    try:
        home = Path.cwd()
    except FileNotFoundError:
        raise UsageError("the current folder has been removed. Change to another") from None
    scenario = load(reference, overrides)
    if broker and (noise or scenario.faults):
        raise UsageError(
            "loss, duplication, delay and [[faults]] belong to the simulation, and do not go with a broker"
        )
    agents = build(scenario)
    if broker:
        check_portable(scenario, home / scenario.path, overrides, agents)
    return Plan(scenario, overrides, agents, seed, noise, duration, broker, clock, home)


def carry_out(plan: Plan, folder: Path, ends_at_ctrl_c: bool = False) -> Ending:
    """`folder` is absolute."""
    if (folder / FILE_NAME).exists():
        raise UsageError(f"{shortened(folder)} already holds a run. Name another folder")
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
