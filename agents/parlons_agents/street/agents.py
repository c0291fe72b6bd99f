"""Homes and their market. A slot that is asked for twice counts once, so the market may repeat one after a crash."""

from asyncio import gather
from math import fsum
from statistics import fmean

from pydantic import NonNegativeFloat

from parlons import Agent, Message, action, bid, every, on, variable

from .model import SLOT, clear, shortfall


class Home(Agent):
    """Uses its panels first and its battery next. It offers the rest to the street, and the grid takes what is left."""

    daily_kwh: NonNegativeFloat = 10.0
    """What it uses in a day."""
    solar_kw: NonNegativeFloat = 0.0
    """The peak power of its panels."""
    battery_kwh: NonNegativeFloat = 0.0
    """What its battery holds."""
    tariff: float = 0.30
    """What the grid charges for a kWh."""
    feed_in: float = 0.08
    """What the grid pays for one."""
    charge: float = variable(0.0)
    """The kWh in the battery."""
    bill: float = variable(0.0)
    """What it has paid, less what it has earned."""
    need: float = variable(0.0)
    """The kWh that it lacks in this slot, or has to spare if negative."""
    sold_at: float = variable(0.0)
    """The price of its last sale."""
    prices: dict[str, float] = variable({})
    """What its neighbours last got for a kWh."""
    lived: int = variable(-1, public=False)
    """The last slot that it has bid in, so that a repeated call counts once."""
    settled: int = variable(-1, public=False)
    """The last slot that it has traded in."""

    @bid("trade")
    def offer(self, slot: int, kwh: float, price: float) -> tuple[float, float]:
        """Its need, and its limit on the price. It asks a little less than its neighbours got."""
        if slot > self.lived:
            lacking = shortfall(self.seed, self.name, self.datetime, self.daily_kwh, self.solar_kw)
            drawn = max(self.charge - self.battery_kwh, min(self.charge, lacking))
            self.lived, self.charge, self.need = slot, self.charge - drawn, lacking - drawn
            self.bill += self.need * (self.tariff if self.need > 0 else self.feed_in)
        return self.need, self.tariff if self.need >= 0 else max(self.feed_in, 0.8 * fmean(self.prices.values() or [0]))

    @action
    def trade(self, slot: int, kwh: float = 0, price: float = 0) -> None:
        """Buy from the street in place of the grid, or sell to it if `kwh` is negative."""
        if slot > self.settled:
            self.settled = slot
            self.bill += kwh * (price - (self.tariff if kwh > 0 else self.feed_in))
            self.sold_at = price if kwh < 0 else self.sold_at

    @every("1d", align=True)
    async def chat(self) -> None:
        """At midnight no one sells, so it does not matter whether this comes before the auction or after it."""
        for neighbour in self.neighbours("street") if self.sold_at else ():
            await self.send(Message(performative="inform", receiver=neighbour, content=self.sold_at))

    @on("inform")
    def hear(self, price: float) -> None:
        """Note a neighbour's price."""
        self.prices[self.message.sender] = price


class Market(Agent):
    """Holds a double auction every 15 minutes."""

    days: NonNegativeFloat = 7
    """How long it runs."""
    slot: int = variable(0)
    """The number of the present 15 minutes."""
    traded_kwh: float = variable(0.0)
    """What has been traded so far."""

    async def run(self) -> dict[str, float]:
        homes = self.neighbours("auction")
        while self.slot < self.days * 96:
            await self.sleep(self.slot * SLOT.total_seconds() - self.now)
            async with self.call_for_bids(homes, "trade", {"slot": self.slot}, deadline="10m") as bids:
                price, kwh, traded = clear({it.bidder: it.value for it in bids})
                await gather(*(it.accept({"kwh": kwh[it.bidder], "price": price}) for it in bids if it.bidder in kwh))
            self.record(traded_kwh=traded, **({"price": price} if kwh else {}))
            self.slot, self.traded_kwh = self.slot + 1, self.traded_kwh + traded
            self.report_progress(self.slot, self.days * 96, "auctions")
        return {"traded_kwh": self.traded_kwh, "paid": fsum([await self.query(home, "bill") for home in homes])}
