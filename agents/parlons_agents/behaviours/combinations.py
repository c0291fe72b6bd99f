"""The six combinations of the paper's table 1, and the simulated annealing of their weights theta."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from .basic import Behaviour
from .compiled import kernel
from .decomposition import Pairs, decompose, row_of
from .policy import Engine, Player, Policy, Progress, Seed, Work, normalise, softmax
from .worlds import Body, Floats, Ints, World, require_finite

TEMPERATURE = 0.08  # of combination 1
FLOOR = 1e-4  # no behaviour may rule an action out (section 4.5)
MAX_THETA = 100.0  # keeps exp(theta) far from overflow
_TINY = 1e-150
_LEAP = 2.0
_MEMO_BITS = 14  # small enough to stay in the processor's cache


def _terms(method: int, behaviour: Behaviour, theta: float) -> Floats:
    """Table 1: what a pair adds to the numerator and to k(o, a), by row and action."""
    q = behaviour.q.reshape(-1, behaviour.q.shape[-1])
    p = np.maximum(behaviour.p.reshape(q.shape), FLOOR)
    p /= p.sum(axis=1, keepdims=True)
    scale = math.exp(theta)
    # Where every Q is 0, _TINY leaves exp(theta) alone to weigh the pairs. Anywhere else it is lost in rounding.
    weight = scale * np.maximum(abs(q), _TINY)
    numerator = {
        1: q / TEMPERATURE,
        2: scale * abs(q).max(axis=1, keepdims=True) * p,
        3: scale * abs(q) * p,
        4: weight * p,
        5: scale * np.log(p),
        6: weight * np.log(p),
    }[method]
    return np.stack([numerator, weight], axis=-1)


class _CombinedEngine(NamedTuple):
    pairs: Pairs
    terms: Floats
    rows: Ints  # of the pairs in sight
    corrected: bool  # divide by k(o, a)
    exponential: bool  # the sums are logarithms
    radix: int  # an observation is a number in this base; 0 if that would not fit 63 bits
    memo_keys: Ints
    memo_odds: Floats

    def decide(self, percepts: Ints, last_action: int, odds: Floats) -> None:
        _recall_or_combine(self, percepts, odds)


@kernel
def _recall_or_combine(engine: _CombinedEngine, percepts: Ints, odds: Floats) -> None:
    """The odds depend on the observation alone, and an agent meets the same ones again and again."""
    key = 0
    for thing in range(len(percepts) if engine.radix else 0):
        key = key * engine.radix + max(percepts[thing] + 1, 0)
    slot = np.uint64(key) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(64 - _MEMO_BITS)  # Fibonacci hashing
    if engine.memo_keys[slot] != key or not engine.radix:
        engine.memo_keys[slot] = key
        _combine(engine, percepts, engine.memo_odds[slot])
    for action in range(len(odds)):
        odds[action] = engine.memo_odds[slot, action]


@kernel
def _combine(engine: _CombinedEngine, percepts: Ints, odds: Floats) -> None:
    seen = 0
    for pair in range(len(engine.rows)):
        engine.rows[np.uint64(seen)] = row = row_of(engine.pairs, pair, percepts)
        seen += row >= 0
    for action in range(len(odds)):
        numerator = k = 0.0
        for pair in range(seen):
            numerator += engine.terms[np.uint64(engine.rows[pair]), action, 0]
            k += engine.terms[np.uint64(engine.rows[pair]), action, 1]
        odds[action] = numerator / k if engine.corrected and k > 0 else numerator
    if engine.exponential:
        softmax(odds)
    else:
        normalise(odds)


@dataclass(frozen=True, eq=False)
class Combined(Policy):
    """Basic behaviours under one of the six combinations. It plays any scene: theta has one value per behaviour."""

    body: Body
    behaviours: Sequence[Behaviour]
    """The basic behaviours."""
    method: int = 6
    """The paper's number for the formula that gives the odds of an action a.

    | Method | Odds |
    |--:|---|
    | 1 | exp(Σ Q(a) / 0.08) |
    | 2 | Σ exp(theta) · max abs(Q) · P(a) |
    | 3 | Σ w · P(a) |
    | 4 | Σ w · P(a) / Σ w |
    | 5 | Π P(a) ^ exp(theta) |
    | 6 | (Π P(a) ^ w) ^ (1 / Σ w) |

    Sums and products run over the configurations of all behaviours. P is a behaviour's policy, floored at 0.0001, Q is
    its values, and w is exp(theta) · abs(Q(a)), or exp(theta) alone where Σ w is 0. With no configuration in sight, all
    actions are equally likely.
    """
    theta: Sequence[float] = ()
    """The logarithm of each behaviour's weight. The default is zeros."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "theta", tuple(map(float, self.theta)) or (0.0,) * len(self.behaviours))
        if self.method not in range(1, 7):
            raise ValueError(f"the combinations are numbered 1 to 6, not {self.method!r}")
        names = [behaviour.name for behaviour in self.behaviours]
        if not names:
            raise ValueError("there are no behaviours to combine")
        if len(self.theta) != len(names):
            raise ValueError(f"theta needs one value for each of {names}, and has {len(self.theta)}")
        if not all(abs(value) <= MAX_THETA for value in self.theta):
            raise ValueError(f"theta must hold numbers from -{MAX_THETA:g} to {MAX_THETA:g}, not {self.theta}")
        for behaviour in self.behaviours:
            if behaviour.p.shape != (*self.body.sizes(behaviour.types), self.body.actions):
                raise ValueError(f"the tables of {behaviour.name!r} were not made for {self.body}")

    def engine(self, objects: Sequence[str]) -> Engine:
        terms = np.concatenate([_terms(self.method, *each) for each in zip(self.behaviours, self.theta, strict=True)])
        require_finite(terms, "the combined weights")
        pairs = decompose(self.body, [behaviour.types for behaviour in self.behaviours], objects)
        radix = max(self.body.sizes(objects), default=0) + 1
        return _CombinedEngine(
            pairs,
            terms,
            np.empty_like(pairs.first_row),
            corrected=self.method in (4, 6),
            exponential=self.method in (1, 5, 6),
            radix=radix if radix ** len(objects) < 2**63 else 0,
            memo_keys=np.full(2**_MEMO_BITS, -1, np.int64),
            memo_odds=np.empty((2**_MEMO_BITS, self.body.actions)),
        )


