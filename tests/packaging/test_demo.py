import shutil

from support.shell import CHECKOUT, page_steps, sh


def test_the_first_command_of_the_readme_works_in_a_fresh_copy(tmp_path):
    copy = shutil.copytree(CHECKOUT, tmp_path / "parlons", ignore=shutil.ignore_patterns(".*", "runs", "__pycache__"))
    [step] = page_steps("README.md", __file__)
    shown = sh("bash", "-ec", step, cwd=copy).stdout
    assert all(part in shown for part in ("reached the treasure", "The first of", "parlons trace runs/"))
