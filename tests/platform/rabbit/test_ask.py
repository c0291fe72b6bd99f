"""How `parlons ask` reads the arguments of a request."""

import os
import subprocess

import pytest

from parlons.transports.rabbit.address import Broker
from parlons.transports.rabbit.admission import admit
from support.shell import sh

AGENTS = """
from enum import StrEnum
from parlons import Agent, action

class Size(StrEnum):
    small = "38"

class Echo(Agent):
    @action
    def echo(
        self, text: str = "", note: str | None = "", size: Size = Size.small, spare: Size | None = None, x: float = 0
    ) -> dict:
        return {"text": text, "note": note, "size": size, "spare": spare, "x": x}
"""


@pytest.fixture
def ask(broker, system, tmp_path):
    env = {"PARLONS_BROKER": broker, "PARLONS_SYSTEM": system}
    (tmp_path / "echo.py").write_text(AGENTS)
    (tmp_path / "echo.toml").write_text('[agents.echo]\nclass = "echo:Echo"')
    admit(Broker(broker), system, ["echo"])

    def ask(*words, status=0):
        return sh("parlons", "ask", "echo", *words, env=env, status=status)

    with subprocess.Popen(["parlons", "agent", "echo.toml", "echo"], cwd=tmp_path, env=os.environ | env) as agent:
        try:
            ask("what-order")  # it is up, and so will describe itself in time
            yield ask
        finally:
            agent.kill()


@pytest.mark.slow
def test_a_value_stays_text_where_the_action_takes_only_text(ask):
    said = ask("request", "echo", "text=null", "note=null", "size=38", "spare=38", "x=1.5").stdout
    assert said == '{"text": "null", "note": null, "size": "38", "spare": "38", "x": 1.5}\n'


@pytest.mark.slow
@pytest.mark.parametrize(
    ("word", "cause"), [("x=nan", "NaN is not JSON"), ("text=caf\udce9", r"text=caf\udce9 is not UTF-8")], ids=ascii
)
def test_a_value_that_cannot_travel_is_refused_in_one_line(ask, word, cause):
    [line] = ask("request", "echo", word, status=2).stderr.splitlines()
    assert cause in line
