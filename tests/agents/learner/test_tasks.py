"""The learner with other people's agents: what it may try, whom it finds, and tasks that cannot work."""

import asyncio
from typing import Literal

import pytest

import parlons
from parlons import Agent, AgentFailed, ScenarioError, action, variable
from parlons.testing import Simulation
from parlons_agents.learner import Learner


class Tank(Agent):
    litres: float = variable(0.0)
    strokes: int = variable(0)

    @action(requires="litres < 6")
    async def pour(self, amount: float, tap: Literal["cold", "hot"] = "cold") -> None:
        await self.sleep(90)
        self.litres += amount
        self.strokes += 1

    @action
    def smash(self) -> None:
        self.litres = -1

    @action
    async def drain(self) -> None:
        await self.sleep(5)
        self.litres = 0


class Lamp(Agent):
    lit: bool = variable(False)

    @action
    def reset(self) -> None:
        self.lit = False

    @action
    def power(self, key: str) -> None:
        self.lit = key == "secret"


class Switch(Agent):
    @action
    async def flip(self) -> None:
        await self.request("lamp", "power", {"key": "secret"})


POUR = {"action": "tank.pour", "args": {"amount": [2, 3], "tap": "cold"}}
FILL = {
    "observe": ["tank.litres"],
    "rewards": [{"when": "tank.litres == 5", "reward": 1, "ends": True}],
    "reset": ["tank.drain"],
    "allow": [POUR],
}
LIGHT = {"observe": ["lamp.lit"], "rewards": [{"when": "lamp.lit", "reward": 1, "ends": True}], "reset": ["lamp.reset"]}


def fill(**changes):
    return Simulation({"tank": Tank(), "learner": Learner(**FILL | changes)})


def requests(simulation):
    return [m.content for m in simulation.messages(performative="request") if m.sender == "learner"]


def test_only_allowed_actions_are_tried_and_only_with_the_listed_values():
    with fill() as simulation:
        assert simulation.finish()["learner"]["greedy_return"] == 1
        tried = {(call["action"], *call["args"].values()) for call in requests(simulation)}
    assert tried == {("drain",), ("pour", "cold", 2), ("pour", "cold", 3)}


def test_an_expression_can_be_observed():
    with fill(observe=["tank.litres >= 2", "tank.litres >= 3", "tank.litres > 3"]) as simulation:
        plan = simulation.finish()["learner"]["plan"]
    assert len(plan) == 2
    assert plan[0].startswith("at (tank.litres >= 2)=false, (tank.litres >= 3)=false")


def test_the_planner_remembers_a_request_whose_effect_it_cannot_see():
    class Safe(Lamp):
        unlocked: bool = variable(False, public=False)

        @action
        def press(self) -> None:
            self.lit = self.unlocked

        @action
        def unlock(self) -> None:
            self.unlocked = True

        def reset(self) -> None:
            self.lit = self.unlocked = False

    with Simulation({"lamp": Safe(), "learner": Learner(**LIGHT)}) as simulation:
        assert simulation.finish()["learner"]["plan"] == [
            "at lit=false: ask lamp to unlock()",
            "at lit=false, after [ask lamp to unlock()]: ask lamp to press()",
        ]


@pytest.mark.slow
def test_the_planner_does_not_turn_an_endless_dial_for_ever():
    class Dial(Agent):
        angle: int = variable(0)

        @action
        def turn(self, by: Literal[-1, 1]) -> None:
            self.angle += by

        @action
        def reset(self) -> None:
            self.angle = self.random.randrange(-2, 2)

    rewards = [{"when": "dial.angle == 40", "reward": 1, "ends": True}]
    learner = Learner(observe=["dial.angle"], rewards=rewards, reset=["dial.reset"])
    with Simulation({"dial": Dial(), "learner": learner}) as simulation:
        result = simulation.finish()["learner"]
    assert (result["greedy_return"], result["converged"]) == (1, True)


