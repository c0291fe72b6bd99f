"""Each form of reward, with a return worked out by hand."""

import pytest

from parlons import Agent, AgentFailed, action, variable
from parlons.testing import Simulation
from parlons_agents.learner import Learner


class Road(Agent):
    """Four miles. Walking takes one, for a toll of 1; riding takes two, for 3. To dawdle is free, and does nothing."""

    mile: int = variable(0)
    toll: int | None = variable(None)
    trips: int = variable(0)

    def _go(self, miles: int, toll: int) -> None:
        self.mile = min(4, self.mile + miles)
        self.toll = toll
        self.trips += 1

    @action
    def walk(self) -> None:
        self._go(1, 1)

    @action
    def ride(self) -> None:
        self._go(2, 3)

    @action
    def dawdle(self) -> None: ...

    @action
    def reset(self) -> None:
        self.mile = 0


TOLLS = {"amount": "-road.toll", "each": "road.trips"}
ARRIVAL = {"when": "road.mile == 4", "ends": True}


def travel(rewards, **settings):
    task = {"observe": ["road.mile"], "reset": ["road.reset"], "peers": ["road"], "max_acts": 600} | settings
    with Simulation({"road": Road(), "learner": Learner(rewards=rewards, greedy_episodes=5, **task)}) as system:
        result = system.finish()["learner"]
        if task["reset"]:
            system.request("road", "reset")
        assert system.request("learner", "achieve", timeout=1e6)["return"] == pytest.approx(result["greedy_return"])
        return result


@pytest.mark.slow
@pytest.mark.parametrize("method", ["planner", "q-learning"])
def test_a_task_with_only_costs_is_finished_although_stalling_is_free(method):
    assert travel([TOLLS, ARRIVAL], method=method, memory=0, max_acts=1500)["greedy_return"] == -4


@pytest.mark.slow
@pytest.mark.parametrize("cost", [{"reward": -1}, {"amount": -1}, {"amount": "-1"}])
def test_each_step_can_have_a_fixed_cost(cost):
    assert travel([{"each": "road.trips", **cost}, ARRIVAL])["greedy_return"] == -2


def test_a_goal_counts_although_the_last_step_costs_more():
    assert travel([{"each": "road.trips", "reward": -2}, ARRIVAL | {"reward": 1}])["greedy_return"] == -3


def test_a_losing_end_is_preferred_to_never_ending():
    assert travel([ARRIVAL | {"reward": -10}])["greedy_return"] == -10


def test_a_condition_can_pay_an_amount():
    assert travel([ARRIVAL | {"amount": "10 * road.toll"}])["greedy_return"] == 30


def test_the_discount_counts_decisions():
    # Riding earns -3 + 0.5 * (100 - 3). Walking all the way would earn 10.6.
    assert travel([TOLLS, ARRIVAL | {"reward": 100}], discount=0.5)["greedy_return"] == 45.5


def test_waiting_does_not_discount_a_loss():
    assert travel([TOLLS, ARRIVAL], discount=0.5)["greedy_return"] == -1 - 0.5 - 0.25 - 0.125


@pytest.mark.parametrize("method", ["planner", "q-learning"])
def test_a_continuing_task_is_judged_by_its_reward_per_decision(method):
    result = travel([TOLLS], reset=[], allow=["road.walk", "road.ride", "road.dawdle"], method=method, memory=0)
    assert result["greedy_return"] == -1


def test_a_reward_that_can_be_earned_for_ever_is_preferred_to_the_end():
    rewards = [{"amount": "road.toll", "each": "road.trips"}, {"when": "road.mile == 3", "ends": True}]
    task = {"observe": ["road.mile"], "reset": ["road.reset"], "peers": ["road"], "episode_steps": 20}
    with Simulation({"road": Road(), "learner": Learner(rewards=rewards, max_acts=600, **task)}) as system:
        result = system.finish()["learner"]
    assert result["greedy_return"] == 60
    assert result["plan"]


def test_an_end_that_cannot_be_reached_is_named():
    with pytest.raises(AgentFailed, match="no policy ends an episode"):
        travel([{"when": "road.mile == 4", "reward": -1}, {"when": "road.mile == 5", "ends": True}], max_acts=20_000)


def test_a_continuing_task_takes_no_discount():
    with pytest.raises(ValueError, match="judged by its reward per decision"):
        travel([TOLLS], reset=[], discount=0.9)


def test_an_amount_that_is_no_number_is_named():
    with pytest.raises(AgentFailed, match=r"'1 / \(road.toll - 1\)' is not a finite number; road.toll is 1"):
        travel([ARRIVAL, {"each": "road.trips", "amount": "1 / (road.toll - 1)"}])


def test_a_policy_that_never_gets_to_the_end_is_not_offered():
    task = {"observe": ["road.mile"], "reset": ["road.reset"], "allow": ["road.walk"], "rewards": [TOLLS, ARRIVAL]}
    with Simulation({"road": Road(), "learner": Learner(**task, max_acts=200, episode_steps=3)}) as system:
        result = system.finish()["learner"]
    assert not result["converged"]
    assert "no policy was found" in result["problem"]
