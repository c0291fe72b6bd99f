"""Agents that repeat one step of work and time it, and the agents that they work with."""

import asyncio
import itertools
import time
from typing import Literal

from harness import PATIENCE, Marking

from parlons import Agent, Failed, Message, action, bid, on, variable


class Timer(Marking):
    """Its result is the seconds that one step takes, the writing of the trace included."""

    size: int
    seconds: float

    async def prepare(self) -> None:
        pass

    async def step(self) -> None:
        raise NotImplementedError

    async def run(self) -> float:
        # In the simulation all the work is this process's, and its own time is less noisy than the wall's.
        clock = time.process_time if self.simulated else time.perf_counter
        await self.prepare()
        await self.step()
        await self.until_traced()
        steps, began = 0, clock()
        while not steps or clock() < began + self.seconds:
            await self.step()
            steps += 1
        await self.until_traced()
        return (clock() - began) / steps

    def expect(self, found: object, wanted: object) -> None:
        if found != wanted:
            raise Failed(f"expected {wanted!r}, not {found!r}")


class Echo(Agent):
    served: int = variable(0)

    @action
    def echo(self, text: str) -> str:
        self.served += 1
        return text


class Talker(Timer):
    async def step(self) -> None:
        self.expect(len(await self.request("other", "echo", {"text": "x" * self.size})), self.size)


CHANGES = 10
"""A subscriber reports back once in so many changes."""


class Subscriber(Agent):
    async def on_start(self) -> None:
        self.spawn(self.follow())

    async def follow(self) -> None:
        async for update in self.subscribe("other", "served", timeout=PATIENCE):
            if update["served"] % CHANGES == 0:
                await self.send(Message(performative="confirm", receiver="timer"))


class Changer(Timer):
    async def on_start(self) -> None:
        self._reports = asyncio.Semaphore(0)

    @on("confirm")
    def hear(self, message: Message) -> None:
        self._reports.release()

    async def until_all_have_heard(self) -> None:
        async with asyncio.timeout(PATIENCE):
            for _ in range(self.size):
                await self._reports.acquire()

    prepare = until_all_have_heard

    async def step(self) -> None:
        for _ in range(CHANGES):
            await self.request("other", "echo", {"text": ""}, timeout=PATIENCE)
        await self.until_all_have_heard()


class Bidder(Agent):
    jobs: int = variable(0)

    @action
    def carry(self, kilos: float) -> None:
        self.jobs += 1

    @bid("carry")
    def price(self, kilos: float) -> float:
        return kilos * self.random.random()


class Auctioneer(Timer):
    async def step(self) -> None:
        bidders = [f"many_{number + 1}" for number in range(self.size)]
        award = await self.contract_net(bidders, "carry", {"kilos": 2.0}, deadline=PATIENCE, timeout=PATIENCE)
        self.expect(award is None, False)


def many_actions(size: int) -> str:
    """The source of an agent with so many actions, each with a condition of its own."""
    methods = (
        f"    @action(requires='last != {-1 - number}')\n    def act_{number}(self) -> None:\n        self.last += 1\n"
        for number in range(size)
    )
    return _PREAMBLE + "".join(methods)


def many_choices(size: int) -> str:
    """The source of an agent with one action, whose argument has so many values."""
    return (
        f"{_PREAMBLE}    @action(requires='slot + last >= 0')\n"
        f"    def act_0(self, slot: Literal{list(range(size))} = {size - 1}) -> None:\n        self.last += 1\n"
    )


_PREAMBLE = """from typing import Literal
from parlons import Agent, action, variable
class Able(Agent):
    last: int = variable(0)
"""


class Asker(Timer):
    async def step(self) -> None:
        self.expect(len(await self.what_order("other")), self.size)


class Requester(Timer):
    async def step(self) -> None:
        await self.request("other", "act_0")


class Store(Agent):
    size: int
    shape: Literal["dict", "list", "nested"]
    by_name: dict[str, int] = variable({})
    in_order: list[int] = variable([])
    rows: list[dict[str, list[int]]] = variable([])
    changes: int = variable(0)

    async def on_start(self) -> None:
        if self.shape == "dict":
            self.by_name = {f"item_{number}": 0 for number in range(self.size)}
        elif self.shape == "nested":
            self.rows = [{"readings": [0] * 40} for _ in range(self.size)]
        else:
            self.in_order = [0] * self.size

    @action
    def change(self, number: int) -> None:
        self.changes += 1
        if self.shape == "dict":
            self.by_name[f"item_{number}"] = self.changes
        elif self.shape == "nested":
            self.rows[number]["readings"][0] = self.changes
        else:
            self.in_order[number] = self.changes


class Editor(Timer):
    watches: bool

    async def prepare(self) -> None:
        self._numbers = itertools.cycle(range(self.size))
        if self.watches:
            self._updates = self.subscribe("other", "changes")
            await anext(self._updates)

    async def step(self) -> None:
        await self.request("other", "change", {"number": next(self._numbers)})
        if self.watches:
            await anext(self._updates)


class Seeker(Timer):
    wanted: str
    matches: int

    async def prepare(self) -> None:
        await self.find("carry", at_least=self.size, timeout=PATIENCE)

    async def step(self) -> None:
        self.expect(len(await self.find(self.wanted, timeout=PATIENCE)), self.matches)


class Home(Agent):
    street: str
    rooms: int
    kilowatts: float = variable(0.0)

    async def run(self) -> int:
        return self.rooms
