"""What could still matter, and the way there.

An act's doubt is how far it might beat the plan: its worth at the top of its posterior, less the value of its state.
A state's doubt is the most that one such surprise could gain from there on, after the price of the detour to it. That
is the value of a second decision process, whose best policy explores. Where the starts hold no doubt, training is done.
"""

import math

import numpy as np

from .plan import Plan
from .posterior import STOP
from .solving import Floats
from .table import END, State

ERRORS = 2.5
"""The top of a posterior is this many standard errors above its mean."""
WINDFALL = 100
"""Where the task does not bound its amounts, one not yet seen may be this many times the largest so far."""


class Doubt:
    def __init__(self, plan: Plan, tolerance: float) -> None:
        self._plan = plan
        posterior = plan.posterior
        self.margin = tolerance * plan.scale()
        """A loss that does not matter."""
        visits = plan.visits()
        length = float(visits.sum())
        # The errors of an episode's steps are independent, so they add up as their squares do.
        self._bar = self.margin / max(2, math.sqrt(min(length, 1e4)))
        self._repeats = np.maximum(1, visits)[posterior.process.owner]
        self._gaps = np.where(posterior.untried, 0, plan.values[posterior.process.owner] - plan.worth)
        self.deviation = np.sqrt(posterior.variance(plan.values))
        """Of one try of each row."""
        self._error = ERRORS * self.deviation / np.sqrt(np.maximum(1, posterior.tries))

        # What is near and likely comes first. Only when that is settled does it look further.
        near = 1 - 1 / (20 + 2 * min(length, len(visits)))
        windfall = WINDFALL if plan.objective.open_amounts else 1
        for self._discount, boldness in dict.fromkeys([(near, 1), (near, windfall), (1, windfall)]):
            self._values = self._solve(boldness)
            self.at_start = float(posterior.starts @ self._values)
            if not self.settled:
                break

    @property
    def settled(self) -> bool:
        return self.at_start <= self._bar

    def _solve(self, boldness: float) -> Floats:
        plan = self._plan
        posterior = plan.posterior
        process = posterior.process.discounted(self._discount)
        ceiling = plan.objective.ceiling
        best = plan.values.max() + boldness * plan.size if ceiling is None else ceiling
        if ceiling is None and not plan.objective.continuing:
            best = max(best, boldness * plan.size)
        worth = plan.values[process.owner] - self._gaps
        worth[process.first] = best
        self._room = np.maximum(0, best - worth)
        self._windfall = posterior.unseen * self._room
        width = np.where(posterior.untried, self._room, np.minimum(self._room, self._error + self._windfall))
        self._by_row = width - self._gaps
        self._by_row[process.first] = 0

        weighed = self._by_row * self._repeats
        if ceiling is not None:
            weighed = np.minimum(weighed, ceiling - plan.values[process.owner])
        rewards = np.where(posterior.untried, -np.inf, -self._gaps - plan.haste)
        rewards[process.first] = process.greatest(np.where(weighed > self._bar, weighed, 0))
        _, values = process.improve(process.towards(rewards > self._bar), rewards, 1e-3 * self._bar)
        return values

    def in_state(self, name: str) -> float | None:
        """How far the most doubtful act here might beat the plan. None if one that could matter is untried."""
        posterior = self._plan.posterior
        rows = posterior.rows(posterior.places[name])
        if any(posterior.untried[row] and self._by_row[row] > self._bar for row in rows):
            return None
        doubt = float(self._by_row[rows].max())
        return doubt if doubt > 1e-3 * self._plan.size else 0.0

    def best_act(self, name: str, state: State, barred: set[tuple[str, str]]) -> tuple[str | None, float]:
        """The act that leads to the most doubt, and that doubt. It allows for the tries made since it was solved."""
        posterior = self._plan.posterior
        place = posterior.places.get(name)
        if place is None:
            return None, 0.0
        best_act, most = None, 0.0
        for row in posterior.rows(place):
            act = posterior.acts[row]
            if act != STOP and (name, act) not in barred:
                doubt = max(self._here(row, state), self._beyond(row, name, state))
                if doubt > most:
                    best_act, most = act, doubt
        self._values[place] = most
        return best_act, most

    def _here(self, row: int, state: State) -> float:
        posterior = self._plan.posterior
        record = state.acts.get(posterior.acts[row])
        if record is None:
            doubt = self._room.item(row)
        else:
            then = posterior.tries.item(row) / record.tries
            width = self._error.item(row) * math.sqrt(then) + self._windfall.item(row) * then
            doubt = min(width, self._room.item(row)) - self._gaps.item(row)
        doubt *= self._repeats.item(row)
        return float(doubt) if doubt > self._bar else 0.0

    def _beyond(self, row: int, name: str, state: State) -> float:
        posterior = self._plan.posterior
        record = state.acts.get(posterior.acts[row])
        if record is None:
            return 0.0
        onward = 0.0
        staying = 0
        for outcome, seen in record.outcomes.items():
            if outcome == name:
                staying = seen.count
            elif outcome != END and outcome in posterior.places:
                onward += seen.count * self._values.item(posterior.places[outcome])
        if staying == record.tries:
            return 0.0
        # An act that may stay where it is gets repeated until it leaves: a geometric series.
        gain = self._discount * onward - record.tries * (self._gaps.item(row) + self._plan.haste.item(row))
        return float(gain / (record.tries - self._discount * staying))
