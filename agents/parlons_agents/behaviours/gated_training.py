"""How `gated` learns: an actor-critic with a linear critic, and RMSprop."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from .compiled import act, kernel, loop
from .decomposition import ConfigurationType, check_batch, check_types
from .gated import GATE, LOGITS, MAX_GATE, VALUE, Gated, PairEngine, forward, table_shape
from .policy import BATCH, SLICE, Progress, Seed, Work, sample, slices
from .search import find_and_train
from .worlds import Body, Driven, Floats, Ints, World, require_finite

_CRITIC_RATE = 0.1  # of the step size
_DAMPING = 0.1  # large for RMSprop, so that rows seldom visited do not take full steps on noise


class _Rollout(NamedTuple):
    """One world's part of a batch, by step. The step after the last is there for its value."""

    rows: Ints
    shares: Floats
    odds: Floats
    values: Floats
    actions: Ints  # actions[t] comes before step t
    rewards: Floats


@loop
def _roll_out(world: Driven, engine: PairEngine, out: _Rollout, draws: Floats) -> None:
    for step in range(len(draws) + 1):
        odds = out.odds[step]
        out.values[step] = forward(engine, world.percepts, out.actions[step], out.rows[step], out.shares[step], odds)
        if step < len(draws):
            action = sample(odds, draws[step])
            out.actions[step + 1] = action
            out.rewards[step] = act(world, action)


@kernel
def _backward(
    engine: PairEngine, out: _Rollout, baseline: float, gamma: float, trace: float, entropy: float, gradient: Floats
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
        pull[row] = math.exp(min(max(table[row, GATE], -MAX_GATE), MAX_GATE))


def train_gated(
    body: Body,
    worlds: Sequence[World],
    *,
    competing: Sequence[ConfigurationType] | Literal["auto"] = (),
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
    if step_size[0] <= 0 or step_size[1] < 0:
        raise ValueError(f"step_size must start above 0 and cannot become negative, as {step_size} would")
    if competing == "auto":
        train = partial(
            train_gated,
            body,
            worlds,
            last_action=last_action,
            step_size=step_size,
            gamma=gamma,
            trace=trace,
            entropy=entropy,
            weight_decay=weight_decay,
            noise=noise,
        )
        return (yield from find_and_train(train, body, worlds, additive, steps, batch, seed))

    types = [*additive, *competing]
    check_types(body, types)
    check_batch(types, [world.objects for world in worlds], batch)
    table = np.zeros(table_shape(body, types, last_action))
    policy = Gated(body, tuple(additive), tuple(competing), last_action, table, noise)
    pull, gradient, squares = np.ones(len(table)), np.zeros_like(table), np.zeros_like(table)
    random, length = np.random.default_rng(seed), batch // len(worlds)
    scenes = []
    for world in worlds:
        engine = policy.pair_engine(world.objects)._replace(pull=pull)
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
