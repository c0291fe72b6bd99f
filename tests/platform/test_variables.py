import heapq
from copy import deepcopy
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum, Flag
from pathlib import Path, PureWindowsPath
from random import Random
from typing import Annotated, Any, Generic, Literal, NamedTuple, TypeVar
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, RootModel, model_validator

from parlons import Agent, AgentFailed, Failed, Refused, action, variable
from parlons.testing import Simulation


class Colour(Enum):
    RED = "red"
    BLUE = "blue"


class Order(BaseModel):
    model_config = ConfigDict(frozen=True)
    items: list[str]


class Store(Agent):
    stock: dict[str, list[int]] = variable({"a": [3, 1]})
    queue: list[int] = variable([2, 5])
    seen: set[str] = variable({"x"})
    orders: dict[int, Order] = variable({})
    anything: Any = variable(None)
    colour: Colour | None = variable(None)
    level: int = variable(0)

    @action
    def do(self) -> None:
        self.change(self)


def change(system, how):
    system["store"].change = how
    system.request("store", "do")


def restarted(system):
    system.crash("store")
    system.restart("store")
    return system["store"]


@pytest.mark.parametrize(
    ("name", "how", "after"),
    [
        ("stock", lambda it: it.stock.pop("a"), {}),
        ("stock", lambda it: it.stock["a"].sort(), {"a": [1, 3]}),
        ("stock", lambda it: it.stock.setdefault("b", []).append(1), {"a": [3, 1], "b": [1]}),
        ("stock", lambda it: heapq.heapify(it.stock["a"]), {"a": [1, 3]}),
        ("queue", lambda it: heapq.heappush(it.queue, 1), [1, 5, 2]),
        ("queue", lambda it: it.queue.insert(-1, 9), [2, 9, 5]),
        ("seen", lambda it: it.seen.update("cb"), ["b", "c", "x"]),
        (
            "orders",
            lambda it: (it.orders.update({1: Order(items=[])}), it.orders[1].items.append("tea")),
            {"1": {"items": ["tea"]}},
        ),
    ],
)
def test_a_change_in_place_is_published_and_saved(name, how, after):
    async def subscribe():
        return system.visitor.subscribe("store", name)

    async def second():
        return [await anext(updates) for _ in range(2)][1][name]

    with Simulation({"store": Store()}) as system:
        updates = system.call(subscribe())
        change(system, how)
        assert system.call(second()) == after
        restarted(system)
        assert system.query("store", name) == after


def test_values_come_back_with_their_types():
    odd = {(1, 2): {3}, 4: (5, frozenset("a")), "$": float("inf")}

    def fill(it):
        it.anything, it.colour, it.orders = odd, "red", {7: {"items": ["tea"]}}

    with Simulation({"store": Store()}) as system:
        change(system, fill)
        store = restarted(system)
        assert (store.anything, store.colour, store.orders) == (odd, Colour.RED, {7: Order(items=["tea"])})


class Buy(BaseModel, frozen=True):
    copies: int


class Sell(BaseModel, frozen=True):
    copies: int


class Rush(Order):
    fee: int = Field(alias="Fee")


class Price(BaseModel, frozen=True, strict=True, extra="allow"):
    cents: Annotated[int, AfterValidator(lambda euros: euros * 100)]
    since: date


class Route(RootModel[list[date]], frozen=True):
    pass


class Label(BaseModel, frozen=True):
    cls: str = Field(alias="text")
    text: str = Field("", alias="caption")
    _width: int = 0

    @model_validator(mode="after")
    def measure(self):
        self._width = len(self.cls)
        return self

    def __repr__(self):
        return f"{self.model_dump(exclude_unset=True)} {self._width}"


Content = TypeVar("Content")


class Box(BaseModel, Generic[Content], frozen=True):
    content: Content


class Heading(Enum):
    UP = (0, 1)
    DOWN = (0, -1)


class Access(Flag):
    READ = 1
    WRITE = 2


class Cell(NamedTuple):
    x: int
    seen: date


@dataclass(frozen=True)
class Scaled:
    size: float

    def __post_init__(self):
        object.__setattr__(self, "size", self.size * 10)
        object.__setattr__(self, "unit", "mm")

    def __repr__(self):
        return f"{self.size} {self.unit}"


DAY = date(2024, 1, 1)
TWICE_THAT_NIGHT = datetime(2024, 10, 27, 2, 30, tzinfo=ZoneInfo("Europe/Paris"), fold=1)


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (list[Buy | Sell], [Sell(copies=3), Buy(copies=1)]),
        (list[Order], [Rush(items=["tea"], Fee=5)]),
        (Price, Price(cents=2, since=DAY, note="new")),
        (Route, Route([DAY])),
        (list[Label], [Label(text="cat"), Label(text="dog", caption="Rex")]),
        (Box[int] | Box[str], Box[str](content="1")),
        (Annotated[int, AfterValidator(lambda euros: euros * 100)], 2),
        (dict[Heading, Heading], {Heading.UP: Heading.DOWN}),
        (Literal[Colour.RED, Colour.BLUE], Colour.BLUE),
        (Decimal | str, Decimal("1.10")),
        (date | datetime, datetime(2024, 1, 1)),
        (Any, [Access.READ | Access.WRITE, Cell(1, DAY), Scaled(2), {DAY: UUID(int=7)}, {Buy(copies=1)}]),
        (Any, [TWICE_THAT_NIGHT, datetime(2024, 1, 1, tzinfo=UTC), time(8, 30), timedelta(-400, 0, 3)]),
        (Any, [Path("a/b"), PureWindowsPath("C:/a"), {"$": "date", "items": "2024-01-01"}, 10**30, -0.0]),
    ],
)
def test_a_restart_leaves_a_value_as_it_was(annotation, value):
    class Keeper(Store):
        kept: annotation | None = variable(None)

    with Simulation({"store": Keeper()}) as system:
        change(system, lambda it: setattr(it, "kept", value))
        before = system["store"].kept
        after = restarted(system).kept
        assert (after, repr(after)) == (before, repr(before))


