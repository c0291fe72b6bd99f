"""Folders and outputs that cannot be written. File modes would not stop root, so other obstacles stand in."""

import subprocess
from pathlib import Path

import pytest

from parlons.trace.reader import Trace
from support.shell import sh
from support.waiting import eventually

AGENTS = """
import resource
from parlons import Agent, action

class Pump(Agent):
    times: int = 1

    @action
    def take(self, load: str): ...

    async def run(self):
        if not self.simulated:  # only the trace's disk is full
            resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        for _ in range(self.times):
            await self.request(self.name, "take", {"load": "x" * 10_000})
        (self.folder / "done").touch()
"""
SMALL_DISK = ["prlimit", "--fsize=1000000:unlimited"]


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("pump.py").write_text(AGENTS)
    Path("pump.toml").write_text('[agents.pump]\nclass = "pump:Pump"\n')


def complaint(*command):
    [line] = sh(*command, status=2, timeout=120).stderr.splitlines()
    return line


@pytest.mark.slow
@pytest.mark.parametrize("command", [["run", "pump.toml"], ["record", "--broker", "amqp://127.0.0.1:1"]])
def test_a_folder_that_takes_no_trace_is_named(command):
    Path("closed/trace.lock").mkdir(parents=True)
    assert "cannot write the trace in closed: " in complaint("parlons", *command, "--out", "closed")
    assert "cannot make the folder pump.py: a file has that name" in complaint("parlons", *command, "--out", "pump.py")
    Path("runs").touch()
    assert "cannot make the folder runs" in complaint("parlons", *command)


def test_a_run_that_cannot_be_looked_at_is_named():
    assert "x" * 300 in complaint("parlons", "trace", "x" * 300)


@pytest.mark.slow
@pytest.mark.parametrize("unbuffered", ["", "1"])
@pytest.mark.parametrize("command", ["trace", "run pump.toml --json", "scenarios"])
def test_a_full_output_is_one_line(command, unbuffered):
    sh("parlons", "run", "pump.toml")
    line = complaint("sh", "-c", f"PYTHONUNBUFFERED={unbuffered} parlons {command} >/dev/full")
    assert line == "parlons: cannot write the output: No space left on device"


@pytest.mark.slow
@pytest.mark.parametrize("times", [200, 10**9])
def test_a_full_disk_stops_a_simulation_and_leaves_a_trace_that_can_be_read(times):
    line = complaint(*SMALL_DISK, "parlons", "run", "pump.toml", "--set", f"pump.times={times}", "--out", "it")
    assert "cannot write the trace in it: " in line
    assert "killed" in sh("parlons", "trace", "it", "--summary").stdout


@pytest.mark.slow
def test_a_full_disk_stops_a_run_on_a_broker(broker):
    command = ["parlons", "run", "pump.toml", "--set", f"pump.times={10**9}", "--out", "it", "--broker", broker]
    assert "cannot write the trace in it: " in complaint(*SMALL_DISK, *command)


@pytest.mark.slow
def test_what_a_recorder_could_not_write_waits_for_its_next_start(broker, system):
    on = ["--broker", broker, "--system", system]
    sh("parlons", "admit", "pump", "--no-account", *on)
    with subprocess.Popen(["parlons", "agent", "pump.toml", "pump", "--set", "pump.times=400", *on]) as pump:
        try:
            eventually(Path("runs", system, "agents/pump/done").exists)
        finally:
            pump.terminate()
    record = ["parlons", "record", "--out", "it", *on]
    errors = sh(*SMALL_DISK, *record, status=2, timeout=120).stderr
    assert errors.splitlines()[-1].startswith("parlons: cannot write the trace in it: ")
    assert "Traceback" not in errors
    with subprocess.Popen(record) as recorder, Trace(Path("it")) as trace:
        try:
            eventually(lambda: any(event["agent"] == "pump" for event in trace.events("result")))
        finally:
            recorder.terminate()
        assert sum(message["sender"] == message["receiver"] == "pump" for message in trace.messages()) == 800
