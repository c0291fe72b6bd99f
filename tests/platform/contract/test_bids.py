import asyncio
from copy import deepcopy

import pytest

from parlons import Agent, Bid, Refused, action, bid, variable
from support.systems import until


class Farm(Agent):
    stock: int = variable(10)
    thinks: float = 0

    @bid("sell")
    async def offer(self, crop: str, sacks: int) -> int:
        await self.sleep(self.thinks)
        return self.stock

    @action(requires="sacks <= stock")
    def sell(self, crop: str, sacks: int) -> str:
        self.stock -= sacks
        return f"{sacks} of {crop}"


def call(system, bidders, deadline="20s"):
    return system.visitor.call_for_bids(bidders, "sell", {"crop": "rye", "sacks": 1}, deadline=deadline)


def rejected(system, count):
    until(system, lambda: len(system.messages(performative="reject-proposal")) == count)
    return sorted((it.receiver, it.content["code"]) for it in system.messages(performative="reject-proposal"))


def test_several_win_a_part_each_and_a_further_round_sees_what_is_left(start):
    system = start(a=Farm(), b=Farm(stock=3), c=Farm(), d=Farm(stock=0))

    async def buy():
        async with call(system, ["c", "b", "a", "d"]) as bids:
            assert deepcopy(bids) == bids == [Bid("c", 10), Bid("b", 3), Bid("a", 10)]
            bought = await asyncio.gather(bids[0].accept({"sacks": 4}), bids[2].accept())
        async with call(system, ["a", "c"]) as bids:
            return bought, bids

    assert system.call(buy()) == (["4 of rye", "1 of rye"], [Bid("a", 9), Bid("c", 6)])
    assert rejected(system, 3) == [("a", "outbid"), ("b", "outbid"), ("c", "outbid")]


def test_an_award_can_be_refused_and_is_made_once_and_inside_the_block(start):
    system = start(a=Farm(), b=Farm())

    async def buy():
        async with call(system, ["a", "b"]) as (first, second):
            with pytest.raises(Refused, match="sacks <= stock"):
                await first.accept({"sacks": 11})
            with pytest.raises(RuntimeError, match="accept it once"):
                await first.accept()
        with pytest.raises(RuntimeError, match="inside the `async with`"):
            await second.accept()

    system.call(buy())
    assert [system.query(name, "stock") for name in "ab"] == [10, 10]


@pytest.mark.slow
def test_no_bidder_is_left_waiting_when_the_caller_gives_up(start):
    system = start(prompt=Farm(), slow=Farm(thinks=1))

    async def give_up():
        async with asyncio.timeout(0.5), call(system, ["slow", "prompt"]):
            pass

    with pytest.raises(TimeoutError):
        system.call(give_up())
    assert [name for name, _ in rejected(system, 2)] == ["prompt", "slow"]