def test_a_member_that_would_not_come_back_is_not_saved_as_something_else():
    with (
        pytest.raises(Failed, match="variable anything: a variable cannot hold a complex"),
        Simulation({"store": Store(anything=set())}) as it,
    ):
        change(it, lambda store: store.anything.add(1j))


@pytest.mark.slow
@pytest.mark.parametrize("kind", [dict, list, set])
def test_a_large_variable_survives_any_small_changes_in_their_order(kind):
    chance = Random(1)
    edits = {
        dict: [
            lambda it, n: it.__setitem__(n, [n]),
            lambda it, n: it.pop(n, None),
            lambda it, n: it.setdefault(n, []).append(n),
        ],
        list: [
            lambda it, n: it.append([n]),
            lambda it, n: it.extend([[n], [n]]),
            lambda it, n: it.insert(-n, [n]),
            lambda it, n: it.__setitem__(n, [-n]),
            lambda it, n: it.pop(n - 1),
            lambda it, n: it[n].append(n) if n == 0 else it.remove(it[n]),
        ],
        set: [lambda it, n: it.add(n), lambda it, n: it.discard(n)],
    }[kind]
    expected = {dict: {n: [n] for n in range(900)}, list: [[n] for n in range(900)], set: set(range(900))}[kind]
    with Simulation({"store": Store(anything=deepcopy(expected))}) as system:
        for step in range(150):
            turn = [(chance.choice(edits), chance.randrange(6)) for _ in range(3)]
            for edit, n in turn:
                edit(expected, n)
            change(system, lambda it, turn=turn: [edit(it.anything, n) for edit, n in turn])
            if step % 13 == 0:
                restored = restarted(system).anything
                assert restored == expected
                assert kind is set or list(restored) == list(expected)


@dataclass
class Loose:
    value: int


@pytest.mark.parametrize(
    ("how", "complaint"),
    [
        (lambda it: setattr(it, "level", "high"), "wrong value for the variable level: .* not 'high'"),
        (lambda it: setattr(it, "anything", Loose(1)), "cannot hold a Loose, whose changes would go unseen"),
        (lambda it: setattr(it, "anything", [bytearray()]), "cannot hold a bytearray"),
    ],
)
def test_a_value_that_cannot_be_kept_raises(how, complaint):
    with Simulation({"store": Store()}) as system, pytest.raises(Failed, match=complaint):
        change(system, how)


def test_changing_a_container_after_a_variable_copied_it_is_not_missed_silently():
    def alias(it):
        it.stock["b"] = shelf = []
        shelf.append(1)

    with Simulation({"store": Store()}) as system, pytest.raises((AgentFailed, Failed), match="took a copy"):
        change(system, alias)


class Jobs(Agent):
    todo: list[dict[str, str]] = variable([{"state": "new"}, {"state": "old"}])
    done: dict[str, dict[str, str]] = variable({})

    @action
    async def work(self):
        job = self.todo[0]
        await self.sleep(1)
        self.todo = [it for it in self.todo if it["state"] != "old"]
        await self.sleep(1)
        job["state"] = "begun"
        await self.sleep(1)
        self.done["first"] = self.todo.pop()
        await self.sleep(1)
        job["state"] += " and ended"


def test_a_container_that_moves_between_variables_stays_the_same_object():
    with Simulation({"store": Jobs()}) as system:
        system.request("store", "work")
        assert restarted(system).done == {"first": {"state": "begun and ended"}}


def test_heapq_is_noticed_inside_a_large_variable():
    with Simulation({"store": Store(stock={"a": list(range(1, 2000))})}) as system:
        for _ in range(3):
            change(system, lambda it: heapq.heappush(it.stock["a"], 0))
        assert restarted(system).stock["a"].count(0) == 3


@dataclass(frozen=True)
class Point:
    x: float


class Atlas(Agent):
    marks: set[Point] = variable(set())
    costs: dict[Point, Point] = variable({})
    colour = variable(Colour.RED)

    @action
    def mark(self):
        self.marks.add(Point(1))
        self.costs[Point(1)], self.colour = Point(float("inf")), "blue"


def test_frozen_keys_and_members_come_back():
    with Simulation({"store": Atlas()}) as system:
        system.request("store", "mark")
        atlas = restarted(system)
        assert (atlas.marks, atlas.costs, atlas.colour) == ({Point(1)}, {Point(1): Point(float("inf"))}, Colour.BLUE)


def test_two_agents_do_not_share_a_default():
    with Simulation({"store": Store(), "other": Store()}) as system:
        change(system, lambda it: it.stock["a"].clear())
        assert system["other"].stock == {"a": [3, 1]}


class Vault(Agent):
    code: int = variable(42, public=False)
    open: bool = variable(False)
    gold: int = variable(9, public="open")

    @action(requires=["guess == code", "not open"])
    def unlock(self, guess: int) -> None:
        self.open = True


def test_a_private_variable_is_never_told_and_a_guarded_one_only_while_its_condition_holds():
    with Simulation({"vault": Vault()}) as system:
        for name in ("code", "gold"):
            with pytest.raises(Refused):
                system.query("vault", name)
        with pytest.raises(Refused) as refused:
            system.request("vault", "unlock", {"guess": 1})
        assert refused.value.variables == []
        system.request("vault", "unlock", {"guess": 42})
        assert system.query("vault", "gold") == 9
