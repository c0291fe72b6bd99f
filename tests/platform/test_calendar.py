import json
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest

import parlons
from parlons import Agent, AgentFailed, ScenarioError, UsageError, action, every
from parlons.testing import Simulation
from support.shell import sh

BERLIN = ZoneInfo("Europe/Berlin")
AGENTS = """
from datetime import datetime, timedelta
from parlons import Agent, every, variable

class Bell(Agent):
    period: timedelta = timedelta(hours=1)
    rung: list[str] = variable([])

    @every("period", align=True)
    async def ring(self):
        self.rung.append(self.datetime.isoformat())
        self.record(hour=self.datetime.hour)
        await self.query(self.name, "rung")

class Sleeper(Agent):
    until: datetime

    async def run(self):
        await self.sleep_until(self.until)
        return [self.now, self.datetime.isoformat()]
"""


@pytest.fixture
def scenario(tmp_path):
    def write(clock='start = 2027-06-01\nzone = "Europe/Berlin"', agent='class = "bells:Bell"'):
        (tmp_path / "bells.py").write_text(AGENTS)
        (tmp_path / "bells.toml").write_text(f"[clock]\n{clock}\n[agents.bell]\n{agent}\n")
        return tmp_path / "bells.toml"

    return write


def rung(file, start, period, lasts, zone="Europe/Berlin"):
    with Simulation(file, set={"clock.start": start, "clock.zone": zone, "bell.period": period}) as bells:
        bells.advance(lasts)
        return [datetime.fromisoformat(text) for text in bells["bell"].rung]


@pytest.mark.parametrize(("day", "hours"), [("2027-03-28", 23), ("2027-06-01", 24), ("2027-10-31", 25)])
@pytest.mark.parametrize("minutes", [15, 60])
def test_short_beats_go_on_evenly_through_a_change_of_summer_time(scenario, day, hours, minutes):
    beats = rung(scenario(), day, timedelta(minutes=minutes), "2d")
    assert sum(str(beat.date()) == day for beat in beats) == hours * 60 / minutes
    assert {later - earlier for earlier, later in pairwise(beats)} == {timedelta(minutes=minutes)}


@pytest.mark.parametrize(
    ("zone", "start", "period", "expected"),
    [
        ("Europe/Berlin", "2027-03-26T09:10", 24, ["27 00:00", "28 00:00", "29 00:00"]),
        ("Europe/Berlin", "2027-10-29T09:10", 24, ["30 00:00", "31 00:00", "01 00:00"]),
        ("Europe/Berlin", "2027-03-28", 2, ["28 00:00", "28 03:00", "28 04:00"]),
        ("Europe/Berlin", "2027-10-31", 2, ["31 00:00", "31 02:00", "31 04:00"]),
        ("Europe/Berlin", "2027-06-02", 168, ["07 00:00", "14 00:00", "21 00:00"]),
        ("America/Havana", "2027-03-13", 24, ["13 00:00", "14 01:00", "15 00:00"]),
        ("Asia/Kathmandu", "2027-06-01T07:20", 1, ["01 08:00", "01 09:00", "01 10:00"]),
        ("Australia/Lord_Howe", "2027-04-04T00:10", 1, ["04 01:00", "04 02:00", "04 03:00"]),
    ],
)
def test_beats_follow_the_local_time(scenario, zone, start, period, expected):
    beats = rung(scenario(), start, timedelta(hours=period), f"{4 * period}h", zone)
    assert [f"{beat:%d %H:%M}" for beat in beats[:3]] == expected


def test_a_restart_repeats_no_beat_and_makes_up_for_those_missed_with_one(scenario):
    with Simulation(scenario()) as bells:
        for down in (0, "3h20m"):
            bells.advance("1h")
            bells.crash("bell")
            bells.advance(down)
            bells.restart("bell")
        bells.advance("40m")
        assert [text[11:16] for text in bells["bell"].rung] == ["00:00", "01:00", "02:00", "05:20", "06:00"]
        assert bells.datetime == datetime(2027, 6, 1, 6, tzinfo=BERLIN)


@pytest.mark.parametrize(
    ("until", "result"),
    [
        ("2027-10-31T02:30:00+02:00", [9000, "2027-10-31T02:30:00+02:00"]),
        ("2027-10-31T01:30:00Z", [12600, "2027-10-31T02:30:00+01:00"]),
        ("2020-01-01T00:00:00Z", [0, "2027-10-31T00:00:00+02:00"]),
    ],
)
def test_sleep_until_tells_the_two_hours_of_one_name_apart(scenario, until, result):
    file = scenario(agent=f'class = "bells:Sleeper"\nuntil = {until}')
    assert parlons.run(file, set={"clock.start": "2027-10-31"}).results == {"bell": result}


