"""A value of the annotated type arrives in a call, comes back from it and outlasts a restart as it was."""

import math
from collections import Counter, OrderedDict, defaultdict, deque
from dataclasses import dataclass, is_dataclass, make_dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum, Flag, IntEnum
from itertools import count
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple
from uuid import UUID

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, SecretStr, create_model, field_serializer
from typing_extensions import TypedDict

from parlons import Agent, Failed, Message, Refused, action, on, variable
from parlons.testing import Simulation


class Heading(Enum):
    NORTH = (0, 1)
    NOWHERE = ("a,b", None)


class Colour(Enum):
    RED = "red"
    DAWN = date(2024, 1, 1)


class Level(IntEnum):
    LOW = 1
    HIGH = 2


class Access(Flag):
    READ = 1
    WRITE = 2


class Cell(NamedTuple):
    x: int
    y: str


SERIAL = count()
ZONES = st.sampled_from([None, UTC, timezone(timedelta(hours=5, minutes=30))])
TEXT = st.text(max_size=6) | st.sampled_from(["NaN", "null", "a,b", "[1]", "1", "", '"', "$"])
LEAVES = [
    (bool, st.booleans()),
    (int, st.integers() | st.just(10**30)),
    (float, st.floats(allow_nan=False)),
    (str, TEXT),
    (bytes, TEXT.map(str.encode)),
    (Decimal, st.decimals(allow_nan=False, allow_infinity=False)),
    (date, st.dates()),
    (
        datetime,
        st.datetimes(datetime(2, 1, 1), datetime(9998, 1, 1), timezones=ZONES).map(lambda it: it.replace(fold=0)),
    ),
    (time, st.times().map(lambda it: it.replace(fold=0))),
    (timedelta, st.timedeltas(timedelta(-99_999), timedelta(99_999))),
    (UUID, st.uuids()),
    (Path, st.sampled_from([Path("a/b"), Path("/c,d"), Path("[e]")])),
    (Cell, st.builds(Cell, st.integers(), TEXT)),
    (Access, st.sampled_from([Access.READ, Access.READ | Access.WRITE])),
    (Literal[1, "one", Colour.RED], st.sampled_from([1, "one", Colour.RED])),
    *[(kind, st.sampled_from(kind)) for kind in (Heading, Colour, Level)],
]


def model(it, strict=False):
    config = ConfigDict(frozen=True, strict=strict)
    kind = create_model(f"Model{next(SERIAL)}", __config__=config, content=(it[0], Field(alias="Content")))
    return kind, it[1].map(lambda value: kind(Content=value))


def record(it):
    kind = make_dataclass(f"Record{next(SERIAL)}", [("content", it[0])], frozen=True)
    return kind, st.builds(kind, it[1])


def hashable(inner):
    return st.one_of(
        st.tuples(inner, inner).map(lambda it: (tuple[it[0][0], it[1][0]], st.tuples(it[0][1], it[1][1]))),
        inner.map(lambda it: (tuple[it[0], ...], st.lists(it[1], max_size=2).map(tuple))),
        inner.map(lambda it: (frozenset[it[0]], st.frozensets(it[1], max_size=3))),
        inner.map(model),
        inner.map(record),
    )


KEYS = st.recursive(st.sampled_from(LEAVES), hashable, max_leaves=3)


def mapping(kind, make):
    return lambda it: (kind[it[0][0], it[1][0]], st.dictionaries(it[0][1], it[1][1], max_size=3).map(make))


def any_kind(inner):
    return st.one_of(
        inner.map(lambda it: (list[it[0]], st.lists(it[1], max_size=3))),
        inner.map(lambda it: (deque[it[0]], st.lists(it[1], max_size=3).map(deque))),
        inner.map(lambda it: (it[0] | None, it[1] | st.none())),
        inner.map(lambda it: (TypedDict("Row", {"type": it[0]}), st.fixed_dictionaries({"type": it[1]}))),
        inner.map(lambda it: model(it, strict=True)),
        inner.map(record),
        KEYS.map(lambda it: (set[it[0]], st.sets(it[1], max_size=3))),
        KEYS.map(lambda it: (Counter[it[0]], st.lists(it[1], max_size=3).map(Counter))),
        st.tuples(KEYS, inner).map(mapping(dict, dict)),
        st.tuples(KEYS, inner).map(mapping(OrderedDict, OrderedDict)),
    )


