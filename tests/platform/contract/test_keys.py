import asyncio

import pytest

from parlons import Agent, Failed, Refused, action, variable
from parlons.testing import Simulation


class Till(Agent):
    total: int = variable(0)

    @action(requires="cents > 0")
    def add(self, cents: int, note: str = "") -> int:
        self.total += cents
        return self.total

    @action
    async def add_slowly(self, cents: int, seconds: float = 0.3) -> int:
        self.total += cents
        await self.sleep(seconds)
        return self.total

    @action(durable=True)
    async def add_durably(self, cents: int, seconds: float = 0.3) -> int:
        await self.sleep(seconds)
        return await self.step(self.add, cents)

    @action(exclusive=True)
    async def add_alone(self, cents: int) -> int:
        return await self.add_slowly(cents, 10)

    @action
    def jam(self) -> None:
        self.total += 1
        raise Failed("jammed", code="jam")


class Buyer(Agent):
    @action
    async def pay(self, key: str) -> int:
        return await self.call(self.peer("till", key=key), Till.add, 5)


def test_a_repeat_gets_the_first_answer_also_after_a_crash(start):
    system = start(till=Till())
    assert system.request("till", "add", {"cents": 5, "note": "a"}, key="k") == 5
    assert system.request("till", "add", {"cents": 1}) == 6
    system.crash("till")
    system.restart("till")
    assert system.request("till", "add", {"note": "a", "cents": 5}, key="k") == 5
    system.delegate("till", "add", {"cents": 5, "note": "a"}, key="k")
    assert system.query("till", "total") == 6


@pytest.mark.parametrize("name", ["add_slowly", "add_durably"])
def test_repeats_wait_for_the_first_while_it_runs(start, name):
    system = start(till=Till())
    system.delegate("till", name, {"cents": 5}, key="k")
    system.delegate("till", name, {"cents": 5}, key="k")

    async def thrice():
        return await asyncio.gather(*(system.visitor.request("till", name, {"cents": 5}, key="k") for _ in range(3)))

    assert system.call(thrice()) == [5, 5, 5]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "cents"), [("add", 6), ("add_slowly", 5)])
def test_the_same_key_for_another_call_is_refused(start, name, cents):
    system = start(till=Till())
    system.request("till", "add", {"cents": 5}, key="k")
    with pytest.raises(Refused, match="the key 'k' was used with other arguments"):
        system.request("till", name, {"cents": cents}, key="k")
    assert system.query("till", "total") == 5


def test_a_failure_and_a_refusal_are_answers_too():
    with Simulation({"till": Till()}) as system:
        for _ in range(2):
            with pytest.raises(Failed, match="jammed") as failure:
                system.request("till", "jam", key="k")
            with pytest.raises(Refused) as refusal:
                system.request("till", "add", {"cents": 0}, key="l")
            assert (failure.value.code, refusal.value.conditions[0].text) == ("jam", "cents > 0")
        assert system["till"].total == 1


def test_each_agent_has_its_own_keys():
    with Simulation({"till": Till(), "ann": Buyer(), "bob": Buyer()}) as system:
        assert [system.request(name, "pay", {"key": "1"}) for name in ("ann", "bob", "ann")] == [5, 10, 5]


def test_an_action_that_a_crash_cut_short_is_not_begun_again():
    with Simulation({"till": Till()}) as system:
        system.delegate("till", "add_slowly", {"cents": 5}, key="k")
        system.crash("till")
        system.restart("till")
        with pytest.raises(Failed, match="interrupted by a crash"):
            system.request("till", "add_slowly", {"cents": 5}, key="k")
        assert system["till"].total == 5


def test_a_repeat_that_waits_for_a_durable_action_is_answered_after_a_crash():
    with Simulation({"till": Till()}) as system:
        system.delegate("till", "add_durably", {"cents": 5}, key="k")
        repeat = system.call(started(system.visitor.request("till", "add_durably", {"cents": 5}, key="k")))
        system.crash("till")
        system.restart("till")
        system.advance(1)
        assert repeat.result() == 5


async def started(work):
    return asyncio.ensure_future(work)


def test_cancelling_a_call_with_a_key_ends_only_the_wait():
    with Simulation({"till": Till()}) as system:
        with pytest.raises(TimeoutError):
            system.call(asyncio.wait_for(system.visitor.request("till", "add_durably", {"cents": 5}, key="k"), 0.1))
        assert system.request("till", "add_durably", {"cents": 5}, key="k") == 5


def test_a_call_that_expired_before_it_began_leaves_its_key_free():
    with Simulation({"till": Till()}) as system:
        system.delegate("till", "add_alone", {"cents": 1})
        with pytest.raises(TimeoutError):
            system.request("till", "add_alone", {"cents": 5}, key="k", timeout=1)
        system.advance(20)
        assert system["till"].total == 1
        assert system.request("till", "add_alone", {"cents": 5}, key="k") == 6


def test_a_key_is_kept_for_a_day_and_never_dropped_early(monkeypatch):
    monkeypatch.setattr("parlons.actor.keys.MOST_KEYS", 2)
    with Simulation({"till": Till()}) as system:
        assert [system.request("till", "add", {"cents": 1}, key=key) for key in "ab"] == [1, 2]
        with pytest.raises(Failed, match="it already keeps 2 keys"):
            system.request("till", "add", {"cents": 1}, key="c")
        system.advance("23h59m")
        assert system.request("till", "add", {"cents": 1}, key="a") == 1
        system.advance("2m")
        assert [system.request("till", "add", {"cents": 1}, key=key) for key in "ac"] == [3, 4]


@pytest.mark.parametrize("key", ["", 7, "a" * 201, "a\nb"])
def test_a_wrong_key_is_refused_where_it_is_given(key):
    with Simulation({"till": Till()}) as system, pytest.raises(ValueError, match="a key is text of 1 to 200"):
        system.request("till", "add", {"cents": 1}, key=key)
