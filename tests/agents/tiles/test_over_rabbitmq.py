import json
import os
import subprocess
from contextlib import ExitStack

import pytest

import parlons
from support.waiting import eventually

DESIGN = {"experimenter.method": 6, "experimenter.scenes": "1+2,2+1,2+2", "experimenter.rounds": 200}


@pytest.mark.slow
def test_a_run_whose_process_is_killed_is_done_by_another_with_the_simulations_result(broker, system, tmp_path):
    where = {"cwd": tmp_path, "env": os.environ | {"PARLONS_BROKER": broker, "PARLONS_SYSTEM": system}}

    def query(agent, variable):
        command = ["parlons", "ask", agent, "query", variable]
        return json.loads(subprocess.run(command, **where, capture_output=True, check=True).stdout)

    subprocess.run(["parlons", "admit", "--scenario", "tiles", "--no-account"], **where, check=True)
    with ExitStack() as running:

        def start(*arguments):
            process = running.enter_context(subprocess.Popen(["parlons", *arguments], **where))
            running.callback(process.kill)
            return process

        start("record")
        start("agent", "tiles", "experimenter", *(f"--set={key}={value}" for key, value in DESIGN.items()))
        victim = start("agent", "tiles", "worker_1")
        eventually(lambda: query("worker_1", "activity") != "idle", timeout=60)
        victim.kill()
        start("agent", "tiles", "worker_2")
        expected = parlons.run("tiles", set=DESIGN).results["experimenter"]["rewards"]
        assert eventually(lambda: query("experimenter", "rewards"), timeout=120, every=1) == expected
