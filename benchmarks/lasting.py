"""What lasting work costs while it waits: durable actions that sleep, and timers. Each is one `parlons agent`.

python lasting.py [ACTIONS [TIMERS]]
"""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harness import scratch, table, write_scenario
from messaging.driver import emit, resident_mb

from parlons import Agent, action, connect, variable
from parlons.deploy.local import local_node
from parlons.transports.rabbit.address import Broker
from parlons.transports.rabbit.admission import admit

AT_ONCE = 1000
PATIENCE = 300


class Sleeper(Agent):
    begun: int = variable(0)
    _asleep = 0

    @action(durable=True)
    async def nap(self, order: int) -> int:
        await self.step(self._count)
        self._asleep += 1  # a replay counts it again
        await self.sleep("7d")
        return order

    def _count(self) -> None:
        self.begun += 1

    @action
    def remind(self, order: int) -> None: ...

    @action
    async def begin_naps(self, first: int) -> None:
        for order in range(first, first + AT_ONCE):
            await self.delegate(self.name, "nap", {"order": order})

    @action
    def set_timers(self, first: int) -> None:
        for order in range(first, first + AT_ONCE):
            self.schedule("remind", {"order": order}, after=86_400 + order)

    @action
    def status(self) -> dict[str, float]:
        return {"asleep": self._asleep, "begun": self.begun, "processor_s": time.process_time()}


@contextmanager
def _process(folder: Path, url: str, system: str, *arguments: str) -> Iterator[int]:
    environment = {**os.environ, "PARLONS_BROKER": url, "PARLONS_SYSTEM": system}
    environment["PYTHONPATH"] = os.pathsep.join(sys.path)
    command = [sys.executable, "-m", "parlons", *arguments]
    with subprocess.Popen(command, cwd=folder, env=environment, stderr=subprocess.DEVNULL) as process:
        try:
            yield process.pid
        finally:
            process.kill()


def measure(url: str, system: str, start: str, count: int) -> None:
    admit(Broker(url), system, ["sleeper"])
    with scratch() as folder, _process(folder, url, system, "record"), connect(url, system) as live:
        serve = ("agent", str(write_scenario(folder, {"sleeper": table(Sleeper)})), "sleeper")
        with _process(folder, url, system, *serve) as pid:
            began = time.perf_counter()
            for first in range(0, count, AT_ONCE):
                live.request("sleeper", start, {"first": first}, timeout=PATIENCE)
            starting = time.perf_counter() - began
            time.sleep(2)
            before = live.request("sleeper", "status", timeout=PATIENCE)
            time.sleep(5)
            idle = (live.request("sleeper", "status")["processor_s"] - before["processor_s"]) / 5
            megabytes = resident_mb(pid)
        began = time.perf_counter()
        with _process(folder, url, system, *serve) as pid:
            while (after := live.request("sleeper", "status", timeout=PATIENCE))["asleep"] < before["asleep"]:
                time.sleep(0.1)
            assert after["begun"] == before["begun"]
            restart = {"restart_s": time.perf_counter() - began, "mb_after_restart": resident_mb(pid)}
    emit(workload=start, count=count, starting_s=starting, mb=megabytes, idle_percent=100 * idle, **restart)


def main(actions: int = 100_000, timers: int = 1_000_000) -> None:
    with local_node() as node:
        measure(node.url, "actions", "begin_naps", actions)
        measure(node.url, "timers", "set_timers", timers)


if __name__ == "__main__":
    import lasting  # under its own name, by which the agent's process finds the class

    lasting.main(*map(int, sys.argv[1:]))
