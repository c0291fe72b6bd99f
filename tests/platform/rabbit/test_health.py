"""What operators see of a running service."""

import json
import os
import subprocess
import time
from pathlib import Path

import pytest

from parlons import Message, connect
from parlons.transports.rabbit.address import Broker
from parlons.transports.rabbit.admission import admit, dismiss
from support.shell import sh
from support.waiting import eventually

AGENTS = """
import time
from pathlib import Path
from parlons import Agent, Message, action, on

class Clerk(Agent):
    @action
    async def hang(self):
        await self.send(Message(performative="inform", receiver="absent"))
        await self.saved()
        await self.sleep(1.5)
        Path("hanging").touch()
        while not Path("go").exists():
            time.sleep(0.05)

    @on("inform")
    def hear(self): ...
"""


@pytest.fixture
def start(broker, system, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("clerks.py").write_text(AGENTS)
    Path("s.toml").write_text("".join(f'[agents.{name}]\nclass = "clerks:Clerk"\n' for name in ("a", "b", "absent")))
    admit(Broker(broker), system, ["a", "b", "absent"])
    started = []

    def start(*command):
        command = ["parlons", *command, "--broker", broker, "--system", system]
        started.append(subprocess.Popen(command, stderr=subprocess.PIPE, text=True))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


def says(verdict):
    eventually(lambda: Path("health").exists() and verdict in Path("health").read_text())
    done = sh("parlons", "health", "health", status=0 if verdict == "healthy" else 1)
    return verdict in done.stdout + done.stderr


def test_a_service_that_has_fallen_silent_is_unhealthy(tmp_path):
    (file := tmp_path / "health").write_text("healthy")
    os.utime(file, (time.time() - 60,) * 2)
    assert "no sign of life for 6" in sh("parlons", "health", env={"PARLONS_HEALTH": str(file)}, status=1).stderr


@pytest.mark.slow
def test_health_follows_a_service_from_its_start_to_its_stop(start, broker, system):
    service = start("agent", "s.toml", "a", "b", "--health", "health")
    assert says("healthy")
    dismiss(Broker(broker), system, ["b"])
    assert says("b has lost its mailbox")
    admit(Broker(broker), system, ["b"])
    assert says("healthy")
    service.terminate()
    assert says("it has stopped")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("damage", "cause"), [(Path.unlink, "deleted or replaced"), (lambda file: file.write_bytes(b""), "cut to nothing")]
)
def test_an_idle_service_whose_files_are_damaged_stops_and_says_why(start, damage, cause):
    service = start("agent", "s.toml", "a", "--health", "health", "--state", "state")
    assert says("healthy")
    for file in Path("state").iterdir():
        damage(file)
    last_words = service.communicate(timeout=30)[1].splitlines()[-1]
    assert (service.returncode, cause in last_words, "parlons restore" in last_words) == (1, True, True), last_words
    again = start("agent", "s.toml", "a", "--state", "state")
    assert "parlons restore" in again.communicate(timeout=30)[1]


@pytest.mark.slow
def test_the_figures_of_a_blocked_agent_are_shown(start, broker, system):
    def load():
        return json.loads(sh("parlons", "agents", "--json", "--broker", broker, "--system", system).stdout)["a"]["load"]

    start("record")
    start("agent", "s.toml", "a")
    with connect(broker, system) as visitor:
        eventually(lambda: "a" in visitor.agents())
        visitor.delegate("a", "hang")
        eventually(Path("hanging").exists)
        for _ in range(3):
            visitor.send(Message(performative="inform", receiver="a"))
            time.sleep(0.2)
        eventually(lambda: (it := load())["mailbox"] >= 3 and it["turn"] > 1)
        assert "  load: mailbox " in sh("parlons", "agents", "--broker", broker, "--system", system).stdout
        Path("go").touch()
        eventually(lambda: load()["mailbox"] == 0)
