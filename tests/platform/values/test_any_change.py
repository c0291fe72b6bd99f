"""Whatever is done to a variable, it stays equal to plain Python's, for its agent, its subscriber and its next life."""

import bisect
import heapq
import operator
from collections import Counter, OrderedDict, defaultdict, deque
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from heapq import heappush as push
from random import Random
from typing import Any

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

from parlons import Agent, Failed, action, variable
from parlons.testing import Simulation
from parlons_protocols.encoding import decode, encode


@dataclass(frozen=True)
class Crate:
    items: list[Any]


def item(n):
    """Mostly numbers, so that lists can be sorted."""
    return [n, n, n, n, n, [n], {n: [n]}, (n, [n]), Crate([n])][n % 9]


def pop_any(members, n):
    """Which member leaves is free, but the model must lose the same."""
    member = members.pop()
    members.add(member)
    members.remove(min(members))


def move(giver, taker, n):
    thing = giver[n % len(giver)] if isinstance(giver, list | deque) else next(iter(giver.values()))
    if not any(it is taker for it in containers(thing)):
        taker.append(thing) if isinstance(taker, list | deque) else taker.update({n: thing})
        if n % 3:
            giver.__delitem__(n % len(giver) if isinstance(giver, list | deque) else next(iter(giver)))


SEQUENCE = [
    lambda it, n: it.append(item(n)),
    lambda it, n: it.extend(item(k) for k in (n, n + 1)),
    lambda it, n: it.insert(n - 9, item(n)),
    lambda it, n: operator.setitem(it, n % 5 - 2, item(n)),
    lambda it, n: operator.delitem(it, n % 5 - 2),
    lambda it, n: operator.iadd(it, [n]),
    lambda it, n: operator.imul(it, n % 3 if len(it) < 9 else 1),
    lambda it, n: it.pop(),
    lambda it, n: it.remove(n),
    lambda it, n: it.reverse(),
    lambda it, n: it.clear() if n < 3 else None,
    lambda it, n: bisect.insort(it, n),
    lambda it, n: bisect.insort_left(it, n, key=repr),
    lambda it, n: Random(n).shuffle(it),
]
LIST = [
    lambda it, n: it.pop(n % 3),
    lambda it, n: it.sort(key=repr, reverse=bool(n % 2)),
    lambda it, n: operator.setitem(it, slice(n % 4, n % 3), [item(n), n]),
    lambda it, n: operator.setitem(it, slice(0, 3, 2), [item(n), n]),
    lambda it, n: operator.delitem(it, slice(n % 3, n % 5)),
    lambda it, n: operator.delitem(it, slice(n % 7, 0, -2)),
    lambda it, n: push(it, n),
    lambda it, n: heapq.heappop(it),
    lambda it, n: heapq.heapreplace(it, n),
    lambda it, n: heapq.heappushpop(it, n),
    lambda it, n: heapq.heapify(it) if all(type(k) is int for k in it) else None,
]
DEQUE = [
    lambda it, n: it.appendleft(item(n)),
    lambda it, n: it.extendleft([n, item(n)]),
    lambda it, n: it.popleft(),
    lambda it, n: it.rotate(n - 9),
]
DICT = [
    lambda it, n: operator.setitem(it, n, item(n)),
    lambda it, n: operator.delitem(it, n),
    lambda it, n: operator.ior(it, {n: n}),
    lambda it, n: it[n],
    lambda it, n: it.pop(n, None),
    lambda it, n: it.pop(next(iter(it), None)),
    lambda it, n: it.popitem(),
    lambda it, n: it.setdefault(n, []).append(n),
    lambda it, n: it.update([((n, n), item(n))], name=n),
    lambda it, n: it.clear() if n < 3 else None,
    lambda it, n: [push(queue, n) for queue in list(it.values())[:3] if isinstance(queue, list)],
]
COUNTER = [
    lambda it, n: it.update([n, n, 1]),
    lambda it, n: it.update({n: 2}),
    lambda it, n: it.subtract([n]),
    lambda it, n: operator.isub(it, Counter({n: 1})),
    lambda it, n: operator.ior(it, Counter({n: 3})),
    lambda it, n: operator.delitem(it, n),
    lambda it, n: it.clear(),
]
ORDERED = [lambda it, n: it.move_to_end(next(iter(it), n), last=n % 2), lambda it, n: it.popitem(last=False)]
SET = [
    lambda it, n: it.add(n),
    lambda it, n: it.discard(n),
    lambda it, n: it.remove(n),
    pop_any,
    lambda it, n: it.update([n], {n + 1}),
    lambda it, n: it.difference_update([n], [n + 1]),
    lambda it, n: it.intersection_update(range(n % 3, 999)),
    lambda it, n: it.symmetric_difference_update([n, 1, 1]),
    lambda it, n: operator.ior(it, {n}),
    lambda it, n: operator.isub(it, {n}),
    lambda it, n: operator.iand(it, set(range(n, 999))),
    lambda it, n: operator.ixor(it, {n, 2}),
    lambda it, n: it.clear() if n < 3 else None,
]
ROUND_THE_METHODS = {
    list: [
        lambda it, n: list.append(it, n),
        lambda it, n: list.pop(it, 0),
        lambda it, n: list.sort(it, key=repr),
        lambda it, n: list.__setitem__(it, -1, n),
    ],
    deque: [lambda it, n: deque.appendleft(it, n), lambda it, n: deque.rotate(it, n)],
    set: [lambda it, n: set.add(it, n), lambda it, n: set.symmetric_difference_update(it, {n, 1})],
    dict: [lambda it, n: dict.update(it, {n: n + 1}), lambda it, n: dict.pop(it, next(iter(it), n))],
}
CHANGES = {
    list: SEQUENCE + LIST,
    deque: SEQUENCE + DEQUE,
    set: SET,
    Counter: COUNTER,
    OrderedDict: DICT + ORDERED,
    defaultdict: DICT,
    dict: DICT,
}


