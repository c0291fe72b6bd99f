"""The scenario `street` in mango's simulation. It shares the street's table and `model.py`, and survives no crash."""

import asyncio
import csv
import json
import sys
from datetime import datetime
from statistics import fmean
from zoneinfo import ZoneInfo

import mango
import networkx as nx
from model import SLOT, clear, shortfall

ZONE = ZoneInfo("Europe/Berlin")


class Home(mango.Agent):
    def __init__(self, daily_kwh: str, solar_kw: str, battery_kwh: str) -> None:
        super().__init__()
        self.daily_kwh, self.solar_kw, self.battery_kwh = float(daily_kwh), float(solar_kw), float(battery_kwh)
        self.tariff, self.feed_in = 0.30, 0.08
        self.charge = self.bill = self.need = self.sold_at = 0.0
        self.prices: dict[str, float] = {}

    def on_ready(self) -> None:
        self.schedule_periodic_task(self.chat, 86_400)

    def handle_message(self, content: dict, meta: dict) -> None:
        if content["kind"] == "price":
            self.prices[meta["sender_id"]] = content["price"]
        elif content["kind"] == "offer":
            self.schedule_instant_task(self.reply_to(self.offer(), meta))
        elif content["kind"] == "trade":
            self.trade(content["kwh"], content["price"])
        elif content["kind"] == "bill":
            self.schedule_instant_task(self.reply_to(self.bill, meta))

    def offer(self) -> tuple[float, float]:
        now = datetime.fromtimestamp(self.current_timestamp, ZONE)
        lacking = shortfall(0, self.aid, now, self.daily_kwh, self.solar_kw)
        drawn = max(self.charge - self.battery_kwh, min(self.charge, lacking))
        self.charge, self.need = self.charge - drawn, lacking - drawn
        self.bill += self.need * (self.tariff if self.need > 0 else self.feed_in)
        return self.need, self.tariff if self.need >= 0 else max(self.feed_in, 0.8 * fmean(self.prices.values() or [0]))

    def trade(self, kwh: float, price: float) -> None:
        self.bill += kwh * (price - (self.tariff if kwh > 0 else self.feed_in))
        self.sold_at = price if kwh < 0 else self.sold_at

    async def chat(self) -> None:
        for neighbour in self.neighbors() if self.sold_at else ():
            await self.send_message({"kind": "price", "price": self.sold_at}, neighbour)


class Market(mango.Agent):
    def __init__(self, homes: dict[str, mango.AgentAddress]) -> None:
        super().__init__()
        self.homes, self.curves, self.result = homes, [], None

    def handle_message(self, content: object, meta: dict) -> None:
        """`gather` takes the replies."""

    async def auction(self) -> None:
        bids = await self.gather({"kind": "offer"}, self.homes.values())
        price, kwh, traded = clear({home.aid: bid for home, bid in bids.items()})
        for name in kwh:
            await self.send_message({"kind": "trade", "kwh": kwh[name], "price": price}, self.homes[name])
        self.curves.append({"at": self.current_timestamp, "price": price, "kwh": traded})

    async def add_up(self) -> None:
        bills = await self.gather({"kind": "bill"}, self.homes.values())
        self.result = {"traded_kwh": sum(point["kwh"] for point in self.curves), "paid": sum(bills.values())}


async def main() -> None:
    start = datetime(2027, 6, 1, tzinfo=ZONE).timestamp()
    world = mango.create_world(start_time=start, record_messages=False)
    with open(sys.argv[1]) as table:  # noqa: PTH123
        homes = [world.register(Home(**row), f"home_{number}") for number, row in enumerate(csv.DictReader(table), 1)]
    mango.auto_assign(mango.graph_topology(nx.watts_strogatz_graph(len(homes), 2, 0)), homes)
    market = world.register(Market({home.aid: home.addr for home in homes}))
    async with world:
        for _ in range(7 * 96):
            market.schedule_instant_task(market.auction())
            await world.step(0)
            await world.step(SLOT.total_seconds())
        market.schedule_instant_task(market.add_up())
        await world.step(0)
    print(json.dumps({"results": {"market": market.result}}))


asyncio.run(main())
