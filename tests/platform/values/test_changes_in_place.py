"""A change in place is validated like an assignment, costs little in a large variable, and is never lost in silence."""

import heapq
import operator
import pickle
from collections import Counter, defaultdict, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Annotated, Any, NamedTuple, NotRequired

import pandas as pd
import pytest
from pydantic import AfterValidator, BaseModel, Field, JsonValue, field_validator
from typing_extensions import TypedDict

from parlons import Agent, AgentFailed, Failed, Message, action, variable
from parlons.testing import Simulation
from support.shell import sh

Cents = Annotated[int, AfterValidator(lambda euros: euros * 100)]


class Row(TypedDict):
    sizes: list[int]
    note: NotRequired[str]


class Order(BaseModel, frozen=True):
    items: list[int]

    @field_validator("items")
    @classmethod
    def has_no_zero(cls, items):
        assert 0 not in items
        return items


@dataclass(frozen=True)
class Crate:
    items: list[int]


class Pair(NamedTuple):
    left: list[int]


def keeper(kind, initial):
    class Keeper(Agent):
        kept: kind = variable(initial)

        @action
        def do(self) -> None:
            self.change(self.kept)

        @action
        async def do_and_wait(self) -> None:
            self.change(self.kept)
            await self.sleep(1)

        @action
        async def do_and_send(self) -> None:
            self.change(self.kept)
            await self.send(Message(performative="inform", receiver="visitor"))

    return Simulation({"keeper": Keeper()})


def change(system, how, way="do"):
    system["keeper"].change = how
    system.request("keeper", way)


def restarted(system):
    system.crash("keeper")
    system.restart("keeper")
    return system["keeper"].kept


@pytest.mark.slow
@pytest.mark.parametrize("way", ["do", "do_and_wait", "do_and_send"])
@pytest.mark.parametrize(
    ("kind", "initial", "how"),
    [
        (list[int], [1], lambda it: it.extend([2, "three"])),
        (list[int] | None, [1], lambda it: heapq.heappush(it, 0.5)),
        (Sequence[int], [1], lambda it: it.insert(0, None)),
        (deque[int], deque([1], 1), lambda it: it.appendleft("x")),
        (set[int], {1}, lambda it: it.update(["x"])),
        (Counter[str], Counter("a"), lambda it: it.update([1])),
        (dict[int, int], {}, lambda it: it.setdefault("1", 1)),
        (Mapping[str, list[list[int]]], {"a": [[]]}, lambda it: it["a"][0].append("x")),
        (defaultdict[str, list[int]], {}, lambda it: it["a"].append("x")),
        (list[Annotated[int, Field(ge=0)]], [1], lambda it: it.append(-1)),
        (list[Annotated[list[int], Field(max_length=1)]], [[1]], lambda it: it[0].append(2)),
        (list[int] | list[date], [1], lambda it: it.append(date(2024, 1, 5))),
        (tuple[list[int], list[str]], ([], []), lambda it: it[1].append(1)),
        (list[Row], [{"sizes": []}], lambda it: it[0]["sizes"].append("x")),
        (list[Row], [{"sizes": []}], lambda it: it[0].update(note=1)),
        (list[Row], [{"sizes": []}], lambda it: it[0].clear()),
        (list[Order], [Order(items=[])], lambda it: it[0].items.append("x")),
        (list[Order], [Order(items=[])], lambda it: it[0].items.append(0)),
        (Crate, Crate([]), lambda it: it.items.append("x")),
        (Pair, Pair([]), lambda it: it.left.append("x")),
        (JsonValue, {"a": []}, lambda it: it["a"].append({1})),
        (Any, [[]], lambda it: it[0].append(it[0])),
        (list[int], [1], lambda it: list.append(it, "x")),
        (list[int], [1], lambda it: (list.__setitem__(it, 0, "x"), it.pop())),
        (list[set[int]], [{1}, {2}], lambda it: [set.add(members, "x") for members in it]),
        (dict[str, int], {"a": 1}, lambda it: dict.update(it, a="x")),
        (Annotated[list[int], Field(max_length=1)], [1], lambda it: list.append(it, 2)),
        (Any, [], lambda it: it.append(pd.NaT)),
        (Any, [], lambda it: it.append(defaultdict(lambda: 1))),
    ],
)
def test_a_change_that_does_not_fit_fails_its_action_and_is_undone(kind, initial, how, way):
    with keeper(kind, initial) as system:
        with pytest.raises(Failed, match="wrong value for the variable kept"):
            change(system, how, way)
        assert system["keeper"].kept == initial
        assert restarted(system) == initial


