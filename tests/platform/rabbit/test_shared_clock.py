"""Processes that share a calendar: in lockstep, and at a speed."""

import json
import os
import signal
import subprocess
import time
from contextlib import ExitStack
from datetime import datetime

import pytest

import parlons
from parlons import AgentFailed
from parlons.trace.reader import Trace
from parlons.transports.rabbit.address import Broker
from parlons.transports.rabbit.admission import admit
from support.shell import sh
from support.waiting import eventually

AGENTS = """
import asyncio, os, signal, time
from pathlib import Path
from parlons import Agent, Failed, Message, action, every, on, variable
from parlons_agents import street

class Meter(Agent):
    hours: int = variable(0)

    async def on_start(self):
        await self.sleep("10m")  # mail waits meanwhile

    @every("1h", align=True)
    def count(self):
        self.hours += 1
        self.record(hours=self.hours)

    @action
    async def read(self, takes: str) -> str:
        await self.offload(time.sleep, 0.05)
        await self.sleep(takes)
        return self.datetime.isoformat()

    @action
    def when(self) -> list[float]:
        return [self.now, time.time()]

    async def on_stop(self):
        await self.sleep(2)
        self.record(stopped=self.now)

class Reader(Agent):
    async def run(self):
        seen = [await self.find(action="read"), await self.request("meter", "read", {"takes": "50m"}, timeout="2h")]
        for _ in range(20):
            await self.sleep("1h")
            seen.append(await self.query("meter", "hours"))
        for peer in ("meter", "nobody"):
            try:
                await self.request(peer, "read", {"takes": "1d"}, timeout="1m")
            except (TimeoutError, Failed) as error:
                seen.append([type(error).__name__, self.now])
        try:
            async with asyncio.timeout(7):
                await asyncio.sleep(8)
        except TimeoutError:
            return [*seen, self.now, list(self.neighbours("all"))]

class Hasty(Agent):
    async def run(self):
        await self.sleep("90m")
        self.record(hours=await self.query("meter", "hours", timeout=0.01))  # too short for mail
        await self.sleep("1d")

class Idler(Agent):
    async def run(self):
        await asyncio.Event().wait()

def die_once(agent, where, is_time):
    if is_time and not (mark := agent.folder / where).exists():
        mark.touch()
        os.kill(os.getpid(), signal.SIGKILL)

class Home(street.Home):
    def offer(self, slot: int, kwh: float, price: float) -> tuple[float, float]:
        die_once(self, "offer", self.name == "home_2" and slot == 44)
        return super().offer(slot, kwh, price)

    def trade(self, slot: int, kwh: float = 0, price: float = 0) -> None:
        die_once(self, "trade", self.name == "home_50" and slot >= 40)
        super().trade(slot, kwh, price)

class Market(street.Market):
    def record(self, **metrics):
        die_once(self, "record", self.slot == 48)  # the homes have traded, and it has not noted that
        super().record(**metrics)
"""
SCENARIO = """
[clock]
start = 2027-10-31
zone = "Europe/Berlin"
speed = "lockstep"
[agents.meter]
class = "meters:Meter"
[agents.reader]
class = "meters:Reader"
[networks.all]
kind = "complete"
"""


@pytest.fixture
def file(tmp_path):
    (tmp_path / "meters.py").write_text(AGENTS)
    (tmp_path / "meters.toml").write_text(SCENARIO)
    return tmp_path / "meters.toml"


@pytest.mark.parametrize("duration", [None, pytest.param("5h", marks=pytest.mark.slow)])
def test_lockstep_gives_what_the_simulation_gives(file, broker, duration):
    simulated = parlons.run(file, duration=duration)
    real = parlons.run(file, duration=duration, broker=broker, out=file.parent / "run")
    with Trace(real.folder) as trace:
        for table in ("messages", "events", "statuses", "history"):
            assert trace.rows(f"SELECT max(at) FROM {table}")[0][0] < 86_400
    assert real.results == simulated.results
    assert real.metrics == simulated.metrics
    assert real.metrics[-1]["value"] == (18_002 if duration else 75_669)


@pytest.mark.slow
def test_a_run_in_which_nothing_can_happen_says_so(file, broker):
    with pytest.raises(AgentFailed, match=r"nothing can happen any more.*meter, reader"):
        parlons.run(file, set={"*.class": "meters:Idler"}, broker=broker)


