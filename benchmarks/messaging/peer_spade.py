"""SPADE (it picks uvloop itself) with pyjabber in a process of its own, set up as SPADE embeds it.

Within one process SPADE bypasses XMPP for messages, but every agent still logs in.
"""

import asyncio
import itertools
import json
import sys
from contextlib import ExitStack

import loguru
import pyjabber.server
import spade
from pyjabber.server_parameters import Parameters
from spade.agent import Agent
from spade.behaviour import CyclicBehaviour
from spade.message import Message

from .driver import PAYLOAD, PORTS, ROLE, child, run_workloads, serve

TOPOLOGY = sys.argv[1]
PORT, SERVER_PORT = PORTS


class Serve(CyclicBehaviour):
    seen = 0

    async def run(self) -> None:
        # Taking what is already queued first avoids the cost of wait_for.
        if message := await self.receive() or await self.receive(timeout=600):
            content = json.loads(message.body)
            if message.get_metadata("performative") == "request":
                reply = message.make_reply()
                reply.set_metadata("performative", "inform")
                reply.body = json.dumps({**content, "seen": self.seen})
                await self.send(reply)
            else:
                self.seen += 1


class Ask(CyclicBehaviour):
    def __init__(self) -> None:
        super().__init__()
        self.ids = itertools.count()
        self.waiting: dict[str, asyncio.Future[int]] = {}

    async def run(self) -> None:
        if message := await self.receive() or await self.receive(timeout=600):
            self.waiting.pop(message.thread).set_result(json.loads(message.body)["seen"])

    async def post(self, performative: str = "inform", thread: str | None = None) -> None:
        await self.send(
            Message(
                "server@localhost", body=json.dumps(PAYLOAD), thread=thread, metadata={"performative": performative}
            )
        )

    async def request(self) -> int:
        thread = str(next(self.ids))
        reply = self.waiting[thread] = asyncio.get_running_loop().create_future()
        await self.post("request", thread)
        return await reply


async def start(name: str, behaviour: CyclicBehaviour) -> Agent:
    agent = Agent(f"{name}@localhost", "bench", port=PORT)
    agent.add_behaviour(behaviour)
    await agent.start(auto_register=True)
    return agent


async def xmpp_server() -> None:
    loguru.logger.remove()
    # By default pyjabber finds the LAN address (UDP connect to 10.254.254.254) and listens there as well.
    pyjabber.server.setup_query_local_ip = lambda: None
    server = pyjabber.server.Server(
        Parameters(host="localhost", client_port=PORT, server_port=SERVER_PORT, database_in_memory=True)
    )
    task = asyncio.create_task(server.start())
    await server.ready.wait()
    await serve()
    task.cancel()


async def main() -> None:
    if ROLE == "broker":
        return await xmpp_server()
    if ROLE == "server":
        await start("server", Serve())
        return await serve()
    children.enter_context(child("broker"))
    if TOPOLOGY == "2proc":
        children.enter_context(child("server"))
    else:
        await start("server", Serve())
    await start("client", ask := Ask())
    await run_workloads(ask.request, ask.post)
    return None


with ExitStack() as children:
    spade.run(main())
