"""Parlons: a durable action of three steps, in a `parlons agent`, which syncs each commit and is traced.

The caller is another process, on `aconnect`. The clock stops only when the trace holds all that the agent did.
"""

import asyncio
from pathlib import Path

import uvloop
from harness import PATIENCE, Marking, scratch, table, write_scenario

import parlons
from parlons import action, variable
from parlons.trace.reader import Trace

from .driver import BROKER, PAYLOAD, Json, Steps, run_workloads
from .services import new_system, services


class Worker(Marking):
    total: int = variable(0)

    @action(durable=True)
    async def work(self, parcel: Json) -> Json:
        for _ in range(Steps.COUNT):
            total = await self.step(self._count)
        return {**parcel, "total": total}

    def _count(self) -> int:
        self.total += 1
        return self.total


async def call(broker: str, name: str, folder: Path) -> None:
    steps = Steps()

    async def request() -> int:
        return steps.note(await system.request("worker", "work", {"parcel": PAYLOAD}, timeout=PATIENCE))

    async def until_traced() -> None:
        with Trace(folder) as trace:
            marks = len(trace.metrics())
            await system.request("worker", "mark")
            while len(trace.metrics()) == marks:
                await asyncio.sleep(0.005)

    async with parlons.aconnect(broker, name) as system:
        await run_workloads(request, request, only=("seq", "pipe"), settle=until_traced)
    steps.check()


def main(broker: str) -> None:
    name = new_system()
    with scratch() as folder, services(write_scenario(folder, {"worker": table(Worker)}), [["worker"]], broker, name):
        uvloop.run(call(broker, name, folder))


if __name__ == "__main__":
    # Under its own name, by which the agent's process finds the class.
    from messaging import durable

    durable.main(BROKER)
