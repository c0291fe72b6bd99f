"""One agent and a group of 1,000 in another service: a call for bids, and a change that all subscribe to."""

import asyncio
import json
from statistics import median
from time import perf_counter
from typing import ClassVar

from harness import Marking, scratch, table, write_scenario

from parlons import Message, action, bid, on, variable

from .driver import SUBSCRIBERS, WARM_UP, Json, emit
from .services import services

STREAMED = 10


class Home(Marking):
    updates: ClassVar[int] = 0

    @action
    def supply(self, watts: int) -> int:
        return watts

    @bid("supply")
    def price(self, watts: int) -> float:
        return watts * 0.2

    @action
    def follow(self) -> None:
        self.spawn(self._follow())

    async def _follow(self) -> None:
        async for update in self.subscribe("grid", "tariff"):
            Home.updates += 1
            if not Home.updates % SUBSCRIBERS:
                await self.send(Message(performative="inform", receiver="grid", content=update["tariff"]))


class Grid(Marking):
    seconds: float
    tariff: int = variable(0)

    async def on_start(self) -> None:
        self._all_have_read = asyncio.Semaphore(0)

    @on("inform")
    def all_have_read(self, tariff: int) -> None:
        self._all_have_read.release()

    async def run(self) -> None:
        homes = [f"home_{number + 1}" for number in range(SUBSCRIBERS)]
        first, *later = [await self._call_for_bids(homes) for _ in range(10)]
        await asyncio.gather(*(self.request(home, "follow") for home in homes))
        await self._all_have_read.acquire()
        await self._change(WARM_UP, 1)
        rates = {"per_s": await self._change(self.seconds, 1), "streamed": await self._change(self.seconds, STREAMED)}
        emit(workload="group", first_bids_ms=first, bids_ms=median(later), **rates)

    async def _call_for_bids(self, homes: list[str]) -> float:
        await self.until_traced(homes[-1])
        began = perf_counter()
        async with self.call_for_bids(homes, "supply", {"watts": 5}, deadline=60) as bids:
            assert len(bids) == len(homes)
            return (perf_counter() - began) * 1000

    async def _change(self, seconds: float, at_once: int) -> float:
        """Updates a second, until all are read and traced."""
        await self.until_traced()
        before, began = self.tariff, perf_counter()
        while perf_counter() < began + seconds:
            for _ in range(at_once):
                self.tariff += 1
                await asyncio.sleep(0)
            for _ in range(at_once):
                await self._all_have_read.acquire()
        await self.until_traced()
        return (self.tariff - before) * SUBSCRIBERS / (perf_counter() - began)


def group(seconds: float, broker: str) -> Json:
    tables = {"home": table(Home, count=SUBSCRIBERS, group="homes"), "grid": table(Grid, seconds=seconds)}
    with scratch() as folder, services(write_scenario(folder, tables), [["homes"], ["grid"]], broker) as printed:
        return dict(json.loads(printed.readline()))
