"""`competing="auto"`: find the behaviours by trying them.

A trial is a short training from scratch, followed by some play in the same worlds.

1. Start with one behaviour for each type of object. Without those, an agent that meets a danger before it meets a
   goal learns to stand still, and then no trial tells anything.
2. Grow. Try each larger configuration type beside those in use, and add the best. Go on while that gains.
3. Simplify. Drop each behaviour that is not missed: what is lost without one of the others is its worth. Let one type
   take the place of several where nothing is lost by it.

A behaviour competes unless it clearly does better by adding up. One voice stays one voice in a crowd that training
never showed, while a sum grows with the crowd, and the faster the more objects the behaviour looks at.
"""

import itertools
import math
import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar, cast

import numpy as np

from .decomposition import ConfigurationType, check_batch, count_pairs, count_rows
from .policy import Player, Policy, Progress, Seed, Uniform, Work, check_steps
from .worlds import Body, World

P = TypeVar("P", bound=Policy)
_Design: TypeAlias = dict[ConfigurationType, bool]  # whether each behaviour competes

_MAX_OBJECTS = 3  # in one configuration
_TRIAL_SHARE = 1 / 8  # of the final training's steps
_MIN_TRIAL_BATCHES = 750  # with fewer, the large tables have no time to show their worth
_BATCH_SHARE = 1 / 2  # a short training learns more from many small batches than from a few large ones
_PLAY_SHARE = 1 / 4  # of a trial's steps
_STRETCHES = 20  # of play in each world; their spread tells how precise a score is
_PATIENCE = 2  # rounds without a gain; one is not enough, since a trial can get stuck by bad luck
_RETRAININGS = 2
# As shares of the gain over random actions:
_LEAST_GAIN = 0.005
_LEAST_GAIN_BY_ADDING_UP = 0.01  # times the square of the number of objects


@dataclass(frozen=True)
class Finding:
    """A behaviour that `auto` kept."""

    types: ConfigurationType
    """The types of the objects that it looks at."""
    competes: bool
    """False if it adds up."""
    worth: float
    """The reward for each step that a trial loses without it. With no behaviour left, actions are random."""


class _Score(NamedTuple):
    reward: float  # per step, as a mean over the worlds
    error: float  # the standard error of that


def possible_types(body: Body) -> Iterator[ConfigurationType]:
    """All that `auto` may try, the smallest first."""
    for size in range(1, _MAX_OBJECTS + 1):
        yield from itertools.combinations_with_replacement(body.percepts, size)


def find_and_train(
    train: Callable[..., Work[P]],
    body: Body,
    worlds: Sequence[World],
    additive: Sequence[ConfigurationType],
    steps: int,
    batch: int,
    seed: Seed,
) -> Work[P]:
    """`train` takes the behaviours, `steps`, `batch` and `seed`, and gives a dataclass with the field `findings`."""
    if additive:
        raise ValueError('competing="auto" finds the additive behaviours too: leave `additive` out')
    check_steps(steps)
    check_batch([], [world.objects for world in worlds], batch)
    return _Search(train, body, worlds, steps, batch, seed).run()