@pytest.mark.parametrize(
    ("kind", "initial", "how", "after"),
    [
        (list[date], [], lambda it: it.append("2024-01-05"), [date(2024, 1, 5)]),
        (list[Cents], [2], lambda it: heapq.heappush(it, 1), [100, 200]),
        (Annotated[list[int], AfterValidator(sorted)], [2], lambda it: it.append(1), [1, 2]),
        (Annotated[list[int], Field(max_length=1)], [1], lambda it: (it.append(2), it.pop(0)), [2]),
        (list[list[int]], [[1]], lambda it: it.pop().append("no longer in it"), []),
        (list[Row], [{"sizes": [], "note": ""}], lambda it: it[0].pop("note"), [{"sizes": []}]),
        (list[list[Cents]], [[1]], lambda it: it.__setitem__(0, it[0].__iadd__([2])), [[100, 200]]),
        (Any, [], lambda it: it.append(b"\xff"), [b"\xff"]),
        (list[int], [2], lambda it: operator.iconcat(it, [1]), [2, 1]),
        (deque[int], deque([2]), lambda it: operator.iconcat(it, [1]), deque([2, 1])),
        (list[Cents], [2], lambda it: list.append(it, 1), [200, 100]),
        (list[list[int]], [[2, 1]], lambda it: list(map(list.sort, it)), [[1, 2]]),
        (dict[str, list[int]], {}, lambda it: (dict.update(it, a=[1]), it["a"].append(2)), {"a": [1, 2]}),
        (Counter[str], Counter(), lambda it: dict.update(it, a=0), {"a": 0}),
        (deque[int], deque([1], 1), lambda it: deque.append(it, 2), deque([2])),
        (list[int], list(range(9000)), lambda it: list.append(it, 9000), list(range(9001))),
    ],
)
def test_a_change_that_fits_is_kept_as_validation_makes_it(kind, initial, how, after):
    with keeper(kind, initial) as system:
        change(system, how)
        assert system["keeper"].kept == after
        assert restarted(system) == after


@pytest.mark.slow
@pytest.mark.parametrize(
    "how",
    [
        lambda it: it["rows"][2500]["tags"].append(1),
        lambda it: it["crates"][7].items.append(1),
        lambda it: it["rows"].append(it["rows"].pop(0)),
        lambda it: heapq.heappush(it["heap"], heapq.heappop(it["heap"]) + 9),
    ],
)
def test_a_small_change_deep_in_a_large_variable_saves_little(how):
    large = {"rows": [{"tags": []} for _ in range(3000)], "crates": [Crate([])] * 9, "heap": list(range(3000))}
    with keeper(Any, large) as system:
        change(system, how)
        saved = system._world.hosts.disk["keeper"]
        whole = saved["v:kept"]
        change(system, how)
        assert saved["v:kept"] is whole
        assert len(saved["v:kept:1"]) < 500
        expected = pickle.loads(pickle.dumps(system["keeper"].kept))
        assert restarted(system) == expected


