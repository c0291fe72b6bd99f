"""The methods learn what they should. benchmarks/tiles.py checks `gated` at its full length, on many seeds."""

import os
import statistics

import numpy as np
import pytest

from parlons_agents.behaviours import Player, finish
from parlons_agents.tiles.recipes import learn_basics, measure, perform, train
from parlons_agents.tiles.runs import Run
from parlons_agents.tiles.scene import Scene
from parlons_agents.tiles.world import arranged


@pytest.fixture(scope="module")
def basics():
    return finish(learn_basics(Run()))


@pytest.fixture(scope="module")
def gated():
    return finish(train(Run(method="gated", training_steps=10_000_000)))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "low", "high"),
    [
        ("random", -180, -168),
        (1, -3, 5),
        (2, 15, 28),
        (3, -115, -90),
        (4, 26, 38),
        (5, 32, 45),
        (6, 38, 50),
        ("q-learning", 35, 65),
    ],
)
def test_the_papers_methods_land_near_the_reference_on_2_plus_2(basics, method, low, high):
    outcome = finish(perform(Run(method=method, scenes=["2+2"], rounds=30), basics))
    assert low < outcome.rewards["2+2"] < high


@pytest.mark.slow
def test_theta_is_reused_on_larger_scenes_and_kept_as_it_is_without_rounds(basics):
    tuned = finish(perform(Run(method=6, scenes=["3+2"], training_scenes=["2+2"], rounds=30), basics))
    again = finish(perform(Run(method=6, scenes=["3+2"], theta=tuned.theta, rounds=0), basics))
    assert again == tuned
    assert tuned.rewards["3+2"] > 24


@pytest.mark.slow
def test_a_short_training_of_gated_triples_combination_6_and_carries_over(gated):
    run = Run(evaluation_steps=300_000)
    assert 140 < finish(measure(run, gated, Scene(2, 2))) < 207.3
    assert finish(measure(run, gated, Scene(2, 2, size=8))) > 80
    assert finish(measure(run, gated, Scene(4, 4))) > 60


@pytest.mark.slow
def test_a_short_training_of_remembering_beats_the_full_one_of_gated_and_carries_over():
    run = Run(method="remembering", training_steps=4_000_000, evaluation_steps=100_000)
    policy = finish(train(run))
    assert 128 < finish(measure(run, policy, Scene(1, 1))) < 143.2
    assert 166 < finish(measure(run, policy, Scene(2, 2))) < 207.3
    assert finish(measure(run, policy, Scene(2, 2, size=8))) > 100


@pytest.mark.slow
def test_remembering_learns_the_same_on_any_number_of_cores(monkeypatch):
    def weights(cores):
        monkeypatch.setattr(os, "cpu_count", lambda: cores)
        return finish(train(Run(method="remembering", training_steps=40_000))).weights

    assert all(map(np.array_equal, weights(1), weights(4)))


def steps_to_fill_a_hole(policy, layout):
    def once(seed):
        player = Player(policy, arranged(*layout), seed)
        return next((step for step in range(1, 300) if player.play() == 1), 300)

    return statistics.fmean(map(once, range(20)))


@pytest.mark.slow
@pytest.mark.parametrize(
    "layout",
    [
        pytest.param(((2, 1), [(2, 2)], [(1, 2), (3, 2)]), id="figure 5: a tile between two holes"),
        pytest.param(((3, 2), [(1, 2), (2, 2)], [(1, 1)]), id="figure 6: two tiles against the west border"),
    ],
)
def test_gated_escapes_the_papers_deadlocks_sooner(basics, gated, layout):
    combination = finish(train(Run(method=6, scenes=[str(arranged(*layout).scene)], rounds=30), basics))
    assert steps_to_fill_a_hole(gated, layout) < steps_to_fill_a_hole(combination, layout) / 3


@pytest.mark.parametrize(
    ("design", "complaint"),
    [
        ({"scenes": ["2+2"], "size": 4}, "does not fit a 4x4 grid"),
        ({"scenes": ["50+50"], "size": 20}, "the limit is 100,000"),
        ({"training_scenes": ["20+20"], "training_size": 20}, "Train on smaller scenes"),
        ({"method": "q-learning", "scenes": ["5+5"]}, "flat Q-learning on 10 objects"),
        ({"method": "q-learning", "scenes": ["2+2"], "training_scenes": ["1+1"]}, "plays only the scene"),
        ({"method": 6, "theta": [1, 2, 3]}, "one value for each"),
        ({"additive": [], "competing": []}, "needs a configuration type"),
        ({"method": "remembering", "last_action": False}, "always knows its last action"),
        ({"method": 6, "competing": "auto"}, "is for gated and remembering, not for combination 6"),
        ({"competing": "auto", "additive": [["hole"]]}, "leave `additive` out"),
        ({"competing": "auto", "scenes": ["50+50"], "size": 20}, "the limit is 100,000"),
    ],
)
def test_a_run_that_cannot_be_done_is_refused_before_any_work(design, complaint):
    with pytest.raises(ValueError, match=complaint):
        Run(**design)


@pytest.mark.parametrize("typed", [["1+2", "2+2"], [" 1 + 2", "02+2"], "1+2,2+2", "[1+2, 2+2]"])
def test_scenes_are_read_as_people_type_them(typed):
    assert Run(scenes=typed).scenes == ("1+2", "2+2")
