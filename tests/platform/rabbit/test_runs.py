"""`parlons run --broker`: its end, its load and its files."""

import shutil
import stat
import subprocess
from pathlib import Path

import pytest

import parlons
from parlons.deploy.local import ProcessNode
from support.shell import sh

AGENTS = """
from contextlib import suppress
from parlons import Agent, Message, action, on, variable

class Sink(Agent):
    heard: list[int] = variable([])

    @on("inform")
    async def hear(self, number: int) -> None:
        self.heard.append(number)
        (self.folder / "last").write_text(str(number)) if number < 0 else None
        if len(self.heard) == 5000:
            await self.delegate("source", "halt")

    @action
    async def bake(self) -> None:
        await self.sleep(1000)

class Source(Agent):
    job: str = "nothing"
    halted: bool = variable(False)

    @action
    def halt(self) -> None:
        self.halted = True

    async def tell(self, number):
        await self.send(Message(performative="inform", receiver="sink", content=number))

    async def run(self):
        if self.job == "flood":
            while not self.halted:
                await self.tell(1)
        if self.job == "neighbours":
            for number in range(200):
                await self.tell(number)
                with suppress(ValueError):
                    self.subscribe("sink", "heard", timeout=float("inf"))
            return await self.query("sink", "heard")
        if self.job == "delegate":
            await self.delegate("sink", "bake")

    async def on_stop(self):
        await self.sleep(0.3)
        await self.tell(-1)
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("ends.py").write_text(AGENTS)
    Path("ends.toml").write_text('agents.sink.class = "ends:Sink"\nagents.source.class = "ends:Source"')


@pytest.fixture(params=["simulation", pytest.param("broker", marks=pytest.mark.broker)])
def run(request):
    url = request.getfixturevalue("broker") if request.param == "broker" else None
    return lambda job, **more: parlons.run("ends.toml", set={"source.job": job}, broker=url, out="it", **more)


@pytest.mark.slow
def test_an_invalid_message_stops_at_its_sender_and_its_neighbours_arrive(run):
    assert run("neighbours").results["source"] == list(range(200))


@pytest.mark.slow
def test_a_sender_in_a_tight_loop_hears_its_own_mail_and_a_light_trace_counts_it(run):
    assert run("flood", trace="light").messages > 5000


@pytest.mark.slow
def test_mail_from_on_stop_is_handled_work_that_is_cut_off_is_named_and_the_files_are_private(run):
    run("delegate")
    assert Path("it/agents/sink/last").read_text() == "-1"
    summary = sh("parlons", "trace", "it", "--summary").stdout
    assert "bake was interrupted by the stop of sink" in summary
    assert "not handled" not in summary
    ours = [Path("it"), Path("it/agents"), *Path("it").rglob("*.sqlite")]
    assert [path for path in ours if path.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO)] == []


@pytest.mark.slow
@pytest.mark.broker
def test_for_ends_a_run_while_the_broker_has_a_disk_alarm():
    server = shutil.which("rabbitmq-server") or pytest.skip("an alarm needs a rabbitmq-server on PATH")
    with ProcessNode(Path(server), settings={"disk_free_limit.absolute": "100000GB"}) as node:
        command = ["parlons", "run", "ends.toml", "--broker", node.url, "--for", "1"]
        done = subprocess.run(command, capture_output=True, text=True, timeout=90)
    assert done.returncode == 0, done.stderr
    assert "the broker has not confirmed all that source sent" in done.stderr


GROUP = """
import os, signal, time
from parlons import Agent, Failed, Message, action, on, variable

class Member(Agent):
    heard: int = variable(0)

    @action
    def poison(self) -> None:
        os.kill(os.getpid(), signal.SIGKILL)

    @on("inform")
    def dawdle(self) -> None:
        time.sleep(0.01)
        self.heard += 1

    @action
    def peek(self) -> int:
        return Member.busy.heard

    async def on_start(self):
        if self.name == "busy":
            Member.busy = self

    @action
    async def relay(self) -> None:
        await self.request("busy", "poison", timeout=100)

class Caller(Agent):
    job: str

    async def run(self):
        if self.job == "poison":
            try:
                await self.request("idle", "relay", timeout=100)
            except Failed:
                return await self.request("busy", "peek", timeout=100)
        for _ in range(400):
            await self.send(Message(performative="inform", receiver="busy"))
        await self.sleep(0.3)
        return await self.request("idle", "peek")
"""


def run_group(broker, job):
    Path("members.py").write_text(GROUP)
    members = "".join(f'[agents.{name}]\nclass = "members:Member"\ngroup = "g"\n' for name in ("busy", "idle"))
    Path("members.toml").write_text(f'{members}[agents.caller]\nclass = "members:Caller"\njob = "{job}"')
    return parlons.run("members.toml", broker=broker, out="it")


@pytest.mark.slow
def test_a_busy_agent_does_not_starve_its_group(broker):
    assert run_group(broker, "flood").results["caller"] < 400


@pytest.mark.slow
def test_a_message_from_within_the_group_that_kills_its_receiver_is_set_aside(broker):
    run_group(broker, "poison")
    assert "busy died 3 times" in sh("parlons", "trace", "it", "--summary").stdout
