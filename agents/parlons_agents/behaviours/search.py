"""`competing="auto"`: find the behaviours by trying them.

A trial is a short training from scratch, followed by some play in the same worlds.

1. Start with one behaviour for each type of object. Without those, an agent that meets a danger before it meets a
   goal learns to stand still, and then no trial tells anything.
2. Grow. Try each larger configuration type beside those in use. The winner is tried once more, since the best of many
   was also lucky. Go on while it still gains.
3. Trim. Drop each behaviour that is not missed. What is lost without one of the others is its worth.

A behaviour competes unless it clearly does better by adding up. One voice stays one voice in a crowd that training
never showed, while a sum grows with the crowd, and the faster the more objects the behaviour looks at.
"""

import itertools
import math
import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias, TypeVar, cast

import numpy as np

from .decomposition import ConfigurationType, check_batch, count_pairs, count_rows
from .policy import Player, Policy, Progress, Seed, Uniform, Work
from .worlds import Body, World

P = TypeVar("P", bound=Policy)
_Design: TypeAlias = dict[ConfigurationType, bool]  # whether each behaviour competes

_MAX_OBJECTS = 3  # in one configuration
_TRIAL_SHARE = 1 / 8  # of the final training's steps
_MIN_TRIAL_BATCHES = 200
_BATCH_SHARE = 1 / 2  # a short training learns more from many small batches than from a few large ones
_PLAY_SHARE = 1 / 4  # of a trial's steps
_STRETCHES = 20  # of play in each world; their spread tells how precise a score is
# As shares of the gain over random actions:
_LEAST_GAIN = 0.005
_LEAST_GAIN_BY_ADDING_UP = 0.01  # times the square of the number of objects


@dataclass(frozen=True)
class Finding:
    """A behaviour that `auto` kept."""

    types: ConfigurationType
    competes: bool  # or else it adds up
    worth: float  # the reward per step that a trial loses without it; with no behaviour left, actions are random


class _Score(NamedTuple):
    reward: float  # per step, as a mean over the worlds
    error: float  # the standard error of that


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
    check_batch([], [world.objects for world in worlds], batch)
    random = np.random.default_rng(seed)
    trial_steps = min(steps, max(round(steps * _TRIAL_SHARE), _MIN_TRIAL_BATCHES * batch))
    search = _Search(train, body, worlds, trial_steps, batch, random)
    findings = yield from search.run()
    design = {finding.types: finding.competes for finding in findings}
    policy = yield from train(**_arguments(design), steps=steps, batch=batch, seed=random)
    return cast(P, replace(cast(Any, policy), findings=tuple(findings)))


def _arguments(design: _Design) -> dict[str, list[ConfigurationType]]:
    return {
        "additive": [types for types, competes in design.items() if not competes],
        "competing": [types for types, competes in design.items() if competes],
    }


def _describe(design: _Design) -> str:
    """Such as "hole, tile-hole (competing)"."""
    names = [("-".join(types) or "no object") + " (competing)" * competes for types, competes in design.items()]
    return ", ".join(names) or "random actions"


@dataclass
class _Search:
    train: Callable[..., Work[Policy]]
    body: Body
    worlds: Sequence[World]
    steps: int  # of each trial's training
    batch: int  # of the final training
    random: np.random.Generator

    def run(self) -> Work[list[Finding]]:
        self._floor = yield from self._try({})
        singles = [(name,) for name in self.body.percepts if self._most((name,))]
        self._design = dict.fromkeys(singles or [()], False)
        self._score = yield from self._try(self._design)
        yield from self._settle()
        yield from self._grow()
        yield from self._settle()
        return (yield from self._trim())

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
        while designs := [self._design | {types: True} for types in self._candidates()]:
            scores = []
            for design in designs:
                scores.append((yield from self._try(design)))
            winner = designs[scores.index(max(scores))]
            score = yield from self._try(winner)
            if not self._beats(score, self._score):
                return
            self._design = winner
            self._score = score

    def _candidates(self) -> Iterator[ConfigurationType]:
        """The types that have one more object than one in use."""
        for size in range(2, _MAX_OBJECTS + 1):
            for types in itertools.combinations_with_replacement(self.body.percepts, size):
                grown = any(part in self._design for part in itertools.combinations(types, size - 1))
                if grown and types not in self._design and self._fits(types) and self._most(types):
                    yield types

    def _trim(self) -> Work[list[Finding]]:
        findings: list[Finding] = []
        while len(findings) < len(self._design):
            types = list(self._design)[len(findings)]
            others = {each: competes for each, competes in self._design.items() if each != types}
            without = yield from self._try(others)
            if others and not self._beats(self._score, without):
                self._design = others
                findings.clear()  # the others may be worth more now
            else:
                findings.append(Finding(types, self._design[types], self._score.reward - without.reward))
        return findings

    def _most(self, types: ConfigurationType) -> int:
        """How many configurations of this type the fullest world has."""
        return max(count_pairs([types], world.objects) for world in self.worlds)

    def _fits(self, types: ConfigurationType) -> bool:
        try:
            count_rows(self.body, types)
            check_batch([*self._design, types], [world.objects for world in self.worlds], self.batch)
        except ValueError:
            return False
        return True

    def _beats(self, one: _Score, other: _Score, least: float = _LEAST_GAIN) -> bool:
        """Whether the gain is both more than chance, and large enough to matter."""
        chance = 2 * math.hypot(one.error, other.error)
        return one.reward - other.reward > max(chance, least * (one.reward - self._floor.reward))

    def _try(self, design: _Design) -> Work[_Score]:
        name = _describe(design)
        policy = (yield from self._train(design, name)) if design else Uniform(self.body)
        length = math.ceil(self.steps * _PLAY_SHARE / _STRETCHES / len(self.worlds))
        players = [Player(policy, world, self.random) for world in self.worlds]
        rewards = []
        for _ in range(_STRETCHES):
            rewards.append(statistics.fmean(player.play(length) / length for player in players))
            yield Progress(length * len(players), rewards[-1], policy, name)
        return _Score(statistics.fmean(rewards), statistics.stdev(rewards) / math.sqrt(_STRETCHES))

    def _train(self, design: _Design, name: str) -> Work[Policy]:
        batch = max(round(self.batch * _BATCH_SHARE), len(self.worlds))
        work = self.train(**_arguments(design), steps=self.steps, batch=batch, seed=self.random)
        while True:
            try:
                yield replace(next(work), trial=name)
            except StopIteration as end:
                policy: Policy = end.value
                return policy
