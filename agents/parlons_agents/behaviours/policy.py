"""What every policy can do, and how long computations report as they go."""

import math
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, TypeAlias, TypeVar

import numpy as np

from .compiled import act, decide, kernel, loop
from .worlds import Body, Driven, Floats, Ints, World, require_finite

T = TypeVar("T")
Seed: TypeAlias = int | np.random.Generator

SLICE = 100_000  # steps between two reports
BATCH = 4_000  # steps between two changes of the weights, by default
_KEEP_WANDERING = 0.75  # a random walk lasts 4 steps on average


class Engine(Protocol):
    """A policy laid out for one scene, as a NamedTuple that compiled loops can take."""

    def decide(self, percepts: Ints, last_action: int, odds: Floats) -> None:
        """Write each action's probability into `odds`. Before the first step, `last_action` is 0.

        It is called once before each step, so it may remember.
        """


class Policy(ABC):
    """What chooses actions. Give it to `Player` or `evaluate`."""

    body: Body
    """The percepts and actions that it was made for."""
    noise: float = 0.0
    """The chance, at each step of play, of a short random walk. One random step seldom gets out of a trap."""

    @abstractmethod
    def engine(self, objects: Sequence[str]) -> Engine:
        """The policy, laid out for these objects. Raises ValueError for a scene that it cannot play."""

    def probabilities(self, observation: Sequence[tuple[str, int | None]], last_action: int = 0) -> Floats:
        """The probability of each action, given the type and the percept of each object.

        It leaves `noise` out, and a policy that remembers answers as at its first step.
        """
        if last_action not in range(self.body.actions):
            raise ValueError(f"the last action is from 0 to {self.body.actions - 1}, not {last_action!r}")
        objects = [name for name, _ in observation]
        percepts = self.body.encode(objects, [percept for _, percept in observation])
        odds = np.empty(self.body.actions)
        self.engine(objects).decide(percepts, int(last_action), odds)
        return odds


@dataclass(frozen=True)
class Progress:
    """What a `Work` reports, at least every 100,000 steps."""

    steps: int
    """The steps since the last report."""
    reward: float
    """Their mean reward."""
    policy: Policy | None = None
    """The policy as it stands. It may change once the work goes on."""
    trial: str | None = None
    """What `competing="auto"` is trying. These steps come on top of those asked for."""


Work: TypeAlias = Generator[Progress, None, T]
"""A long computation. Iterate over it to follow or stop it, or give it to `finish`."""


def finish(work: Work[T]) -> T:
    """Do the work, and return its result."""
    try:
        while True:
            next(work)
    except StopIteration as end:
        result: T = end.value
        return result


def check_steps(steps: int) -> None:
    if steps < 1:
        raise ValueError(f"the number of steps must be at least 1, not {steps}")


def slices(steps: int, size: int = SLICE) -> Iterator[int]:
    check_steps(steps)
    return (min(size, steps - done) for done in range(0, steps, size))


@kernel
def normalise(odds: Floats) -> None:
    total = 0.0
    for action in range(len(odds)):
        total += odds[action]
    for action in range(len(odds)):
        odds[action] = odds[action] / total if total > 0 else 1 / len(odds)


@kernel
def softmax(odds: Floats) -> None:
    top = odds[0]
    for action in range(1, len(odds)):
        top = max(top, odds[action])
    for action in range(len(odds)):
        odds[action] = math.exp(odds[action] - top)
    normalise(odds)


@kernel
def sample(odds: Floats, draw: float) -> int:
    """The action on which a uniform draw from [0, 1) falls."""
    action = 0
    for earlier in range(len(odds) - 1):
        draw -= odds[earlier]
        action += draw >= 0  # no branch to mispredict
    return action


@loop
def _play(
    world: Driven, engine: Engine, noise: float, action: int, wandering: bool, draws: Floats, odds: Floats
) -> tuple[float, int, bool]:
    total = 0.0
    for step in range(len(draws)):
        decide(engine, world.percepts, action, odds)  # on a random walk too, or a memory would miss those steps
        chance = _KEEP_WANDERING if wandering else noise
        wandering = draws[step] < chance
        # Either side of `chance`, the draw is stretched back to [0, 1) and serves again.
        if wandering:
            action = min(int(draws[step] / chance * len(odds)), len(odds) - 1)
        else:
            action = sample(odds, (draws[step] - chance) / (1 - chance))
        total += act(world, action)
    return total, action, wandering


class Player:
    """A policy at play in one world. Nothing else should step that world meanwhile."""

    def __init__(self, policy: Policy, world: World, seed: Seed = 0) -> None:
        self._world, self._engine = policy.body.drive(world), policy.engine(world.objects)
        self._random = np.random.default_rng(seed)
        self._odds = np.empty(policy.body.actions)
        self._noise, self._wandering = float(policy.noise), False
        self.last_action = 0
        """The action of the latest step, and 0 before the first."""

    def play(self, steps: int = 1) -> float:
        """Take some steps, and return the sum of their rewards."""
        total = 0.0
        for size in slices(steps):
            draws = self._random.random(size)
            reward, self.last_action, self._wandering = _play(
                self._world, self._engine, self._noise, self.last_action, self._wandering, draws, self._odds
            )
            total += reward
        require_finite(total, "the reward")
        return total

    def move(self, action: int) -> float:
        """Take this action instead of the policy's, and return its reward. A policy that remembers follows along."""
        if action not in range(len(self._odds)):
            raise ValueError(f"an action is from 0 to {len(self._odds) - 1}, not {action!r}")
        self._engine.decide(self._world.percepts, self.last_action, self._odds)
        self.last_action = int(action)
        return self._world.step(self.last_action)


def evaluate(policy: Policy, world: World, steps: int = 1_000_000, seed: Seed = 0) -> Work[float]:
    """The mean reward per step of one unbroken run, so that a deadlock costs all the time that it lasts."""
    player, total = Player(policy, world, seed), 0.0
    for size in slices(steps):
        reward = player.play(size)
        total += reward
        yield Progress(size, reward / size, policy)
    return total / steps


class _UniformEngine(NamedTuple):
    share: float

    def decide(self, percepts: Ints, last_action: int, odds: Floats) -> None:
        for action in range(len(odds)):
            odds[action] = self.share


@dataclass(frozen=True)
class Uniform(Policy):
    """Acts at random."""

    body: Body

    def engine(self, objects: Sequence[str]) -> Engine:
        return _UniformEngine(1 / self.body.actions)
