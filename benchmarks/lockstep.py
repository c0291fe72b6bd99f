"""A week of `street` in lockstep over four processes: how long it takes, and whether the results are the simulation's.

python benchmarks/lockstep.py
python benchmarks/lockstep.py --days 1 --kill-every 4      a process is killed about every 4 s. Linux only.
"""

import argparse
import json
import os
import random
import signal
import subprocess
import sys
import time
from contextlib import nullcontext, suppress
from pathlib import Path

from harness import scratch

import parlons
from parlons.deploy.local import local_broker
from parlons.trace.reader import Trace


def kill_a_child(of: int) -> None:
    if children := Path(f"/proc/{of}/task/{of}/children").read_text().split():
        os.kill(int(random.choice(children)), signal.SIGKILL)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--days", type=float, default=7, help="default: 7")
    parser.add_argument("--kill-every", type=float, metavar="SECONDS")
    parser.add_argument("--broker", metavar="URL", help="default: a throw-away RabbitMQ")
    options = parser.parse_args()
    simulated = parlons.run("street", set={"market.days": options.days}, trace="light")
    with scratch() as folder, nullcontext(options.broker) if options.broker else local_broker() as broker:
        command = [
            "run",
            "street",
            "--set",
            f"market.days={options.days}",
            "--broker",
            broker,
            "--out",
            folder,
            "--json",
        ]
        began, kills = time.perf_counter(), 0
        with subprocess.Popen([sys.executable, "-m", "parlons", *command], stdout=subprocess.PIPE) as run:
            while options.kill_every and run.returncode is None:
                with suppress(subprocess.TimeoutExpired):
                    run.wait(options.kill_every * random.uniform(0.5, 1.5))
                    break
                kill_a_child(run.pid)
                kills += 1
            printed = run.communicate()[0]
        seconds = time.perf_counter() - began
        with Trace(folder) as trace:
            is_same = (json.loads(printed)["results"], trace.metrics()) == (simulated.results, simulated.metrics)
    print(
        f"{options.days:g} days in {seconds:.1f} s, with {kills} kills. The simulation's results and metrics: {is_same}"
    )
    sys.exit(not is_same)


if __name__ == "__main__":
    main()
