"""What a policy is worth, judged from episodes that followed it. It assumes nothing of the world, not even a state.

The interval is Gaffke's, as studied by Learned-Miller and Thomas in "A New Confidence Interval for the Mean of a
Bounded Random Variable": the posterior of the mean, after one imagined episode is added to the real ones. That episode
is the worst there could be for the lower end, and the best for the upper end. It stands for what has yet to be seen.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .objective import Tally

TAIL = 0.025


@dataclass(frozen=True)
class Estimate:
    expected: float
    low: float
    high: float
    rarest: float
    """An outcome with a greater chance than this, in each episode, would have shown 19 times in 20."""


def estimate(episodes: Sequence[Tally], least: float, greatest: float) -> Estimate:
    """`least` and `greatest` are the extremes of one step's reward, as far as they are known."""
    objective = episodes[0].objective
    scores = np.array([episode.score for episode in episodes])
    unfinished = np.array([episode.unfinished for episode in episodes])
    if objective.continuing:
        decisions = np.array([episode.decisions for episode in episodes])
        scores = np.where(decisions, scores, least)  # a stretch with no decision is one of stalling
        least /= max(1, decisions.max())
        greatest /= max(1, decisions.max())
    worst = min(0, scores.min()) + least
    best = max(0, scores.max()) + greatest
    if objective.ceiling is not None:
        best = max(objective.ceiling, scores.max())

    # What a cut left unplayed counts as lost, except in the upper end. So to stall never looks good.
    if_lost = scores + unfinished * worst
    if_won = np.minimum(best, scores + unfinished * (best - np.minimum(0, scores)))
    return Estimate(
        expected=float((if_lost.sum() + (worst + best) / 2) / (len(scores) + 1)),
        low=_quantile_of_mean(np.append(if_lost, worst), TAIL),
        high=_quantile_of_mean(np.append(if_won, best), 1 - TAIL),
        rarest=1 - (2 * TAIL) ** (1 / len(scores)),
    )


def _quantile_of_mean(values: NDArray[np.float64], share: float) -> float:
    """Under flat Dirichlet weights, through the beta law with the same two moments. It is exact for two values."""
    span = np.ptp(values)
    if span == 0:
        return float(values[0])
    scaled = (values - values.min()) / span
    mean = scaled.mean()
    variance = scaled.var() / (len(values) + 1)
    strength = mean * (1 - mean) / variance - 1
    return float(values.min() + span * beta_quantile(mean * strength, (1 - mean) * strength, share))


def beta_quantile(a: float, b: float, share: float) -> float:
    """For `a` and `b` of at least 1, by summing the density. SciPy's takes a tenth of a short run to import."""
    mean = a / (a + b)
    reach = 20 * np.sqrt(mean * (1 - mean) / (a + b + 1))
    edges = np.linspace(max(0, mean - reach), min(1, mean + reach), 8000)
    middles = (edges[:-1] + edges[1:]) / 2
    logs = (a - 1) * np.log(middles) + (b - 1) * np.log1p(-middles)
    below = np.append(0, np.exp(logs - logs.max()).cumsum())
    return float(np.interp(share * below[-1], below, edges))
