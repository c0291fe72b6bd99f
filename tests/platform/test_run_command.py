import json
import os
import pty
import shutil
import signal
import subprocess
import sys
from collections import Counter
from functools import partial
from pathlib import Path

import pytest

import parlons
from parlons.deploy.local import ProcessNode, free_ports
from parlons.trace.reader import Trace
from support.shell import sh
from support.waiting import eventually

AGENTS = """
import os, signal, time
from parlons import Agent, Message, action, on, variable

class Echo(Agent):
    heard: int = variable(0)
    pause: float = 0

    @action
    def pid(self) -> int:
        return os.getpid()

    @on("inform")
    def hear(self):
        time.sleep(self.pause)
        self.heard += 1

    async def on_stop(self):
        (self.folder / "heard").write_text(str(self.heard))

class Caller(Agent):
    then: str = "return"

    async def run(self):
        print("chatter")
        pids = [os.getpid(), await self.request("echo", "pid")]
        (self.folder / "pids").write_text(f"{pids}\\n")
        if self.then == "raise":
            raise KeyError("spoon")
        if self.then == "die" and not self.restarted:
            os.kill(os.getpid(), signal.SIGKILL)
        if self.then == "trickle":
            for _ in range(3):
                await self.send(Message(performative="inform", receiver="echo"))
                await self.sleep(0.02)
            return None
        if self.then == "wait":
            await self.sleep(1000)
        for _ in range(3000):
            await self.send(Message(performative="inform", receiver="echo"))
        return {"processes": len(set(pids)), "restarted": self.restarted, "order": list({"a", "b", "c", "d"})}

class Chatty(Agent):
    async def run(self):
        for _ in range(2000):
            self.log.info("logged")
            print(f"{self.name}:", "printed")
"""
SCENARIO = '[agents.echo]\nclass = "pair:Echo"\n[agents.caller]\nclass = "pair:Caller"\n'


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / "pair.py").write_text(AGENTS)
    (tmp_path / "pair.toml").write_text(SCENARIO)
    monkeypatch.chdir(tmp_path)


def run(*options, status=0):
    return sh("parlons", "run", "pair.toml", *options, status=status)


def is_alive(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


@pytest.mark.slow
def test_json_is_one_object_on_stdout_and_the_same_for_one_seed():
    first, second = (json.loads(run("--json").stdout) for _ in range(2))
    assert (first["messages"], first["results"]["caller"]["processes"]) == (3002, 1)
    assert first["results"] == second["results"]
    assert first["run"] != second["run"]
    assert Path(first["run"], "agents/echo/heard").read_text() == "3000"


def test_an_agent_that_raises_gives_status_1_and_its_own_traceback():
    errors = run("--set", "caller.then=raise", status=1).stderr
    assert "caller failed: KeyError: 'spoon'" in errors
    assert 'pair.py", line' in errors
    assert "life.py" not in errors


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--set", "caller.than=1"], "pair.toml: agents.caller.than: Caller has no such setting"),
        (["--set", "caller.then"], "AGENT.KEY=VALUE"),
        (["--loss", "10"], "from 0 to 1"),
        (["--delay", "soon"], "MIN..MAX"),
        (["--loss", "0.1", "--broker", "local"], "belong to the simulation"),
    ],
)
def test_a_wrong_call_gives_status_2_and_one_line(options, message):
    [line] = run(*options, status=2).stderr.splitlines()
    assert message in line


def test_a_broker_that_cannot_be_reached_is_named_without_its_password():
    [port] = free_ports(1)
    [line] = run("--broker", f"amqp://me:hunter2@127.0.0.1:{port}", status=2).stderr.splitlines()
    assert "connection refused" in line
    assert "hunter2" not in line


@pytest.mark.slow
def test_a_folder_that_holds_a_run_is_not_overwritten():
    run("--out", "kept")
    assert "already holds a run" in run("--out", "kept", status=2).stderr


@pytest.mark.parametrize("clock", ["virtual", "real"])
def test_for_ends_the_run(clock):
    assert (
        json.loads(run("--json", "--set", "caller.then=wait", "--for", "0.1", "--clock", clock).stdout)["results"] == {}
    )


@pytest.mark.slow
def test_on_a_terminal_it_shows_a_bar_a_picture_the_first_messages_and_the_next_command():
    ours, theirs = pty.openpty()
    with subprocess.Popen(
        ["parlons", "run", "maze"], stderr=theirs, stdout=subprocess.PIPE, env=os.environ | {"TERM": "xterm"}
    ) as demo:
        os.close(theirs)
        bars = b""
        with pytest.raises(OSError, match="Input/output"):
            while chunk := os.read(ours, 4096):
                bars += chunk
        shown = demo.stdout.read().decode()
    assert "━" in bars.decode()
    assert b"learner" in bars
    assert all(part in shown for part in ("treasure", "The first of", "greedy_return: 100", "parlons trace runs/"))


