"""The interval, against the binomial law and against draws."""

from random import Random

import pytest

from parlons_agents.learner.methods.estimate import estimate
from parlons_agents.learner.methods.objective import Objective, Tally

WIN_OR_NOT = Objective(greatest=1, ceiling=1)


def ended(objective, returns):
    return [Tally(objective, total, weight=0) for total in returns]


def test_for_wins_and_losses_it_is_the_interval_of_clopper_and_pearson():
    worth = estimate(ended(WIN_OR_NOT, [1] * 7 + [0] * 3), least=0, greatest=1)
    assert (worth.low, worth.high) == pytest.approx((0.3475, 0.9333), abs=1e-4)


def test_a_loss_that_has_never_come_still_lowers_the_interval():
    worth = estimate(ended(Objective(least=-1000, greatest=100, ceiling=100), [100] * 20), least=-1000, greatest=100)
    assert worth.low == pytest.approx(100 - 1100 * (1 - 0.025 ** (1 / 20)))
    assert worth.expected < 100
    assert worth.rarest == pytest.approx(0.139, abs=1e-3)


def test_a_cut_episode_may_have_been_won_but_counts_as_lost():
    game = Objective(least=-1, greatest=1, ceiling=1)
    worth = estimate(ended(game, [1] * 500) + [Tally(game)] * 500, least=-1, greatest=1)
    assert worth.expected == pytest.approx(0)
    assert worth.high == 1


def test_it_holds_the_mean_of_a_lopsided_law_19_times_in_20():
    random = Random(0)
    gamble = Objective(least=-1000, greatest=100, ceiling=100)
    samples = (random.choices([100, 80, -1000], [0.5, 0.48, 0.02], k=40) for _ in range(400))
    intervals = [estimate(ended(gamble, sample), least=-1000, greatest=100) for sample in samples]
    assert sum(worth.low <= 68.4 <= worth.high for worth in intervals) >= 380