def kind_of(container):
    return next(kind for kind in CHANGES if isinstance(container, kind))


def containers(value):
    if isinstance(value, tuple(CHANGES)):
        yield value
    parts = vars(value) if isinstance(value, Crate) else value
    for part in parts.values() if isinstance(parts, dict) else parts if isinstance(parts, list | tuple | deque) else ():
        if type(part) is not int:
            yield from containers(part)


def exactly(value):
    """Equal only if the kinds and the orders are."""
    if isinstance(value, dict):
        return kind_of(value), [(key, exactly(it)) for key, it in value.items()]
    if isinstance(value, list | deque):
        return kind_of(value), getattr(value, "maxlen", None), [exactly(it) for it in value]
    if isinstance(value, tuple | Crate):
        return type(value), [exactly(it) for it in (value if isinstance(value, tuple) else [value.items])]
    return value


def make(holder, step):
    """One step, on the agent or on the model. Gives what it returned or raised."""
    what, where, which, n = step
    inner = list(containers(holder.data))[1:]
    reachable = [holder.data, *inner, *holder.aliases]
    target = reachable[where % len(reachable)]
    try:
        if what == "hold" and inner:
            holder.aliases.append(inner[where % len(inner)])
        elif what == "move" and inner:
            giver = [*inner, *holder.aliases][which % (len(inner) + len(holder.aliases))]
            if giver and {kind_of(giver), kind_of(target)}.isdisjoint({set, Counter}):
                move(giver, target, n)
        elif what == "assign":
            holder.data = {key: it for key, it in holder.data.items() if key != n}
        elif what == "go round" and (changes := ROUND_THE_METHODS.get(kind_of(target))):
            changes[which % len(changes)](target, n)
        elif what == "change" and len(inner) < 60:
            changes = CHANGES[kind_of(target)]
            result = changes[which % len(changes)](target, n)
            return repr(exactly(set(result) if isinstance(result, set) else result)) if len(repr(result)) < 9 else None
    except (LookupError, ValueError, TypeError, AttributeError) as error:
        return type(error).__name__
    return None