class _Search(Generic[P]):
    _floor: _Score  # of random actions
    _design: _Design  # the best so far
    _score: _Score  # of that design

    def __init__(
        self, train: Callable[..., Work[P]], body: Body, worlds: Sequence[World], steps: int, batch: int, seed: Seed
    ) -> None:
        self._train = train
        self._body = body
        self._worlds = worlds
        self._steps = steps
        self._batch = batch
        self._trial_steps = min(steps, max(round(steps * _TRIAL_SHARE), _MIN_TRIAL_BATCHES * batch))
        self._trial_batch = max(round(batch * _BATCH_SHARE), len(worlds))
        self._random = np.random.default_rng(seed)

    def run(self) -> Work[P]:
        self._floor = yield from self._try({})
        singles: list[ConfigurationType] = [(name,) for name in self._body.percepts if self._most((name,))]
        self._design = dict.fromkeys(singles or [()], False)
        self._score = yield from self._try(self._design)
        yield from self._settle()
        yield from self._grow()
        yield from self._settle()
        findings = yield from self._trim()
        while (yield from self._merge()):
            findings = yield from self._trim()
        policy = yield from self._train_in_full()
        return cast(P, replace(cast(Any, policy), findings=tuple(findings)))

    def _settle(self) -> Work[None]:
        """Decide for each behaviour whether it adds up or competes."""
        for types, competes in list(self._design.items()):
            if self._most(types) < 2:  # a lone configuration adds up just as it competes
                self._design[types] = True
                continue
            other = yield from self._try(self._design | {types: not competes})
            adding, competing = (other, self._score) if competes else (self._score, other)
            adds = self._beats(adding, competing, _LEAST_GAIN_BY_ADDING_UP * len(types) ** 2)
            self._design[types] = not adds
            self._score = adding if adds else competing

    def _grow(self) -> Work[None]:
        vain_rounds = 0
        while vain_rounds < _PATIENCE:
            vain_rounds += 1
            designs = [self._design | {types: True} for types in self._candidates()]
            scores = []
            for design in designs:
                scores.append((yield from self._try(design)))
            if scores and self._beats(max(scores), self._score):
                self._score = max(scores)
                self._design = designs[scores.index(self._score)]
                vain_rounds = 0

    def _trim(self) -> Work[list[Finding]]:
        findings: list[Finding] = []
        while len(findings) < len(self._design):
            types = list(self._design)[len(findings)]
            others = _without(self._design, types)
            score = yield from self._try(others)
            if others and not self._beats(self._score, score):
                self._design = others
                self._score = score
                findings.clear()  # the others may be worth more now
            else:
                findings.append(Finding(types, self._design[types], self._score.reward - score.reward))
        return findings

    def _merge(self) -> Work[bool]:
        """Let one type take the place of several of its parts, and say whether one did."""
        for types in self._candidates():
            merged = _without(self._design, *_parts(types)) | {types: True}
            if len(merged) < len(self._design):
                score = yield from self._try(merged)
                if not self._beats(self._score, score):
                    self._design = merged
                    self._score = score
                    return True
        return False

    def _train_in_full(self) -> Work[P]:
        """A training that ends below its own trial got stuck, and is done again."""
        name = _describe(self._design)
        best = yield from self._training(self._design, self._steps, self._batch)
        best_score = yield from self._play(best, name)
        for _ in range(_RETRAININGS):
            if not self._beats(self._score, best_score):
                break
            policy = yield from _as_trial(self._training(self._design, self._steps, self._batch), name)
            score = yield from self._play(policy, name)
            if score > best_score:
                best = policy
                best_score = score
        return best

    def _candidates(self) -> Iterator[ConfigurationType]:
        """The types that have one more object than one in use, and that training can meet."""
        for types in possible_types(self._body):
            grown = len(types) > 1 and any(part in self._design for part in _parts(types))
            if grown and types not in self._design and self._fits(types) and self._most(types):
                yield types

    def _fits(self, types: ConfigurationType) -> bool:
        try:
            count_rows(self._body, types)
            check_batch([*self._design, types], [world.objects for world in self._worlds], self._batch)
        except ValueError:
            return False
        return True

    def _most(self, types: ConfigurationType) -> int:
        """How many configurations of this type the fullest world has."""
        return max(count_pairs([types], world.objects) for world in self._worlds)

    def _beats(self, one: _Score, other: _Score, least: float = _LEAST_GAIN) -> bool:
        """Whether the gain is both more than chance, and large enough to matter."""
        chance = 2 * math.hypot(one.error, other.error)
        return one.reward - other.reward > max(chance, least * (one.reward - self._floor.reward))

    def _try(self, design: _Design) -> Work[_Score]:
        name = _describe(design)
        policy: Policy = Uniform(self._body)
        if design:
            policy = yield from _as_trial(self._training(design, self._trial_steps, self._trial_batch), name)
        return (yield from self._play(policy, name))

    def _training(self, design: _Design, steps: int, batch: int) -> Work[P]:
        additive = [types for types, competes in design.items() if not competes]
        competing = [types for types, competes in design.items() if competes]
        return self._train(additive=additive, competing=competing, steps=steps, batch=batch, seed=self._random)

    def _play(self, policy: Policy, name: str) -> Work[_Score]:
        length = math.ceil(self._trial_steps * _PLAY_SHARE / _STRETCHES / len(self._worlds))
        players = [Player(policy, world, self._random) for world in self._worlds]
        rewards = []
        for _ in range(_STRETCHES):
            rewards.append(statistics.fmean(player.play(length) / length for player in players))
            yield Progress(length * len(players), rewards[-1], policy, name)
        return _Score(statistics.fmean(rewards), statistics.stdev(rewards) / math.sqrt(_STRETCHES))


def _parts(types: ConfigurationType) -> Iterator[ConfigurationType]:
    """The type with one of its objects left out, in every way."""
    return itertools.combinations(types, len(types) - 1)


def _without(design: _Design, *dropped: ConfigurationType) -> _Design:
    return {types: competes for types, competes in design.items() if types not in dropped}


def _describe(design: _Design) -> str:
    """Such as "hole (additive), tile-hole"."""
    names = [("-".join(types) or "no object") + ("" if design[types] else " (additive)") for types in design]
    return ", ".join(names) or "random actions"


def _as_trial(work: Work[P], name: str) -> Work[P]:
    while True:
        try:
            report = next(work)
        except StopIteration as end:
            policy: P = end.value
            return policy
        yield replace(report, trial=name)
