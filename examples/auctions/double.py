"""A double auction: buyers and sellers both bid, and all that can trade do so at one price."""

from collections import Counter

from parlons import Agent, action, bid, variable
from parlons.testing import Simulation


class Trader(Agent):
    limit: float
    wanted: int = variable(0)
    """Sacks to buy, or to sell if negative."""
    cash: float = variable(0.0)

    @bid("trade")
    def offer(self, sacks: int, price: float) -> dict[str, float]:
        return {"sacks": self.wanted, "limit": self.limit}

    @action
    def trade(self, sacks: int = 0, price: float = 0) -> None:
        self.wanted -= sacks
        self.cash -= sacks * price


class Exchange(Agent):
    async def run(self) -> dict[str, object]:
        async with self.call_for_bids(await self.find(action="trade"), "trade") as bids:
            cheapest_first = sorted(bids, key=lambda it: it.value["limit"])
            # Each stands in line once for each sack.
            buyers = [it for it in reversed(cheapest_first) for _ in range(it.value["sacks"])]
            sellers = [it for it in cheapest_first for _ in range(-it.value["sacks"])]
            sacks: Counter[str] = Counter()
            price = None
            for buyer, seller in zip(buyers, sellers, strict=False):
                if buyer.value["limit"] >= seller.value["limit"]:
                    sacks.update({buyer.bidder: 1, seller.bidder: -1})
                    price = (buyer.value["limit"] + seller.value["limit"]) / 2
            for offer in bids:
                if offer.bidder in sacks:
                    await offer.accept({"sacks": sacks[offer.bidder], "price": price})
        return {"price": price, "sacks": dict(sacks)}


if __name__ == "__main__":
    bakers = {"ann": Trader(wanted=5, limit=30), "bob": Trader(wanted=4, limit=22)}
    millers = {"cy": Trader(wanted=-6, limit=18), "di": Trader(wanted=-6, limit=25)}
    with Simulation({"exchange": Exchange(), **bakers, **millers}) as auction:
        print(auction.finish()["exchange"])
