"""The table as arrays: what each act is expected to do, and how far off that may be.

An act's outcomes in a state have a Dirichlet-process posterior. The outcomes seen share it by their counts, and a part
that shrinks with the tries stays for those not seen. How large that part is depends on the act's record everywhere: one
that has proved reliable in many states is expected to be reliable in the next.
"""

import numpy as np
from scipy.sparse import csr_array

from .solving import Floats, Process
from .steps import WAIT
from .table import END, Table

STOP = ""
"""The act of each state's first row."""

MISSED = 5
"""An outcome that was expected this many times stays unseen less than one time in 100."""
RELIABLE = 0.05
"""An act earns trust once it varies in less than this share of the states where it was repeated."""
LEAK = 1e-12
"""Keeps the value of a loop finite."""


def unseen_after(tries: Floats) -> Floats:
    """The greatest chance that an outcome can plausibly have, if it has not come in that many tries."""
    return 1 - np.exp(-MISSED / tries)


class Posterior:
    """Each array has an entry for each row: an act in a state, tried or not."""

    def __init__(self, table: Table, discount: float) -> None:
        self.names = list(table.states)
        self.places = {name: place for place, name in enumerate(self.names)}
        self.acts: list[str] = []
        places = {**self.places, END: len(self.names)}
        first: list[int] = []
        records: list[tuple[int, int, bool, bool, float, int]] = []
        outcomes: list[tuple[int, int, int, int, float, float]] = []
        for state in table.states.values():
            first.append(len(self.acts))
            habits = table.offers[state.observation].habits
            for act in (STOP, *state.acts, *table.untried(state)):
                if record := state.acts.get(act):
                    like_it = habits[act].tries if habits[act].steady else record.tries
                    records.append((record.tries, like_it, record.varies, record.free, record.ticks, record.silences))
                    for name, seen in record.outcomes.items():
                        row = len(self.acts)
                        outcomes.append((row, places[name], seen.count, seen.decisions, seen.reward, seen.scatter))
                else:
                    records.append((0, 0, False, False, 0, 0))
                self.acts.append(act)

        self.tries, like_it, varies, free, ticks, silences = np.array(records, dtype=float).T
        rows, targets, counts, decisions, rewards, scatter = np.array(outcomes, dtype=float).reshape(-1, 6).T
        self._rows = rows.astype(int)
        self._targets = targets.astype(int)
        self._chances = counts / self.tries[self._rows]
        self._discounts = (1 - LEAK) * (1 - (1 - discount) * decisions / counts)
        self._rewards = rewards
        self._scatter = scatter
        self._kinds = np.unique(self.acts, return_inverse=True)[1]

        onward = self._targets < len(self.names)
        weights = (self._chances * self._discounts)[onward]
        moves = csr_array((weights, (self._rows[onward], self._targets[onward])), (len(self.acts), len(self.names)))
        self._bounds = [*first, len(self.acts)]
        owner = np.repeat(np.arange(len(first)), np.diff(self._bounds))
        self.process = Process(owner, np.array(first), moves)
        self.starts = np.array([table.starts[name] for name in self.names]) / table.starts.total()
        self.rewards = self._by_row(self._chances * rewards)
        self.ends = self._by_row(self._chances * ~onward) > 0
        self.leaves = self._by_row(self._chances * (self._targets != owner[self._rows])) > 0
        self.decides = self._by_row(decisions) > 0
        self.tried = self.tries > 0
        self.untried = ~self.tried
        self.untried[first] = False
        self.varies = varies > 0
        self.unseen = self._unseen(varies, like_it)
        """The most chance that an outcome not yet seen can plausibly have."""
        self.effort = self._effort(free, ticks, silences)
        """1 for a message, and less than 1 for the time taken."""

    def rows(self, state: int) -> range:
        return range(self._bounds[state], self._bounds[state + 1])

    def variance(self, values: Floats) -> Floats:
        """The variance of one try's worth. With few tries it leans on the same act in other states."""
        worth = self._rewards + self._discounts * np.append(values, 0)[self._targets]
        distance = worth - self._by_row(self._chances * worth)[self._rows]
        scatter = self.tries * self._by_row(self._chances * distance**2) + self._by_row(self._scatter)
        freedom = np.maximum(0, self.tries - 1)
        usual = self._by_act(scatter / np.maximum(1, freedom)) / np.maximum(1, self._by_act(np.minimum(1, freedom)))
        return np.asarray((scatter + usual) / (freedom + 1))

    def _unseen(self, varies: Floats, like_it: Floats) -> Floats:
        """`like_it` adds the tries in other states with the same observation, if the act always did the same there."""
        tries = np.maximum(1, like_it)
        tested = np.maximum(varies, 1 - 1 / np.maximum(1, self.tries))
        share_that_vary = (self._by_act(varies) + 0.5) / (self._by_act(tested) + 1)
        suspicion = np.maximum(varies, np.minimum(1, share_that_vary / RELIABLE))
        waits = np.array(self.acts) == WAIT
        if not self.decides[waits].any():
            tries[waits] = max(1, self.tries[waits].sum())  # the world has stood still wherever it was left alone
        return np.asarray(suspicion * unseen_after(tries))

    def _effort(self, free: Floats, ticks: Floats, silences: Floats) -> Floats:
        shown = self.tries - silences
        duration = 1 + ticks / np.maximum(1, shown)
        typical = 1 + ticks.sum() / max(1, shown.sum())
        return np.asarray(1 - free + duration / (duration + typical))

    def _by_row(self, by_outcome: Floats) -> Floats:
        return np.bincount(self._rows, by_outcome, len(self.acts)).astype(float)

    def _by_act(self, by_row: Floats) -> Floats:
        """For each row, the sum over all the rows of its act."""
        return np.bincount(self._kinds, by_row)[self._kinds].astype(float)
