"""How `remembering` learns: an actor-critic whose gradient flows back through the memories."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from .circuit import Weights, backward
from .compiled import act, kernel, loop
from .decomposition import ConfigurationType, check_batch
from .optimiser import Optimiser
from .policy import SLICE, Progress, Seed, Work, sample, slices
from .remembering import Layout, Remembering, RememberingEngine, think
from .search import find_and_train
from .vectors import Vectors, copied, zeros
from .worlds import Body, Driven, Floats, Ints, World, require_finite

_WINDOW = 64  # the gradient reaches at most this many steps back; the memories themselves last longer
_LIFETIME = 2_000  # steps after which the memories are blanked, so that the start of play is practised too
_WARM_UP = 20  # batches
_BASELINE_RATE = 0.02
_CRITIC_WEIGHT = 3.0
_UNSTICKING = 0.05  # of the entropy bonus


class _Window(NamedTuple):
    """The latest steps in one world. The step after the last is there for its value."""

    inputs: Ints
    values: Vectors  # values[t] come before step t, and values[t + 1] are its own
    odds: Floats
    estimates: Floats  # the critic's
    actions: Ints  # actions[t] comes before step t
    slopes: Vectors


class _Lesson(NamedTuple):
    """How one batch's rewards are judged."""

    baseline: float
    scale: float
    gamma: float
    trace: float
    entropy: float


@kernel
def _credit(
    engine: RememberingEngine, transposed: Weights, out: _Window, rewards: Floats, lesson: _Lesson, gradient: Weights
) -> None:
    """Add up the window's gradient, with generalised advantages."""
    actions = out.odds.shape[1]
    advantage = 0.0
    for step in range(len(rewards) - 1, -1, -1):
        reward = (rewards[step] - lesson.baseline) / lesson.scale
        error = reward + lesson.gamma * out.estimates[step + 1] - out.estimates[step]
        advantage = error + lesson.gamma * lesson.trace * advantage
        values, odds = out.values[step + 1], out.odds[step]
        mean_logit = 0.0
        for action in range(actions):
            mean_logit += odds[action] * values[engine.outputs[action], 0]
        for action in range(actions):
            taken = action == out.actions[step + 1]
            to_entropy = odds[action] * (mean_logit - values[engine.outputs[action], 0])
            to_uniform = 1 / actions - odds[action]  # unlike the entropy's slope, it does not fade with certainty
            exploring = lesson.entropy * (to_entropy + _UNSTICKING * to_uniform)
            out.slopes[engine.outputs[action], 0] = advantage * (taken - odds[action]) + exploring
        out.slopes[engine.outputs[actions], 0] = _CRITIC_WEIGHT * advantage
        backward(engine.nodes, transposed, out.inputs[step], values, out.slopes, gradient)


@kernel
def _carry_over(out: _Window, steps: int) -> None:
    """Make the end of this window the start of the next."""
    out.actions[0] = out.actions[steps]
    for node in range(len(out.slopes)):
        for place in range(out.slopes.shape[1]):
            out.values[0, node, place] = out.values[steps, node, place]
            out.slopes[node, place] = 0.0


@loop
def _practise(
    world: Driven,
    engine: RememberingEngine,
    transposed: Weights,
    out: _Window,
    lesson: _Lesson,
    draws: Floats,
    rewards: Floats,
    gradient: Weights,
) -> None:
    for start in range(0, len(draws), _WINDOW):
        steps = min(_WINDOW, len(draws) - start)
        for step in range(steps + 1):
            before, values, odds = out.values[step], out.values[step + 1], out.odds[step]
            last_action = out.actions[step]
            out.estimates[step] = think(engine, world.percepts, last_action, out.inputs[step], before, values, odds)
            if step < steps:
                action = sample(odds, draws[start + step])
                out.actions[step + 1] = action
                rewards[start + step] = act(world, action)
        _credit(engine, transposed, out, rewards[start : start + steps], lesson, gradient)
        _carry_over(out, steps)


class _Practice:
    """One world's part in the training. It shares nothing that it changes, so the worlds can run side by side."""

    def __init__(self, policy: Remembering, world: World, steps: int, random: np.random.Generator) -> None:
        self._world = policy.body.drive(world)
        self._engine = policy.engine(world.objects)._replace(weights=policy.weights)
        self._random = random
        self._age = 0
        self._window = _Window(
            inputs=np.zeros((_WINDOW + 1, len(self._engine.inputs)), np.int64),
            values=zeros(_WINDOW + 2, self.cost),
            odds=np.zeros((_WINDOW + 1, policy.body.actions)),
            estimates=np.zeros(_WINDOW + 1),
            actions=np.zeros(_WINDOW + 1, np.int64),
            slopes=zeros(self.cost),
        )
        # Scenes differ in how much they pay. Taking that out leaves the shared critic only the situations to judge.
        self._baseline = 0.0
        self._steps = steps
        self.gradient = Weights(*map(copied, policy.weights))

    @property
    def cost(self) -> int:
        return len(self._engine.nodes)

    @property
    def compiled(self) -> bool:
        return isinstance(self._world, tuple)

    def run(self, transposed: Weights, lesson: _Lesson) -> Floats:
        """Play one batch, leave its `gradient`, and return its rewards."""
        if self._age >= _LIFETIME:
            self._window.values[0] = 0
            self._age = 0
        for array in self.gradient:
            array.fill(0)
        draws = self._random.random(self._steps)
        rewards = np.zeros(self._steps)
        lesson = lesson._replace(baseline=self._baseline)
        _practise(self._world, self._engine, transposed, self._window, lesson, draws, rewards, self.gradient)
        self._age += self._steps
        self._baseline += _BASELINE_RATE * (float(rewards.mean()) - self._baseline)
        return rewards


