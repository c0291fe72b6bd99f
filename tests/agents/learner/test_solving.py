"""Small tasks are cheap to solve."""

import subprocess
import sys

import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.stats import beta

import parlons
from parlons_agents.learner.methods import solving
from parlons_agents.learner.methods.doubt import Doubt
from parlons_agents.learner.methods.estimate import beta_quantile


@pytest.mark.parametrize("seed", range(10))
def test_small_and_large_tasks_take_the_same_ways(seed, monkeypatch):
    random = np.random.default_rng(seed)
    states = 30
    first = np.arange(states) * 3
    chances = random.random((3 * states, states)) * (random.random((3 * states, states)) < 0.04)
    chances[first] = 0
    process = solving.Process(np.repeat(np.arange(states), 3), first, csr_array(chances))
    goals = np.isin(np.arange(3 * states), [4, 50])
    small = process.towards(goals)
    monkeypatch.setattr(solving, "DENSE_UP_TO", 0)
    assert small.tolist() == process.towards(goals).tolist()


@pytest.mark.slow
def test_the_maze_is_learned_without_the_slow_imports(tmp_path):
    code = "import sys, parlons; parlons.run('maze'); print({'scipy.linalg', 'scipy.special'} & {*sys.modules})"
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert done.stdout.strip() == "set()"


def test_a_world_without_chance_is_solved_for_one_draw_in_each_review(monkeypatch):
    solved = []
    regret = Doubt._regret_in_a_draw
    monkeypatch.setattr(Doubt, "_regret_in_a_draw", lambda doubt, *args: solved.append(doubt) or regret(doubt, *args))
    assert parlons.run("maze").results["learner"]["converged"]
    assert len(solved) == len(set(solved)) > 0


@pytest.mark.parametrize("a", [1, 1.3, 2, 50, 1e4, 1e8])
@pytest.mark.parametrize("b", [1, 1.3, 7, 1e3, 1e8])
def test_the_beta_quantile_leaves_its_share_below_it(a, b):
    for share in (0.025, 0.975):
        assert beta.cdf(beta_quantile(a, b, share), a, b) == pytest.approx(share, abs=1e-4)
