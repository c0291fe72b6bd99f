"""The fault run on real processes and a RabbitMQ of its own."""

import asyncio
import os
import subprocess
import sys
import time
from contextlib import ExitStack, closing
from pathlib import Path
from random import Random
from typing import Any

from parlons import aconnect
from parlons.deploy.local import Node
from parlons.trace.reader import Trace
from parlons.transports.rabbit.address import Broker
from parlons.transports.rabbit.admission import admit

from .cable import Cable
from .counting import check

COUNTERS, SENDERS = ["counter_1", "counter_2"], ["sender_1", "sender_2"]
SCENARIO = """
[agents.counter]
class = "faults.counting:Counter"
count = 2
settings.count = 0

[agents.sender]
class = "faults.counting:Sender"
count = 2
counters = {counters}
requests = {each}
burst = {burst}
"""
VARIABLES = dict.fromkeys(COUNTERS, ("total", "count"))
VARIABLES |= dict.fromkeys(SENDERS, ("issued", "added", "timed_out", "answers"))


class Service:
    def __init__(self, name: str, folder: Path, url: str, scenario: str = "counting.toml") -> None:
        role = ["record"] if name == "recorder" else ["agent", scenario, name]
        self._command, self._folder, self._log = [sys.executable, "-m", "parlons", *role], folder, folder / "log"
        self._environment = {key: value for key, value in os.environ.items() if not key.startswith("PARLONS_")}
        self._environment |= {"PARLONS_BROKER": url, "PYTHONPATH": str(Path(__file__).parents[1])}
        self.start()

    def start(self) -> None:
        with self._log.open("a") as log:
            self.process = subprocess.Popen(self._command, cwd=self._folder, env=self._environment, stderr=log)

    def kill(self) -> None:
        ended_by_itself = self.process.poll()
        self.process.kill()
        self.process.wait()
        assert ended_by_itself is None, self._log.read_text()


def run(node: Node, folder: Path, requests: int, kills: int, broker_restarts: int, seed: int) -> dict[str, Any]:
    """Raises AssertionError if a promise is broken. The broker is also killed once, and the network cut once."""
    chance, began, broker = Random(seed), time.monotonic(), Broker(node.url)
    # Slow enough that the work outlasts the faults, which is checked.
    burst = max(1, round(requests / (90 * (kills + broker_restarts + 2))))
    (folder / "counting.toml").write_text(SCENARIO.format(counters=COUNTERS, each=requests // 2, burst=burst))
    admit(broker, "parlons", VARIABLES)
    with ExitStack() as stack:
        cable = stack.enter_context(closing(Cable(node.port)))
        url = node.url.replace(f"1:{node.port}", f"1:{cable.port}") + "?heartbeat=2"
        services = {name: Service(name, folder, url) for name in ("recorder", *VARIABLES)}
        for service in services.values():
            stack.callback(service.kill)
        asyncio.run(_variables(broker))
        faults = [list(services)[n % len(services)] for n in range(kills)]
        faults += ["restart"] * broker_restarts + ["kill", "cut"]
        chance.shuffle(faults)
        for fault in faults:
            time.sleep(chance.uniform(0.4, 1.4))
            if fault in services:
                services[fault].kill()
                services[fault].start()
                continue
            asyncio.run(_variables(broker, ("count", "issued")))  # traffic flows when the big faults strike
            if fault == "cut":
                cable.cut()
                time.sleep(8)
                cable.mend()
            else:
                node.stop() if fault == "restart" else node.kill()
                node.start()
        last_fault = time.time()
        state, messages = _outcome(broker, folder / "runs" / "parlons", requests)
    counters, senders = ({name: state[name] for name in names} for names in (COUNTERS, SENDERS))
    check(counters, senders, messages)
    total = sum(counter["total"] for counter in counters.values())
    assert total == sum(sender["added"] for sender in senders.values()), "the totals are exact"
    assert not any(sender["timed_out"] for sender in senders.values()), "no request timed out"
    assert messages[-1]["at"] > last_fault, "the work outlasted the faults"
    with Trace(folder / "runs" / "parlons") as trace:
        repeats = {kind: len(list(trace.events(kind))) for kind in ("duplicate", "late")}
    figures = {"requests": requests, "total": total, "sigkills": kills, "traced": len(messages), **repeats}
    return {**figures, "seconds": round(time.monotonic() - began)}


async def _variables(broker: Broker, only: tuple[str, ...] | None = None) -> dict[str, dict[str, Any]]:
    async with aconnect(broker.url, "parlons") as visitor:
        return {
            agent: {name: await visitor.query(agent, name, timeout=120) for name in names if name in (only or names)}
            for agent, names in VARIABLES.items()
        }


def _outcome(broker: Broker, folder: Path, requests: int) -> tuple[dict[str, dict[str, Any]], list[dict[str, Any]]]:
    """Wait for the senders to finish and the trace to catch up."""
    deadline, messages = time.monotonic() + 120 + requests / 200, []
    while len(messages) < 2 * requests:
        assert time.monotonic() < deadline, f"the trace holds {len(messages)} of {2 * requests} messages"
        time.sleep(1)
        with Trace(folder) as trace:
            lives = {event["agent"]: event["at"] for event in trace.events("start")}
            finished = {event["agent"] for event in trace.events("result") if event["at"] >= lives[event["agent"]]}
            if finished >= set(SENDERS):
                ends = set(VARIABLES)
                messages = [it for it in trace.messages() if {it["sender"], it["receiver"]} <= ends]
    return asyncio.run(_variables(broker)), messages
