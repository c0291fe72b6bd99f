"""A small system in which everything that a trace can tell of happens once, and traces written record by record."""

import json
from contextlib import suppress
from typing import Literal

from msgspec import Raw

from parlons import Agent, Failed, Picture, Refused, action, variable
from parlons.ports import Event
from parlons.trace.writer import TraceWriter
from parlons_protocols.bundles import Bundle, Part, encode_bundle
from parlons_protocols.envelope import Envelope, to_bytes
from parlons_protocols.wire import TRACE_VERSION

MARKUP = '<img src=x onerror="window.hacked=1"></script>\x1b[31m;%%{init}%%\nend'
SCENARIO = """
[agents.kettle]
class = "support.traced:Kettle"

[agents.cook]
class = "support.traced:Cook"
"""


class Kettle(Agent):
    """Boils water."""

    litres: float = variable(0.0)
    label: str = variable("")

    @action(requires="litres + amount <= 2")
    def fill(self, amount: float = 1.0) -> float:
        self.litres += amount
        self.record(litres=self.litres)
        return self.litres

    @action(requires="litres > 0")
    async def boil(self) -> None:
        await self.sleep(90)

    @action(requires="litres == 0")
    def store(self) -> None:
        pass

    @action
    def name_it(self, label: str, ink: Literal["red", "blue"] = "blue", serial: int = 0) -> list:
        self.label = label
        return [label, ink, serial]

    @action
    def descale(self) -> float:
        return 1 / 0

    def picture(self):
        script = "<script>top.hacked = 1; fetch('/from-the-picture')</script>"
        return Picture(text="a kettle", svg=f'<svg viewBox="0 0 9 9">{script}<circle r="{self.litres + 1}"/></svg>')


class Cook(Agent):
    async def run(self):
        self.tags["episode"] = 1
        with suppress(Refused):
            await self.request("kettle", "boil")
        await self.request("kettle", "fill", {"amount": 0.5})
        await self.request("kettle", "boil", timeout=120)
        self.tags["episode"] = 2
        await self.request("kettle", "name_it", {"label": MARKUP})
        await self.request("kettle", "fill", {"amount": 0.25})
        with suppress(Refused):
            await self.query("kettle", "colour")
        for peer, job in (("kettle", "descale"), ("oven", "bake"), ("kettle", "boil")):
            with suppress(Failed, TimeoutError):
                await self.request(peer, job, timeout=5)
        await self.sleep(100)
        return {"litres": await self.query("kettle", "litres")}


def said(message_id, at, sender, receiver, performative, content=None, to=None, protocol="request", **more):
    """A message as agents trace it. `to` is the message that it answers."""
    thread = {"conversation_id": to["conversation_id"], "in_reply_to": to["id"]} if to else {}
    fields = {"id": message_id, "at": at, "sender": sender, "receiver": receiver, "performative": performative}
    return {**fields, "content": content, "protocol": protocol, "conversation_id": message_id, **thread, **more}


def event(kind, at, agent, about=None, **detail):
    subject = {"message_id": about["id"], "conversation_id": about["conversation_id"]} if about else {}
    return {"id": f"{agent}-{kind}-{at}", "kind": kind, "at": at, "agent": agent, **subject, "detail": detail}


def exchanges(count, start=0, padding=""):
    """Requests from a to b, a second apart, each with its answer."""
    for turn in range(start, start + count):
        question = said(f"a-{turn}", turn, "a", "b", "request", {"action": "go", "args": {"turn": f"{turn}{padding}"}})
        yield question
        yield said(f"b-{turn}", turn + 0.25, "b", "a", "inform", {"result": turn}, question)


def _raw(value):
    return Raw(json.dumps(value).replace("Infinity", "1e999").encode())


def record(fields):
    """The Envelope or the Event for what `said` or `event` gave."""
    if "kind" in fields:
        return Event(**{"message_id": None, "conversation_id": None, **fields, "detail": _raw(fields["detail"])})
    return Envelope(**fields | {name: _raw(fields[name]) for name in ("content", "tags") if name in fields})


def body(records, first=1, after=None, stream="life-1", author="a"):
    """What a host publishes to the recorder. Bytes go in as they are."""
    items = [Raw(it if isinstance(it, bytes) else to_bytes(record(it))) for it in records]
    part = Part(author, "_trace", stream, first, len(items), after and (stream, after), attempt=1)
    return encode_bundle(Bundle(TRACE_VERSION, [part], items))


def add(writer, messages=(), events=()):
    writer.add([*map(record, messages)], [*map(record, events)])
    writer.commit()


def write(folder, messages=(), events=(), clock="real", light=False, **run):
    writer = TraceWriter(folder, {"clock": clock, **run}, durable=False, light=light)
    add(writer, messages, events)
    writer.close()
    return folder
