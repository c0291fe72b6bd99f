"""A sealed second-price auction: the highest bidder wins, and pays what the next one bid."""

from parlons import Agent, action, bid, variable
from parlons.testing import Simulation


class Collector(Agent):
    worth: int
    paid: int = variable(0)

    @bid("buy")
    def offer(self, price: int) -> int:
        return self.worth  # under this rule, no other bid does better

    @action(requires="price <= worth")
    def buy(self, price: int) -> None:
        self.paid += price


class Auctioneer(Agent):
    reserve: int = 50

    async def run(self) -> dict[str, object] | None:
        async with self.call_for_bids(await self.find(action="buy"), "buy", {"price": self.reserve}) as bids:
            if not bids:
                return None
            best, *others = sorted(bids, key=lambda it: it.value, reverse=True)
            price = others[0].value if others else self.reserve
            await best.accept({"price": price})
            return {"winner": best.bidder, "price": price}


if __name__ == "__main__":
    collectors = {"ann": Collector(worth=70), "bob": Collector(worth=120), "cy": Collector(worth=90)}
    with Simulation({"auctioneer": Auctioneer(), **collectors}) as auction:
        print(auction.finish()["auctioneer"])
