"""Parlons works from any folder after each way of installing it."""

import json
import sys

import pytest

from support.shell import CHECKOUT, blocks, sh

pytestmark = pytest.mark.slow


def from_a_built_wheel(folder):
    sh(sys.executable, "-m", "build", "--wheel", "--outdir", folder / "dist", CHECKOUT)
    (wheel,) = folder.glob("dist/*.whl")
    return wheel


def from_git(folder):
    if not (CHECKOUT / ".git").exists():
        pytest.skip("this copy of the source is not a git repository")
    return f"git+{CHECKOUT.as_uri()}"


@pytest.fixture(scope="module", params=[from_a_built_wheel, from_git])
def parlons(request, tmp_path_factory):
    """The command, in a new environment that holds only Parlons and what it declares."""
    folder = tmp_path_factory.mktemp("installed")
    sh(sys.executable, "-m", "venv", "--without-pip", folder / "env")
    pip = [sys.executable, "-m", "pip", "--python", folder / "env/bin/python"]
    sh(*pip, "install", "--no-compile", "--constraint", CHECKOUT / "constraints.txt", request.param(folder))
    return folder / "env/bin/parlons"


def results(parlons, scenario, folder):
    return json.loads(sh(parlons, "run", scenario, "--json", cwd=folder).stdout)["results"]


def test_the_kettle_example_runs(parlons, tmp_path):
    page = dict(blocks("docs/guides/agents.md"))
    (tmp_path / "kitchen.py").write_text(page['python title="kitchen.py"'])
    (tmp_path / "kitchen.toml").write_text(page['toml title="kitchen.toml"'])
    assert results(parlons, "kitchen.toml", tmp_path) == {"cook": {"hot": True}}


def test_the_maze_is_solved(parlons, tmp_path):
    assert results(parlons, "maze", tmp_path)["learner"]["greedy_return"] == 100


def test_a_new_project_runs_and_carries_a_wheel(parlons, tmp_path):
    sh(parlons, "new", "greeter", cwd=tmp_path)
    assert results(parlons, "greeter/scenario.toml", tmp_path) == {"greeter_guest": "Bonjour, Ada!"}
    assert len(list(tmp_path.glob("greeter/vendor/parlons-*.whl"))) == 1