def test_each_reset_finishes_before_the_next_starts():
    agents = {"tank": Tank(), "lamp": Lamp(), "learner": Learner(**FILL | {"reset": ["tank.drain", "lamp.reset"]})}
    with Simulation(agents) as simulation:
        simulation.finish()
        resets = [m for m in simulation.messages(performative="request") if m.content["action"] != "pour"]
    assert len(resets) > 10
    for drain, reset in zip(resets[::2], resets[1::2], strict=True):
        assert (drain.receiver, reset.receiver) == ("tank", "lamp")
        assert reset.at - drain.at == pytest.approx(5)


def test_a_reward_that_does_not_end_the_episode_is_paid_once_when_it_turns_true():
    with fill(rewards=[*FILL["rewards"], {"when": "tank.litres >= 2", "reward": 0.25}], max_acts=500) as simulation:
        assert simulation.finish()["learner"]["greedy_return"] == 1.25


@pytest.mark.parametrize("method", ["planner", "q-learning"])
def test_the_learners_own_actions_are_choices_that_cost_no_act(method):
    class Counter(Learner):
        count_so_far: int = variable(0)

        @action(requires="count_so_far < 3")
        def add(self) -> None:
            self.count_so_far += 1

        @action
        def clear(self) -> None:
            self.count_so_far = 0

    rewards = [{"when": "me.count_so_far == 3", "reward": 100, "ends": True}]
    me = Counter(peers=["me"], observe=["me.count_so_far"], rewards=rewards, reset=["me.clear"], method=method)
    with Simulation({"me": me}) as simulation:
        result = simulation.finish()["me"]
    assert (result["greedy_return"], result["acts"]) == (100, 0)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["planner", "q-learning"])
@pytest.mark.parametrize("scope", [{}, {"allow": ["*.flip"]}], ids=["anyone", "anyone who can flip"])
def test_a_robot_that_joins_later_is_found_in_the_directory_and_taken_up(scope, method):
    light = LIGHT | {"rewards": [{"when": "lamp.lit", "reward": 100, "ends": True}]}
    with Simulation({"lamp": Lamp(), "learner": Learner(**light, **scope, method=method, patience=0.2)}) as simulation:
        simulation.advance(30)
        simulation.add("switch", Switch())
        result = simulation.finish()["learner"]
    assert result["greedy_return"] == 100
    assert result["plan"][-1].endswith(": ask switch to flip()")


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("peers", ["robt"], "no agent named 'robt'. Did you mean 'robot'"),
        ("observe", ["robot.cel"], "robot has no variable 'cel'. Did you mean 'cell'"),
        ("observe", ["x"], "names no agent"),
        ("observe", ["open('f')"], "not allowed"),
        ("rewards", [{"when": "robot.cell == treasure", "reward": 1}], "'treasure' if it is text"),
        ("rewards", [{"when": "robot.cel == 'hole'", "reward": 1}], "rewards: robot has no variable"),
        ("rewards", [{"when": "robot.cell == 'hole'", "reward": 0}], "none pays or costs anything"),
        ("rewards", [{"when": "robot.cell == 'hole'"}], "neither pays nor ends"),
        ("rewards", [{"reward": 1}], "either `when`, a condition, or `each`"),
        ("rewards", [{"when": "robot.x > 1", "each": "robot.x", "reward": 1}], "either `when`"),
        ("rewards", [{"each": "robot.x", "reward": 1, "amount": "robot.y"}], "but not both"),
        ("rewards", [{"each": "robot.x", "amount": "robot.z"}], "robot has no variable 'z'"),
        ("rewards", [{"each": "robot.z", "reward": -1}], "robot has no variable 'z'"),
        ("discount", 0, "greater than 0"),
        ("rewards", [{"when": "robot.cell == 'tresure'", "reward": 1}], "can never be true"),
        ("reset", ["robot.rest"], "no action 'rest'. Did you mean 'reset'"),
        ("reset", ["reset"], "AGENT.ACTION"),
        ("reset", ["robot.move"], "needs the argument 'direction'"),
        ("allow", [{"action": "robot.move", "args": {"way": ["up"]}}], "no argument 'way'"),
        ("allow", [{"action": "robot.move", "args": {"direction": ["north"]}}], "not 'north'"),
        ("allow", [{"action": "*.move", "args": {"way": ["up"]}}], "no argument 'way'"),
        ("rewards", [{"when": "robot.x > 1", "reward": 1, "end": True}], "no key 'end'. Did you mean 'ends'"),
        ("allow", ["learner.achieve"], "peers leaves out 'learner'"),
        ("train", False, "name the checkpoint"),
    ],
)
def test_a_wrong_task_is_refused_before_anything_runs(key, value, message):
    with pytest.raises(ScenarioError, match=message):
        parlons.run("maze", set={f"learner.{key}": value})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"rewards": [{"when": "tank.litres == 1", "reward": 1}]},
            r"no reward was ever seen: 'tank.litres == 1' never turned true \(tank.litres was 0.0, ",
        ),
        ({"allow": None}, "tank.pour could not be tried: list values"),
        ({"observe": ["tank.litres", "tank.strokes"]}, "never repeats.*strokes keeps taking new values"),
        (
            {"reset": ["tank.smash"], "rewards": [{"when": "tank.litres < 0", "reward": 1, "ends": True}]},
            "already holds",
        ),
        ({"allow": [{"action": "tank.pour", "args": {"amount": ["lots"]}}]}, "wrong arguments for pour"),
    ],
    ids=["no reward", "open argument", "no repeats", "reset that does not", "wrong candidate"],
)
def test_a_task_that_cannot_work_fails_and_says_why(changes, message):
    with pytest.raises(AgentFailed, match=message), fill(**changes) as simulation:
        simulation.finish()


