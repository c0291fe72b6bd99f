"""The payload and the workloads that Parlons and every peer share. It needs the standard library only.

A contender is started with its topology (`2proc`, `1proc`, `crowd`, ...) as its argument and its orders in the
environment, and prints one JSON object per figure.
"""

import asyncio
import gc
import json
import os
import select
import subprocess
import sys
from collections.abc import Awaitable, Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from time import perf_counter
from typing import Any

Json = dict[str, Any]
SECONDS = float(os.environ.get("BENCH_SECONDS", "1"))
WORKLOADS = os.environ.get("BENCH_WORKLOADS", "seq,pipe,oneway").split(",")
BROKER = os.environ.get("BENCH_BROKER", "")
PORTS = [int(port) for port in os.environ.get("BENCH_PORTS", "").split()]
VARIANT = os.environ.get("BENCH_VARIANT", "")
ROLE = os.environ.get("BENCH_ROLE", "client")
WARM_UP, IN_FLIGHT, BURST, CROWD = 0.2, 100, 250, 10_000
SUBSCRIBERS = 1000
PAYLOAD: Json = {  # about 200 bytes of JSON. A reply echoes it, with `seen` = one-way messages received.
    "seen": 0,
    "task": "deliver-parcel",
    "origin": "warehouse-north-07",
    "destination": "customer-dock-42",
    "price": 129.95,
    "urgent": True,
    "route": [12, 47, 83, 5, 61],
    "tags": ["fragile", "insured", "signed-for"],
}


def emit(**figures: object) -> None:
    print(json.dumps(figures), flush=True)


async def measure(
    workload: str,
    seconds: float,
    request: Callable[[], Awaitable[int]],
    send: Callable[[], Awaitable[object]],
    *,
    gather: Callable[..., Awaitable[object]] = asyncio.gather,
    settle: Callable[[], Awaitable[None]] | None = None,
) -> Json:
    """Work for `seconds`: `seq` is one request at a time, `pipe` keeps 100 in flight, and `oneway` only sends.

    `request` makes one round trip and returns how many one-way messages the other side has handled. `send` sends
    one. `settle`, which is timed, waits for loose ends such as confirms. One-way traffic is held back by one round
    trip per burst, and counts only once it has all arrived.
    """
    answered = sent = 0

    async def caller(until: float) -> None:
        nonlocal answered
        while perf_counter() < until:
            await request()
            answered += 1

    async def sender(until: float) -> None:
        nonlocal sent
        while perf_counter() < until:
            for _ in range(BURST):
                await send()
            sent += BURST
            await request()

    worker, width = {"seq": (caller, 1), "pipe": (caller, IN_FLIGHT), "oneway": (sender, 2)}[workload]
    before, began = await request(), perf_counter()
    await gather(*(worker(began + seconds) for _ in range(width)))
    stopped = perf_counter()
    while await request() != before + sent:
        if perf_counter() > stopped + 10:
            raise RuntimeError("one-way messages were lost or duplicated")
    handled = perf_counter()
    if settle:
        await settle()
    return {"workload": workload, "done": sent or answered, "began": began, "handled": handled, "ended": perf_counter()}


def rate(window: Json) -> Json:
    return {
        "workload": window["workload"],
        "per_s": window["done"] / (window["ended"] - window["began"]),
        "settling_s": window["ended"] - window["handled"],
    }


async def run_workloads(*calls: Any, only: Collection[str] = WORKLOADS, **options: Any) -> None:
    """Warm each workload up, measure it, and print its rate. The arguments are those of `measure`."""
    for workload in WORKLOADS:
        if workload in only:
            await measure(workload, WARM_UP, *calls, **options)
            emit(**rate(await measure(workload, SECONDS, *calls, **options)))


class Steps:
    """Durable work is three steps, each of which adds one to a total. Its answer has the total after the third."""

    COUNT = 3

    def __init__(self) -> None:
        self._total = 0
        self._answers: list[int] = []

    def take(self) -> int:
        self._total += 1
        return self._total

    def note(self, answer: Json) -> int:
        self._answers.append(answer["total"])
        return int(answer["seen"])

    def check(self) -> None:
        assert max(self._answers) == self.COUNT * len(self._answers), "a step was lost, or done twice"


class Audience:
    """Counts the updates that the subscribers of one process have read, at the same cost for every contender."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._read = 0
        self._all_have_read = asyncio.Semaphore(0)

    def has_read(self) -> None:
        self._read += 1
        if not self._read % self.size:
            self._all_have_read.release()

    async def until_all_have_read(self) -> None:
        await self._all_have_read.acquire()

    async def measure(self, seconds: float, change: Callable[[int], Awaitable[None]]) -> Json:
        """Updates a second. Each change, which is given its number, waits until all have read the one before."""
        changes = 0
        for length in (min(WARM_UP, seconds), seconds):
            before = self._read
            began = perf_counter()
            while perf_counter() < began + length:
                changes += 1
                await change(changes)
                await self.until_all_have_read()
        return {"workload": "change", "per_s": (self._read - before) / (perf_counter() - began)}


def resident_mb(pid: int | str = "self") -> float:
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


def live_mb() -> float:
    gc.collect()
    return resident_mb()


@contextmanager
def cost_of_starting() -> Iterator[None]:
    """Print the time and the memory that the block takes."""
    before, began = live_mb(), perf_counter()
    yield
    emit(workload="start", seconds=perf_counter() - began, added_mb=live_mb() - before)


@contextmanager
def child(role: str) -> Iterator[None]:
    """Run this module again as `role`, from when it calls `serve` until the block ends."""
    command, environment = [sys.executable, *sys.orig_argv[1:]], {**os.environ, "BENCH_ROLE": role}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout
            if not select.select([process.stdout], [], [], 60)[0] or process.stdout.readline() != b"ready\n":
                raise RuntimeError(f"the {role} did not start")
            yield
        finally:
            process.kill()


async def serve() -> None:
    print("ready", flush=True)
    await asyncio.sleep(600 + len(WORKLOADS) * SECONDS)  # the parent ends us before this