def exactly(value):
    """Equal only if the types, the digits and the zones are."""
    for kind in (Counter, OrderedDict, dict, list, deque, set, frozenset, tuple):
        if isinstance(value, kind):
            parts = [exactly(it) for it in (value.items() if isinstance(value, dict) else value)]
            return type(value) if kind is tuple else kind, sorted(parts, key=repr) if "set" in str(kind) else parts
    if isinstance(value, BaseModel) or is_dataclass(value):
        return type(value), exactly(value.content)
    return type(value), str(value)


@pytest.mark.parametrize("examples", [20, pytest.param(300, marks=pytest.mark.slow)])
def test_a_value_arrives_returns_and_restarts_as_it_was(examples):
    @settings(max_examples=examples, deadline=None, derandomize=True, database=None, suppress_health_check=HealthCheck)
    @given(st.recursive(KEYS, any_kind, max_leaves=4), st.data())
    def holds(chosen, data):
        kind, value = chosen[0], data.draw(chosen[1])

        class Keeper(Agent):
            kept: kind | None = variable(None)

            @action
            def keep(self, it: kind) -> kind:
                self.kept = it
                return self.kept

        with Simulation({"keeper": Keeper()}) as system:
            result = system.call(system.visitor.call("keeper", Keeper.keep, value))
            assert exactly(result) == exactly(value)
            assert exactly(system["keeper"].kept) == exactly(value)
            system.crash("keeper")
            system.restart("keeper")
            assert exactly(system["keeper"].kept) == exactly(value)

    holds()


def result_of(value, kind=Any):
    class Source(Agent):
        @action
        def get(self) -> kind:
            return value

    with Simulation({"source": Source()}) as system:
        return system.request("source", "get")


class Login(BaseModel):
    token: SecretStr


class Loose(BaseModel):
    anything: Any = None
    names: set[str] | str = ""
    shouted: str = ""

    @field_serializer("shouted", when_used="json")
    def shout(self, text):
        return text.upper()


@pytest.mark.parametrize(
    ("value", "complaint"),
    [
        (SecretStr("hunter2"), "get_secret_value"),
        ([Login(token="hunter2")], "get_secret_value"),
        ({1: "a", "1": "b"}, "two keys"),
        ({1: [{2: "a", "2": "b"}]}, "two keys"),
        ({1: {2: (math.nan,)}}, "NaN is not JSON"),
        ({"mean": [math.nan]}, "NaN is not JSON"),
        (Loose(anything=[math.nan]), "NaN is not JSON"),
        (np.array([1, np.nan]), "NaN is not JSON"),
        ((number for number in [math.nan]), "NaN is not JSON"),
        (b"\xff", "base64"),
        (pd.NaT, "NaT is no time"),
        (pd.Timestamp("2024-01-05 07:30:00.000000001"), "nanoseconds"),
        (pd.Timedelta(1, "ns"), "nanoseconds"),
        (pd.DataFrame({"a": [1]}), "to_dict"),
        (np.zeros(1, [("x", int)]), "labels"),
        (object(), "a object is not JSON"),
    ],
)
def test_what_json_would_change_is_refused_with_the_way_to_write_it(value, complaint):
    with pytest.raises(Failed, match=complaint):
        result_of(value)


