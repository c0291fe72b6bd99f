import pytest

from parlons import Agent, Award, Failed, Refused, action, bid, variable
from support.systems import until


class Plumber(Agent):
    price: float | None = 10
    thinks: float = 0
    fumbles: bool = False
    free: bool = variable(True)
    fickle: bool = False

    @bid("mend")
    async def quote(self, pipes: int) -> float | None:
        await self.sleep(self.thinks)
        self.free = not self.fickle
        return self.price and self.price * pipes

    @action(requires="free")
    def mend(self, pipes: int) -> str:
        if self.fumbles:
            raise Failed("it leaks")
        return f"{pipes} mended"


def tender(system, bidders, action="mend", **options):
    return system.call(system.visitor.contract_net(bidders, action, {"pipes": 2}, **{"deadline": 20, **options}))


def test_the_lowest_bid_wins_and_the_others_are_rejected(start):
    system = start(a=Plumber(price=9), b=Plumber(price=4), c=Plumber(price=None), d=Plumber(price=1, free=False))
    assert tender(system, ["a", "b", "c", "d"]) == Award("b", 8, "2 mended")
    rejections = until(system, lambda: system.messages(performative="reject-proposal"))
    assert [message.receiver for message in rejections] == ["a"]


def test_the_initiator_ranks_the_bids_and_may_take_none(start):
    system = start(a=Plumber(price=9), b=Plumber(price=4))
    assert tender(system, ["a", "b"], rank=lambda bids: sorted(bids, key=lambda it: -it.value)).winner == "a"
    assert tender(system, ["a", "b"], rank=lambda bids: []) is None
    until(system, lambda: len(system.messages(performative="reject-proposal")) == 3)


def test_the_next_bidder_is_tried_when_the_winner_fails_or_no_longer_can(start):
    system = start(a=Plumber(price=1, fumbles=True), b=Plumber(price=2, fickle=True), c=Plumber(price=3))
    assert tender(system, ["a", "b", "c"]).winner == "c"
    with pytest.raises(Failed, match="no bidder did mend: a failed: it leaks"):
        tender(system, ["a"])


@pytest.mark.slow
def test_a_late_bid_is_rejected_as_late(start):
    system = start(slow=Plumber(price=1, thinks=2.2), prompt=Plumber())
    assert tender(system, ["slow", "prompt"], deadline=2).winner == "prompt"
    [rejection] = until(system, lambda: system.messages(performative="reject-proposal"))
    assert (rejection.receiver, rejection.content["code"]) == ("slow", "late")


def test_a_misspelt_job_does_not_pass_for_a_round_without_bids(start):
    with pytest.raises(Refused, match="Did you mean 'mend'"):
        tender(start(a=Plumber()), ["a"], "mand")
