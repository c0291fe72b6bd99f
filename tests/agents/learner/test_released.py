"""Checkpoints that release 0.1.0 wrote, in format version 1."""

import json
import shutil
from pathlib import Path

import pytest

import parlons
from parlons import Agent, ScenarioError, action, variable
from parlons.testing import Simulation
from parlons_agents.learner import Learner

MAZE = {"robot.map": "S.O./.O../...T"}
Q_MAZE = {"robot.map": "SO./..T", "learner.method": "q-learning"}
RELEASED = [("maze", "maze", MAZE), ("maze-q-learning", "maze", Q_MAZE), ("fork", "fork", {"robot.length": 1})]


@pytest.fixture
def released(tmp_path):
    return lambda name: shutil.copy(Path(__file__).with_name("released") / f"{name}.json", tmp_path / "saved.json")


@pytest.mark.parametrize(("name", "scenario", "settings"), RELEASED)
def test_a_released_policy_plays_and_its_file_stays_as_it_is(released, name, scenario, settings):
    path = released(name)
    saved = path.read_text()
    with Simulation(scenario, set=settings | {"learner.checkpoint": str(path), "learner.train": False}) as system:
        for _ in range(8):
            system.request("robot", "reset")
            assert system.request("learner", "achieve")["return"] == 100
        *rules, how_sure = system.request("learner", "explain")
    assert len(rules) == len(json.loads(saved)["policy"]["rules"])
    assert "has not been measured" in how_sure
    assert path.read_text() == saved


@pytest.mark.slow
@pytest.mark.parametrize(("name", "scenario", "settings"), [*RELEASED, ("maze-unfinished", "maze", MAZE)])
def test_training_goes_on_from_a_released_checkpoint(released, name, scenario, settings):
    path = released(name)
    acts = json.loads(path.read_text())["acts"]
    result = parlons.run(scenario, set=settings | {"learner.checkpoint": str(path)}).results["learner"]
    assert (result["greedy_return"], result["converged"]) == (100, True)
    assert result["acts"] >= acts
    assert json.loads(path.read_text())["version"] == 2


@pytest.mark.parametrize(("name", "scenario", "settings"), [RELEASED[0], RELEASED[2]])
def test_the_released_counts_are_enough_to_plan_on(released, name, scenario, settings):
    path = released(name)
    one_more_act = {"learner.checkpoint": str(path), "learner.max_acts": json.loads(path.read_text())["acts"] + 1}
    assert parlons.run(scenario, set=settings | one_more_act).results["learner"]["greedy_return"] == 100


class Safe(Agent):
    lit: bool = variable(False)
    unlocked: bool = variable(False, public=False)

    @action
    def press(self) -> None:
        self.lit = self.unlocked

    @action
    def unlock(self) -> None:
        self.unlocked = True

    @action
    def reset(self) -> None:
        self.lit = self.unlocked = False


@pytest.mark.slow
@pytest.mark.parametrize("train", [False, True])
def test_a_released_policy_still_remembers_a_request_whose_effect_it_cannot_see(released, train):
    task = {"observe": ["lamp.lit"], "rewards": [{"when": "lamp.lit", "reward": 1, "ends": True}]}
    learner = Learner(**task, reset=["lamp.reset"], checkpoint=str(released("safe")), train=train)
    with Simulation({"lamp": Safe(), "learner": learner}) as system:
        system.finish()
        system.request("lamp", "reset")
        assert system.request("learner", "achieve", timeout=600)["plan"] == [
            "at lit=false: ask lamp to unlock()",
            "at lit=false, after [ask lamp to unlock()]: ask lamp to press()",
        ]


@pytest.mark.parametrize(
    ("damage", "message"),
    [(('"depth": 0', '"depth": []'), r"damaged at planner\.states"), (('"x=1, y=0": {', '"x=9": {'), "damaged")],
)
def test_a_damaged_released_checkpoint_is_refused(released, damage, message):
    path = released("maze")
    path.write_text(path.read_text().replace(*damage))
    with pytest.raises(ScenarioError, match=message):
        parlons.run("maze", set={"learner.checkpoint": str(path)})
