"""Temporal: a workflow of three local activities, its quickest kind of step. The worker is another process.

It starts `temporal` from the PATH: the development server, on loopback, with its database in a file.
"""

import os
import subprocess
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

import uvloop
from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from .driver import PAYLOAD, PORTS, ROLE, Json, Steps, child, run_workloads, serve

steps = Steps()


@activity.defn
async def count() -> int:
    return steps.take()


@workflow.defn
class Work:
    @workflow.run
    async def run(self, parcel: Json) -> Json:
        for _ in range(Steps.COUNT):
            total = await workflow.execute_local_activity(count, start_to_close_timeout=timedelta(seconds=60))
        return {**parcel, "total": total}


@contextmanager
def server() -> Iterator[None]:
    command = ["temporal", "server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", str(PORTS[0])]
    command += ["--db-filename", "temporal.sqlite"]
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
        return steps.note(await client.execute_workflow(Work.run, PAYLOAD, id=uuid.uuid4().hex, task_queue="work"))

    with server(), child("worker"):
        client = await connect()
        await run_workloads(request, request, only=("seq", "pipe"))
    steps.check()


uvloop.run(work() if ROLE == "worker" else main())