def test_what_json_lacks_is_written_in_one_way():
    moved = OrderedDict(a=1, b=2)
    moved.move_to_end("a")
    value = [
        set("hgfedcba"),
        {frozenset("ba"), frozenset("c"), 1, None},
        Loose(anything=[set("dcba"), -math.inf], names=set("dcba"), shouted="hi"),
        Loose(names="ba"),
        {(0, 1): None, ("a,b", 1): math.inf, None: np.float32(0.5)},
        (number for number in [1, None]),
        pd.Timestamp("2024-01-05 07:30"),
        defaultdict(list, a=[1]),
    ]
    assert result_of(value) == [
        list("abcdefgh"),
        [1, None, ["a", "b"], ["c"]],
        {"anything": [list("abcd"), -math.inf], "names": list("abcd"), "shouted": "HI"},
        {"anything": None, "names": "ba", "shouted": ""},
        {"0,1": None, '["a,b",1]': math.inf, "None": 0.5},
        [1, None],
        "2024-01-05T07:30:00",
        {"a": [1]},
    ]
    assert list(result_of(moved)) == ["b", "a"]


class Info(TypedDict):
    size: int


@pytest.mark.parametrize(
    ("kind", "value", "sent"),
    [
        (int, np.int64(3), 3),
        (int, 2.0, 2),
        (list[float], np.array([0.5]), [0.5]),
        (Info, {"size": 1, "more": 2}, {"size": 1, "more": 2}),
        (np.ndarray, np.array([1]), [1]),
    ],
)
def test_a_result_is_sent_as_its_annotation_describes_it(kind, value, sent):
    assert repr(result_of(value, kind)) == repr(sent)


@pytest.mark.parametrize(
    ("kind", "value"), [(int, 2.5), (str, 1), (None, 0), (int, None), (list[int], ["a"]), (Info, {})]
)
def test_a_result_that_breaks_its_annotation_fails(kind, value):
    with pytest.raises(Failed, match="the result of get does not fit its annotation"):
        result_of(value, kind)


class Buy(BaseModel):
    copies: int


@dataclass
class Lend:
    days: int


class Sell(BaseModel):
    copies: int = Field(description="How many")


class Shop(Agent):
    heard: list[str] = variable([])

    @action
    def take(self, order: Buy | Sell | Lend) -> list[Buy]:
        return []

    @on("inform")
    def hear(self, order: Buy | Sell) -> None:
        self.heard.append(type(order).__name__)


def test_a_model_is_never_taken_for_another_with_the_same_fields():
    with Simulation({"shop": Shop()}) as system:
        with pytest.raises(Refused, match="Buy and Sell are the same in JSON"):
            system.request("shop", "take", {"order": Sell(copies=1)})
        system.request("shop", "take", {"order": Lend(1)})
        for order in (Sell(copies=1), Buy(copies=1)):
            system.send(Message(performative="inform", receiver="shop", content=order))
        assert system.query("shop", "heard") == ["Sell", "Buy"]


def taken_as(kind, value):
    class Taker(Agent):
        given: kind

        @action
        def take(self, it: kind) -> str:
            return repr(it)

    with Simulation({"taker": Taker(given=value)}) as system:
        assert type(system["taker"].given) is type(value)
        return system.request("taker", "take", {"it": value})


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (date | str, "soon"),
        (date | datetime, datetime(2024, 1, 5)),
        (datetime | date | None, date(2024, 1, 5)),
        (float | Decimal, Decimal("19.90")),
        (int | Decimal, Decimal(3)),
        (Decimal | float, 19.9),
        (Annotated[date | str, Field(union_mode="left_to_right")], date(2024, 1, 5)),
    ],
)
def test_an_argument_is_the_one_of_a_union_that_was_sent(kind, value):
    assert taken_as(kind, value) == repr(value)


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (date | Annotated[str, AfterValidator(str.strip)], date(2024, 1, 5)),
        (date | str, date(2024, 1, 5)),
        (date | str, "2024-01-05"),
        (str | UUID, UUID(int=1)),
        (Colour | str, Colour.RED),
    ],
)
def test_text_that_may_have_been_either_of_a_union_is_refused(kind, value):
    with pytest.raises(Refused, match=r"may have been a .* Annotate it with one of them"):
        taken_as(kind, value)


def test_a_description_has_the_schema_of_a_result():
    with Simulation({"shop": Shop()}) as system:
        schema = system.call(system.visitor.describe("shop")).actions["take"].result
    assert (schema["type"], list(schema["$defs"])) == ("array", ["Buy"])
