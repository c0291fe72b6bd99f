"""Costs that must follow the job: messages, memory and time. Linux only.

python benchmarks/costs.py                               every case
python benchmarks/costs.py start-run --size 10000        one, on a smaller job
"""

import argparse
import sys
from collections.abc import Callable, Sized
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from time import perf_counter, process_time
from typing import NamedTuple

from harness import run_agents, scratch, table, write_scenario
from scaling.agents import Echo
from scaling.crowds import Pourer, Questioner, Sink, peak_mb

import parlons
from parlons import AgentFailed, UsageError
from parlons.testing import Simulation

Figures = dict[str, float]


def stop(size: int, broker: str) -> Figures:
    """A tenth of the agents stop, one each second, and their leases run out."""
    with Simulation({f"echo_{number}": Echo() for number in range(size)}) as system:
        listed = len(system.query("directory", "alive"))
        before = len(system.messages())
        for number in range(size // 10):
            system.stop(f"echo_{number}")
            system.advance(1)
        system.advance(60)
        messages = len(system.messages()) - before
        return {"left the directory": listed - len(system.query("directory", "alive")), "messages": messages}


def send(size: int, broker: str) -> Figures:
    with scratch() as folder:
        tables = {"sink": table(Sink), "pourer": table(Pourer, megabytes=size)}
        return dict(run_agents(folder, tables, broker).results["pourer"])


def start(results_of: Callable[[Path], Sized], size: int, broker: str) -> Figures:
    """From reading the scenario until the trace is closed."""
    with scratch() as folder:
        scenario = write_scenario(folder, {"echo": table(Echo), "questioner": table(Questioner, count=size)})
        began = perf_counter()
        worked = process_time()
        answers = len(results_of(scenario))
        times = {"s": perf_counter() - began, "s of processor": process_time() - worked}
        return {"answers": answers, **times, "MB at the peak": peak_mb()}


def through_run(scenario: Path) -> Sized:
    return parlons.run(scenario).results


def through_simulation(scenario: Path) -> Sized:
    with Simulation(scenario) as system:
        return system.finish()


class Case(NamedTuple):
    measure: Callable[[int, str], Figures]
    size: int
    job: str


CASES = {
    "stop": Case(stop, 2000, "a tenth of {:,} agents stop"),
    "send": Case(send, 400, "a service sends {:,} MB"),
    "start-run": Case(partial(start, through_run), 100_000, "{:,} agents start and ask, in parlons.run"),
    "start-simulation": Case(partial(start, through_simulation), 100_000, "{:,} agents start and ask, in Simulation"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"default: all of {', '.join(CASES)}")
    parser.add_argument("--size", type=int, help="agents, or megabytes, instead of each case's own")
    parser.add_argument("--broker", metavar="URL", default="local", help="default: a throw-away RabbitMQ")
    options = parser.parse_args()
    if unknown := [name for name in options.cases if name not in CASES]:
        parser.error(f"there is no case {unknown[0]!r}. The cases are {', '.join(CASES)}")
    if options.size is not None and options.size < 1:
        parser.error("a size is 1 or more")
    for name in options.cases or CASES:
        case = CASES[name]
        size = options.size or case.size
        # A process's peak of memory never comes down, so each case has a new one.
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            figures = process.submit(case.measure, size, options.broker).result()
        shown = ", ".join(f"{round(value, 1):,} {unit}" for unit, value in figures.items())
        print(f"{case.job.format(size)}: {shown}", flush=True)


if __name__ == "__main__":
    try:
        main()
    except (AgentFailed, UsageError) as error:
        sys.exit(str(error))
