"""Gymnasium's environments as agents."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from parlons import Refused
from parlons.testing import Simulation
from parlons_agents.gym import Environment
from parlons_agents.learner import Learner


class Dials(gymnasium.Env):
    """It shows the last action."""

    action_space = spaces.MultiDiscrete([2, 3], start=[10, 20])
    observation_space = spaces.Dict({"dials": action_space, "moved": spaces.Discrete(2)})

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return {"dials": np.array([10, 20]), "moved": 0}, {}

    def step(self, action):
        return {"dials": action.copy(), "moved": 1}, np.float32(0.5), False, False, {}


gymnasium.register("Dials-v0", Dials)


def test_the_learner_walks_along_the_cliff():
    learner = Learner(
        observe=["env.observation"],
        rewards=[{"amount": "env.reward", "each": "env.steps"}, {"when": "env.done", "ends": True}],
        reset=["env.reset"],
        allow=[{"action": "env.step", "args": {"choice": [0, 1, 2, 3]}}],
        max_acts=1000,
        greedy_episodes=3,
    )
    with Simulation({"env": Environment(id="CliffWalking-v1"), "learner": learner}) as system:
        assert system.finish()["learner"]["greedy_return"] == -13


def test_actions_with_parts_are_numbered_and_observations_become_plain_data():
    with Simulation({"env": Environment(id="Dials-v0")}) as system:
        system.request("env", "step", {"choice": 5})
        assert system.query("env", "observation") == {"dials": [11, 22], "moved": 1}
        assert (system.query("env", "reward"), system.query("env", "choices")) == (0.5, 6)
        with pytest.raises(Refused, match="choice < choices"):
            system.request("env", "step", {"choice": 6})


@pytest.mark.parametrize(("options", "done"), [({}, False), ({"max_episode_steps": 201}, True)])
def test_there_is_no_time_limit_unless_one_is_asked_for(options, done):
    with Simulation({"env": Environment(id="Taxi-v4", options=options)}) as system:
        for _ in range(201):
            system.request("env", "step", {"choice": 0})
        assert system["env"].done == done


def test_the_runs_seed_decides_the_environments_draws():
    def hands(seed):
        with Simulation({"env": Environment(id="Blackjack-v1")}, seed=seed) as system:
            return [system.request("env", "reset") or system.query("env", "observation") for _ in range(5)]

    assert hands(1) == hands(1) != hands(2)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"id": "CartPole-v1"}, "observations of CartPole-v1 are not discrete"),
        ({"id": "FrozenLak-v1"}, "Did you mean: `FrozenLake`"),
        ({"id": "FrozenLake-v1", "options": {"slipery": True}}, "slipery"),
    ],
)
def test_an_environment_that_does_not_fit_is_refused(settings, message):
    with pytest.raises(ValueError, match=message), Simulation({"env": Environment(**settings)}):
        pass
