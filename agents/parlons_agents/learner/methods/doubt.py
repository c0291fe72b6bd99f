"""What could still matter, and the way there.

An act's doubt is how far it might beat the plan: its worth at the top of its posterior, less the value of its state.
A state's doubt is the most that one such surprise could gain from there on, after the price of the detour to it. That
is the value of a second decision process, whose best policy explores. Where the starts hold no doubt, all is settled.

A surprise has two sources. The chances of the outcomes seen may be off, which counts until no world drawn from the
posterior has a plan that is much better. And an outcome may not have been seen at all.
"""

import math
from dataclasses import dataclass

import numpy as np

from .plan import ERRORS, Plan
from .posterior import MISSED, STOP
from .solving import Floats
from .table import END, State

DRAWS = 20
"""How many worlds are drawn from the posterior."""
FAIR_CHANCE = 0.08
"""A request that has never done anything is written off once it can hardly work this often."""
OFTEN = 0.25
"""In a continuing task, the share of the decisions that a better plan may make in any one state."""
WINDFALL = 100
"""Where the task does not bound its amounts, one not yet seen may be this many times the largest so far."""
WINDFALL_STEPS = 8000
WINDFALL_TRIES = 100
"""The search for a windfall ends after about those steps, shared among all acts, and at least these tries of each."""
BOLD_SHARE = 0.3
"""How often it looks for a windfall while nearer doubts remain."""


@dataclass(frozen=True)
class _Outlook:
    discount: float
    bold: bool