def test_a_flag_compared_with_text_is_refused():
    learner = Learner(**LIGHT | {"rewards": [{"when": "lamp.lit == 'true'", "reward": 1}]})
    with pytest.raises((ScenarioError, AgentFailed), match="can never be true"):  # noqa: SIM117
        with Simulation({"lamp": Lamp(), "learner": learner}) as simulation:
            simulation.finish()


def test_a_noisy_reading_is_reported_even_if_it_repeats_at_its_limits():
    class Boiler(Agent):
        bar: float = variable(0.0)

        @action(requires="bar < 5")
        def stoke(self) -> None:
            self.bar = min(5, self.bar + self.random.uniform(0.9, 1.1))

        @action
        def reset(self) -> None:
            self.bar = 0

    learner = Learner(
        observe=["boiler.bar"], rewards=[{"when": "boiler.bar == 5", "reward": 1}], reset=["boiler.reset"]
    )
    with Simulation({"boiler": Boiler(), "learner": learner}) as simulation:  # noqa: SIM117
        with pytest.raises(AgentFailed, match=r"never repeats.*bar keeps taking new values"):
            simulation.finish()


@pytest.mark.slow
def test_a_large_world_is_not_taken_for_a_counter():
    class Ring(Agent):
        place: int = variable(0)

        @action
        def step(self) -> None:
            self.place += 1

        @action
        def reset(self) -> None:
            self.place = 30 * self.random.randrange(2000)

    rewards = [{"when": "ring.place % 30 == 29", "reward": 1, "ends": True}]
    learner = Learner(observe=["ring.place"], rewards=rewards, reset=["ring.reset"], max_acts=1500, greedy_episodes=1)
    with Simulation({"ring": Ring(), "learner": learner}) as simulation:
        assert "If these states are all real, raise max_acts" in simulation.finish()["learner"]["problem"]


def test_a_peer_that_never_answers_is_named():
    class Asleep(Tank):
        async def on_start(self) -> None:
            await asyncio.sleep(1e9)

    with pytest.raises(AgentFailed, match="tank never answers"):  # noqa: SIM117
        with Simulation({"tank": Asleep(), "learner": Learner(**FILL)}) as simulation:
            simulation.finish()


def test_a_budget_that_runs_out_before_the_goal_gives_a_problem_and_no_plan():
    result = parlons.run("maze", set={"robot.map": "SO...../.O...../......T", "learner.max_acts": 15}).results[
        "learner"
    ]
    assert "plan" not in result
    assert "no policy was found" in result["problem"]
    assert "max_acts = 15" in result["problem"]
