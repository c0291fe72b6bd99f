"""What the trace keeps of an agent beside its messages: its log, its settings and its variables' history."""

import json
import logging
from contextlib import suppress
from datetime import timedelta
from typing import Literal

import pytest
from pydantic import BaseModel, SecretStr

import parlons
from parlons import Agent, Refused, action, variable
from parlons.testing import Simulation
from parlons.trace.reader import Trace
from parlons.trace.wording import missing_note


class Tank(Agent):
    size: int = 2
    key: SecretStr = SecretStr("hunter2")
    level: int = variable(0)
    drops: list[int] = variable([])
    code: int = variable(1234, public=False)

    @action(requires="level + litres <= size and code > 0")
    def fill(self, litres: int) -> None:
        self.level += litres
        self.drops += [0] * 20
        self.code += 1
        self.log.info("now at %d", self.level)
        self.log.debug("too fine")

    @action
    async def ponder(self) -> None:
        await self.offload(self.log.warning, "from a thread")

    @action
    def spill(self) -> None:
        self.level = 99
        raise Refused("no")


@pytest.fixture
def trace():
    with Simulation({"tank": Tank()}) as system:
        for name, args in [("fill", {"litres": 1}), ("spill", {}), ("fill", {"litres": 1}), ("fill", {"litres": 5})]:
            system.advance(10)
            with suppress(Refused):
                system.request("tank", name, args)
        system.request("tank", "ponder")
        system.events()
        with Trace(system.folder) as written:
            yield written


def history(trace, name, agent="tank"):
    rows = trace.rows("SELECT at, changes FROM history WHERE variable = ? ORDER BY n", (name,))
    return [(at, json.loads(changes)[agent]) for at, changes in rows]


def test_public_variables_are_kept_as_they_change_and_an_undone_change_is_not(trace):
    assert history(trace, "level") == [(0, 0), (10, 1), (30, 2)]
    assert history(trace, "drops") == [(0, []), (10, [0] * 20), (30, "(40 items)")]
    assert history(trace, "code") == []


def test_a_failed_condition_leaves_its_values_but_for_private_ones(trace):
    [[detail]] = trace.rows("SELECT detail FROM unmet")
    assert json.loads(detail)["values"] == {"level": 2, "litres": 5, "size": 2}


def test_settings_are_kept_without_secrets(trace):
    assert trace.rows("SELECT * FROM settings") == [("tank", '{"size":2,"key":"**********"}')]


def test_of_text_only_the_choices_of_a_literal_are_kept():
    class Login(BaseModel):
        word: str

    class Door(Agent):
        ways: list[Literal["in", "out"]] | None = ["in"]
        wait: timedelta = timedelta(seconds=1)
        word: str = "hunter2"
        data: bytes = b"hunter2"
        login: Login = Login(word="hunter2")

    with Simulation({"door": Door()}) as system:
        system.events()
        with Trace(system.folder) as trace:
            [[detail]] = trace.rows("SELECT detail FROM settings")
    hidden = dict.fromkeys(["word", "data", "login"], "(free text is not kept)")
    assert json.loads(detail) == {"ways": ["in"], "wait": "PT1S", **hidden}


def test_the_log_is_traced_from_info_up_and_printed_as_the_program_asks(caplog, request):
    caplog.set_level(logging.WARNING, "parlons")
    caplog.handler.setLevel(0)
    lines = [tuple(event["detail"].values()) for event in request.getfixturevalue("trace").events("log")]
    assert lines == [("info", "now at 1"), ("info", "now at 2"), ("warning", "from a thread")]
    assert caplog.messages == ["from a thread"]


@pytest.mark.broker
@pytest.mark.slow
def test_processes_leave_the_same_history(town, broker):
    with Trace(parlons.run("town.toml", broker=broker, out="run", set={"home_2.tariff": 0.5}).folder) as trace:
        paid = [value for _, value in history(trace, "paid", "grid")]
        assert (paid[0], paid[-1]) == (0, trace.statuses()["grid"]["variables"]["paid"])
        assert '"tariff":0.5' in dict(trace.rows("SELECT * FROM settings"))["home_2"]


class Chatterbox(Agent):
    word: str = variable("")

    async def run(self) -> None:
        for number in range(8000):
            self.word = f"{number:>250}"
            await self.sleep(1)


def test_history_gives_way_to_the_size_limit(monkeypatch):
    monkeypatch.setenv("PARLONS_TRACE_LIMIT", "1MB")
    with Simulation({"box": Chatterbox()}) as system:
        system.finish()
        system.events()
        with Trace(system.folder) as trace:
            numbers = [int(word) for _, word in history(trace, "word", "box")]
            assert "oldest history" in missing_note(trace)
    assert 2000 < len(numbers) < 4000
    assert numbers == list(range(8000 - len(numbers), 8000))


class Reader(Agent):
    sources: dict = {}


def test_showing_a_setting_does_not_use_it_up():
    with Simulation({"reader": Reader(sources={"lines": iter([1, 2])})}) as system:
        assert list(system["reader"].sources["lines"]) == [1, 2]
