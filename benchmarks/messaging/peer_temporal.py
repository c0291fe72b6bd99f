"""Temporal: three local activities in an update to one workflow, which is quicker than a workflow for each request.

The worker is another process. The server is the development one, from the PATH, on loopback and with a file.
"""

import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

import uvloop
from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from .driver import PAYLOAD, PORTS, ROLE, Json, Steps, child, run_workloads, serve

LIMITS = {"history.maxInFlightUpdates": 1000, "history.maxTotalUpdates": 10**6, "limit.historyCount.error": 10**7}
steps = Steps()


@activity.defn
async def count() -> int:
    return steps.take()


@workflow.defn
class Work:
    @workflow.run
    async def run(self) -> None:
        await workflow.wait_condition(lambda: False)

    @workflow.update
    async def work(self, parcel: Json) -> Json:
        for _ in range(Steps.COUNT):
            total = await workflow.execute_local_activity(count, start_to_close_timeout=timedelta(seconds=60))
        return {**parcel, "total": total}


@contextmanager
def server() -> Iterator[None]:
    command = ["temporal", "server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", str(PORTS[0])]
    command += ["--db-filename", "temporal.sqlite", *(f"--dynamic-config-value={k}={v}" for k, v in LIMITS.items())]
    environment = os.environ | {"TEMPORAL_VERSION_CHECK_DISABLED": "1"}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        try:
            assert process.stdout
            assert process.stdout.readline(), "the server did not start"
            yield
        finally:
            process.kill()


async def connect() -> Client:
    return await Client.connect(f"127.0.0.1:{PORTS[0]}")


async def work() -> None:
    runner = UnsandboxedWorkflowRunner()
    async with Worker(await connect(), task_queue="work", workflows=[Work], activities=[count], workflow_runner=runner):
        await serve()


async def main() -> None:
    async def request() -> int:
        return steps.note(await worker.execute_update(Work.work, PAYLOAD))

    with server(), child("worker"):
        worker = await (await connect()).start_workflow(Work.run, id="work", task_queue="work")
        await run_workloads(request, request, only=("seq", "pipe"))
    steps.check()


uvloop.run(work() if ROLE == "worker" else main())
