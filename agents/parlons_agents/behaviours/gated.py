"""`gated`: behaviours whose tables add up as logits.

    logits(a) = sum over behaviours b, and their configurations c, of share(c) * table_b[c, last action, a]

The configurations of a competing behaviour divide a share of 1 by a softmax over learned gates, so the agent
follows the most promising one instead of being torn between them. Those of an additive behaviour each count in
full, as dangers should.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .compiled import kernel
from .crowd import crowd_engine
from .decomposition import ConfigurationType, Pairs, check_types, count_pairs, count_rows, decompose, row_of
from .policy import Engine, Policy, softmax
from .search import Finding
from .worlds import Body, Floats, Ints, require_finite

# The columns of the table. One logit per action follows them.
GATE, VALUE, LOGITS = 0, 1, 2
MAX_GATE = 50.0
_CROWD = 40  # pairs; with fewer, visiting each costs less than finding those that look alike


class PairEngine(NamedTuple):
    pairs: Pairs
    competing: NDArray[np.bool_]  # by behaviour
    table: Floats
    pull: Floats  # exp(gate), by row
    memories: int  # rows per configuration: one per last action, or just one
    rows: Ints  # by pair, at the latest decision
    shares: Floats

    def decide(self, percepts: Ints, last_action: int, odds: Floats) -> None:
        forward(self, percepts, last_action, self.rows, self.shares, odds)


@kernel
def forward(engine: PairEngine, percepts: Ints, last_action: int, rows: Ints, shares: Floats, odds: Floats) -> float:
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
    """The behaviours whose configurations are all heard."""
    competing: Sequence[ConfigurationType]
    """The behaviours whose configurations share one voice."""
    last_action: bool
    """Whether the tables are also indexed by the previous action."""
    table: Floats
    """For each row, its gate, its value and each action's logit."""
    noise: float = 0.0
    findings: Sequence[Finding] = ()
    """What `competing="auto"` found."""

    def __post_init__(self) -> None:
        types = [*self.additive, *self.competing]
        check_types(self.body, types)
        require_finite(self.table, "the weights")
        if self.table.shape != table_shape(self.body, types, self.last_action):
            raise ValueError("the table was not made for these configuration types")
        if not 0 <= self.noise <= 1:
            raise ValueError(f"noise is a chance from 0 to 1, not {self.noise}")

    def engine(self, objects: Sequence[str]) -> Engine:
        self.body.sizes(objects)
        if count_pairs([*self.additive, *self.competing], objects) < _CROWD:
            return self.pair_engine(objects)
        pull = self._pull().reshape(-1, self._memories)
        logits = self.table[:, LOGITS:].reshape(*pull.shape, self.body.actions)
        return crowd_engine(self.body, self.additive, self.competing, pull, logits, objects)

    def pair_engine(self, objects: Sequence[str]) -> PairEngine:
        """The engine that visits every pair. Training needs it, since each pair is owed its part of the gradient."""
        pairs = decompose(self.body, [*self.additive, *self.competing], objects)
        return PairEngine(
            pairs,
            np.array([False] * len(self.additive) + [True] * len(self.competing)),
            self.table,
            self._pull(),
            self._memories,
            np.zeros(len(pairs.first_row), np.int64),
            np.zeros(len(pairs.first_row)),
        )

    @property
    def _memories(self) -> int:
        return self.body.actions if self.last_action else 1

    def _pull(self) -> Floats:
        return np.exp(np.clip(self.table[:, GATE], -MAX_GATE, MAX_GATE))


def table_shape(body: Body, types: Sequence[ConfigurationType], last_action: bool) -> tuple[int, int]:
    rows = sum(count_rows(body, each) for each in types)
    return rows * (body.actions if last_action else 1), LOGITS + body.actions
