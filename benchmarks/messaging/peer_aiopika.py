"""aio-pika on uvloop: durable queues, persistent messages, confirms, and an acknowledgement per 100 messages."""

import asyncio
import itertools
import os
import secrets

import aio_pika
import uvloop
from aio_pika.abc import AbstractIncomingMessage

from .driver import BROKER, PAYLOAD, ROLE, child, run_workloads, serve
from .models import Envelope, envelope

EXCHANGE = os.environ.setdefault("BENCH_EXCHANGE", f"bench-{secrets.token_hex(4)}")


class Endpoint:
    def __init__(self, name: str) -> None:
        self.name, self.ids, self.seen = name, itertools.count(), 0
        self.waiting: dict[int, asyncio.Future[int]] = {}
        self.unconfirmed: set[asyncio.Task[object]] = set()

    async def open(self) -> "Endpoint":
        self.connection = await aio_pika.connect(BROKER)
        self.channel = await self.connection.channel(publisher_confirms=True)
        await self.channel.set_qos(1000)
        self.exchange = await self.channel.declare_exchange(EXCHANGE, "topic", durable=True, auto_delete=True)
        queue = await self.channel.declare_queue(f"{EXCHANGE}.{self.name}", durable=True)
        await queue.bind(self.exchange, self.name)
        await queue.consume(self.on_delivery)
        return self

    async def send(self, m: Envelope) -> None:
        message = aio_pika.Message(m.model_dump_json().encode(), delivery_mode=2)
        publish = self.exchange.publish(message, m.receiver, mandatory=False)
        self.unconfirmed.add(task := asyncio.create_task(publish))  # awaiting it would wait for each confirm
        task.add_done_callback(self.unconfirmed.discard)

    async def on_delivery(self, delivery: AbstractIncomingMessage) -> None:
        m = Envelope.model_validate_json(delivery.body)
        if m.performative == "request":
            await self.send(
                envelope(next(self.ids), "inform", self.name, m.sender, {**m.content, "seen": self.seen}, m.id)
            )
        elif m.in_reply_to is None:
            self.seen += 1
        else:
            self.waiting.pop(m.in_reply_to).set_result(m.content["seen"])
        if (delivery.delivery_tag or 0) % 100 == 0:
            await delivery.ack(multiple=True)

    async def request(self) -> int:
        message = envelope(next(self.ids), "request", self.name, "server", PAYLOAD)
        reply = self.waiting[message.id] = asyncio.get_running_loop().create_future()
        await self.send(message)
        return await reply

    async def inform(self) -> None:
        await self.send(envelope(next(self.ids), "inform", self.name, "server", PAYLOAD))

    async def settle(self) -> None:
        await asyncio.gather(*self.unconfirmed)


async def main() -> None:
    endpoint = await Endpoint(ROLE).open()
    if ROLE == "server":
        return await serve()
    try:
        with child("server"):
            await run_workloads(endpoint.request, endpoint.inform, settle=endpoint.settle)
    finally:
        for name in ("client", "server"):
            await endpoint.channel.queue_delete(f"{EXCHANGE}.{name}")
        await endpoint.connection.close()


uvloop.run(main())