class Doubt:
    def __init__(self, plan: Plan, tolerance: float, random: np.random.Generator) -> None:
        self.plan = plan
        posterior = plan.posterior
        owner = posterior.process.owner
        self.margin = tolerance * plan.scale()
        """A loss that does not matter."""
        self._visits = plan.visits()
        self.length = float(self._visits.sum())
        """How many steps the plan takes."""
        # The surprises of an episode's steps are independent, so they add up as their squares do.
        self._bar = self.margin / max(2, math.sqrt(min(self.length, 1e4)))
        self._repeats = np.maximum(OFTEN if plan.objective.continuing else 1, self._visits[owner] * posterior.decides)
        """How often a surprise would pay: in an episode, or in a continuing task for each decision."""
        self._gaps = np.where(posterior.untried, 0, plan.values[owner] - plan.worth)
        enough_tries = max(WINDFALL_TRIES, WINDFALL_STEPS / max(1, posterior.decides.sum()))
        self._may_hide_a_windfall = (posterior.decides | posterior.untried) & (posterior.unseen > MISSED / enough_tries)
        near = 1 - 1 / (20 + 2 * min(self.length, len(posterior.names)))

        chances_matter = self._do_chances_matter(near, random)
        self._error = ERRORS * plan.error * chances_matter

        # What is near and likely comes first. Only when that is settled does it look further.
        outlooks = [_Outlook(near, bold=False), _Outlook(1, bold=False)]
        if plan.objective.open_amounts:
            outlooks.insert(0 if random.random() < BOLD_SHARE else 1, _Outlook(near, bold=True))
        for outlook in outlooks:
            self._solve(outlook)
            if self.at_start > self._bar:
                break
        self.leads_on = self.at_start > self._bar
        self.settled = not self.leads_on and not chances_matter

    def _do_chances_matter(self, discount: float, random: np.random.Generator) -> bool:
        plan = self.plan
        for draw in range(DRAWS):
            luck = plan.posterior.varies * plan.error * random.standard_normal(len(plan.error))
            is_new = draw == 0 or luck.any()  # where no act varies, every draw is the same world
            if is_new and self._regret_in_a_draw(discount, luck) > self.margin / 2:
                return True
        return False

    def _regret_in_a_draw(self, discount: float, luck: Floats) -> float:
        """What the plan loses in a world drawn from the posterior, to the first order in its errors."""
        plan = self.plan
        process = plan.posterior.process.discounted(discount)
        rewards = np.where(plan.posterior.untried, -np.inf, luck - self._gaps - plan.haste)
        _, best = process.improve(plan.policy, rewards, 1e-3 * self._bar)
        regret = float(plan.posterior.starts @ (best - process.evaluate(plan.policy, rewards)))
        if plan.objective.ceiling is not None:
            regret = min(regret, plan.objective.ceiling - plan.value)
        return regret * (1 - discount) if plan.objective.continuing else regret

    def _solve(self, outlook: _Outlook) -> None:
        plan = self.plan
        posterior = plan.posterior
        process = posterior.process.discounted(outlook.discount)
        values = plan.values[process.owner]
        self._room = np.maximum(0, self._best_unseen(outlook) - values + self._gaps)
        """How much better than its worth each row could turn out."""
        self._room[process.first] = 0
        # A request that changes nothing can be repeated until it works, so any fair chance is as good as certainty.
        may_yet_work = posterior.decides & ~posterior.leaves & (posterior.unseen > FAIR_CHANCE)
        self._windfall = np.where(may_yet_work, 1, posterior.unseen) * self._room
        width = np.where(posterior.untried, self._room, np.minimum(self._room, self._error + self._windfall))
        self._by_row = width - self._gaps

        weighed = self._by_row * self._repeats
        if outlook.bold:
            weighed = np.where(self._may_hide_a_windfall, weighed, 0)
        if plan.objective.ceiling is not None:
            weighed = np.minimum(weighed, plan.objective.ceiling - values)
        # A windfall may have any size, so no detour is too dear for it.
        self._prices = plan.haste + (0 if outlook.bold else self._gaps)
        rewards = np.where(posterior.untried, -np.inf, -self._prices)
        rewards[process.first] = process.greatest(np.where(weighed > self._bar, weighed, 0))
        _, self._values = process.improve(process.towards(rewards > self._bar), rewards, 1e-3 * self._bar)
        self._discount = outlook.discount
        self.at_start = float(posterior.starts @ self._values)

    def _best_unseen(self, outlook: _Outlook) -> Floats | float:
        """What an outcome not yet seen could be worth: the ceiling, or else a large reward and the best state."""
        plan = self.plan
        if plan.objective.ceiling is not None:
            return plan.objective.ceiling
        best_state = float(plan.values.max())
        if plan.objective.has_end:
            best_state = max(0, best_state)
        return best_state + plan.size * (np.where(self._may_hide_a_windfall, WINDFALL, 1.0) if outlook.bold else 1)

    # For the result

    def in_state(self, name: str) -> float | None:
        """How far the most doubtful act here might beat the plan. None if one that could matter is untried."""
        posterior = self.plan.posterior
        rows = posterior.rows(posterior.places[name])
        if any(posterior.untried[row] and self._by_row[row] > self._bar for row in rows):
            return None
        doubt = float(self._by_row[rows].max())
        return doubt if doubt > self._bar else 0.0

    def rarest(self) -> float:
        """How likely a better outcome may be and still have been missed, in a typical state of the plan."""
        posterior = self.plan.posterior
        could_matter = self._room - self._gaps > self._bar
        if not self.plan.objective.open_amounts:  # an act that is clearly behind could not catch up by a rare outcome
            could_matter &= self._gaps <= self._bar
        chances = posterior.process.greatest(posterior.unseen * could_matter)
        return float(chances @ self._visits / self._visits.sum())

    # For exploring

    def best_act(self, name: str, state: State, barred: set[tuple[str, str]]) -> tuple[str | None, float]:
        """The act that leads to the most doubt, and that doubt. It allows for the tries made since it was solved."""
        posterior = self.plan.posterior
        place = posterior.places.get(name)
        if place is None:
            return None, 0.0
        best_act = None
        most = 0.0
        for row in posterior.rows(place):
            act = posterior.acts[row]
            if act != STOP and (name, act) not in barred:
                doubt = max(self._here(row, state), self._beyond(row, name, state))
                if doubt > most:
                    best_act = act
                    most = doubt
        self._values[place] = most
        return best_act, most

    def _here(self, row: int, state: State) -> float:
        posterior = self.plan.posterior
        record = state.acts.get(posterior.acts[row])
        if record is None:
            doubt = self._room.item(row)
        else:
            tries = max(1, posterior.tries.item(row))
            width = self._error.item(row) * math.sqrt(tries / record.tries)
            width += self._windfall.item(row) * math.expm1(-MISSED / record.tries) / math.expm1(-MISSED / tries)
            doubt = min(width, self._room.item(row)) - self._gaps.item(row)
        doubt *= self._repeats.item(row)
        return float(doubt) if doubt > self._bar else 0.0

    def _beyond(self, row: int, name: str, state: State) -> float:
        posterior = self.plan.posterior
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
        gain = self._discount * onward - record.tries * self._prices.item(row)
        return float(gain / (record.tries - self._discount * staying))
