"""FastStream (RabbitMQ) on uvloop, logging off, transient, no acks or confirms.

Replies come to a subscriber of our own (`reply_to`), because `broker.request()` holds a lock and
re-subscribes on every call.
"""

import asyncio
import itertools
import os
import secrets

import uvloop
from faststream import AckPolicy
from faststream.rabbit import Channel, RabbitBroker, RabbitQueue

from .driver import BROKER, PAYLOAD, ROLE, child, run_workloads, serve
from .models import Payload

PREFIX = os.environ.setdefault("BENCH_EXCHANGE", f"bench-{secrets.token_hex(4)}")
REQUESTS, NEWS, REPLIES = (
    RabbitQueue(f"{PREFIX}.{n}", durable=False, exclusive=True) for n in ("requests", "news", "replies")
)
broker = RabbitBroker(
    BROKER, logger=None, default_channel=Channel(publisher_confirms=False), ack_policy=AckPolicy.ACK_FIRST
)
waiting: dict[int, asyncio.Future[int]] = {}
ids, seen = itertools.count(), 0


class Numbered(Payload):
    id: int  # cheaper than injecting the message to read its correlation_id


async def on_request(message: Numbered) -> Numbered:
    return message.model_copy(update={"seen": seen})


async def on_news(message: Payload) -> None:
    global seen
    seen += 1


async def on_reply(message: Numbered) -> None:
    waiting.pop(message.id).set_result(message.seen)


async def request() -> int:
    message = Numbered(id=next(ids), **PAYLOAD)
    reply = waiting[message.id] = asyncio.get_running_loop().create_future()
    await broker.publish(message, REQUESTS.name, reply_to=REPLIES.name)
    return await reply


async def main() -> None:
    if ROLE == "server":
        broker.subscriber(REQUESTS)(on_request)
        broker.subscriber(NEWS)(on_news)
    else:
        broker.subscriber(REPLIES)(on_reply)
    await broker.start()
    if ROLE == "server":
        return await serve()
    payload = Payload(**PAYLOAD)
    with child("server"):
        await run_workloads(request, lambda: broker.publish(payload, NEWS.name))
    await broker.stop()
    return None


uvloop.run(main())
