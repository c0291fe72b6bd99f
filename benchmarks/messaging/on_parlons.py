"""Parlons through `parlons.run`, with every default: durable mailboxes, saved variables, validation and the trace.

The clock stops only when the trace file holds all that was said. The variant `light` keeps no messages in the trace,
and `service` has both agents in one `parlons agent`. With `services` each has its own, and with `slow-disk` each of
their syncs takes 2 ms more.
"""

import asyncio
import itertools
import json
import os
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from time import clock_gettime, perf_counter, process_time
from typing import Any, ClassVar

from harness import Marking, run_agents, scratch, table, write_scenario

from parlons import Agent, Message, action, on, variable
from parlons.stores.file import StateFile

from .driver import (
    BROKER,
    CROWD,
    PAYLOAD,
    SECONDS,
    SUBSCRIBERS,
    VARIANT,
    WARM_UP,
    WORKLOADS,
    Audience,
    Json,
    emit,
    live_mb,
    measure,
    rate,
    resident_mb,
)
from .groups import group
from .models import Payload
from .services import PARLONS, services

IDLE_PROCESSES, IDLE_SECONDS = 20, 6
FEW = 10


def _slow_down_syncs() -> None:
    commit = StateFile.commit

    def commit_slowly(file: StateFile, changes: Any, sync: bool = True) -> None:
        commit(file, changes, sync)
        time.sleep(0.002 * sync)

    StateFile.commit = commit_slowly


if VARIANT == "slow-disk":
    _slow_down_syncs()


class Server(Marking):
    served: int = variable(0)
    seen: int = variable(0)

    @action(requires="served >= 0 and parcel.price > 0")
    def echo(self, parcel: Payload) -> Payload:
        self.served += 1
        return parcel.model_copy(update={"seen": self.seen})

    @on("inform")
    def hear(self, parcel: Payload) -> None:
        self.seen += 1


class Client(Marking):
    windows: list[tuple[str, float]]

    async def ask(self) -> int:
        return int((await self.request("server", "echo", {"parcel": PAYLOAD}))["seen"])

    async def tell(self) -> None:
        await self.send(Message(performative="inform", receiver="server", content=PAYLOAD))

    async def run(self) -> list[Json]:
        settle = None if self.simulated else partial(self.until_traced, "server")
        return [await measure(name, seconds, self.ask, self.tell, settle=settle) for name, seconds in self.windows]


def _converse(folder: Path, windows: list[tuple[str, float]], broker: str | None = None, **options: Any) -> list[Json]:
    tables = {"server": table(Server), "client": table(Client, windows=windows)}
    return list(run_agents(folder, tables, broker, **options).results["client"])


def _warmed_up(workloads: list[str], seconds: float) -> list[tuple[str, float]]:
    return [(name, length) for name in workloads for length in (WARM_UP, seconds)]


def two_processes(workloads: list[str], seconds: float, broker: str) -> list[Json]:
    with scratch() as folder:
        windows = _converse(folder, _warmed_up(workloads, seconds), broker)
    return [rate(window) for window in windows[1::2]]


class PrintingClient(Client):
    async def run(self) -> list[Json]:
        windows = await super().run()
        emit(windows=windows)
        return windows


def as_services(processes: list[list[str]], workloads: list[str], seconds: float, broker: str) -> list[Json]:
    client = table(PrintingClient, windows=_warmed_up(workloads, seconds))
    tables = {"server": table(Server), "client": client}
    with scratch() as folder, services(write_scenario(folder, tables), processes, broker) as printed:
        windows = json.loads(printed.readline())["windows"]
    return [rate(window) for window in windows[1::2]]


def simulation(workload: str, seconds: float, **options: Any) -> Json:
    """The last batch of the trace is written when the run ends, so each window has a run of its own."""
    for length in (min(WARM_UP, seconds), seconds):
        with scratch() as folder:
            window = {**_converse(folder, [(workload, length)], **options)[0], "ended": perf_counter()}
    return rate(window)


class Source(Agent):
    audience: ClassVar[Audience]
    seconds: float
    parcel: Json = variable(PAYLOAD)

    async def change(self, number: int) -> None:
        self.parcel = {**PAYLOAD, "seen": number}

    async def run(self) -> Json:
        await self.audience.until_all_have_read()  # the value that a subscription begins with
        return await self.audience.measure(self.seconds, self.change)


class Reader(Agent):
    async def on_start(self) -> None:
        self.spawn(self.follow())

    async def follow(self) -> None:
        expected = 0
        async for update in self.subscribe("source", "parcel"):
            assert update["parcel"]["seen"] == expected
            expected += 1
            Source.audience.has_read()