class _Trainer:
    """Changes the policy's weights in place."""

    def __init__(
        self,
        policy: Remembering,
        worlds: Sequence[World],
        batch: int,
        gamma: float,
        trace: float,
        weight_decay: float,
        random: np.random.Generator,
    ) -> None:
        self._weights = policy.weights
        self._transposed = Weights(policy.weights.vectors, copied(policy.weights.matrices))
        self._optimiser = Optimiser(policy.weights, weight_decay)
        self._lesson = _Lesson(baseline=0.0, scale=1.0, gamma=float(gamma), trace=float(trace), entropy=0.0)
        self._large_reward = 0.0  # at least half of the largest so far
        streams = random.spawn(len(worlds))
        self._practices = [
            _Practice(policy, world, batch // len(worlds), stream)
            for world, stream in zip(worlds, streams, strict=True)
        ]
        self._practices.sort(key=lambda practice: -practice.cost)  # long ones first, so that the threads end together

    def learn(self, threads: ThreadPoolExecutor, step_size: float, entropy: float) -> float:
        """Play one batch and learn from it. Returns its reward per step."""
        self._transposed.matrices[:] = self._weights.matrices.mT
        lesson = self._lesson._replace(scale=self._large_reward or 1.0, entropy=entropy)
        run = partial(_Practice.run, transposed=self._transposed, lesson=lesson)
        # A plain world holds the GIL, and may share its state with the others.
        each = threads.map if all(practice.compiled for practice in self._practices) else map
        rewards = np.concatenate(list(each(run, self._practices)))
        require_finite(rewards, "the reward")
        largest = float(abs(rewards).max())
        if largest > 2 * self._large_reward:
            self._large_reward = largest  # the batch was judged on the wrong scale, so its gradient is left out
        else:
            vectors = np.sum([practice.gradient.vectors for practice in self._practices], axis=0)
            matrices = np.sum([practice.gradient.matrices for practice in self._practices], axis=0)
            self._optimiser.climb(Weights(vectors, matrices), step_size)
        return float(rewards.mean())


def train_remembering(
    body: Body,
    worlds: Sequence[World],
    *,
    competing: Sequence[ConfigurationType] | Literal["auto"] = (),
    additive: Sequence[ConfigurationType] = (),
    steps: int = 10_000_000,
    batch: int = 2_000,
    step_size: tuple[float, float] = (0.01, 0.0001),
    gamma: float = 0.97,
    trace: float = 0.7,
    entropy: tuple[float, float] = (0.022, 0.001),
    weight_decay: float = 0.005,
    noise: float = 0.001,
    seed: Seed = 0,
) -> Work[Remembering]:
    """Train one policy on all the worlds at once: each batch is spread evenly over them, and none is ever reset.

    Compiled worlds run on all cores, with the same result as on one. The step size and the entropy bonus fall in a
    straight line, and `trace` is the lambda of the advantages. The scale of the rewards does not matter.
    """
    if np.shape(step_size) != (2,) or np.shape(entropy) != (2,):
        raise ValueError("step_size and entropy are each a pair: the value at the start, and the value at the end")
    if min(step_size) < 0:
        raise ValueError(f"a step size cannot be negative, as in {step_size}")
    if not (0 <= gamma < 1 and 0 <= trace <= 1):
        raise ValueError(f"gamma must be in [0, 1) and trace in [0, 1], not {gamma} and {trace}")
    if competing == "auto":
        train = partial(
            train_remembering,
            body,
            worlds,
            step_size=step_size,
            gamma=gamma,
            trace=trace,
            entropy=entropy,
            weight_decay=weight_decay,
            noise=noise,
        )
        return (yield from find_and_train(train, body, worlds, additive, steps, batch, seed))

    random = np.random.default_rng(seed)
    types = [*additive, *competing]
    weights = Layout(body, types).draw(random)
    check_batch(types, [world.objects for world in worlds], batch)
    if len(set(map(id, worlds))) < len(worlds):
        raise ValueError("the same world is given twice: make a new one for each place in the list")
    policy = Remembering(body, tuple(additive), tuple(competing), weights, noise)
    trainer = _Trainer(policy, worlds, batch, gamma, trace, weight_decay, random)
    done = 0
    for size in slices(steps, max(1, SLICE // batch) * batch):
        rewards = []
        with ThreadPoolExecutor(os.cpu_count()) as threads:
            for _ in range(0, size, batch):
                bonus = _between(entropy, done / steps)
                done += batch
                rate = _between(step_size, done / steps) * min(1, done / batch / _WARM_UP)
                rewards.append(trainer.learn(threads, rate, bonus))
        for array in weights:
            require_finite(array, "the weights")
        yield Progress(size, float(np.mean(rewards)), policy)
    return policy


def _between(ends: tuple[float, float], share: float) -> float:
    return float(ends[0] + (ends[1] - ends[0]) * min(share, 1))
