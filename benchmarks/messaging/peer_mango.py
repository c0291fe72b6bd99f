"""mango-agents: TCP container, JSON codec. In one container it passes messages by reference.

It runs on uvloop, or as the variant `asyncio` on Python's default loop.
"""

import asyncio
import itertools
import sys
from contextlib import nullcontext, suppress

import mango
import uvloop
from mango.container.core import Container
from mango.container.tcp import TCPContainer

from .driver import (
    CROWD,
    PAYLOAD,
    PORTS,
    ROLE,
    SECONDS,
    SUBSCRIBERS,
    VARIANT,
    Audience,
    Json,
    child,
    cost_of_starting,
    emit,
    run_workloads,
    serve,
)

TOPOLOGY = sys.argv[1]
CLIENT, SERVER = ("127.0.0.1", PORTS[0]), ("127.0.0.1", PORTS[1])


class UvloopContainer(TCPContainer):
    """mango 2.4.0 fails on uvloop once it is listening (it reads a private `_sock`); finish its start."""

    async def start(self) -> None:
        with suppress(AttributeError):
            return await super().start()
        await Container.start(self)
        return None


class Server(mango.Agent):
    seen = 0

    def handle_message(self, content: Json, meta: Json) -> None:
        if "ask" in meta:  # a plain task is cheaper than schedule_instant_message
            asyncio.create_task(  # noqa: RUF006
                self.send_message({**content, "seen": self.seen}, mango.sender_addr(meta), re=meta["ask"])
            )
        else:
            self.seen += 1


class Client(mango.Agent):
    def __init__(self, server: mango.AgentAddress) -> None:
        super().__init__()
        self.server, self.ids = server, itertools.count()
        self.waiting: dict[int, asyncio.Future[int]] = {}

    def handle_message(self, content: Json, meta: Json) -> None:
        self.waiting.pop(meta["re"]).set_result(content["seen"])

    async def request(self) -> int:
        ask = next(self.ids)
        reply = self.waiting[ask] = asyncio.get_running_loop().create_future()
        await self.send_message(PAYLOAD, self.server, ask=ask)
        return await reply

    async def send(self) -> None:
        await self.send_message(PAYLOAD, self.server)


class Reader(mango.Agent):
    def __init__(self, audience: Audience) -> None:
        super().__init__()
        self.audience = audience

    def handle_message(self, content: Json, meta: Json) -> None:
        self.audience.has_read()


async def fan_out(container: Container) -> Json:
    audience = Audience(SUBSCRIBERS)
    source = container.register(mango.Agent())
    addresses = [container.register(Reader(audience)).addr for _ in range(SUBSCRIBERS)]

    async def change(number: int) -> None:
        parcel = {**PAYLOAD, "seen": number}
        for address in addresses:
            await source.send_message(parcel, address)

    return await audience.measure(SECONDS, change)


async def main() -> None:
    remote = TOPOLOGY == "2proc"
    kind = TCPContainer if VARIANT == "asyncio" else UvloopContainer
    container = kind(addr=SERVER if ROLE == "server" else CLIENT, codec=mango.JSON(), clock=mango.AsyncioClock())
    async with mango.activate(container):
        if TOPOLOGY == "crowd":
            with cost_of_starting():
                for _ in range(CROWD):
                    container.register(Server())
                await asyncio.sleep(0)
            return
        if TOPOLOGY == "fanout":
            emit(**await fan_out(container))
            return
        if ROLE == "server" or not remote:
            container.register(Server(), "server")
        if ROLE == "server":
            await serve()
        client = container.register(Client(mango.addr(SERVER if remote else CLIENT, "server")), "client")
        with child("server") if remote else nullcontext():
            await run_workloads(client.request, client.send)


if VARIANT == "asyncio":
    asyncio.run(main())
else:
    uvloop.run(main())