def test_sleep_until_refuses_a_time_without_a_zone(scenario):
    with pytest.raises(AgentFailed, match="a datetime with a zone"):
        parlons.run(scenario(agent='class = "bells:Sleeper"\nuntil = 2027-06-02T00:00:00'))


def test_a_real_clock_begins_at_the_start_too_and_a_zone_alone_leaves_it_the_time_of_day(scenario):
    sleeper = 'class = "bells:Sleeper"\nuntil = 2000-01-01T00:00:00Z'
    assert parlons.run(scenario(agent=sleeper), clock="real").results["bell"][1].startswith("2027-06-01T00:0")
    before = datetime.now(UTC)
    _, shown = parlons.run(scenario('zone = "Asia/Tokyo"', sleeper), clock="real").results["bell"]
    assert shown.endswith("+09:00") and before <= datetime.fromisoformat(shown) <= datetime.now(UTC)


@pytest.mark.parametrize(
    ("clock", "complaint"),
    [
        ('zone = "Berlin"', "Did you mean 'Europe/Berlin'"),
        ('zone = "../etc"', "no time zone"),
        ('zone = "Europe"', "no time zone"),
        ('start = 2027-03-28T02:30:00\nzone = "Europe/Berlin"', "the clocks go forward"),
        ('start = 2027-10-31T02:30:00\nzone = "Europe/Berlin"', r"comes twice.*\+02:00 or .*\+01:00"),
        ('start = "1.6.2027"', "is no date"),
        ("start = 07:00:00", "is no date"),
        ("speed = 0", "a number above 0"),
        ("speed = nan", "a number above 0"),
        ('speed = "fast"', "lockstep"),
        ("sped = 2", "Did you mean 'speed'"),
    ],
)
def test_a_wrong_clock_is_refused_with_its_cause(scenario, clock, complaint):
    with pytest.raises(ScenarioError, match=f"clock: .*{complaint}"):
        parlons.run(scenario(clock), duration=1)


@pytest.mark.parametrize("duration", ["1d", "24h", "23h 60min", "0.5d12h", 86_400, "86400", timedelta(days=1)])
def test_a_length_of_time_is_written_in_many_ways(scenario, duration):
    done = parlons.run(scenario(agent='class = "bells:Bell"\nperiod = "30m"'), duration=duration)
    assert len(done.metrics) == 48
    assert done.metrics[-1]["date"] == datetime(2027, 6, 1, 23, 30, tzinfo=BERLIN)


@pytest.mark.parametrize("duration", ["1M", "1y", "d", "1,5h", "1h30", "nan"])
def test_an_unclear_length_is_refused(scenario, duration):
    with pytest.raises(UsageError, match="is no length of time"):
        parlons.run(scenario(), duration=duration)


def test_faults_take_dates_and_lengths(scenario):
    fault = 'class = "bells:Bell"\n[[faults]]\ncrash = "bell"\nat = 2027-06-01T00:30:00\nlasts = "2h"'
    assert [row["at"] for row in parlons.run(scenario(agent=fault), duration="4h").metrics] == [0, 9000, 10_800]


def test_agents_take_lengths_wherever_they_take_seconds():
    class Slow(Agent):
        beats: int = 0

        @every("20m")
        def beat(self):
            self.beats += 1

        @action
        async def work(self) -> None:
            await self.sleep(timedelta(hours=1))

    with Simulation({"slow": Slow()}) as simulation:
        simulation.request("slow", "work", timeout="2h")
        assert simulation["slow"].beats == 3
        with pytest.raises(TimeoutError):
            simulation.request("slow", "work", timeout=timedelta(minutes=1))
        assert simulation.datetime == datetime(1970, 1, 1, 1, 1, tzinfo=UTC)


def test_an_agents_own_members_win():
    class Old(Agent):
        async def run(self):
            self.datetime, self.neighbours = "today", ["ann"]
            await self.sleep_until(datetime(1970, 1, 2, tzinfo=UTC))
            return [self.datetime, self.neighbours, self.now]

    with Simulation({"old": Old()}) as simulation:
        assert simulation.finish() == {"old": ["today", ["ann"], 86_400]}


@pytest.mark.slow
def test_the_trace_shows_dates_and_is_searched_by_them(scenario, tmp_path):
    sh("parlons", "run", scenario(), "--for", "1d", "--set", "clock.start=2027-10-31", "--out", tmp_path / "run")
    lines = sh("parlons", "trace", tmp_path / "run", "--since", "2h", "--until", "2027-10-31 03:00").stdout.splitlines()
    assert [line[11:29] for line in lines[1::2]] == ["02:00:00.000+02:00", "02:00:00.000+01:00", "03:00:00.000+01:00"]
    assert (
        json.loads(sh("parlons", "trace", tmp_path / "run", "--format", "jsonl", "--last", "1").stdout)["at"] == 82_800
    )
