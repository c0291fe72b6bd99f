"""The planner on problems with exact answers: what it earns, and whether what it says of that is true."""

from random import Random

import pytest
from learning import direct
from learning.runs import run, tables
from learning.worlds import world

from parlons import Agent, action, variable
from parlons.testing import Simulation
from parlons_agents.learner import Learner


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "acts"),
    [("gamble", 1500), ("ruin", 4000), ("machine", 4000), ("forest", 1500), ("signpost", 2500)],
)
def test_each_kind_of_task_is_learned_over_messages_and_the_interval_holds_its_true_value(name, acts):
    outcome = run(name, seed=0, acts=acts, decisions=2000)
    assert outcome.score > 0.95
    assert outcome.covered


def train(name, seed, budget):
    planner = next(planner for acts, planner in direct.planning(name, seed) if acts >= budget or planner.finished)
    policy, _ = planner.policy()
    return tables(name).score(direct.true_value(policy, tables(name), decisions=5000)), planner


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "acts"), [("lake", 10_000), ("taxi", 10_000), ("tiger", 15_000), ("river", 8000), ("lottery", 6000)]
)
def test_large_hidden_and_far_fetched_problems_are_solved(name, acts):
    score, _ = train(name, seed=0, budget=acts)
    assert score > 0.95


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_a_gamble_is_not_called_settled_before_its_risk_has_shown(seed):
    score, planner = train("gamble", seed, budget=30_000)
    assert (score, planner.finished) == (1, True)


@pytest.mark.slow
def test_an_end_far_beyond_what_any_one_reward_could_repay_is_found():
    planner = next(planner for acts, planner in direct.planning("field 40", 0) if acts >= 25_000 or planner.finished)
    policy, _ = planner.policy()
    game = direct.Game(world("field 40"), Random(0))
    history = policy.begin(game.observation)
    for _ in range(78):
        history.add(game.perform(policy.rule_for(history).act))
    assert game.state is None


def test_a_state_that_says_enough_is_never_split():
    _, planner = train("lake", seed=0, budget=6000)
    assert planner.states == 11


@pytest.mark.slow
def test_a_budget_that_leaves_doubt_is_not_called_converged():
    outcome = run("lake", seed=0, acts=1000)
    assert not outcome.claim["converged"]
    assert outcome.covered


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gamble", "forest", "field 3"])
def test_q_learning_takes_the_same_tasks_and_its_interval_is_as_true(name):
    outcome = run(name, seed=0, acts=1500, decisions=2000, method="q-learning", memory=0, greedy_episodes=20)
    assert outcome.covered
    assert not outcome.claim["converged"]


class Stall(Agent):
    """On one day in twenty it also offers a bargain. Only what-order, a refusal or a query shows that."""

    lucky: bool = variable(False)
    paid: int = variable(0)

    @action
    def plain(self) -> None:
        self.paid = 100

    @action(requires="lucky")
    def bargain(self) -> None:
        self.paid = 200

    @action
    def reset(self) -> None:
        self.paid = 0
        self.lucky = self.random.random() < 0.05


class Cellar(Stall):
    """On half the days the dear bottle is good. The sign of that is an offer that it would be ruinous to take."""

    lucky: bool = variable(False, public=False)

    @action(requires="lucky")
    def sell_the_house(self) -> None:
        self.paid = -100

    @action
    def bargain(self) -> None:
        self.paid = 200 if self.lucky else -100

    def reset(self) -> None:
        self.paid = 0
        self.lucky = self.random.random() < 0.5


def shop(stall, seed, **settings):
    rewards = [{"when": f"it.paid == {paid}", "reward": paid, "ends": True} for paid in (100, 200, -100)]
    learner = Learner(observe=["it.paid"], rewards=rewards, reset=["it.reset"], peers=["it"], **settings)
    with Simulation({"it": stall, "learner": learner}, seed=seed) as system:
        system.finish()
        for _ in range(100):
            system.request("it", "reset")
            best = 200 if system["it"].lucky else 100
            assert system.request("learner", "achieve")["return"] == best
        return system.request("learner", "explain")


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_an_action_that_is_seldom_offered_is_noticed_and_taken_when_it_is(seed):
    assert any("bargain" in line for line in shop(Stall(), seed, max_acts=2000, greedy_episodes=10))


@pytest.mark.slow
def test_what_order_is_asked_when_its_answer_tells_what_to_do():
    assert "at paid=0: ask it what it can do" in shop(Cellar(), seed=0, max_acts=2000, greedy_episodes=10)