def anneal(
    start: Combined,
    worlds: Sequence[World],
    *,
    rounds: int = 70,
    steps: int = 100_000,
    width: tuple[float, float] = (1.5, 0.3),
    temperature: tuple[float, float] = (0.01, 0.0005),
    seed: Seed = 0,
) -> Work[Combined]:
    """Tune theta, from that of `start`, for the mean reward over the worlds. Each round tries one theta for `steps`.

    The width of the proposals and the temperature (a reward per step) fall geometrically. Until late, every fourth
    proposal is a wide one around the start. The winner's score was the luckiest of many, so evaluate it afresh.
    """
    if not worlds or steps < len(worlds):
        raise ValueError("annealing needs at least one world, and a step for each")
    random, share = np.random.default_rng(seed), steps // len(worlds)
    best = current = candidate = start
    best_score = current_score = -math.inf
    schedule = zip(np.geomspace(*width, rounds), np.geomspace(*temperature, rounds), strict=True)
    for number, (spread, heat) in enumerate(schedule, start=1):
        score = sum(Player(candidate, world, random).play(share) for world in worlds) / (share * len(worlds))
        if score >= current_score or random.random() < math.exp((score - current_score) / heat):
            current, current_score = candidate, score
        if score > best_score:
            best, best_score = candidate, score
        yield Progress(steps, score, best)
        if start.method != 1:  # which has no theta
            # Large weights give plateaus, such as an agent that stands still, on which a walk alone gets lost.
            leap = number % 4 == 0 and number < 0.7 * rounds
            proposal = random.normal(start.theta, _LEAP) if leap else random.normal(current.theta, spread)
            candidate = replace(start, theta=tuple(np.clip(proposal, -MAX_THETA, MAX_THETA)))
    return best