@pytest.mark.parametrize("then", ["turns", "stop"])
def test_a_change_round_the_methods_deep_in_a_large_variable_is_saved_within_some_turns_or_at_the_stop(then):
    with keeper(list[list[int]], [[1, 2], list(range(9000))]) as system:
        change(system, len)
        change(system, lambda it: list.reverse(it[0]))
        saved = system._world.hosts.disk["keeper"]
        for _ in range(80 if then == "turns" else 0):
            change(system, len)
        if then == "turns":
            assert restarted(system)[0] == [2, 1]
    assert saved["v:kept"].startswith(b"[[2,1],")


class Jobs(Agent):
    jobs: list[dict[str, str]] = variable([])

    @action
    async def lose(self) -> None:
        self.jobs.append(job := {"state": "new"})
        await self.sleep(1)
        job["state"] = "done"

    @action
    async def store_again(self) -> None:
        jobs = []
        for state in "ab":
            jobs.append({"state": state})
            self.jobs = jobs
            await self.sleep(1)
        self.jobs = [job for job in self.jobs if job["state"] == "b"]
        self.jobs[0]["state"] = "c"


def test_a_change_to_the_original_after_an_await_fails_unless_it_is_stored_again():
    with Simulation({"jobs": Jobs()}) as system:
        with pytest.raises(Failed, match="changed after the variable jobs took a copy"):
            system.request("jobs", "lose")
        system.request("jobs", "store_again")
        assert system.query("jobs", "jobs") == [{"state": "c"}]


def test_a_change_to_the_original_fails_work_that_never_ends():
    class Endless(Jobs):
        async def run(self):
            await self.lose()
            await self.sleep(10**9)

    complaint = "changed after the variable jobs took a copy"
    with pytest.raises(AgentFailed, match=complaint), Simulation({"jobs": Endless()}) as system:
        system.advance(2)


EARLY = """
import functools, heapq, pickle
from heapq import heappush as push

pushers = [functools.partial(push)]

def add(heap, item, push=heapq.heappush):
    push(heap, item)

from parlons import Agent, action, variable
from parlons.testing import Simulation

class Planner(Agent):
    queue: list[int] = variable([3])
    names: set[str] = variable(set("abcdefgh"))
    peers: set[str] = set("lkji")
    fixed: frozenset[str] = variable(frozenset("ponm"))
    _pop = heapq.heappop

    @action
    def plan(self, given: set[str], frozen: list[frozenset[str]]):
        pushers[0](self.queue, 9)
        push(self.queue, 2)
        add(self.queue, 1)
        more = [*self.fixed, given.pop(), *given, *(frozen[0] - {"x"})]
        return [self._pop([7]), self.names.pop(), *(self.names - {"c"}), *self.peers, *more, set("zyxw")]

assert pickle.loads(pickle.dumps(push)) is heapq.heappush
with Simulation({"planner": Planner()}) as system:
    print(system.request("planner", "plan", {"given": set("qrs"), "frozen": [set("tuvx")]}))
    system.crash("planner")
    system.restart("planner")
    print(system["planner"].queue)
"""


@pytest.mark.parametrize("hash_seed", ["1", "2"])
def test_heapq_may_be_imported_first_and_sets_do_not_follow_the_hash_seed(tmp_path, hash_seed):
    printed = sh("python", "-c", EARLY, cwd=tmp_path, env={"PYTHONHASHSEED": hash_seed}).stdout
    assert printed.splitlines() == [str([7, *"abdefghijklmnopqrstuv", list("wxyz")]), "[1, 2, 3, 9]"]


@pytest.mark.slow
def test_the_command_gives_ones_own_sets_one_order_whatever_the_hash_seed(tmp_path):
    app = "import parlons\nclass It(parlons.Agent):\n async def run(self): return ''.join(set('abcdefghijk'))"
    (tmp_path / "app.py").write_text(app)
    (tmp_path / "it.toml").write_text('[agents.it]\nclass = "app:It"')
    runs = [sh("parlons", "run", "it.toml", "--seed", "1", cwd=tmp_path, env={"PYTHONHASHSEED": it}) for it in "12"]
    first, second = (run.stdout.splitlines()[0] for run in runs)
    assert first == second
    assert first.startswith("it: ")
