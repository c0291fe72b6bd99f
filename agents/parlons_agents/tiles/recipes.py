"""How each method is trained and measured in the tile world."""

import hashlib
from collections.abc import Sequence
from functools import partial

import numpy as np

from parlons_agents.behaviours import (
    Behaviour,
    Combined,
    Gated,
    Policy,
    Remembering,
    Uniform,
    Work,
    anneal,
    evaluate,
    learn_behaviour,
    learn_flat,
    random_behaviour,
    train_gated,
    train_remembering,
)

from .runs import ROUND_STEPS, Found, Outcome, Run
from .scene import Scene
from .world import BODY, new_world

# With any trace at all, "avoid" learns to run from holes and not just to stay out of them, which spoils every
# combination. A sharper "push" also combines worse.
_learn_avoid = partial(learn_behaviour, "avoid", steps=1_000_000, step_size=0.1, decay=0, value_steps=500_000)
_learn_push = partial(learn_behaviour, "push", steps=5_000_000, step_size=0.01, decay=0.9, value_steps=2_000_000)
BASIC_STEPS: int = sum(each.keywords["steps"] + each.keywords["value_steps"] for each in (_learn_avoid, _learn_push))


def _random(run: Run, *purpose: object) -> np.random.Generator:
    """A stream for each purpose, so that a figure does not depend on what else was asked for, or on who computes it."""
    digest = hashlib.sha256(repr((run.seed, run.repeat, *purpose)).encode()).digest()
    return np.random.default_rng(list(digest))


def learn_basics(run: Run) -> Work[list[Behaviour]]:
    """The paper's "avoid" and "push". They depend only on the run's seed and repeat."""
    random = _random(run, "basics")
    lone_holes = [new_world("0+1", random) for _ in range(50)]  # a hole with no tile never moves
    avoid = yield from _learn_avoid(BODY, lone_holes, seed=random)
    push = yield from _learn_push(BODY, [new_world("1+1", random, fall_reward=0)], seed=random)
    return [avoid, push]


def train(run: Run, basics: Sequence[Behaviour] = ()) -> Work[Policy]:
    """Only the combinations need `basics`."""
    random = _random(run, run.method, *run.trained_on)
    worlds = [new_world(scene, random) for scene in run.trained_on]
    if isinstance(run.method, int):
        start = Combined(BODY, [*basics, *[random_behaviour(BODY)] * run.random_behaviour], run.method, run.theta)
        return (
            yield from anneal(start, worlds, rounds=run.learning_steps // ROUND_STEPS, steps=ROUND_STEPS, seed=random)
        )
    if run.method == "q-learning":
        return (yield from learn_flat(BODY, worlds[0], steps=run.learning_steps, seed=random))
    if run.method == "gated":
        return (
            yield from train_gated(
                BODY,
                worlds,
                additive=run.additive_types,
                competing=run.competing_types,
                last_action=run.last_action,
                steps=run.learning_steps,
                seed=random,
            )
        )
    if run.method == "remembering":
        return (
            yield from train_remembering(
                BODY,
                worlds,
                additive=run.additive_types,
                competing=run.competing_types,
                steps=run.learning_steps,
                seed=random,
            )
        )
    return Uniform(BODY)


def measure(run: Run, policy: Policy, scene: Scene) -> Work[float]:
    """The reward per 1,000 steps, in a world that the policy has not seen."""
    random = _random(run, "measure", run.method, scene)
    return 1000 * (yield from evaluate(policy, new_world(scene, random), run.evaluation_steps, random))


def perform(run: Run, basics: Sequence[Behaviour] = ()) -> Work[Outcome]:
    policy = yield from train(run, basics)
    rewards = {}
    for scene in run.measured_on:
        rewards[str(scene)] = yield from measure(run, policy, scene)
    return outcome_of(policy, rewards)


def outcome_of(policy: Policy, rewards: dict[str, float]) -> Outcome:
    theta = policy.theta if isinstance(policy, Combined) else ()
    findings = policy.findings if isinstance(policy, Gated | Remembering) else ()
    found = [Found(types=each.types, competes=each.competes, worth=round(1000 * each.worth, 2)) for each in findings]
    return Outcome(rewards=rewards, theta=tuple(theta), behaviours=tuple(found))
