"""A kitchen to serve, and a gateway started as a user starts it."""

import asyncio
import math
import os
import re
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

from hypothesis import strategies as st
from pydantic import BaseModel

from parlons import Agent, Failed, Message, Protocol, Refused, action, bid, on, variable
from support.agents import Kettle

SCENARIO = """
[agents.kettle]
class = "support.agents:Kettle"

[agents.oven]
class = "support.gateways:Oven"

[agents.home]
class = "support.gateways:Home"
count = 60
"""
EXPOSED = ["kettle.fill", "kettle.boil", "kettle.explode", "kettle.litres", "kettle.hot", "oven", "home_*.charge"]
TOKEN = "the-token-of-these-tests"
AUTHORISED = {"Authorization": f"Bearer {TOKEN}"}
JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["agent", "names", "a"]), inner),
    max_leaves=5,
)


class Loaf(BaseModel):
    grams: int


class Oven(Agent):
    """Bakes bread."""

    begun: int = variable(0)
    baking: int = variable(0, persist=False)

    @action
    async def bake(self, seconds: float) -> list[Loaf]:
        """Bake a loaf."""
        print("this must not reach the protocol")
        self.begun += 1
        self.baking += 1
        try:
            self.report_progress(1, 2, "rising")
            await self.sleep(seconds)
        finally:
            self.baking -= 1
        return [Loaf(grams=500)]

    @action(durable=True)
    async def prove(self, note: str) -> None:
        if note:
            self.report_progress(1, 3, note)
        await self.sleep(600)

    @action
    def echo(self, agent: int) -> int:
        return agent

    @action
    def limit(self) -> float:
        return math.inf

    @action
    def caller(self) -> list:
        return [self.message.sender, (self.message.tags or {}).get("traceparent")]


class Home(Agent):
    kwh: float = variable(7.25)

    @action(requires="kwh + amount <= 10")
    def charge(self, amount: float) -> str:
        return self.name


class Seller(Agent):
    stock: list[str] = variable(["Dune", "1984", 'déjà "vu" 价格 😀'])

    @bid("buy")
    def quote(self, title: str) -> int:
        return 12

    @action(requires="title in stock")
    async def buy(self, title: str) -> str:
        self.stock.remove(title)
        await self.sleep(0.01)
        return f"{title} for {self.message.sender}"

    @action
    async def greet(self, whom: str) -> None:
        await self.send(Message(performative="inform", receiver=whom, content="hello"))

    @action
    def count(self, title: str) -> dict[str, int]:
        return {title: self.stock.count(title)}

    @on("inform")
    def repeat(self, content) -> None:
        self.reply("confirm", content)

    @on("inform", topic="orders")
    def obey(self, content) -> None:
        self.reply("confirm", "obeyed")


class Trader(Seller):
    @action
    async def do(self, code: str) -> str:
        try:
            return repr(await eval(code))
        except (Failed, Refused) as error:
            return str(error)

    async def auction(self, peer):
        async with self.call_for_bids([peer], "buy", {"content": "Emma"}, deadline=30) as bids:
            return [(bid.bidder, bid.value) for bid in bids]

    async def haggle(self, peer):
        moves = [("start", "initiator", "propose", "offered"), ("offered", "participant", "accept-proposal", "sold")]
        with self.converse(peer, Protocol("haggle", moves)) as talk:
            talk.say("propose", 7)
            return (await talk.hear()).content


def kitchen_agents():
    return {"kettle": Kettle(), "oven": Oven()}


def environment():
    own = {name: value for name, value in os.environ.items() if not name.startswith("PARLONS_")}
    return own | {"PYTHONPATH": os.pathsep.join([str(Path(__file__).parents[1]), own.get("PYTHONPATH", "")])}


def write_kitchen(folder):
    (folder / "kitchen.toml").write_text(SCENARIO)
    (folder / "token").write_text(TOKEN)
    return folder


@contextmanager
def started(folder, *words):
    """The running command, with the address that it serves as `.url`. It must end in good order, unless killed."""
    log = folder / f"log-{os.urandom(4).hex()}"
    with log.open("w") as file:
        process = subprocess.Popen(["parlons", *map(str, words)], cwd=folder, env=environment(), stderr=file)
    try:
        while not (found := re.search(r"serving .* at (\S+)\n", log.read_text())):
            assert process.poll() is None, log.read_text()
            time.sleep(0.02)
        process.url = found[1]
        yield process
    finally:
        process.terminate()
        status = process.wait(30)
    assert status in (0, -9), log.read_text()
    assert "Traceback" not in log.read_text(), log.read_text()


async def eventually(check, seconds=30):
    """The first true value of `check()`, which may have to be awaited."""
    async with asyncio.timeout(seconds):
        while not (value := await result if asyncio.iscoroutine(result := check()) else result):
            await asyncio.sleep(0.02)
    return value
