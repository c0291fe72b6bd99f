"""The learner with devices that are slow, unreliable or awkward to reset."""

import pytest

from parlons import Agent, AgentFailed, Failed, action, every, variable
from parlons.testing import Simulation
from parlons_agents.learner import Learner


class Gate(Agent):
    seconds: float = 0
    open: bool = variable(False)
    passed: bool = variable(False)
    busy: bool = variable(False)

    @action(requires="not open")
    def lift(self) -> None:
        self.open = True

    @action(requires="open")
    async def enter(self) -> None:
        self.passed = self.busy = True
        await self.sleep(90)
        self.busy = False

    @action(requires="busy")
    def service(self) -> None: ...

    @action(requires="not busy")
    def leave(self) -> None:
        self.passed = False

    @action(requires="open")
    async def close(self) -> None:
        await self.sleep(self.seconds)
        self.open = False


def learn(device, observe, goal, seed=0, **task):
    task = {"rewards": [{"when": goal, "reward": 100, "ends": True}], "reset": ["it.reset"]} | task
    with Simulation({"it": device, "learner": Learner(observe=observe, **task)}, seed=seed) as simulation:
        return simulation.finish()["learner"]


def pass_gate(seconds=0, reset=("it.leave", "it.close")):
    return learn(Gate(seconds=seconds), ["it.open"], "it.passed", reset=reset, allow=["it.lift", "it.enter"])


@pytest.mark.slow
@pytest.mark.parametrize("seconds", [0, 900])
def test_a_reset_may_be_slow_or_refused_as_too_early_or_as_needless(seconds):
    result = pass_gate(seconds)
    assert result["plan"] == ["at open=false: ask it to lift()", "at open=true: ask it to enter()"]
    assert "problem" not in result


def test_a_reset_that_outlasts_every_wait_is_named():
    with pytest.raises(AgentFailed, match=r"the reset it\.close takes over 3000 s.*raise patience"):
        pass_gate(seconds=1e6)


@pytest.mark.slow
def test_a_reset_that_leaves_part_of_the_work_done_is_reported():
    assert "reset does not seem to restore open" in pass_gate(reset=["it.leave"])["problem"]


@pytest.mark.slow
def test_a_reset_that_is_always_refused_is_reported():
    result = pass_gate(reset=["it.leave", "it.close", "it.service"])
    assert "the reset it.service was never carried out (it refused: service requires busy)" in result["problem"]


class Counter(Agent):
    jams: float = 0
    level: int = variable(0)
    broken: bool = variable(False)

    @action
    def add(self) -> None:
        if self.random.random() < self.jams:
            raise Failed("jammed")
        self.level += 1

    @action
    def force(self) -> None:
        self.broken = self.random.random() < 0.15
        self.level += not self.broken

    @action
    def reset(self) -> None:
        self.level, self.broken = 0, False


@pytest.mark.slow
def test_requests_that_add_up_below_an_observed_threshold_are_repeated():
    assert learn(Counter(), ["it.level >= 8"], "it.level >= 8", allow=["it.add"])["greedy_return"] == 100


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
def test_a_safe_request_that_seldom_works_is_preferred_to_a_gamble(seed):
    rewards = [
        {"when": "it.level == 1", "reward": 100, "ends": True},
        {"when": "it.broken", "reward": -20, "ends": True},
    ]
    result = learn(Counter(jams=0.9), ["it.level"], None, seed, rewards=rewards, max_acts=1000)
    assert result["plan"] == ["at level=0: ask it to add()"]
    assert result["greedy_episodes"] >= 50


class Ladder(Agent):
    """Three rungs, each gained one time in ten, or a leap whose outcomes are drawn unless `leaps` lists them."""

    leaps: str = ""
    rung: int = variable(0)
    fallen: bool = variable(False)
    _leaps_made = 0

    @action
    def climb(self) -> None:
        self.rung += self.random.random() < 0.1

    @action
    def leap(self) -> None:
        outcome = self.leaps[self._leaps_made % len(self.leaps)] if self.leaps else self.random.choice("+-")
        self._leaps_made += 1
        self.rung, self.fallen = (3, False) if outcome == "+" else (0, True)

    @action
    def reset(self) -> None:
        self.rung, self.fallen = 0, False


def reach_the_top(ladder, seed=0, **task):
    rewards = [
        {"when": "it.rung == 3", "reward": 100, "ends": True},
        {"when": "it.fallen", "reward": -20, "ends": True},
    ]
    return learn(ladder, ["it.rung"], None, seed, rewards=rewards, **task)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, 7, 10])
def test_a_chain_of_safe_requests_that_seldom_work_is_preferred_to_a_gamble(seed):
    assert reach_the_top(Ladder(), seed)["plan"] == [f"at rung={rung}: ask it to climb()" for rung in range(3)]


@pytest.mark.slow
def test_a_gamble_that_is_worth_it_is_not_dropped_after_a_bad_start():
    result = reach_the_top(Ladder(leaps="-----+" + "+-" * 1000), allow=["it.leap"], max_acts=1000)
    assert result["greedy_return"] == pytest.approx(40, abs=2)


def test_a_plan_that_training_had_no_time_to_confirm_is_played_long_enough_to_show_its_risk():
    result = reach_the_top(Ladder(leaps="+" * 19 + "-"), allow=["it.leap"], max_acts=10)
    assert result["greedy_return"] == pytest.approx(0.95 * 100 - 0.05 * 20, abs=1)


@pytest.mark.slow
def test_a_plan_is_played_long_enough_to_show_a_rare_risk_beside_a_request_that_did_nothing():
    class Greasy(Ladder):
        @action
        def climb(self) -> None: ...

    result = reach_the_top(Greasy(leaps="+" * 49 + "-"))
    assert result["converged"]
    assert result["greedy_return"] == pytest.approx(0.98 * 100 - 0.02 * 20, abs=1)


@pytest.mark.slow
def test_the_search_goes_on_while_endings_that_are_paid_together_could_beat_the_plan():
    class Finisher(Agent):
        done: bool = variable(False)
        grade: int = variable(0)
        _guesses = _polishes = 0

        @action
        def finish(self) -> None:
            self.done = True

        @action
        def guess(self) -> None:
            self._guesses += 1
            self.grade = (-1) ** self._guesses

        @action
        def polish(self) -> None:
            self._polishes += 1
            if self._polishes % 25 == 0:
                self.done, self.grade = True, 1

        @action
        def reset(self) -> None:
            self.done, self.grade = False, 0

    amounts = {"it.done": 100, "it.grade == 1": 10, "it.grade == -1": -10}
    rewards = [{"when": when, "reward": amount, "ends": True} for when, amount in amounts.items()]
    assert learn(Finisher(), ["it.done"], None, rewards=rewards)["greedy_return"] == 110


@pytest.mark.slow
def test_a_request_gets_no_credit_for_what_a_long_wait_does():
    class Chamber(Agent):
        pumping: bool = variable(False)
        mbar: float = variable(1000.0)

        @action
        def start(self) -> None:
            self.pumping = True

        @action
        def reset(self) -> None:
            self.pumping, self.mbar = False, 1000.0

        @every(100)
        def pump(self) -> None:
            self.mbar /= 10 if self.pumping else 1

    assert learn(Chamber(), ["it.pumping"], "it.mbar < 0.05")["plan"][1:] == ["at pumping=true: wait"]


def test_an_allowed_action_that_nobody_offers_is_named():
    with pytest.raises(AgentFailed, match=r"allow lists \*\.ad, which no peer ever offered"):
        learn(Counter(), ["it.level"], "it.level == 1", allow=["*.ad"], peers=["it"])
