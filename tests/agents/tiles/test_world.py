import json
from pathlib import Path
from xml.etree import ElementTree

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from hypothesis import given, settings
from hypothesis import strategies as st

from parlons_agents.tiles.drawing import as_rows, as_svg
from parlons_agents.tiles.env import TileWorldEnv
from parlons_agents.tiles.optimum import optimum
from parlons_agents.tiles.scene import Scene
from parlons_agents.tiles.world import ACTIONS, DIRECTIONS, NEAR, arranged, new_world

WORKED = json.loads(Path(__file__).with_name("worked_cases.json").read_text())


@pytest.mark.parametrize("case", WORKED["moves"])
def test_moves_agree_with_the_worked_cases(case):
    world = arranged(case["agent"], case["tiles"], case["holes"])
    assert world.step(ACTIONS.index(case["action"])) == case["reward"]
    assert list(world.agent) == case["after"]["agent"]
    for kind in ("tiles", "holes"):
        now, expected = set(getattr(world, kind)), set(map(tuple, case["after"][kind]))
        assert now >= expected
        assert len(now - expected) == (case["reward"] == 1)  # the one that reappeared


@pytest.mark.parametrize("case", WORKED["percepts"])
def test_percepts_agree_with_the_worked_cases(case):
    world = arranged((5, 5), [], [(5 + case["dx"], 5 + case["dy"])], size=11)
    assert world.observe() == [DIRECTIONS.index(case["direction"]) + NEAR * case["near"]]


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.integers(4, 8), st.integers(0, 999), st.data())
def test_objects_stay_off_the_border_and_one_to_a_cell_even_on_a_full_grid(size, seed, data):
    room = (size - 2) ** 2 - 1
    tiles = data.draw(st.integers(0, room))
    holes = data.draw(st.sampled_from([room - tiles, (room - tiles) // 3]))
    world = new_world(Scene(tiles, holes, size), seed)
    for action in np.random.default_rng(seed).integers(4, size=150).tolist():
        reward = world.step(action)
        cells = world.tiles + world.holes
        assert len(set(cells)) == tiles + holes
        assert all(0 < value < size - 1 for cell in cells for value in cell)
        assert world.agent not in (cells if reward == 1 else world.tiles)
    assert world.observe() == arranged(world.agent, world.tiles, world.holes, size).observe()


def test_a_filled_hole_and_its_tile_reappear_on_every_free_cell():
    places = set()
    for seed in range(200):
        world = arranged((1, 1), [(2, 1)], [(3, 1)], seed=seed)
        assert world.step(ACTIONS.index("E")) == 1
        places.add((world.tiles[0], world.holes[0]))
    free = {(x, y) for x in range(1, 5) for y in range(1, 5)} - {(2, 1)}
    assert {tile for tile, _ in places} == {hole for _, hole in places} == free


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (lambda: new_world("8+8"), r"8\+8 does not fit a 6x6 grid, which holds 15 objects"),
        (lambda: new_world("2x2"), "written TILES\\+HOLES"),
        (lambda: Scene(1, 1, 1000), "from 3 to 256"),
        (lambda: arranged((0, 0), [(0, 1)], []), "off the border"),
        (lambda: arranged((0, 0), [(1, 1)], [(1, 1)]), "one to a cell"),
        (lambda: arranged((1, 1), [(1, 1)], []), "cannot stand"),
        (lambda: new_world("1+1").step(4), "an action is 0, 1, 2 or 3"),
        (lambda: optimum(Scene(3, 3)), "limits"),
    ],
)
def test_what_cannot_be_says_why(make, complaint):
    with pytest.raises(ValueError, match=complaint):
        make()


@pytest.mark.slow
@pytest.mark.parametrize(("scene", "expected"), [("1+1", 143.2), ("1+2", 171.5), ("2+1", 168.4)])
def test_the_exact_optimum_agrees_with_an_independent_computation(scene, expected):
    assert 1000 * optimum(Scene.parse(scene)) == pytest.approx(expected, abs=0.06)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("settings", [{}, {"scene": "5+3", "size": 9, "render_mode": "ansi"}])
def test_the_gymnasium_environment_passes_check_env(settings):
    check_env(gymnasium.make("parlons/TileWorld-v0", **settings).unwrapped)


def test_the_environment_follows_the_worlds_rules():
    env = TileWorldEnv("2+2")
    first, _ = env.reset(seed=3)
    kept, world = first.copy(), new_world("2+2", 3)
    for action in np.random.default_rng(0).integers(4, size=500):
        observation, reward, *ended, _ = env.step(action)
        assert (reward, list(observation), ended) == (world.step(action), world.observe(), [False, False])
    assert list(first) == list(kept)


def test_the_drawings_show_every_object_and_keep_a_caption_as_text():
    world = arranged((0, 1), [(1, 1)], [(2, 2)], size=4)
    assert as_rows(world) == ("....", "AT..", "..O.", "....")
    assert as_rows(arranged((1, 1), [], [(1, 1)], size=4))[1] == ".@.."
    drawing = ElementTree.fromstring(as_svg(world, [(0, 0)], ["<b>1 & 2"]))
    assert drawing.find("{*}text").text == "<b>1 & 2"
    assert {("24", "72"), ("120", "120")} <= {(each.get("cx"), each.get("cy")) for each in drawing.findall("{*}circle")}
