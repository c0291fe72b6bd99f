"""The fault run on real processes and a RabbitMQ of its own."""

import asyncio
import os
import subprocess
import sys
import time
from collections import Counter
from contextlib import ExitStack, closing
from pathlib import Path
from random import Random
from typing import Any

from parlons import aconnect
from parlons.deploy.local import Node, ProcessNode
from parlons.trace.reader import Trace
from parlons.transports.rabbit.address import Broker
from parlons.transports.rabbit.admission import admit

from .cable import Cable
from .counting import check
from .machines import copy_data, drop_what_was_not_synced, put_data_back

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
VARIABLES |= dict.fromkeys(SENDERS, ("issued", "added", "timed_out"))
DAY = 86_400
CLOCKS = {"counter_1": DAY, "sender_1": -DAY}
"""How far these machines' clocks are ahead."""
_TRACED = f"SELECT count(*), max(at) FROM messages WHERE sender IN {(*VARIABLES,)} AND receiver IN {(*VARIABLES,)}"


class Service:
    def __init__(self, name: str, folder: Path, url: str, scenario: str = "counting.toml") -> None:
        role = ["record"] if name == "recorder" else ["agent", scenario, name]
        self._command = [sys.executable, "-m", "faults.machines", str(CLOCKS.get(name, 0)), *role]
        self._folder, self._log = folder, folder / "log"
        self._environment = {key: value for key, value in os.environ.items() if not key.startswith("PARLONS_")}
        path = os.pathsep.join([str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH", "")])
        self._environment |= {"PARLONS_BROKER": url, "PYTHONPATH": path}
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
    """Raises AssertionError if a promise is broken.

    Every second kill of an agent is a power cut. The network is cut once. The broker is also killed twice, and after
    the second time its data are put back to what they were after the first, unless it runs in a container.
    """
    chance, began, broker = Random(seed), time.monotonic(), Broker(node.url)
    # Slow enough that the work outlasts the faults, which is checked.
    burst = max(1, round(requests / (90 * (kills + broker_restarts + 3))))
    (folder / "counting.toml").write_text(SCENARIO.format(counters=COUNTERS, each=requests // 2, burst=burst))
    admit(broker, "parlons", VARIABLES)
    run_folder, copy, done = folder / "runs" / "parlons", folder / "broker-copy", Counter[str]()
    with ExitStack() as stack:
        cable = stack.enter_context(closing(Cable(node.port)))
        url = node.url.replace(f"1:{node.port}", f"1:{cable.port}") + "?heartbeat=2"
        services = {}
        for name in ("recorder", *VARIABLES):
            services[name] = Service(name, folder, url)
            stack.callback(services[name].kill)
            if name == "recorder":
                asyncio.run(_until_the_directory_answers(broker))
        asyncio.run(_variables(broker, ("count", "issued")))
        faults = [list(services)[n % len(services)] for n in range(kills)]
        faults += ["restart"] * broker_restarts + ["kill", "kill", "cut"]
        chance.shuffle(faults)
        for fault in faults:
            time.sleep(chance.uniform(0.4, 1.4))
            done[fault] += 1
            if fault in services:
                services[fault].kill()
                if fault != "recorder" and done[fault] % 2:
                    done["power_cuts"] += 1
                    done["commits_dropped"] += drop_what_was_not_synced(run_folder / "agents" / f"{fault}.sqlite")
                services[fault].start()
                continue
            asyncio.run(_variables(broker, ("count", "issued")))  # traffic flows when the big faults strike
            if fault == "cut":
                cable.cut()
                time.sleep(8)
                cable.mend()
                continue
            node.stop() if fault == "restart" else node.kill()
            if fault == "kill" and isinstance(node, ProcessNode):
                (copy_data if done[fault] == 1 else put_data_back)(node, copy)
            node.start()
        last_fault = time.time()
        _until_traced(run_folder, requests)
        state = asyncio.run(_variables(broker))
    counters, senders = ({name: state[name] for name in names} for names in (COUNTERS, SENDERS))
    with Trace(run_folder) as trace:
        check(counters, senders, trace.messages())
        [(traced, last)] = trace.rows(_TRACED)
        events = {kind: sum(1 for _ in trace.events(kind)) for kind in ("duplicate", "late", "gap", "restored")}
    total = sum(counter["total"] for counter in counters.values())
    assert total == sum(sender["added"] for sender in senders.values()), "the totals are exact"
    assert not any(sender["timed_out"] for sender in senders.values()), "no request timed out"
    assert not events.pop("restored"), "no power cut is taken for a state that was put back"
    assert last_fault < last < time.time(), "the work outlasted the faults, by the recorder's clock"
    figures = {"requests": requests, "total": total, "sigkills": kills, "traced": traced, **events}
    figures |= {key: done[key] for key in ("power_cuts", "commits_dropped")}
    return {**figures, "seconds": round(time.monotonic() - began)}


async def _until_the_directory_answers(broker: Broker) -> None:
    async with aconnect(broker.url, "parlons") as visitor:
        await visitor.query("directory", "alive", timeout=120)


async def _variables(broker: Broker, only: tuple[str, ...] | None = None) -> dict[str, dict[str, Any]]:
    async with aconnect(broker.url, "parlons") as visitor:
        state = {
            agent: {name: await visitor.query(agent, name, timeout=120) for name in names if name in (only or names)}
            for agent, names in VARIABLES.items()
        }
        for sender in () if only else SENDERS:
            answers = state[sender]["answers"] = []
            while more := await visitor.request(sender, "answers_from", {"start": len(answers)}, timeout=120):
                answers += more
        return state


def _until_traced(folder: Path, requests: int) -> None:
    """Wait for the senders to finish and the trace to catch up."""
    deadline, traced = time.monotonic() + 120 + requests / 200, 0
    while traced < 2 * requests:
        assert time.monotonic() < deadline, f"the trace holds {traced} of {2 * requests} messages"
        time.sleep(1)
        with Trace(folder) as trace:
            assert not (expired := next(trace.events("expired"), None)), f"no request expires: {expired}"
            lives = {event["agent"]: event["n"] for event in trace.events("start")}
            finished = {event["agent"] for event in trace.events("result") if event["n"] > lives[event["agent"]]}
            if finished >= set(SENDERS):
                [(traced, _)] = trace.rows(_TRACED)
