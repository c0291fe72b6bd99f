"""osBrain: brokerless ZeroMQ, always one process per agent. REQ/REP for `seq`, PUSH/PULL both ways otherwise."""

import os
import tempfile
import threading
from collections import deque
from collections.abc import Awaitable, Coroutine, Generator
from contextlib import redirect_stdout, suppress
from io import StringIO
from typing import Any

SCRATCH = tempfile.TemporaryDirectory()
# By default the name server answers UDP broadcasts on 0.0.0.0, and IPC files go under $HOME.
os.environ.update(PYRO_NS_BCHOST="127.0.0.1", PYRO_HOST="127.0.0.1", XDG_RUNTIME_DIR=SCRATCH.name)

from osbrain import Agent, run_agent, run_nameserver  # noqa: E402

from .driver import PAYLOAD, PORTS, Json, run_workloads  # noqa: E402

SETTINGS = {"transport": "ipc", "serializer": "pickle"}  # its defaults


class Pending:
    """A future for osBrain's loop, which has only callbacks: it resumes its waiter inline."""

    __slots__ = ("value", "waiter")
    waiter: Coroutine[Any, Any, Any]

    def __await__(self) -> Generator["Pending", None, Any]:
        yield self
        return self.value

    def set_result(self, value: object) -> None:
        self.value = value
        step(self.waiter)


def step(coro: Coroutine[Any, Any, Any]) -> None:
    with suppress(StopIteration):
        coro.send(None).waiter = coro


async def inline_gather(*coros: Awaitable[object]) -> None:
    left, done = len(coros), Pending()

    async def run(coro: Awaitable[object]) -> None:
        nonlocal left
        await coro
        left -= 1
        if not left and hasattr(done, "waiter"):
            done.set_result(None)

    for coro in coros:
        step(run(coro))
    if left:
        await done


class Server(Agent):
    seen = 0

    def on_request(self, message: Json) -> Json:
        return {**message, "seen": self.seen}

    def on_message(self, message: Json) -> None:
        if message["ask"]:
            self.send("replies", self.on_request(message["content"]))
        else:
            self.seen += 1


class Client(Agent):
    def on_init(self) -> None:
        self.waiting: deque[Pending] = deque()
        self.finished = threading.Event()

    def on_reply(self, message: Json) -> None:
        self.waiting.popleft().set_result(message["seen"])

    async def blocking_request(self) -> int:
        return int(self.send_recv("rpc", PAYLOAD)["seen"])

    def request(self) -> Pending:
        self.waiting.append(reply := Pending())
        self.send("inbox", {"ask": True, "content": PAYLOAD})
        return reply

    async def inform(self) -> None:
        self.send("inbox", {"ask": False, "content": PAYLOAD})

    async def workloads(self) -> None:
        await run_workloads(self.blocking_request, self.inform, gather=inline_gather, only=("seq",))
        await run_workloads(self.request, self.inform, gather=inline_gather, only=("pipe", "oneway"))
        self.finished.set()

    def begin(self) -> None:
        step(self.workloads())

    def wait(self) -> bool:
        return self.finished.wait()


with redirect_stdout(StringIO()):
    names = run_nameserver(f"127.0.0.1:{PORTS[0]}")
try:
    server = run_agent("server", base=Server, **SETTINGS)
    client = run_agent("client", base=Client, **SETTINGS)
    client.connect(server.bind("REP", handler="on_request"), alias="rpc")
    client.connect(server.bind("PULL", handler="on_message"), alias="inbox")
    client.connect(server.bind("PUSH", alias="replies"), handler="on_reply")
    client.begin()
    client.unsafe.wait()
finally:
    names.shutdown()
