"""An English auction: the price rises in rounds, until no more than one bidder is left."""

from parlons import Agent, action, bid, variable
from parlons.testing import Simulation


class Collector(Agent):
    limit: int
    paid: int = variable(0)

    @bid("buy")
    def stay_in(self, price: int) -> int:
        return price

    @action(requires="price <= limit")  # above its limit, it makes no bid
    def buy(self, price: int) -> None:
        self.paid += price


class Auctioneer(Agent):
    reserve: int = 50
    step: int = 5

    async def run(self) -> dict[str, object] | None:
        bidders = await self.find(action="buy")
        price = self.reserve
        while True:
            async with self.call_for_bids(bidders, "buy", {"price": price}) as bids:
                if not bids:
                    return None
                # These bids stay open during the next round, in case no one goes higher.
                bidders = [it.bidder for it in bids]
                async with self.call_for_bids(bidders, "buy", {"price": price + self.step}) as higher:
                    if len(bids) == 1 or not higher:
                        await bids[0].accept()
                        return {"winner": bids[0].bidder, "price": price}
            price += self.step


if __name__ == "__main__":
    collectors = {"ann": Collector(limit=70), "bob": Collector(limit=120), "cy": Collector(limit=90)}
    with Simulation({"auctioneer": Auctioneer(), **collectors}) as auction:
        print(auction.finish()["auctioneer"])