def fan_out(subscribers: int, seconds: float, **options: Any) -> Json:
    Source.audience = Audience(subscribers)
    tables = {"source": table(Source, seconds=seconds), "reader": table(Reader, count=subscribers)}
    with scratch() as folder:
        return dict(run_agents(folder, tables, **options).results["source"])


class Greeter(Marking):
    """Starts after the servers, notes what they took, and then calls on each in turn."""

    servers: int
    seconds: float

    async def run(self) -> Json:
        # The trace counts by processor time, since most of the wait for its next batch is idle.
        started, worked = perf_counter(), process_time()
        await self.until_traced()
        started, megabytes = started + process_time() - worked, live_mb()
        names = itertools.cycle([f"server_{number}" for number in range(1, self.servers + 1)])
        requests, began, until = 0, process_time(), perf_counter() + self.seconds
        while perf_counter() < until:
            await self.request(next(names), "echo", {"parcel": PAYLOAD})
            requests += 1
        await self.until_traced()
        return {"started": started, "mb": megabytes, "message_us": (process_time() - began) / (2 * requests) * 1e6}


def crowd(servers: int, seconds: float) -> Json:
    tables = {"server": table(Server, count=servers), "greeter": table(Greeter, servers=servers, seconds=seconds)}
    with scratch() as folder:
        before, began = live_mb(), perf_counter()
        noted = run_agents(folder, tables).results["greeter"]
    return {"seconds": noted["started"] - began, "added_mb": noted["mb"] - before, "message_us": noted["message_us"]}


class Idler(Server):
    @action
    def process_id(self) -> int:
        return os.getpid()


class Watcher(Agent):
    async def run(self) -> Json:
        pids = [await self.request(f"idler_{number + 1}", "process_id") for number in range(IDLE_PROCESSES)]
        pids.append(os.getppid())  # the launcher, which hosts the recorder and the directory
        await asyncio.sleep(2)
        before, began = [_processor_seconds(pid) for pid in pids], perf_counter()
        await asyncio.sleep(IDLE_SECONDS)
        after, elapsed = [_processor_seconds(pid) for pid in pids], perf_counter() - began
        *percent, launcher_percent = (100 * (b - a) / elapsed for a, b in zip(before, after, strict=True))
        *megabytes, launcher_mb = map(resident_mb, pids)
        return {
            "most_mb": max(megabytes),
            "most_percent": max(percent),
            "each_mb": megabytes,
            "each_percent": percent,
            "launcher_mb": launcher_mb,
            "launcher_percent": launcher_percent,
        }


def _processor_seconds(pid: int) -> float:
    return clock_gettime(~pid << 3 | 2)  # Linux's clock_getcpuclockid


def idle_processes(broker: str) -> Json:
    tables = {"idler": table(Idler, count=IDLE_PROCESSES), "watcher": table(Watcher)}
    with scratch() as folder:
        return dict(run_agents(folder, tables, broker).results["watcher"])


def command(*arguments: str) -> float:
    with scratch() as folder:
        began = perf_counter()
        subprocess.run([PARLONS, *arguments], cwd=folder, check=True, stdout=subprocess.DEVNULL)
        return perf_counter() - began


def main(topology: str) -> None:
    options = {"trace": "light"} if VARIANT == "light" else {}
    if VARIANT in ("services", "slow-disk"):
        for figures in as_services([["server"], ["client"]], WORKLOADS, SECONDS, BROKER):
            emit(**figures)
    elif topology == "group":
        emit(**group(SECONDS, BROKER))
    elif topology == "2proc":
        for figures in two_processes(WORKLOADS, SECONDS, BROKER):
            emit(**figures)
    elif VARIANT == "service":
        for figures in as_services([["server", "client"]], WORKLOADS, SECONDS, BROKER):
            emit(**figures)
    elif topology == "1proc":
        for workload in WORKLOADS:
            emit(**simulation(workload, SECONDS, **options))
    elif topology == "fanout":
        emit(**fan_out(SUBSCRIBERS, SECONDS, **options))
    elif topology == "crowd":
        crowd(FEW, 0.01)  # imports all that a run needs, as the peers have before they are timed
        many, few = crowd(CROWD, SECONDS), crowd(FEW, SECONDS)
        emit(workload="start", seconds=many["seconds"], added_mb=many["added_mb"])
        emit(workload="message", many_us=many["message_us"], few_us=few["message_us"])
    elif topology == "idle":
        emit(workload="idle", **idle_processes(BROKER))
    elif topology == "commands":
        emit(workload="commands", help_s=command("--help"), maze_s=command("run", "maze"))


if __name__ == "__main__":
    # Under its own name, by which the scenario and the agents' processes find the classes.
    from messaging import on_parlons

    on_parlons.main(sys.argv[1])
