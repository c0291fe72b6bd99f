"""DBOS: a workflow of three steps, on SQLite with a write-ahead log, which syncs each commit.

It runs in the caller's own process, since a request from another would wait for DBOS to poll its queue.
"""

import asyncio
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import uvloop
from dbos import DBOS

from .driver import PAYLOAD, Json, Steps, run_workloads

steps = Steps()


@DBOS.step()
def count() -> int:
    return steps.take()


@DBOS.workflow()
def work(parcel: Json) -> Json:
    for _ in range(Steps.COUNT):
        total = count()
    return {**parcel, "total": total}


async def main() -> None:
    async def request() -> int:
        return steps.note(await asyncio.get_running_loop().run_in_executor(thread, work, PAYLOAD))

    with closing(sqlite3.connect("dbos.sqlite")) as database:
        database.execute("PRAGMA journal_mode = WAL")
    DBOS(config={"name": "bench", "system_database_url": "sqlite:///dbos.sqlite", "log_level": "ERROR"})
    DBOS.launch()
    with ThreadPoolExecutor(1) as thread:  # SQLite has one writer, so more threads only wait
        await run_workloads(request, request, only=("seq", "pipe"))
    DBOS.destroy()
    steps.check()


uvloop.run(main())
