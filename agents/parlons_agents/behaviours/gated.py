"""`gated`: behaviours whose tables add up as logits, trained together by an actor-critic.

    logits(a) = sum over behaviours b, and their configurations c, of share(c) * table_b[c, last action, a]

The configurations of a competing behaviour divide a share of 1 by a softmax over learned gates, so the agent
follows the most promising one instead of being torn between them. Those of an additive behaviour each count in
full, as dangers should.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .compiled import act, kernel, loop
from .decomposition import ConfigurationType, Pairs, count_pairs, count_rows, decompose, row_of
from .policy import SLICE, Policy, Progress, Seed, Work, sample, slices, softmax
from .worlds import Body, Driven, Floats, Ints, World, require_finite

# The columns of the table. One logit per action follows them.
GATE, VALUE, LOGITS = 0, 1, 2
_MAX_GATE = 50.0
_CRITIC_RATE = 0.1  # of the step size
_DAMPING = 0.1  # large for RMSprop, so that rows seldom visited do not take full steps on noise
MAX_BATCH_PAIRS = 30_000_000  # 16 bytes each
BATCH = 4_000


class _GatedEngine(NamedTuple):
    pairs: Pairs
    competing: NDArray[np.bool_]  # by behaviour
    table: Floats
    pull: Floats  # exp(gate), by row
    memories: int  # rows per configuration: one per last action, or just one
    rows: Ints  # by pair, at the latest decision
    shares: Floats

    def decide(self, percepts: Ints, last_action: int, odds: Floats) -> None:
        _forward(self, percepts, last_action, self.rows, self.shares, odds)


@kernel
def _forward(engine: _GatedEngine, percepts: Ints, last_action: int, rows: Ints, shares: Floats, odds: Floats) -> float:
    """Fill in each pair's row and share and each action's probability, and return the critic's value."""
    memory = last_action if engine.memories > 1 else 0
    value = 0.0
    for action in range(len(odds)):
        odds[action] = 0.0
    for behaviour in range(len(engine.competing)):
        start, stop = engine.pairs.bounds[behaviour], engine.pairs.bounds[behaviour + 1]
        competing, total = engine.competing[behaviour], 0.0
        for pair in range(start, stop):
            row = row_of(engine.pairs, pair, percepts)
            rows[pair] = max(row, 0) * engine.memories + memory
            shares[pair] = 0.0 if row < 0 else engine.pull[rows[pair]] if competing else 1.0
            total += shares[pair]
        scale = 1 / total if competing and total > 0 else 1.0
        for pair in range(start, stop):
            shares[pair] *= scale
    for pair in range(len(rows)):
        value += shares[pair] * engine.table[rows[pair], VALUE]
        for action in range(len(odds)):
            odds[action] += shares[pair] * engine.table[rows[pair], LOGITS + action]
    softmax(odds)
    return value


@dataclass(frozen=True, eq=False)
class Gated(Policy):
    """A policy for any number of objects. `table` stacks the additive behaviours, then the competing ones."""

    body: Body
    additive: Sequence[ConfigurationType]
    competing: Sequence[ConfigurationType]
    last_action: bool
    table: Floats
    noise: float = 0.0

    def __post_init__(self) -> None:
        require_finite(self.table, "the weights")
        if self.table.shape != _shape(self.body, [*self.additive, *self.competing], self.last_action):
            raise ValueError("the table was not made for these configuration types")
        if not 0 <= self.noise <= 1:
            raise ValueError(f"noise is a chance from 0 to 1, not {self.noise}")

    def engine(self, objects: Sequence[str]) -> _GatedEngine:
        pairs = decompose(self.body, [*self.additive, *self.competing], objects)
        return _GatedEngine(
            pairs,
            np.array([False] * len(self.additive) + [True] * len(self.competing)),
            self.table,
            np.exp(np.clip(self.table[:, GATE], -_MAX_GATE, _MAX_GATE)),
            self.body.actions if self.last_action else 1,
            np.zeros(len(pairs.first_row), np.int64),
            np.zeros(len(pairs.first_row)),
        )


def _shape(body: Body, types: Sequence[ConfigurationType], last_action: bool) -> tuple[int, int]:
    if not types or any(isinstance(each, str) for each in types):
        raise ValueError(f'give at least one configuration type, each a tuple such as ("prey",), not {list(types)}')
    rows = sum(count_rows(body, each) for each in types)
    return rows * (body.actions if last_action else 1), LOGITS + body.actions


class _Rollout(NamedTuple):
    """One world's part of a batch, by step. The step after the last is there for its value."""

    rows: Ints
    shares: Floats
    odds: Floats
    values: Floats
    actions: Ints  # actions[t] comes before step t
    rewards: Floats


@loop
def _roll_out(world: Driven, engine: _GatedEngine, out: _Rollout, draws: Floats) -> None:
    for step in range(len(draws) + 1):
        odds = out.odds[step]
        out.values[step] = _forward(engine, world.percepts, out.actions[step], out.rows[step], out.shares[step], odds)
        if step < len(draws):
            action = sample(odds, draws[step])
            out.actions[step + 1] = action
            out.rewards[step] = act(world, action)


