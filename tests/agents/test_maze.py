from random import Random
from xml.etree import ElementTree

import pytest

import parlons
from parlons import Refused, ScenarioError
from parlons.testing import Simulation
from parlons_agents.maze import Grid, Robot

MAP = "S..O/.#../O..T"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("S../.T", "ragged: row 2 has 2 cells"),
        (".../..T", "no start"),
        ("S.S/..T", "2 starts"),
        ("S../...", "no treasure"),
        ("S.#/.O./#.T", "cannot be solved"),
        ("S.0/..T", "row 1 of the map holds '0'"),
        (" ", "empty"),
        ("S" + "." * 300 + "T", "at most 200"),
    ],
)
def test_a_wrong_map_is_refused_with_its_cause(text, cause):
    with pytest.raises(ScenarioError, match=cause):
        parlons.run("maze", set={"robot.map": text})


@pytest.mark.parametrize(
    "text", ["\n    S..O\r\n    .#..\r\n    O..T\r\n  ", "s..o/.#../o..t/", "S . . O / . # . . / O . . T"]
)
def test_a_map_may_be_indented_spaced_or_in_lower_case(text):
    assert Grid.parse(text) == Grid.parse(MAP)


@pytest.mark.parametrize("size", [2, 5, 30])
def test_a_drawn_maze_is_solvable_from_corner_to_corner_with_a_quarter_of_holes(size):
    grid = Grid.draw(size, Random(size))
    assert Grid.parse("/".join(grid.rows)) == grid
    assert (grid[0, 0], grid[size - 1, size - 1]) == ("S", "T")
    assert "".join(grid.rows).count("O") == size * size // 4


@pytest.fixture
def maze():
    with Simulation({"robot": Robot(map=MAP)}) as simulation:
        yield simulation


def move(maze, *directions):
    for direction in directions:
        maze.delegate("robot", "move", {"direction": direction})


def position(maze):
    return maze["robot"].x, maze["robot"].y


def test_the_robot_offers_only_the_moves_that_stay_off_walls_and_edges(maze):
    assert [str(order) for order in maze.what_order("robot")] == [
        'move(direction="down")',
        'move(direction="right")',
        "reset()",
    ]
    with pytest.raises(Refused) as refusal:
        move(maze, "up")
    assert sorted(refusal.value.variables) == ["x", "y"]


def test_moves_agreed_during_a_step_are_all_made_half_a_tick_before_its_end(maze):
    move(maze, "right")
    maze.advance(0.02)
    move(maze, "right")
    maze.advance(0.009)
    assert position(maze) == (0, 0)
    maze.advance(0.002)
    assert position(maze) == (2, 0)


def test_each_pending_move_is_checked_again(maze):
    move(maze, "right", "down", "right", "right", "down")  # a wall, and later a hole that nothing leaves
    maze.advance(1)
    assert (position(maze), maze["robot"].cell) == ((3, 0), "hole")


def test_a_reset_drops_the_pending_moves(maze):
    move(maze, "right")
    maze.request("robot", "reset")
    maze.advance(1)
    assert position(maze) == (0, 0)


def test_a_restarted_robot_is_where_it_was_in_the_same_maze():
    with Simulation({"robot": Robot(size=8)}, seed=3) as maze:
        move(maze, "right")
        maze.advance(1)
        before = maze["robot"].picture().text.splitlines()[2:-1]
        maze.crash("robot")
        maze.restart("robot")
        maze.advance(1)
        assert (position(maze), maze["robot"].picture().text.splitlines()[2:-1]) == ((1, 0), before)


def test_the_picture_shows_the_learned_route():
    with Simulation("maze", set={"robot.map": "S..O/.#.O/O..T"}) as maze:
        maze.finish()
        picture = maze["robot"].picture()
    assert picture.text.splitlines()[1:4] == ["│ → → ↓ O │", "│ · # ↓ O │", "│ O · → T │"]
    lines = ElementTree.fromstring(picture.svg).findall("{*}polyline")
    assert lines[-1].get("points") == "20,20 60,20 100,20 100,60 100,100 140,100"
