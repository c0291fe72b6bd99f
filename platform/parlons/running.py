"""`parlons.run`: a scenario from start to end, in the simulation or as processes on a broker."""

import tempfile
from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from .clocks.loops import on_stop_signal, run_briefly
from .errors import AgentFailed, UsageError
from .ports import MAILBOX_LIMIT
from .scenario.faults import Noise
from .scenario.modules import modules_of
from .scenario.plan import Ending, Plan, make_plan
from .scenario.record import RunRecord, record_of
from .simulation.world import World
from .times.durations import Duration
from .trace.folders import RECORD, make_folder, shortened
from .trace.reader import Trace
from .trace.schema import FILE_NAME
from .trace.spool import Spool
from .trace.writer import TraceWriter


@dataclass(frozen=True)
class Run:
    """What `run` returns."""

    results: dict[str, Any]
    """What each agent's `run` returned."""
    metrics: list[dict[str, Any]]
    """One row per recorded value: at, agent, metric, value and the tags. `pandas.DataFrame` takes them."""
    messages: int
    """How many messages were sent."""
    folder: Path | None
    """Where the trace is, if `out` was given."""


def run(
    scenario: str | Path,
    *,
    seed: int = 0,
    set: Mapping[str, Any] | None = None,
    duration: Duration | None = None,
    loss: float = 0.0,
    duplicate: float = 0.0,
    delay: Duration | tuple[Duration, Duration] = 0.0,
    chaos: float = 0.0,
    mailbox_limit: int = MAILBOX_LIMIT,
    clock: Literal["virtual", "real"] = "virtual",
    broker: str | None = None,
    out: str | Path | None = None,
    trace: Literal["full", "light"] = "full",
) -> Run:
    """Run a scenario file, or a bundled one by its name. The trace is kept only if `out` names a folder.

    Raises UsageError for a wrong argument or a folder that cannot be written, its subclass ScenarioError for a wrong
    scenario, and AgentFailed if an agent raised or nothing could happen any more.

    It waits for the run's end. The arguments are the options of `parlons run`: `duration` is `--for`, and `delay` is
    seconds or a pair of the least and the most. With `broker`, `set` travels as JSON, so a value that its setting's
    type does not restore is refused.
    """
    noise = Noise.checked(loss, duplicate, delay, chaos, mailbox_limit)
    plan = make_plan(
        noise,
        scenario=scenario,
        seed=seed,
        set=set,
        duration=duration,
        clock=clock,
        broker=broker,
        trace=trace,
        out=out,
    )
    with ExitStack() as stack:
        folder = plan.home / (out or stack.enter_context(tempfile.TemporaryDirectory(prefix="parlons-")))
        with modules_of(plan.scenario, plan.home).in_use():
            ending = carry_out(plan, folder, record_of(plan, folder) if out else None)
        if ending.failure:
            raise AgentFailed(ending.failure)
        with Trace(folder) as written:
            return Run(ending.results, written.metrics(), written.total(), folder if out else None)


def carry_out(plan: Plan, folder: Path, record: RunRecord | None, ends_at_ctrl_c: bool = False) -> Ending:
    """`folder` is absolute. A run whose folder is thrown away needs no `record`."""
    choices = plan.choices
    if (folder / FILE_NAME).exists():
        raise UsageError(f"{shortened(folder)} already holds a run. Name another folder")
    if record:
        make_folder(folder)
        record.write(folder / RECORD)
    if choices.broker:
        from .deploy.launcher import launch

        return launch(plan, folder, ends_at_ctrl_c)
    about = {**plan.scenario.about, "seed": choices.seed, "clock": choices.clock}
    with closing(Spool(TraceWriter(folder, about, durable=False, light=choices.trace == "light"))) as spool:
        return run_briefly(_simulate(plan, spool, folder, ends_at_ctrl_c), virtual=choices.clock == "virtual")


async def _simulate(plan: Plan, spool: Spool, folder: Path, ends_at_ctrl_c: bool) -> Ending:
    world = World(plan.choices.seed, plan.noise, spool, folder / "agents", plan.scenario)
    world.add(plan.agents, plan.scenario.faults)
    with on_stop_signal(world.interrupt if ends_at_ctrl_c else None):
        await world.finish(plan.choices.duration)
    results = {name: world.results[name] for name in plan.agents if name in world.results}
    late = await world.stop()
    failure = world.failure
    if failure and plan.noise:
        failure += f"\nThe seed {plan.choices.seed} repeats these faults."
    return Ending(results, failure, late)
