from datetime import date
from pathlib import Path

import pytest
from pydantic import SecretStr

import parlons
from parlons import ScenarioError, UsageError

AGENTS = """
from datetime import date
from typing import Any
from pydantic import SecretStr
from parlons import Agent

class Mirror(Agent):
    anything: Any = None
    days: dict[int, tuple[date, ...]] = {}
    key: SecretStr | None = None

    async def run(self):
        began = self.now
        await self.what_order(self.name)
        return {"took": self.now - began, "settings": repr([self.anything, self.days])}
"""
DAYS = {1: (date(2024, 1, 1),)}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mirror.py").write_text(AGENTS)
    Path("mirror.toml").write_text('[agents.mirror]\nclass = "mirror:Mirror"\n')


@pytest.mark.parametrize("delay", [0.25, (0.25, 0.25), [0.25, 0.25]])
def test_a_delay_is_a_number_or_a_pair(delay):
    assert parlons.run("mirror.toml", delay=delay).results["mirror"]["took"] == 0.5


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"clock": "wall"}, "clock: .*'virtual' or 'real', not 'wall'"),
        ({"delay": "0.1..0.2"}, "delay is a number of seconds, or a pair"),
        ({"delay": (1, 2, 3)}, "delay is a number of seconds, or a pair"),
        ({"delay": -1}, "0 <= MIN <= MAX"),
        ({"loss": "10%"}, "loss is a probability"),
        ({"seed": None}, "seed: .*integer"),
        ({"seed": 1.5}, "seed: .*integer"),
        ({"duration": "long"}, "duration: .*number"),
        ({"set": ["mirror.anything=1"]}, "set: .*dictionary"),
        ({"broker": True}, "broker: .*string"),
        ({"out": 3}, "out: .*path"),
    ],
)
def test_a_wrong_argument_is_named(arguments, message):
    with pytest.raises(UsageError, match=message):
        parlons.run("mirror.toml", **arguments)


@pytest.mark.parametrize(
    "overrides",
    [
        {"anything": DAYS},
        {"anything": [(1, 2)]},
        {"anything.deep": {1}},
        {"anything": object()},
        {"key": SecretStr("k")},
    ],
)
def test_a_value_that_json_would_change_is_refused_before_any_broker_is_reached(overrides):
    [(key, value)] = overrides.items()
    with pytest.raises(ScenarioError, match=r"cannot set mirror\.(anything|key) over a broker"):
        parlons.run("mirror.toml", set={f"mirror.{key}": value}, broker="amqp://127.0.0.1:1")


@pytest.mark.slow
def test_plain_and_typed_values_are_the_same_over_a_broker(broker):
    overrides = {"mirror.anything": {"a": [1, 2.0, None]}, "mirror.days": DAYS}
    for way in (None, broker):
        result = parlons.run("mirror.toml", set=overrides, broker=way).results["mirror"]
        assert result["settings"] == repr(list(overrides.values()))
