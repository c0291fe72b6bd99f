"""Measures Parlons and its peers in turn, several times, and sets the median ratios beside the targets. Linux only.

python benchmarks/run.py                                           everything
python benchmarks/run.py --rows pipe --peers aio-pika --rounds 1   one figure, quickly
python benchmarks/run.py --rows light --peers mango --rounds 1 --workloads seq
"""

import argparse
import json
import os
import platform
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import NamedTuple

from harness import scratch
from messaging.driver import Json
from messaging.environments import REQUIREMENTS, python_for
from messaging.report import ENGINES, WORKLOADS, report

from parlons.deploy.local import free_ports, local_broker
from parlons.errors import UsageError
from parlons.transports.rabbit.address import Broker


class Row(NamedTuple):
    topology: str
    workloads: tuple[str, ...] = ()
    who: str = "parlons"
    """A contender, and after a colon its variant."""
    needs_a_broker: bool = False


ROWS = {
    "pipe": Row("2proc", ("pipe",), needs_a_broker=True),
    "oneway": Row("2proc", ("oneway",), needs_a_broker=True),
    "seq": Row("2proc", ("seq",), needs_a_broker=True),
    "services": Row("2proc", ("seq", "pipe", "oneway"), "parlons:services", needs_a_broker=True),
    "slow-disk": Row("2proc", ("seq", "pipe", "oneway"), "parlons:slow-disk", needs_a_broker=True),
    "group": Row("group", needs_a_broker=True),
    "simulation": Row("1proc", ("seq", "pipe", "oneway")),
    "light": Row("1proc", ("seq", "pipe"), "parlons:light"),
    "service": Row("1proc", ("seq", "pipe"), "parlons:service", needs_a_broker=True),
    "durable": Row("durable", ("seq", "pipe"), needs_a_broker=True),
    "subscribers": Row("fanout", who="parlons:light"),
    "crowd": Row("crowd"),
    "idle": Row("idle", needs_a_broker=True),
    "commands": Row("commands"),
}
RIVALS = {
    "2proc": [*(peer for peer in REQUIREMENTS if peer not in ENGINES), "mango:asyncio"],
    "durable": list(ENGINES),
    "1proc": ["spade", "autogen", "mango", "mango:asyncio"],
    "fanout": ["mango", "mango:asyncio"],
    "crowd": ["mango", "autogen"],
}
Plan = dict[str, dict[str, list[str]]]
"""For each topology, its contenders and their workloads."""


def contend(who: str, topology: str, workloads: list[str], seconds: float, broker: str) -> list[Json]:
    """One contender's figures, from fresh processes that have all ended on return."""
    name, _, variant = who.partition(":")
    own = name == "parlons"
    own_module = "messaging.durable" if topology == "durable" else "messaging.on_parlons"
    module = own_module if own else f"messaging.peer_{name.replace('-', '')}"
    command = [sys.executable if own else python_for(name), "-m", module, topology]
    environment = {
        # With no proxy and no collector named, a peer has nowhere to go but loopback.
        **{key: it for key, it in os.environ.items() if "proxy" not in key.lower() and not key.startswith("OTEL_")},
        "PYTHONPATH": os.pathsep.join([str(Path(__file__).resolve().parent), os.environ.get("PYTHONPATH", "")]),
        "BENCH_SECONDS": str(seconds),
        "BENCH_WORKLOADS": ",".join(workloads),
        "BENCH_VARIANT": variant,
        "BENCH_BROKER": broker,
        "BENCH_PORTS": " ".join(map(str, free_ports(2))),
    }
    with scratch() as folder, tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(command, cwd=folder, env=environment, stdout=out, stderr=log, process_group=0)
        try:
            with suppress(subprocess.TimeoutExpired):
                process.wait(180 + 10 * seconds)
        finally:
            _end(process)
        out.seek(0), log.seek(0)
        lines = [json.loads(line) for line in out if line.startswith("{")]
        if process.returncode or len(lines) < max(1, len(workloads)):
            raise UsageError(f"{who} failed in {topology} (exit status {process.returncode}):\n{log.read()[-3000:]}")
        return lines


def _end(process: subprocess.Popen[bytes]) -> None:
    """Let it remove its queues first. Then end its group, since some peers leave workers behind."""
    process.send_signal(signal.SIGINT)
    with suppress(subprocess.TimeoutExpired):
        process.wait(15)
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def make_plan(rows: list[Row], workloads: list[str], peers: list[str]) -> Plan:
    plan: Plan = {}
    for row in rows:
        chosen = [workload for workload in row.workloads if workload in workloads]
        rivals = [who for who in RIVALS.get(row.topology, []) if who.partition(":")[0] in peers]
        if chosen or not row.workloads:
            contenders = plan.setdefault(row.topology, {})
            for who in [row.who, *rivals]:
                contenders[who] = list(dict.fromkeys([*contenders.get(who, []), *chosen]))
    return plan


def take_samples(options: argparse.Namespace, samples: list[Json]) -> None:
    rows = [ROWS[name] for name in options.rows]
    plan = make_plan(rows, options.workloads, options.peers)
    if not shutil.which("temporal") and plan.get("durable", {}).pop("temporal", None):
        print("Temporal is left out: its command `temporal` is not on the PATH", file=sys.stderr)
    for peer in REQUIREMENTS:
        if any(peer in contenders for contenders in plan.values()):
            python_for(peer)
    if options.broker:
        with Broker(options.broker).channel():
            pass
    lacks_a_broker = any(row.needs_a_broker for row in rows) and not options.broker
    with local_broker() if lacks_a_broker else nullcontext(options.broker) as broker:
        for number in range(options.rounds):
            for topology, contenders in plan.items():
                everyone = list(contenders.items())
                first = number % len(everyone)  # no one always follows the same neighbour's leftovers
                for who, workloads in everyone[first:] + everyone[:first]:
                    print(f"Round {number + 1} of {options.rounds}: {topology}, {who}", file=sys.stderr)
                    about = {"round": number, "who": who, "topology": topology, "load": os.getloadavg()[0]}
                    samples += [about | it for it in contend(who, topology, workloads, options.seconds, broker)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS), help="default: all")
    parser.add_argument("--peers", nargs="*", choices=REQUIREMENTS, default=list(REQUIREMENTS), help="default: all")
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS), help="default: all")
    parser.add_argument("--rounds", type=int, default=5, help="default: 5")
    parser.add_argument("--seconds", type=float, default=2, help="the window of each workload; default: 2")
    parser.add_argument("--broker", metavar="URL", default="", help="default: a throw-away RabbitMQ")
    parser.add_argument("--json", metavar="FILE", type=Path, help="write every round's figures there")
    options = parser.parse_args()
    if options.rounds < 1 or not 0 < options.seconds <= 60:
        parser.error("--rounds is 1 or more, and --seconds is above 0 and at most 60")
    if options.json and not options.json.parent.is_dir():
        parser.error(f"there is no folder {options.json.parent} for --json")

    machine = f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}"
    method = (
        f"Rounds: {options.rounds}. Window: {options.seconds:g} s. {machine}; load {os.getloadavg()[0]:.1f} before."
    )
    samples: list[Json] = []
    try:
        take_samples(options, samples)
    except (UsageError, subprocess.CalledProcessError) as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        if samples:  # what was measured before a failure is not lost
            print(f"{method}\n\n{report(samples)}")
            if options.json:
                options.json.write_text(json.dumps({"method": method, "pins": REQUIREMENTS, "samples": samples}))


if __name__ == "__main__":
    main()
