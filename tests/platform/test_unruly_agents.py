"""Agents that treat the process as their own: they exit, or change directory."""

import json
import re
import sys
from pathlib import Path

import pytest

from parlons import Agent, AgentFailed, action
from parlons.testing import Simulation
from support.shell import sh

AGENTS = """
import os, signal, sys
from parlons import Agent, action

class Quitter(Agent):
    where: str = "run"

    @action
    def quit(self):
        sys.exit(0)

    async def quit_later(self):
        sys.exit(0)

    async def run(self):
        if self.where == "action":
            await self.request(self.name, "quit")
        if self.where == "task":
            await self.spawn(self.quit_later())
        if self.where == "thread":
            await self.offload(lambda: sys.exit(0))
        if self.where == "signal":
            signal.raise_signal(signal.SIGTERM)
        sys.exit(0)

class Wanderer(Agent):
    async def run(self):
        os.chdir("elsewhere")
        (self.folder / "note").write_text("here")
        return 1
"""
WANDERER = '[agents.wanderer]\nclass = "unruly:Wanderer"\n'


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("unruly.py").write_text(AGENTS)
    Path("quit.toml").write_text('[agents.quitter]\nclass = "unruly:Quitter"\n')
    Path("wander.toml").write_text(WANDERER)
    Path("elsewhere/elsewhere").mkdir(parents=True)


@pytest.fixture(params=["simulation", pytest.param("broker", marks=pytest.mark.broker)])
def way(request):
    return ["--broker", request.getfixturevalue("broker")] if request.param == "broker" else []


@pytest.mark.slow
@pytest.mark.parametrize("where", ["run", "action", "thread"])
def test_an_exit_is_the_agents_failure(way, where):
    done = sh("parlons", "run", "quit.toml", "--json", "--set", f"quitter.where={where}", *way, status=1)
    assert json.loads(done.stdout)["results"] == {}
    failure, _where_to_look = done.stderr.splitlines()
    assert failure.startswith("parlons: quitter failed: ")
    assert "unruly.py, line" in failure
    assert "sys.exit(0) was called" in failure


@pytest.mark.slow
def test_an_exit_in_a_spawned_task_is_the_agents_failure_too(way):
    done = sh("parlons", "run", "quit.toml", "--json", "--set", "quitter.where=task", *way, status=1)
    assert json.loads(done.stdout)["results"] == {}
    assert re.match(r'parlons: quitter failed: .*unruly.py"?, line.*sys.exit\(0\)', done.stderr, re.DOTALL)


def test_an_exit_fails_a_test_in_the_simulation():
    class Quitter(Agent):
        @action
        def quit(self):
            sys.exit("bad config")

    with Simulation({"quitter": Quitter()}) as system, pytest.raises(AgentFailed, match=r"quitter failed.*bad config"):
        system.request("quitter", "quit")


def test_an_exit_on_import_is_a_wrong_scenario():
    Path("unruly.py").write_text("import sys\nsys.exit(0)")
    assert "cannot import unruly.py, line 2: SystemExit" in sh("parlons", "run", "quit.toml", status=2).stderr


def test_a_scripts_own_signal_handler_still_ends_it():
    handler = "import parlons, signal, sys; signal.signal(signal.SIGTERM, lambda *_: sys.exit(7))"
    script = f"{handler}; parlons.run('quit.toml', set={{'quitter.where': 'signal'}})"
    assert sh(sys.executable, "-c", script, status=7).stderr == ""


@pytest.mark.slow
@pytest.mark.parametrize("on_import", ["", "os.chdir('elsewhere')"])
def test_a_change_of_directory_does_not_move_the_run(way, on_import):
    Path("unruly.py").write_text(AGENTS + on_import)
    done = json.loads(sh("parlons", "run", "wander.toml", "--json", *way).stdout)
    assert done["results"] == {"wanderer": 1}
    assert Path(done["run"]).parent == Path("runs")
    assert Path(done["run"], "agents/wanderer/note").read_text() == "here"
    assert not Path(done["run"], "trace.lock").exists()
    assert list(Path("elsewhere").rglob("*")) == [Path("elsewhere/elsewhere")]


def test_a_script_gets_the_results_and_the_folder_after_a_change_of_directory():
    script = "import parlons; done = parlons.run('wander.toml', out='it'); print(done.results, done.folder.exists())"
    assert sh(sys.executable, "-c", script).stdout == "{'wanderer': 1} True\n"
