import csv
import math

import pytest

from parlons_agents import reproduce_maze
from parlons_agents.reproduce_maze import EXPERIMENTS, Curve


def test_acts_to_learn_counts_from_the_last_relapse():
    assert Curve([10, 20, 30, 40], [100, -20, 100, 100]).acts_to_learn == 30
    assert Curve([10, 20], [100, 0]).acts_to_learn == math.inf


@pytest.mark.slow
def test_reproduce_writes_the_figure_and_its_data(tmp_path):
    reproduce_maze.reproduce(out=tmp_path, runs=1, seed=0, jobs=2)
    with (tmp_path / "maze-runs.csv").open() as file:
        runs = {row["experiment"]: row for row in csv.DictReader(file)}
    with (tmp_path / "maze-curves.csv").open() as file:
        assert {row["experiment"] for row in csv.DictReader(file)} == runs.keys() == EXPERIMENTS.keys()
    assert 10 * int(runs["planner 10x10"]["acts_to_learn"]) < int(runs["q-learning 10x10"]["acts_to_learn"])
    assert float(runs["without queries"]["greedy_return"]) < float(runs["with queries"]["greedy_return"]) == 100
    assert (tmp_path / "maze.png").read_bytes().startswith(b"\x89PNG")
