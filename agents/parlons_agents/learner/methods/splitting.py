"""Finding hidden state: a state is split by a fact of its history where the counts show that this predicts better.

The tree of memories is Hoet and Sabouret's. To grow it from a diary of all steps, and only where a test asks for it,
follows McCallum's "Reinforcement Learning with Selective Perception and Hidden State". The test is a Bayes factor
between "each act does the same whether or not the fact holds" and "some acts do not".

A fact may predict what is seen next, or the reward. Or it may only predict which part of a split state comes next, and
so carry the memory there. Every split would beget more of that second kind, so these must also change an act's worth.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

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
GAP = 16
"""A split that only carries the memory must change an act's worth by the square root of this many standard errors."""
ROUNDS = 12
"""The most splits of one state in one search."""


@dataclass
class _Visits:
    """Each visit of a state in the diary, and the steps that lead from one visit to the next."""

    names: list[str]
    state: Integers
    """By visit, a place in `names`."""
    observation: Integers
    facts: list[str]
    holds: csr_array
    """Visits by facts."""
    origin: Integers
    """By step, like the rest: the visit that it left. It led to the next visit, unless it ended the episode."""
    act: Integers
    ended: NDArray[np.bool_]
    reward: Floats

    def after(self, by_visit: Integers) -> Integers:
        """For each step, 1 more than this number of the visit that it led to, or 0 for an end."""
        return np.where(self.ended, 0, 1 + np.take(by_visit, self.origin + 1, mode="clip"))

    def sums(self, group: Integers, amount: Floats) -> csr_array:
        """For each group of steps and each fact, the sum of the amounts of those steps at which the fact held."""
        some = amount != 0
        shape = group.max() + 1, len(self.state)
        return csr_array((amount[some], (group[some], self.origin[some])), shape) @ self.holds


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
    observations: dict[str, int] = {}
    states: list[tuple[int, int]] = []
    held: list[int] = []
    bounds = [0]
    rows: list[tuple[int, int, bool, float]] = []

    def visit(history: History) -> None:
        state = names.setdefault(history.state, len(names))
        states.append((state, observations.setdefault(history.observation, len(observations))))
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
    state, seen = np.array(states, dtype=np.intp).reshape(-1, 2).T
    return _Visits(list(names), state, seen, list(facts), holds, origin.astype(int), act.astype(int), ended > 0, reward)


def _best_splits(visits: _Visits) -> dict[int, int]:
    """The best fact for each state that has a good enough one."""
    if not len(visits.origin):
        return {}
    state = visits.state[visits.origin]
    pair = _groups(state, visits.act)
    par = (np.bincount(pair, visits.reward) / np.bincount(pair))[pair]
    level = np.where(np.isclose(visits.reward, par), 1, np.where(visits.reward < par, 0, 2))
    after = visits.after(visits.state)
    pairs_to_states = _summing(_parents(pair, state))

    predicting = pairs_to_states @ _evidence(visits, pair, 3 * visits.after(visits.observation) + level)
    matters = _changes_worth(visits, pair, _worth(visits, state, pair, after))
    carrying = pairs_to_states @ _evidence(visits, pair, 3 * after + level).multiply(matters)
    return _strongest(carrying, predicting.nnz) | _strongest(predicting, predicting.nnz)


def _evidence(visits: _Visits, pair: Integers, outcome: Integers) -> csr_array:
    """For each pair of a state and an act, and each fact, the log odds that the fact bears on the outcome."""
    cell = _groups(pair, outcome)
    pair_of_cell = _parents(cell, pair)
    kinds = np.bincount(pair_of_cell)
    cell_counts = visits.sums(cell, (kinds[pair] > 1).astype(float))
    cells_to_pairs = _summing(pair_of_cell)
    of_cells = _log_ratio(cell_counts, np.bincount(cell), np.full(len(pair_of_cell), PRIOR))
    of_pairs = _log_ratio(cells_to_pairs @ cell_counts, np.bincount(pair), PRIOR * kinds.astype(float))
    evidence = cells_to_pairs @ of_cells - of_pairs
    evidence.data = np.logaddexp(0, evidence.data) - math.log(2)  # a fact need not bear on every act
    return evidence


def _worth(visits: _Visits, state: Integers, pair: Integers, after: Integers) -> Floats:
    """Each step's reward, and a rough value of the state that it led to."""
    tries = np.bincount(pair)
    moves = csr_array((0.97 / tries[pair], (pair, after)), (len(tries), len(visits.names) + 1))
    rewards = np.bincount(pair, visits.reward) / tries
    leads_on = np.flatnonzero(np.bincount(pair, (after != state + 1) | (visits.reward > 0)))
    owners = _parents(pair, state)[leads_on] + 1
    values = np.zeros(len(visits.names) + 1)
    for _ in range(60):
        worth = rewards + moves @ values
        values[owners] = -np.inf
        np.maximum.at(values, owners, worth[leads_on])
    return visits.reward + 0.97 * values[after]


def _changes_worth(visits: _Visits, pair: Integers, worth: Floats) -> csr_array:
    """For each pair and each fact, whether the steps with the fact are clearly worth more, or less, than the rest."""
    tries = np.bincount(pair)
    distance = worth - (np.bincount(pair, worth) / tries)[pair]
    variance = np.bincount(pair, distance**2) / tries
    blur = (0.01 * np.ptp(worth)) ** 2 + 1e-18
    varied = (variance > blur)[pair]
    counts = visits.sums(pair, varied.astype(float)).tocoo()
    sums = visits.sums(pair, distance * varied)
    if not counts.nnz:
        return csr_array(counts.shape)
    spread = counts.data * (1 - counts.data / tries[counts.row]) * variance[counts.row]
    clear = sums[counts.row, counts.col] ** 2 > GAP * spread + blur
    return csr_array((clear.astype(float), (counts.row, counts.col)), counts.shape)


def _strongest(evidence: csr_array, tested: int) -> dict[int, int]:
    entries = evidence.tocoo()
    strong = np.flatnonzero(entries.data > math.log(ODDS * max(1, tested, entries.nnz)))
    # Among equals, the fact that was met first comes last, and wins.
    order = strong[np.lexsort((-entries.col[strong], entries.data[strong].round(6)))]
    return dict(zip(entries.row[order].tolist(), entries.col[order].tolist(), strict=True))


def _log_ratio(with_fact: csr_array, totals: Integers, prior: Floats) -> csr_array:
    """Each count's term in the Dirichlet likelihood when it is divided by a fact, less its term when it is whole."""
    from scipy.special import gammaln  # slow to import, and a task without chance never needs it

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
