import pytest

import parlons
from parlons import AgentFailed

SCENARIO = """
[agents.robot]
class = "parlons_agents.maze:Robot"
map = "S.O/O.T"

[agents.learner]
class = "parlons_agents.learner:Learner"
observe = ["robot.x", "robot.y"]
reset = ["robot.reset"]
rewards = [{ when = "robot.cell == 'treasure'", reward = 100, ends = true }]
patience = 1
"""


@pytest.fixture
def scenario(tmp_path):
    path = tmp_path / "open.toml"
    path.write_text(SCENARIO)
    return path


@pytest.mark.slow
def test_on_a_broker_the_learner_refuses_to_try_whatever_it_finds(scenario, broker):
    with pytest.raises(AgentFailed, match="`peers` names or actions that `allow` lists"):
        parlons.run(scenario, broker=broker)


@pytest.mark.slow
def test_on_a_broker_the_learner_finds_a_robot_by_an_allowed_action(scenario, broker):
    run = parlons.run(scenario, broker=broker, set={"learner.allow": ["*.move"], "learner.max_acts": 100})
    assert run.results["learner"]["greedy_return"] == 100
