"""A Dutch auction of several crates: the price falls each second, and buyers take what they want as it does."""

from parlons import Agent, action, bid, variable
from parlons.testing import Simulation


class Florist(Agent):
    limit: int
    wanted: int = variable(0)

    @bid("buy")
    def call_out(self, price: int, crates: int) -> int:
        return self.wanted

    @action(requires=["price <= limit", "wanted > 0"])
    def buy(self, price: int, crates: int) -> None:
        self.wanted -= crates


class Auctioneer(Agent):
    crates: int = 10
    highest: int = 100
    lowest: int = 20

    async def run(self) -> list[dict[str, object]]:
        florists = await self.find(action="buy")
        left, sales = self.crates, []
        for price in range(self.highest, self.lowest - 1, -5):
            async with self.call_for_bids(florists, "buy", {"price": price, "crates": left}) as bids:
                for offer in bids:
                    crates = min(offer.value, left)  # the last buyer may get only a part
                    await offer.accept({"crates": crates})
                    sales.append({"buyer": offer.bidder, "crates": crates, "price": price})
                    left -= crates
                    if not left:
                        return sales
            await self.sleep(1)
        return sales


if __name__ == "__main__":
    florists = {
        "ann": Florist(limit=80, wanted=4),
        "bob": Florist(limit=62, wanted=9),
        "cy": Florist(limit=40, wanted=5),
    }
    with Simulation({"auctioneer": Auctioneer(), **florists}) as auction:
        print(auction.finish()["auctioneer"])
