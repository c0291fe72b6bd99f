"""Any Gymnasium environment with discrete observations and actions, as an agent."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from parlons import Agent, Description, action, variable

try:
    import gymnasium
    from gymnasium import spaces
except ImportError:
    raise ImportError("parlons_agents.gym needs Gymnasium. Install it with: pip install gymnasium") from None

DISCRETE = (spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


class Environment(Agent):
    """Plays one environment, step by step. Its actions are numbered from 0."""

    id: str
    """As `gymnasium.make` takes it, such as "FrozenLake-v1" or "my_module:MyWorld-v0"."""
    options: dict[str, Any] = {}
    """For `gymnasium.make`. There is no time limit unless they set `max_episode_steps`."""

    # The environment's own state cannot be saved, so a restart begins a new episode.
    observation: Any = variable(None, persist=False)
    """What the environment last showed."""
    reward: float = variable(0.0, persist=False)
    """What the last step paid."""
    done: bool = variable(False, persist=False)
    """Whether the episode has ended."""
    choices: int = variable(0, persist=False)
    """How many actions there are."""
    steps: int = variable(0)
    """The steps taken, over all episodes."""

    def check_settings(self, peers: Mapping[str, Description] | None) -> None:
        self._make().close()

    async def on_start(self) -> None:
        self._environment = self._make()
        self.choices = math.prod(_sizes(self._environment.action_space))
        self._begin(seed=self.random.getrandbits(32))

    async def on_stop(self) -> None:
        self._environment.close()

    @action
    def reset(self) -> None:
        """Begin a new episode."""
        self._begin(seed=None)

    @action(requires=["not done", "0 <= choice < choices"])
    def step(self, choice: int) -> None:  # type: ignore[override]
        """Take the action with this number."""
        environment = self._environment
        observation, reward, terminated, truncated, _ = environment.step(_action(environment.action_space, choice))
        self.observation = _plain(observation)
        self.reward = float(reward)
        self.done = bool(terminated or truncated)
        self.steps += 1

    def _begin(self, seed: int | None) -> None:
        observation, _ = self._environment.reset(seed=seed)
        self.observation = _plain(observation)
        self.reward = 0.0
        self.done = False

    def _make(self) -> gymnasium.Env[Any, Any]:
        # A time limit would look like an end that strikes at random, so there is none unless `options` asks for it.
        options = {"max_episode_steps": -1, **self.options}
        try:
            environment = gymnasium.make(self.id, **options)
        except (gymnasium.error.Error, ImportError, TypeError, LookupError) as error:
            raise ValueError(f"id: cannot make {self.id!r} with the options {self.options}: {error}") from None
        if not _is_discrete(environment.observation_space):
            raise ValueError(f"id: the observations of {self.id} are not discrete: {environment.observation_space}")
        if not isinstance(environment.action_space, DISCRETE):
            raise ValueError(f"id: the actions of {self.id} are not discrete: {environment.action_space}")
        return environment


def _is_discrete(space: spaces.Space[Any]) -> bool:
    if isinstance(space, spaces.Tuple):
        return all(map(_is_discrete, space.spaces))
    if isinstance(space, spaces.Dict):
        return all(map(_is_discrete, space.spaces.values()))
    return isinstance(space, DISCRETE) or (isinstance(space, spaces.Box) and np.issubdtype(space.dtype, np.integer))


def _sizes(space: spaces.Space[Any]) -> list[int]:
    """How many values each part of an action can take."""
    if isinstance(space, spaces.Discrete):
        return [int(space.n)]
    if isinstance(space, spaces.MultiDiscrete):
        return [int(size) for size in space.nvec.flat]
    return [2] * math.prod(space.shape or ())


def _action(space: spaces.Space[Any], choice: int) -> Any:
    if isinstance(space, spaces.Discrete):
        return int(space.start) + choice
    parts = np.array(np.unravel_index(choice, _sizes(space)), dtype=space.dtype).reshape(space.shape or ())
    return parts + space.start if isinstance(space, spaces.MultiDiscrete) else parts


def _plain(value: Any) -> Any:
    """An observation as JSON data."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, Mapping):
        return {key: _plain(part) for key, part in value.items()}
    return [_plain(part) for part in value] if isinstance(value, tuple | list) else value