@kernel
def _backward(
    engine: _GatedEngine, out: _Rollout, baseline: float, gamma: float, trace: float, entropy: float, gradient: Floats
) -> None:
    """Add up the rollout's gradient, with generalised advantages. Overwrites `out.odds`."""
    advantage, actions = 0.0, out.odds.shape[1]
    for step in range(len(out.rewards) - 1, -1, -1):
        error = out.rewards[step] - baseline + gamma * out.values[step + 1] - out.values[step]
        advantage = error + gamma * trace * advantage
        rows, shares, push = out.rows[step], out.shares[step], out.odds[step]
        for action in range(actions):
            # The pull towards uniform odds keeps a nearly certain policy from stalling for ever.
            taken = action == out.actions[step + 1]
            push[action] = advantage * (taken - push[action]) + entropy * (1 / actions - push[action])
        for behaviour in range(len(engine.competing)):
            start, stop = engine.pairs.bounds[behaviour], engine.pairs.bounds[behaviour + 1]
            mean = 0.0
            for pair in range(start, stop):
                row, share, agreement = rows[pair], shares[pair], 0.0
                gradient[row, VALUE] += share * advantage
                for action in range(actions):
                    gradient[row, LOGITS + action] += share * push[action]
                    agreement += push[action] * engine.table[row, LOGITS + action]
                engine.shares[pair] = agreement
                mean += share * agreement
            if engine.competing[behaviour]:
                for pair in range(start, stop):
                    gradient[rows[pair], GATE] += shares[pair] * (engine.shares[pair] - mean)


@kernel
def _rmsprop(
    table: Floats, pull: Floats, gradient: Floats, squares: Floats, step_size: float, weight_decay: float
) -> None:
    """Move the rows that the batch visited, and clear their gradient."""
    for row in range(len(table)):
        if gradient[row, VALUE] == 0:
            continue
        for column in range(table.shape[1]):
            slope = gradient[row, column]
            squares[row, column] += 0.01 * (slope * slope - squares[row, column])
            rate = step_size * _CRITIC_RATE if column == VALUE else step_size
            table[row, column] += rate * slope / (math.sqrt(squares[row, column]) + _DAMPING)
            table[row, column] *= 1 - weight_decay * step_size
            gradient[row, column] = 0.0
        pull[row] = math.exp(min(max(table[row, GATE], -_MAX_GATE), _MAX_GATE))


def check_batch(types: Sequence[ConfigurationType], scenes: Sequence[Sequence[str]], batch: int = BATCH) -> None:
    """Raise ValueError unless a batch can be spread over these lists of objects, within MAX_BATCH_PAIRS."""
    if not scenes or batch < len(scenes):
        raise ValueError("training needs at least one world, and a step for each in a batch")
    pairs = batch // len(scenes) * sum(count_pairs(types, objects) for objects in scenes)
    if pairs > MAX_BATCH_PAIRS:
        raise ValueError(
            f"a batch would hold {pairs:,} configurations; the limit is {MAX_BATCH_PAIRS:,}. Train on smaller scenes: "
            f"the policy plays larger ones too"
        )


def train_gated(
    body: Body,
    worlds: Sequence[World],
    *,
    competing: Sequence[ConfigurationType] = (),
    additive: Sequence[ConfigurationType] = (),
    last_action: bool = True,
    steps: int = 10_000_000,
    batch: int = BATCH,
    step_size: tuple[float, float] = (0.1, 0.005),
    gamma: float = 0.98,
    trace: float = 0.95,
    entropy: float = 0.005,
    weight_decay: float = 0.01,
    noise: float = 0.001,
    seed: Seed = 0,
) -> Work[Gated]:
    """Train one policy on all the worlds at once: each batch is spread evenly over them, and none is ever reset.

    The step size falls geometrically, and `trace` is the lambda of the advantages. `weight_decay` and `noise` are
    for the scenes that training never shows: the first keeps the policy from being too sure of itself there, and the
    second, which acts only in play, gets it out of the traps that remain.
    """
    check_batch([*additive, *competing], [world.objects for world in worlds], batch)
    table = np.zeros(_shape(body, [*additive, *competing], last_action))
    policy = Gated(body, tuple(additive), tuple(competing), last_action, table, noise)
    pull, gradient, squares = np.ones(len(table)), np.zeros_like(table), np.zeros_like(table)
    random, length = np.random.default_rng(seed), batch // len(worlds)
    scenes = []
    for world in worlds:
        engine = policy.engine(world.objects)._replace(pull=pull)
        by_pair = (length + 1, len(engine.rows))
        rollout = _Rollout(
            np.zeros(by_pair, np.int64),
            np.zeros(by_pair),
            np.zeros((length + 1, body.actions)),
            np.zeros(length + 1),
            np.zeros(length + 1, np.int64),
            np.zeros(length),
        )
        scenes.append((body.drive(world), engine, rollout))

    # Scenes differ in how much they pay. Taking that out leaves the shared critic only the situations to judge.
    baselines = np.zeros(len(worlds))
    done = 0
    for size in slices(steps, max(1, SLICE // batch) * batch):
        rewards = []
        for _ in range(0, size, batch):
            for index, (driven, engine, rollout) in enumerate(scenes):
                rollout.actions[0] = rollout.actions[-1]
                _roll_out(driven, engine, rollout, random.random(length))
                _backward(engine, rollout, baselines[index], float(gamma), float(trace), float(entropy), gradient)
                rewards.append(rollout.rewards.sum() / length)
                baselines[index] += 0.05 * (rewards[-1] - baselines[index])
            rate = step_size[0] * (step_size[1] / step_size[0]) ** (done / steps)
            _rmsprop(table, pull, gradient, squares, rate, float(weight_decay))
            done += batch
        require_finite(table, "the weights")
        yield Progress(size, float(np.mean(rewards)), policy)
    return policy
