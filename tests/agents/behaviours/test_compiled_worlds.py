import os
import subprocess
import sys

import pytest

SCRIPT = """
from typing import NamedTuple
import numpy as np
from parlons_agents.behaviours import Body, Player, Uniform

class Salary(NamedTuple):
    percepts: np.ndarray
    objects = ()

    def observe(self):
        return []

    def step(self, action):
        return PAY

print(Player(Uniform(Body({}, 2)), Salary(np.zeros(0, np.int64))).play(1000))
"""


@pytest.mark.slow
def test_a_compiled_world_is_cached_and_compiled_again_when_its_rules_change(tmp_path):
    def play(pay, *arguments):
        source = SCRIPT.replace("PAY", pay)
        (tmp_path / "salary.py").write_text(source)
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache"), "NUMBA_DEBUG_CACHE": "1"}
        command = [sys.executable, "-B", *(arguments or ["-c", "import salary"])]
        done = subprocess.run(command, input=source, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return float(done.stdout.split()[-1]), "data saved" in done.stdout

    assert play("1.0") == (1000, True)
    assert play("1.0") == (1000, False)
    assert play("2.0") == (2000, True)
    assert play("3.0", "-") == (3000, False)  # typed at a prompt
