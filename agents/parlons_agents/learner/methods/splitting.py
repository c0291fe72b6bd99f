"""Finding hidden state: a state is split by a fact of its history where the counts show that this predicts better.

The tree of memories is Hoet and Sabouret's. To grow it only where a statistical test asks for it, from a diary of all
steps, follows McCallum's "Reinforcement Learning with Selective Perception and Hidden State". The test is a Bayes factor
between "each act does the same whether or not the fact holds" and "some acts do not". What an act does includes the
state that it leads to, so a split spreads backwards to the states that must carry the memory.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.special import gammaln

from .history import History, split_name
from .knowledge import Knowledge

Integers = NDArray[np.intp]
Floats = NDArray[np.float64]

ODDS = 20
"""A split needs these odds in its favour, once they are divided by the number of splits that were tested."""
PRIOR = 0.5
"""The Dirichlet weight of each outcome."""
WINDOW = 100_000
"""The most steps to look at."""
ROUNDS = 12
"""The most splits of one state in one search."""


@dataclass
class _Visits:
    """Each visit of a state in the diary, and the steps that lead from one visit to the next."""

    names: list[str]
    state: Integers
    """By visit, a place in `names`."""
    facts: list[str]
    holds: csr_array
    """Visits by facts."""
    origin: Integers
    """By step, like the rest: the visit that it left. It led to the next visit, unless it ended the episode."""
    act: Integers
    ended: NDArray[np.bool_]
    reward: Floats


def split_states(knowledge: Knowledge) -> None:
    """Add to the memory every split that the diary supports."""
    visits = _read(knowledge)
    for _ in range(ROUNDS):
        splits = _best_splits(visits)
        if not splits:
            break
        for state, fact in splits.items():
            name = visits.names[state]
            knowledge.memory.splits.setdefault(name, []).append(visits.facts[fact])
            if name in knowledge.summaries:  # it cannot be divided
                knowledge.summaries[name].outcomes.clear()
            here = np.flatnonzero(visits.state == state)
            holds = visits.holds[here][:, [fact]].toarray().ravel() > 0
            visits.state[here[holds]] = len(visits.names)
            visits.names.append(split_name(name, visits.facts[fact]))


def _read(knowledge: Knowledge) -> _Visits:
    names: dict[str, int] = {}
    facts: dict[str, int] = {}
    acts: dict[str, int] = {}
    states: list[int] = []
    held: list[int] = []
    bounds = [0]
    rows: list[tuple[int, int, bool, float]] = []

    def visit(history: History) -> None:
        states.append(names.setdefault(history.state, len(names)))
        held.extend([facts.setdefault(fact, len(facts)) for fact in history.facts()])
        bounds.append(len(held))

    for observation, steps in knowledge.diary.read(last=WINDOW):
        history = History(observation, knowledge.memory)
        visit(history)
        for step in steps:
            if step.informative:
                rows.append((len(states) - 1, acts.setdefault(step.act, len(acts)), step.ended, step.reward))
            if not step.ended:
                history.add(step)
                visit(history)
    origin, act, ended, reward = np.array(rows, dtype=float).reshape(-1, 4).T
    holds = csr_array((np.ones(len(held)), held, bounds), shape=(len(states), len(facts) + 1))
    return _Visits(
        list(names), np.array(states), list(facts), holds, origin.astype(int), act.astype(int), ended > 0, reward
    )


def _best_splits(visits: _Visits) -> dict[int, int]:
    """The best fact for each state that has a good enough one."""
    if not len(visits.origin):
        return {}
    # A pair is a state and an act. A cell is one of its outcomes: a next state, and a reward below, at or above par.
    state = visits.state[visits.origin]
    pair = _groups(state, visits.act)
    par = np.bincount(pair, visits.reward) / np.bincount(pair)
    level = np.sign(visits.reward - par[pair]).astype(int) * ~np.isclose(visits.reward, par[pair])
    after = np.where(visits.ended, -1, np.take(visits.state, visits.origin + 1, mode="clip"))
    cell = _groups(pair, 3 * (after + 1) + level + 1)
    pair_of_cell = _parents(cell, pair)
    kinds = np.bincount(pair_of_cell)
    varied = kinds[pair] > 1
    if not varied.any():
        return {}

    shape = len(pair_of_cell), len(visits.state)
    cell_counts = csr_array((np.ones(varied.sum()), (cell[varied], visits.origin[varied])), shape) @ visits.holds
    cells_to_pairs = _summing(pair_of_cell)
    of_cells = _log_ratio(cell_counts, np.bincount(cell), np.full(len(pair_of_cell), PRIOR))
    of_pairs = _log_ratio(cells_to_pairs @ cell_counts, np.bincount(pair), PRIOR * kinds)
    by_pair = cells_to_pairs @ of_cells - of_pairs
    by_pair.data = np.logaddexp(0, by_pair.data) - math.log(2)  # even odds that the fact bears on this act
    evidence = (_summing(_parents(pair, state)) @ by_pair).tocoo()

    strong = np.flatnonzero(evidence.data > math.log(ODDS * max(1, evidence.nnz)))
    # Among equals, the fact that was met first comes last, and wins.
    order = strong[np.lexsort((-evidence.col[strong], evidence.data[strong].round(6)))]
    return dict(zip(evidence.row[order].tolist(), evidence.col[order].tolist(), strict=True))


def _log_ratio(with_fact: csr_array, totals: Integers, prior: Floats) -> csr_array:
    """Each count's term in the Dirichlet likelihood when it is divided by a fact, less its term when it is whole."""
    entries = with_fact.tocoo()
    total = totals[entries.row]
    weight = prior[entries.row]
    divided = gammaln(entries.data + weight) + gammaln(total - entries.data + weight)
    whole = gammaln(total + weight) + gammaln(weight)
    return csr_array((divided - whole, (entries.row, entries.col)), with_fact.shape)


def _groups(first: Integers, second: Integers) -> Integers:
    """A number for each distinct combination."""
    return np.unique(first * (second.max() + 1) + second, return_inverse=True)[1]


def _parents(group: Integers, parent: Integers) -> Integers:
    """The parent of each group, given the group and the parent of each step."""
    parents = np.zeros(group.max() + 1, dtype=np.intp)
    parents[group] = parent
    return parents


def _summing(parents: Integers) -> csr_array:
    """The matrix that adds up the rows of each parent."""
    return csr_array((np.ones(len(parents)), (parents, np.arange(len(parents)))))
