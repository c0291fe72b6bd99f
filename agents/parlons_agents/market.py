"""A market for deliveries: shippers call for bids, and couriers quote by distance and compete for the jobs."""

import math
from typing import Annotated, Any

from pydantic import Field

from parlons import Agent, Bid, Failed, action, bid, variable

Place = tuple[float, float]
TOWN = 10.0
"""The side of the square town, in kilometres."""


class Courier(Agent):
    """Carries one parcel at a time, for a price that grows with the way to go."""

    max_kg: float = 20.0
    speed: Annotated[float, Field(gt=0)] = 50.0
    """Kilometres per second: a day's work passes in moments."""
    breakdowns: Annotated[float, Field(ge=0, le=1)] = 0.05
    place: Place = variable((0.0, 0.0))
    rate: float = variable(0.0, public=False)
    busy: bool = variable(False, persist=False)
    delivered: int = variable(0)

    async def on_start(self) -> None:
        if not self.restarted:
            self.place = _somewhere(self)
            self.rate = self.random.uniform(0.8, 1.4)

    @bid("deliver")
    def quote(self, origin: Place, destination: Place, kg: float) -> float:
        return round(self.rate * self._way(origin, destination) + 0.1 * kg, 2)

    @action(requires=["not busy", "kg <= max_kg"])
    async def deliver(self, origin: Place, destination: Place, kg: float) -> float:
        """Fetch a parcel and carry it. Returns the kilometres driven."""
        way, self.busy = self._way(origin, destination), True
        try:
            if self.random.random() < self.breakdowns:
                await self.sleep(way / self.speed / 2)
                raise Failed("the van broke down")
            await self.sleep(way / self.speed)
        finally:
            self.busy = False
        self.place, self.delivered = destination, self.delivered + 1
        return round(way, 2)

    def _way(self, origin: Place, destination: Place) -> float:
        return math.dist(self.place, origin) + math.dist(origin, destination)


class Shipper(Agent):
    """Has parcels carried by whoever is cheapest, up to a price."""

    parcels: Annotated[int, Field(ge=0)] = 10
    max_price: float = 18.0
    couriers: Annotated[int, Field(ge=1)] = 1
    """How many couriers to wait for."""
    tries: Annotated[int, Field(ge=1)] = 5
    prices: list[float] = variable([])
    unsent: int = variable(0)

    async def run(self) -> dict[str, Any]:
        while (done := len(self.prices) + self.unsent) < self.parcels:
            self.report_progress(done, self.parcels, "parcels")
            parcel = {"origin": _somewhere(self), "destination": _somewhere(self), "kg": self.random.randint(1, 30)}
            if (price := await self._ship(parcel)) is None:
                self.unsent += 1
            else:
                self.prices.append(price)
                self.record(price=price)
        self.report_progress(self.parcels, self.parcels, "parcels")
        return {"delivered": len(self.prices), "unsent": self.unsent, "paid": round(sum(self.prices), 2)}

    async def _ship(self, parcel: dict[str, Any]) -> float | None:
        for _ in range(self.tries):
            couriers = await self.find(action="deliver", at_least=self.couriers)
            try:
                if award := await self.contract_net(couriers, "deliver", parcel, rank=self._affordable):
                    return float(award.bid)
            except Failed as failure:
                self.log.info("%s", failure)
            await self.sleep(0.2)
        return None

    def _affordable(self, bids: list[Bid]) -> list[Bid]:
        return sorted((offer for offer in bids if offer.value <= self.max_price), key=lambda offer: offer.value)


def _somewhere(agent: Agent) -> Place:
    return round(agent.random.uniform(0, TOWN), 1), round(agent.random.uniform(0, TOWN), 1)
