"""What a unit of work costs as the input grows. A growth of 1 means that the cost follows the work.

python benchmarks/scale.py                                   every case, in the simulation and over a broker
python benchmarks/scale.py dict --where simulation --profile

The simulation is timed by the processor, and the broker by the wall clock. Both include writing the trace.
"-watched" adds a subscriber to another variable. actions-load, csv-rows and maze time a whole run.
"""

import argparse
import cProfile
import pstats
import sys
from contextlib import nullcontext

from harness import scratch
from scaling.cases import CASES, Case, Cost, Trial

from parlons import AgentFailed, UsageError
from parlons.deploy.local import local_broker

TOLERATED_GROWTH = 1.5
LINE = "{:<20}{:<12}{:>22}{:>26}{:>12}{:>8}  {}"


def take(case: Case, size: int, seconds: float, broker: str | None) -> Cost:
    with scratch() as folder:
        return case.measure(Trial(size, seconds, broker, folder))


def climb(name: str, broker: str | None, options: argparse.Namespace) -> None:
    """Print a line per size, with the growth since the size before."""
    case, previous = CASES[name], None
    sizes = options.sizes or case.sizes
    take(case, min(*sizes, case.sizes[0]), 0, None)  # imports are not part of the first size's cost
    for size in sizes:
        seconds, units = take(case, size, options.seconds, broker)
        each = seconds / units
        growth = f"{each / previous:.2f}" if previous else ""
        note = "grows faster than its work" if previous and each / previous > TOLERATED_GROWTH else ""
        figures = (f"{size:,} {case.counted}", f"{each * 1e6:,.1f} µs/{case.unit}", f"{seconds * 1e3:,.2f}", growth)
        print(LINE.format(name, "broker" if broker else "simulation", *figures, note).rstrip(), flush=True)
        previous = each
    if options.profile and not broker:
        with cProfile.Profile() as profile:
            take(case, sizes[-1], options.seconds, None)
        pstats.Stats(profile).strip_dirs().sort_stats("tottime").print_stats(10)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"default: all of {', '.join(CASES)}")
    parser.add_argument("--where", choices=["simulation", "broker"], help="default: both")
    parser.add_argument("--sizes", nargs="+", type=int, help="instead of each case's own")
    parser.add_argument("--seconds", type=float, default=1, help="for how long a step is repeated; default: 1")
    parser.add_argument("--broker", metavar="URL", help="default: a throw-away RabbitMQ")
    parser.add_argument("--profile", action="store_true", help="also profile the last size, in the simulation")
    options = parser.parse_args()
    if unknown := [name for name in options.cases if name not in CASES]:
        parser.error(f"there is no case {unknown[0]!r}. The cases are {', '.join(CASES)}")
    if options.sizes and min(options.sizes) < 1:
        parser.error("a size is 1 or more")
    names = options.cases or list(CASES)
    brokered = [name for name in names if CASES[name].on_a_broker and options.where != "simulation"]

    print(LINE.format("Case", "Where", "Size", "Cost", "ms a step", "Growth", "").rstrip())
    for name in names if options.where != "broker" else ():
        climb(name, None, options)
    with local_broker() if brokered and not options.broker else nullcontext(options.broker) as broker:
        for name in brokered:
            climb(name, broker, options)


if __name__ == "__main__":
    try:
        main()
    except (AgentFailed, UsageError) as error:
        sys.exit(str(error))
