"""The best plan by the counts so far, and what it is worth."""

import numpy as np
from scipy.sparse import csr_array

from .objective import Objective
from .posterior import STOP, Posterior
from .solving import Floats, Integers, accumulate
from .table import Table

HASTE = 1e-6
"""The cost of a message, as a share of the largest reward. It only breaks ties, and makes an endless loop a loss."""
CONTINUING = 1 - 1e-4
"""So close to 1 that the best discounted plan also has the best reward per decision."""
UNTIL_CUT = 1 - 1e-3
ERRORS = 2.5
"""The top of a posterior is this many standard errors above its mean."""
BAD_TRY = 2
"""In standard deviations."""
AIMLESS = 0.99
"""Random acts, which the plan is compared with, get about 100 steps to earn something."""


class Plan:
    def __init__(self, table: Table, objective: Objective) -> None:
        self.objective = objective
        self.least = min(table.least, objective.least)
        self.greatest = max(table.greatest, objective.greatest)
        self.size = max(self.greatest, -self.least) or 1.0
        """The largest reward or cost."""
        self._given_up = 0.0
        """The worth of a state for which a plan has no act."""
        self._precision = 1e-3 * HASTE * self.size
        self._discount = objective.discount
        if objective.lasts_until_cut:
            self._discount = CONTINUING if objective.continuing else UNTIL_CUT
        self._unit = 1 - CONTINUING if objective.continuing else 1.0
        self.posterior = posterior = Posterior(table, self._discount)
        self.haste = HASTE * self.size * posterior.effort
        self._rewards = np.where(posterior.untried, -np.inf, posterior.rewards - self.haste)
        policy, values = self._solve()
        self.deviation = np.sqrt(posterior.variance(values))
        """Of the worth of one try of each row."""
        self.error = self.deviation / np.sqrt(np.maximum(1, posterior.tries))
        """The standard error of each row's worth."""
        ceiling = objective.ceiling
        self.flawless = ceiling is not None and self._from_the_start(values) > ceiling - 1e-3 * self.size
        """It has always earned all that there is. If that was luck, its trial will soon show it."""
        if not self.flawless:
            # The best of many acts is often a lucky one. So each gets one more, imagined try that goes badly.
            self._rewards -= BAD_TRY * self.deviation * posterior.tried / (posterior.tries + 1)
            policy, values = posterior.process.improve(policy, self._rewards, self._precision)
        self.policy = policy
        self.values = values
        self.worth = self._rewards + posterior.process.moves @ self.values
        """Of each row, if the plan takes over after it."""
        self.value = self._from_the_start(self.values)
        lost = objective.has_goal and not table.rewarded  # with no goal met, there is nothing to follow
        chosen = zip(posterior.names, (posterior.acts[row] for row in self.policy), strict=True)
        self.acts = {} if lost else {name: act for name, act in chosen if act != STOP}

    def _solve(self) -> tuple[Integers, Floats]:
        """The plan may give up only where no way on is known, and that is worth less than any way on."""
        process = self.posterior.process
        rewards = self._rewards
        precision = self._precision
        if self.objective.may_stop:
            rewards[process.first] = 0
            return process.improve(process.towards(rewards > 0), rewards, precision)

        policy = process.towards(self.posterior.ends if self._discount == 1 else self.posterior.decides)
        stuck = process.first[policy == process.first]
        rewards[process.first] = -np.inf
        if len(stuck):
            # First shun those states at any price, to see how bad the other ways can be.
            rewards[stuck] = -1e4 * self.size / self._unit
            policy, _ = process.improve(policy, rewards, precision)
            rewards[stuck] = 0
            rewards[stuck] = min(0, process.evaluate(policy, rewards).min()) + self.least
        policy, values = process.improve(policy, rewards, precision)
        self._given_up = min(0, values.min()) + self.least
        return policy, values

    def value_of(self, acts: dict[str, str]) -> float:
        """What another plan is worth by these counts."""
        posterior = self.posterior
        first = posterior.process.first
        policy = first.copy()
        for row, (state, act) in enumerate(zip(posterior.process.owner.tolist(), posterior.acts, strict=True)):
            if acts.get(posterior.names[state]) == act and not posterior.untried[row]:
                policy[state] = row
        return self._from_the_start(posterior.process.evaluate(policy, self._with_stops()))

    def visits(self) -> Floats:
        """How often the plan passes through each state in an episode, or in a continuing task for each decision."""
        moves = self.posterior.process.moves[self.policy]
        return self._unit * accumulate(moves.T.tocsr(), self.posterior.starts)

    def scale(self) -> float:
        """What there is to gain, which a tolerance is a share of: how far the plan is ahead of random decisions."""
        if not self.acts:
            return self.size
        posterior = self.posterior
        process = posterior.process
        chosen = posterior.decides.copy()
        chosen[process.first] = ~np.logical_or.reduceat(chosen, process.first)
        rows = np.flatnonzero(chosen)
        owners = process.owner[rows]
        mixing = csr_array((1 / np.bincount(owners)[owners], (owners, rows)), process.moves.shape[::-1])
        moves = mixing @ process.moves * (1 if self.objective.continuing else AIMLESS)
        # A rival's bad luck must not pass for a lead, which would let training stop before the luck evens out.
        luck = posterior.tried * np.minimum(ERRORS * self.error, self.values[process.owner] - self.worth)
        lead = self.value - self._from_the_start(accumulate(moves, mixing @ (self._with_stops() + luck)))
        # Random decisions may be disastrous, or as good as any. Neither says what is worth gaining.
        return max(min(lead, max(abs(self.value), self.greatest)), 0.1 * abs(self.value), 1e-3 * self.size)

    def _with_stops(self) -> Floats:
        return np.where(np.isinf(self._rewards), self._given_up, self._rewards)

    def _from_the_start(self, values: Floats) -> float:
        return self._unit * float(self.posterior.starts @ values)
