import shutil

import pytest

from support.shell import CHECKOUT, page_steps, sh

pytestmark = pytest.mark.slow


@pytest.fixture
def copy(tmp_path):
    made = shutil.ignore_patterns(".*", "runs", "site", "__pycache__")
    return shutil.copytree(CHECKOUT, tmp_path / "parlons", ignore=made)


def test_the_first_command_of_the_readme_works_in_a_fresh_copy(copy):
    [step] = page_steps("README.md", __file__)
    shown = sh("bash", "-ec", step, cwd=copy).stdout
    assert all(part in shown for part in ("reached the treasure", "The first of", "parlons trace runs/"))


def test_the_tutorial_installs_what_it_needs(copy, tmp_path):
    install, *files = page_steps("docs/tutorial.md", __file__)
    script = [install, f"mkdir {tmp_path}/town; cd {tmp_path}/town\n", *files, "parlons run town.toml; pytest"]
    shown = sh("bash", "-ec", "".join(script), cwd=copy, env={"PYTHONPATH": ""}).stdout
    assert "I have read Dune" in shown and "1 passed" in shown