@pytest.mark.slow
def test_the_street_gives_the_same_results_when_its_processes_are_killed(file, broker):
    day = {"market.days": 0.55}
    simulated = parlons.run("street", set=day)
    mortal = day | {"home.class": "meters:Home", "market.class": "meters:Market"}
    street = parlons.scenario.file.bundled_scenarios()["street"]
    for part in (street, street.with_suffix(".csv")):
        file.with_name(part.name).write_bytes(part.read_bytes())
    real = parlons.run(file.with_name("street.toml"), set=mortal, broker=broker, out=file.parent / "run")
    assert (real.results, real.metrics) == (simulated.results, simulated.metrics)
    with Trace(real.folder) as trace:
        restarted = {event["agent"] for event in trace.events("start") if event["detail"]["life"] > 1}
    assert {"market", "home_2", "home_50"} <= restarted


@pytest.fixture
def live(file, broker, system):
    """Starts a command of a live system, and kills it afterwards."""
    admit(Broker(broker), system, ["meter", "reader"])
    env = {"PARLONS_BROKER": broker, "PARLONS_SYSTEM": system}

    def start(*command):
        with (file.parent / f"{command[0]}.log").open("a") as log:
            process = subprocess.Popen(["parlons", *command], cwd=file.parent, env=os.environ | env, stderr=log)
        stack.callback(process.wait)
        stack.callback(process.kill)
        return process

    start.sh = lambda *command, status=0: sh("parlons", *command, cwd=file.parent, env=env, status=status, timeout=60)
    start.log = lambda command: (file.parent / f"{command}.log").read_text()
    with ExitStack() as stack:
        yield start


@pytest.mark.slow
def test_the_clock_waits_for_one_that_is_down_and_says_for_whom(file, live):
    recorder = live("record", "--out", "run")
    meter = live("agent", file, "meter")
    eventually(lambda: "waits at 2027-10-31 00:00:00+02:00 for reader (not started)" in live.log("record"))
    meter.send_signal(signal.SIGSTOP)
    live("agent", file, "reader", "--wait-for-peers")
    eventually(lambda: "for meter (down or blocked)" in live.log("record"))
    for process in (meter, recorder):
        process.kill()
        process.wait()
    live("record", "--out", "run")
    live("agent", file, "meter")
    eventually(lambda: "result: " in live.log("agent"))
    assert f"result: {json.dumps(parlons.run(file).results['reader'])}" in live.log("agent")

    assert json.loads(live.sh("ask", "meter", "request", "when").stdout)[0] == 75_667
    shown = eventually(lambda: [it for it in live.sh("trace", "run").stdout.splitlines() if "when()" in it])
    assert datetime.fromisoformat(shown[0][:29]) == datetime.fromisoformat("2027-10-31T20:01:07+01:00")


@pytest.mark.slow
def test_a_speed_is_the_same_in_every_process_and_after_a_restart(file, live):
    file.write_text(SCENARIO.replace('"lockstep"', "3600").replace("meters:Reader", "meters:Meter"))

    def origin(name):
        now, wall = json.loads(live.sh("ask", name, "request", "when", "--timeout", "1m").stdout)
        return wall - now / 3600

    before = time.time()
    processes = [live("record"), live("agent", file, "meter")]
    first = origin("meter")
    assert before < first < time.time()
    for process in processes:
        process.kill()
        process.wait()
    live("record")
    refusal = live.sh("agent", file, "reader", "--set", "clock.speed=60", status=2).stderr
    assert "began with another [clock]" in refusal and "speed = 3600" in refusal
    live("agent", file, "meter")
    live("agent", file, "reader")
    assert [origin("meter"), origin("reader")] == pytest.approx([first, first], abs=0.5)


@pytest.mark.slow
def test_a_run_at_a_speed_lasts_for_its_time_on_the_calendar(file, broker):
    done = parlons.run(file, set={"clock.speed": 3600, "reader.class": "meters:Hasty"}, duration="150m", broker=broker)
    assert [row["value"] for row in done.metrics if row["agent"] == "reader"][:1] == [1]
    beats = [row["at"] for row in done.metrics if row["agent"] == "meter" and row["metric"] == "hours"]
    assert [at // 3600 for at in beats[:2]] == [1, 2]
