"""Parlons 0.1.0 wrote the files in released/, and gave the figures below."""

from pathlib import Path

import pytest

from parlons_agents.behaviours import Combined, Player, finish, load, save
from parlons_agents.tiles.recipes import train
from parlons_agents.tiles.runs import Run
from parlons_agents.tiles.scene import Scene
from parlons_agents.tiles.world import BODY, new_world

RELEASED = Path(__file__).with_name("released")


def earned(policy, scene):
    return Player(policy, new_world(scene, seed=1), seed=2).play(50_000)


@pytest.mark.parametrize(
    ("name", "scene", "reward"),
    [("gated", "2+2", 5788), ("gated", Scene(6, 5, size=8), 3464), ("combined", "2+2", 2312), ("flat", "1+1", 926)],
)
def test_a_released_policy_earns_exactly_what_it_did_and_can_be_saved_again(name, scene, reward, tmp_path):
    save(load(RELEASED / f"{name}.npz"), tmp_path / "again.npz")
    assert earned(load(RELEASED / f"{name}.npz"), scene) == reward
    assert earned(load(tmp_path / "again.npz"), scene) == reward


def test_released_behaviours_combine_as_they_did():
    theta = load(RELEASED / "combined.npz").theta
    assert earned(Combined(BODY, load(RELEASED / "behaviours.npz"), 6, theta), "4+3") == 903


@pytest.mark.slow
def test_gated_still_learns_the_released_table():
    policy = finish(train(Run(competing=[["tile", "hole"], ["tile", "tile"]], training_steps=3_000_000)))
    assert policy.table == pytest.approx(load(RELEASED / "gated.npz").table, abs=1e-6)
