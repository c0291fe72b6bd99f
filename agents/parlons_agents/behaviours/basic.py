"""Basic behaviours: a policy learned by Baxter and Bartlett's online gradient, then its Q-values by equation 3."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .compiled import act, kernel, loop
from .decomposition import ConfigurationType, Pairs, count_rows, decompose, row_of
from .policy import Progress, Seed, Work, sample, slices, softmax
from .worlds import Body, Driven, Floats, Ints, World, require_finite

_TURN = 10_000  # steps in one world before the next takes over
_FORGOTTEN = 1e-6  # a step whose trace has decayed to this is dropped


@dataclass(frozen=True, eq=False)
class Behaviour:
    """Definition 2 of the paper. Both tables are indexed by the percept of each object, then by the action."""

    name: str
    """Such as "avoid"."""
    types: ConfigurationType
    """The types of the objects that it looks at."""
    p: Floats
    """Its policy: the probability of each action."""
    q: Floats
    """The value of each action."""

    def __post_init__(self) -> None:
        require_finite(self.p, f"the policy of {self.name!r}")
        require_finite(self.q, f"the Q-values of {self.name!r}")
        if self.p.shape != self.q.shape or self.p.ndim != len(self.types) + 1:
            raise ValueError(
                f"the tables of {self.name!r} need one axis per object in {self.types}, and one for actions"
            )
        if (self.p < 0).any() or not np.allclose(self.p.sum(axis=-1), 1, atol=0.01):
            raise ValueError(f"each row of the policy of {self.name!r} must be a probability distribution")


def random_behaviour(body: Body) -> Behaviour:
    """Noise (section 5.3 of the paper): it needs no object, and holds every action equally good."""
    return Behaviour("random", (), np.full(body.actions, 1 / body.actions), np.ones(body.actions))


class _Gradient(NamedTuple):
    logits: Floats
    recent_rows: Ints  # the eligibility trace, as a ring of the last steps: its cost does not grow with the table
    recent_gradients: Floats
    step_size: float
    decay: float


@kernel
def _choose(logits: Floats, row: int, draw: float, odds: Floats) -> int:
    for action in range(len(odds)):
        odds[action] = logits[row, action] if row >= 0 else 0.0
    softmax(odds)
    return sample(odds, draw)


@kernel
def _reinforce(learner: _Gradient, step: int, row: int, taken: int, odds: Floats, reward: float) -> None:
    length = len(learner.recent_rows)
    slot = step % length
    learner.recent_rows[slot] = row
    for action in range(len(odds)):
        learner.recent_gradients[slot, action] = (action == taken) - odds[action]
    if reward == 0:
        return
    gain = learner.step_size * reward
    for _ in range(min(length, step + 1)):
        if learner.recent_rows[slot] >= 0:
            for action in range(len(odds)):
                learner.logits[learner.recent_rows[slot], action] += gain * learner.recent_gradients[slot, action]
        gain *= learner.decay
        slot = slot - 1 if slot else length - 1


@loop
def _climb(world: Driven, pairs: Pairs, learner: _Gradient, draws: Floats, odds: Floats) -> float:
    total = 0.0
    for step in range(len(draws)):
        row = row_of(pairs, 0, world.percepts)
        action = _choose(learner.logits, row, draws[step], odds)
        reward = act(world, action)
        _reinforce(learner, step, row, action, odds, reward)
        total += reward
    return total


class _Values(NamedTuple):
    p: Floats
    exploring: Floats  # p, mixed with uniform noise
    q: Floats
    visits: Floats
    gamma: float


@kernel
def _equation_3(values: _Values, row: int, action: int, reward: float, next_row: int) -> None:
    expected = 0.0
    if next_row >= 0:
        for following in range(values.p.shape[1]):
            expected += values.p[next_row, following] * values.q[next_row, following]
    values.visits[row, action] += 1
    alpha = max(values.visits[row, action] ** -0.7, 0.002)
    values.q[row, action] += alpha * (reward + values.gamma * expected - values.q[row, action])


@loop
def _estimate(world: Driven, pairs: Pairs, values: _Values, draws: Floats) -> float:
    total = 0.0
    row = row_of(pairs, 0, world.percepts)
    for step in range(len(draws)):
        action = sample(values.exploring[row], draws[step]) if row >= 0 else int(draws[step] * values.p.shape[1])
        reward = act(world, action)
        next_row = row_of(pairs, 0, world.percepts)
        if row >= 0:
            _equation_3(values, row, action, reward, next_row)
        row = next_row
        total += reward
    return total


def learn_behaviour(
    name: str,
    body: Body,
    worlds: Sequence[World],
    *,
    steps: int = 1_000_000,
    step_size: float = 0.01,
    decay: float = 0.9,
    value_steps: int = 500_000,
    gamma: float = 0.9,
    exploration: float = 0.1,
    seed: Seed = 0,
) -> Work[Behaviour]:
    """Learn a behaviour alone, in worlds that hold only its objects and give only its reward.

    Those objects, in order, are its configuration type. The worlds take turns: give several if their objects
    never move.
    """
    if len({tuple(world.objects) for world in worlds}) != 1:
        raise ValueError(f"{name!r} needs one or more worlds that all hold the same objects")
    if not (0 <= decay < 1 and 0 <= gamma < 1 and 0 <= exploration <= 1):
        raise ValueError("decay and gamma must be in [0, 1), and exploration in [0, 1]")
    types, random = tuple(worlds[0].objects), np.random.default_rng(seed)
    pairs = decompose(body, [types], types)
    turns = itertools.cycle([body.drive(world) for world in worlds])

    logits = np.zeros((count_rows(body, types), body.actions))
    memory = math.ceil(math.log(_FORGOTTEN, decay)) if decay else 1
    learner = _Gradient(
        logits, np.zeros(memory, np.int64), np.zeros((memory, body.actions)), float(step_size), float(decay)
    )
    for size in slices(steps, _TURN):
        total = _climb(next(turns), pairs, learner, random.random(size), np.empty(body.actions))
        require_finite(logits, f"the weights of {name!r}")
        yield Progress(size, total / size)

    p = logits.copy()
    for row in p:
        softmax(row)
    exploring = (1 - exploration) * p + exploration / body.actions
    values = _Values(p, exploring, np.zeros_like(p), np.zeros_like(p), float(gamma))
    for size in slices(value_steps, _TURN):
        yield Progress(size, _estimate(next(turns), pairs, values, random.random(size)) / size)
    shape = (*body.sizes(types), body.actions)
    return Behaviour(name, types, p.reshape(shape), values.q.reshape(shape))
