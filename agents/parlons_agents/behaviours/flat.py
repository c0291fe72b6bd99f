"""The paper's baseline: Boltzmann Q-learning over whole observations, with one table for one scene."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .compiled import act, kernel, loop
from .decomposition import MAX_ROWS
from .policy import Policy, Progress, Seed, Work, sample, slices, softmax
from .worlds import Body, Driven, Floats, Ints, World, require_finite


def _multisets(body: Body, objects: Sequence[str]) -> dict[str, int]:
    """By type: how many ways its objects can look, in any order, "unseen" being one more percept."""
    counts = Counter(sorted(objects))
    sizes = body.sizes(list(counts))
    return {name: math.comb(size + count, count) for (name, count), size in zip(counts.items(), sizes, strict=True)}


def count_observations(body: Body, objects: Sequence[str]) -> int:
    """The rows of a flat table for these objects. Raises ValueError past MAX_ROWS."""
    rows = math.prod(_multisets(body, objects).values())
    if rows > MAX_ROWS:
        raise ValueError(f"flat Q-learning on {len(objects)} objects needs {rows:,} rows; the limit is {MAX_ROWS:,}")
    return rows


class _FlatEngine(NamedTuple):
    q: Floats
    temperature: float
    kinds: Ints  # by object: a number for its type
    shares: Ints  # by object, rank among its type and percept: what it adds to the row

    def decide(self, percepts: Ints, last_action: int, odds: Floats) -> None:
        _boltzmann(self, _row(self, percepts), odds)


@kernel
def _row(engine: _FlatEngine, percepts: Ints) -> int:
    row = 0
    for one in range(len(percepts)):
        rank = 0
        for other in range(len(percepts)):
            before = (percepts[other] < percepts[one]) | ((percepts[other] == percepts[one]) & (other < one))
            rank += before & (engine.kinds[other] == engine.kinds[one])
        row += engine.shares[one, rank, max(percepts[one] + 1, 0)]
    return row


@kernel
def _boltzmann(engine: _FlatEngine, row: int, odds: Floats) -> None:
    for action in range(len(odds)):
        odds[action] = engine.q[row, action] / engine.temperature
    softmax(odds)


@kernel
def _update(q: Floats, row: int, action: int, reward: float, next_row: int, alpha: float, gamma: float) -> None:
    best = q[next_row, 0]
    for following in range(1, q.shape[1]):
        best = max(best, q[next_row, following])
    q[row, action] += alpha * (reward + gamma * best - q[row, action])


@loop
def _learn(world: Driven, engine: _FlatEngine, alpha: float, gamma: float, draws: Floats, odds: Floats) -> float:
    total = 0.0
    row = _row(engine, world.percepts)
    for step in range(len(draws)):
        _boltzmann(engine, row, odds)
        action = sample(odds, draws[step])
        reward = act(world, action)
        next_row = _row(engine, world.percepts)
        _update(engine.q, row, action, reward, next_row, alpha, gamma)
        row = next_row
        total += reward
    return total


@dataclass(frozen=True, eq=False)
class Flat(Policy):
    """A table of Q-values. It plays only the objects that it was learned with."""

    body: Body
    objects: Sequence[str]
    """The type of each object of its scene."""
    q: Floats
    """The value of each action, for each whole observation."""
    temperature: float = 0.08
    """That of Boltzmann's choice."""

    def __post_init__(self) -> None:
        require_finite(self.q, "the Q-values")
        if self.q.shape != (count_observations(self.body, self.objects), self.body.actions):
            raise ValueError(f"the table was not made for {dict(Counter(self.objects))}")
        if not self.temperature > 0:
            raise ValueError(f"the temperature must be above 0, not {self.temperature}")

    def engine(self, objects: Sequence[str]) -> _FlatEngine:
        if Counter(objects) != Counter(self.objects):
            raise ValueError(f"this flat table plays only {dict(Counter(self.objects))}, not {dict(Counter(objects))}")
        # Sorted percepts are numbered without gaps by the combinatorial number system.
        names = sorted(set(objects))
        shares = np.zeros((len(objects), len(objects), max(self.body.percepts.values(), default=0) + 1), np.int64)
        stride = 1
        for name, multisets in _multisets(self.body, objects).items():
            members = [index for index, each in enumerate(objects) if each == name]
            for rank in range(len(members)):
                for value in range(self.body.percepts[name] + 1):
                    shares[members, rank, value] = stride * math.comb(value + rank, rank + 1)
            stride *= multisets
        kinds = np.array([names.index(name) for name in objects], np.int64)
        return _FlatEngine(self.q, float(self.temperature), kinds, shares)


def learn_flat(
    body: Body,
    world: World,
    *,
    steps: int = 7_000_000,
    alpha: float = 0.1,
    gamma: float = 0.9,
    temperature: float = 0.08,
    seed: Seed = 0,
) -> Work[Flat]:
    """The paper's baseline: Boltzmann Q-learning over whole observations. Raises ValueError past 5 million rows."""
    objects, random = tuple(world.objects), np.random.default_rng(seed)
    policy = Flat(body, objects, np.zeros((count_observations(body, objects), body.actions)), temperature)
    driven, engine = body.drive(world), policy.engine(objects)
    for size in slices(steps):
        total = _learn(driven, engine, float(alpha), float(gamma), random.random(size), np.empty(body.actions))
        require_finite(policy.q, "the Q-values")
        yield Progress(size, total / size, policy)
    return policy