class Keeper(Agent):
    data: dict[Any, Any] = variable({})

    async def on_start(self):
        self.aliases = []

    @action
    async def change(self, turns: list[list[tuple[str, int, int, int]]], fails: bool) -> list[Any]:
        outcomes = []
        for turn in turns:
            await self.sleep(1)
            outcomes += [make(self, step) for step in turn]
        if fails:
            self.aliases = []
            raise RuntimeError("the last turn is undone")
        return outcomes


class Watcher(Agent):
    async def on_start(self):
        self.spawn(self.watch())

    async def watch(self):
        async for update in self.subscribe("keeper", "data"):
            self.latest = update["data"]


class Model:
    def __init__(self, data):
        self.data = data
        self.aliases = []


numbers = st.integers(0, 999)
KINDS = ["change"] * 8 + ["hold", "move", "move", "assign"] + ["go round"] * 3
steps = st.tuples(st.sampled_from(KINDS), numbers, numbers, st.integers(0, 17))


class Changing(RuleBasedStateMachine):
    system = None

    @initialize(size=st.sampled_from([2, 700]), ballast=st.sampled_from([0, 1500, 50_000]))
    def begin(self, size, ballast):
        data = {
            "heap": list(range(size)),
            "queues": {"a": [3, 1, 2], "b": []},
            "rows": [{"tags": [1]}, (1, [2]), Crate([3])],
            "line": deque([1, [2]]),
            "window": deque([1, 2], maxlen=3),
            "seen": set(range(size)),
            "counts": Counter([1, 1, 2]),
            "groups": defaultdict(list, {1: [1]}),
            "recent": OrderedDict({1: 1, 2: [2]}),
            "ballast": "x" * ballast,
        }
        self.model = Model(data)
        self.system = Simulation({"keeper": Keeper(data=deepcopy(data)), "watcher": Watcher()})
        self.system.request("keeper", "change", {"turns": [[("assign", 0, 0, 0)]], "fails": False})

    @rule(turns=st.lists(st.lists(steps, min_size=1, max_size=6), min_size=1, max_size=3), fails=st.booleans())
    def change(self, turns, fails):
        expected = [make(self.model, step) for turn in (turns[:-1] if fails else turns) for step in turn]
        if fails:
            self.model.aliases = []
            with pytest.raises(Failed, match="the last turn is undone"):
                self.system.request("keeper", "change", {"turns": turns, "fails": True})
        else:
            assert self.system.request("keeper", "change", {"turns": turns, "fails": False}) == expected

    @rule()
    def crash(self):
        self.model.aliases = []
        self.system.crash("keeper")
        self.system.restart("keeper")

    @invariant()
    def all_agree(self):
        assert exactly(self.system["keeper"].data) == exactly(self.model.data)
        self.system.advance(0.1)
        assert self.system["watcher"].latest == decode(encode(self.model.data))
        # A restart after each step would never let edits pile up, so another agent reads what has been saved.
        twin = Keeper()
        twin._variables.restore(self.system._world.hosts.disk["keeper"], "twin")
        assert exactly(twin.data) == exactly(self.model.data)

    def teardown(self):
        if self.system:
            with suppress(Failed):
                self.system.close()


@pytest.mark.parametrize("examples", [5, pytest.param(100, marks=pytest.mark.slow)])
def test_a_variable_its_subscriber_and_its_next_life_equal_plain_python(examples, monkeypatch):
    monkeypatch.setattr("parlons.state.shadows._SMALL_BYTES", 10**6)
    chosen = settings(
        max_examples=examples,
        stateful_step_count=20,
        deadline=None,
        derandomize=True,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(Changing, settings=chosen)