@pytest.mark.slow
def test_a_run_that_was_killed_is_not_taken_for_a_live_one():
    command = ["parlons", "run", "pair.toml", "--clock", "real", "--set", "caller.then=wait", "--out", "it"]
    with subprocess.Popen(command) as running:
        try:
            eventually(lambda: Path("it/agents/caller/pids").exists())
            assert sh("parlons", "trace", "it", "--summary").stdout.splitlines()[0].endswith(", live")
        finally:
            running.kill()
    heading, _, verdict, *_ = sh("parlons", "trace", "it", "--summary").stdout.splitlines()
    assert heading.endswith(", killed")
    assert verdict.startswith("The trace breaks off")
    sh("parlons", "trace", "it", "--follow", timeout=60)


def test_scenarios_lists_the_bundled_ones():
    assert {"maze", "market"} <= {line.split()[0] for line in sh("parlons", "scenarios").stdout.splitlines()}


def test_the_public_names_exist_and_load_no_heavy_library():
    assert {"Agent", "Refused", "Failed", "action", "variable", "on", "run"} <= set(parlons.__all__)
    code = "import sys; from parlons import *; print(*sys.modules)"
    loaded = set(sh(sys.executable, "-c", code).stdout.split())
    assert "pydantic" in loaded
    assert not loaded & {"numpy", "numba", "matplotlib", "starlette", "uvicorn", "pika", "typer"}


def assert_nothing_is_left(folder, queues):
    with Trace(Path(folder)) as trace:
        assert queues(trace.run()["system"]) == []
    assert not any(map(is_alive, json.loads(Path(folder, "agents/caller/pids").read_text())))


@pytest.mark.slow
def test_with_a_broker_agents_are_processes_all_mail_is_handled_and_nothing_is_left(broker, queues):
    done = json.loads(run("--json", "--broker", broker, "--set", "echo.pause=0.001").stdout)
    assert done["results"]["caller"]["processes"] == 2
    assert Path(done["run"], "agents/echo/heard").read_text() == "3000"
    with Trace(Path(done["run"])) as trace:
        assert sum("directory" not in (it["sender"], it["receiver"]) for it in trace.messages()) == 3002
    assert_nothing_is_left(done["run"], queues)


@pytest.mark.slow
def test_mail_that_waits_behind_a_blocking_handler_is_handled_before_the_run_ends(broker):
    done = parlons.run("pair.toml", set={"caller.then": "trickle", "echo.pause": 1.2}, broker=broker, out="it")
    assert (done.folder / "agents/echo/heard").read_text() == "3"


@pytest.mark.slow
def test_a_group_shares_a_process(broker):
    assert parlons.run("pair.toml", set={"*.group": "both"}, broker=broker).results["caller"]["processes"] == 1


@pytest.mark.slow
def test_an_agent_that_crashes_is_restarted_and_one_that_raises_ends_the_run(broker):
    revived = run("--json", "--broker", broker, "--set", "caller.then=die")
    assert json.loads(revived.stdout)["results"]["caller"]["restarted"]
    assert "caller crashed (killed by SIGKILL)" in revived.stderr
    assert "KeyError: 'spoon'" in run("--broker", broker, "--set", "caller.then=raise", status=1).stderr


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGHUP])
def test_nothing_is_left_after_ctrl_c_or_closing_the_terminal(broker, queues, stop):
    command = ["parlons", "run", "pair.toml", "--broker", broker, "--set", "caller.then=wait", "--out", "it"]
    as_in_a_terminal = partial(signal.signal, stop, signal.SIG_DFL)  # the tests themselves may run under nohup
    with subprocess.Popen(
        command, start_new_session=True, stderr=subprocess.PIPE, preexec_fn=as_in_a_terminal
    ) as running:
        try:
            eventually(lambda: Path("it/agents/caller/pids").exists())
            os.killpg(running.pid, stop)
            assert b"Traceback" not in running.communicate(timeout=60)[1]
        finally:
            running.kill()
    assert running.returncode == 0
    assert_nothing_is_left("it", queues)


@pytest.mark.slow
@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_lines_that_several_processes_log_or_print_at_once_stay_whole(broker, unbuffered):
    Path("crowd.toml").write_text('[agents.chatty]\nclass = "pair:Chatty"\ncount = 3\n')
    done = sh("parlons", "run", "crowd.toml", "--broker", broker, env={"PYTHONUNBUFFERED": unbuffered})
    lines = {f"chatty_{number}: {how}": 2000 for number in (1, 2, 3) for how in ("logged", "printed")}
    assert Counter(done.stderr.splitlines()) == lines


@pytest.mark.slow
@pytest.mark.broker
def test_under_a_brokers_alarm_a_stop_still_ends_and_names_whose_mail_is_unconfirmed():
    server = shutil.which("rabbitmq-server") or pytest.skip("an alarm needs a rabbitmq-server on PATH")
    with ProcessNode(Path(server), settings={"disk_free_limit.absolute": "100000GB"}) as node:
        command = ["parlons", "run", "pair.toml", "--broker", node.url]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as running:
            # The launcher and both agents each report it.
            reports = [running.stderr.readline() for _ in range(3)]
            running.terminate()
            assert all("the broker takes no messages" in line for line in reports), reports
            assert "the broker has not confirmed all that caller sent" in running.communicate(timeout=60)[1]


@pytest.mark.slow
def test_the_learner_finds_the_treasure_over_a_broker(broker):
    done = sh("parlons", "run", "maze", "--json", "--broker", broker, "--set", "robot.map=S.O/..T")
    assert json.loads(done.stdout)["results"]["learner"]["greedy_return"] == 100
