"""Agents that other agents create and retire."""

import asyncio
import sqlite3
from contextlib import closing
from datetime import date
from decimal import Decimal

import pytest

from parlons import Agent, Failed, Refused, UsageError, action, run, variable
from parlons.testing import Simulation
from support.agents import Kettle
from support.systems import until


class Order(Agent):
    price: Decimal
    due: date = date(2027, 1, 1)
    items: list[str] = variable([])

    @action
    def add(self, item: str) -> list:
        self.items.append(item)
        return [self.price, self.due, self.items, self.restarted]

    @action
    async def wait(self) -> None:
        await self.sleep(600)

    @action
    async def close(self) -> int:
        await self.retire(self.name)
        await self.sleep(0.01)
        return len(self.items)

    @action
    async def split(self) -> str:
        (self.folder / "note").write_text("kept")
        return await self.create(Order, "half", price=self.price / 2)

    @action
    async def watch(self, peer: str) -> None:
        async def follow():
            async for update in self.subscribe(peer, "litres"):
                self.items.append(str(update["litres"]))

        self.spawn(follow())

    async def on_stop(self) -> None:
        await self.request("shop", "note", {"entry": f"{self.name} stops"})


class Shop(Agent):
    notes: list[str] = variable([])

    @action
    async def open(self, name: str, price: Decimal = Decimal("9.50")) -> str:
        return await self.create(Order, name, price=price, due=date(2027, 6, 1))

    @action
    async def end(self, name: str) -> None:
        await self.retire(name)

    @action
    def note(self, entry: str) -> None:
        self.notes.append(entry)


async def begin(work):
    return asyncio.ensure_future(work)


def found(system):
    return system.call(system.visitor.find("add", at_least=0))


def saved(system):
    """The keys that each agent has saved."""
    if hasattr(system, "_hosts"):
        return {agent: set(keys) for agent, keys in system._hosts.disk.items() if keys}
    keys = {}
    for path in (system.folder / "agents").glob("*.sqlite"):
        with closing(sqlite3.connect(path)) as file:
            for agent, key in file.execute("SELECT agent, key FROM saved"):
                keys.setdefault(agent, set()).add(key)
    return keys


def leftovers(system):
    return [
        (agent, key) for agent, keys in saved(system).items() for key in keys if "/" in agent + key or "child" in key
    ]


def test_a_created_agent_is_found_traced_and_back_after_a_crash(start):
    system = start(shop=Shop())
    assert system.request("shop", "open", {"name": "7"}) == "shop/7"
    assert found(system) == ["shop/7"]
    assert system.request("shop/7", "add", {"item": "tea"}) == ["9.50", "2027-06-01", ["tea"], False]
    assert system.request("shop/7", "split") == "shop/7/half"
    system.crash("shop")
    system.restart("shop")
    assert system.request("shop/7", "add", {"item": "jam"}) == ["9.50", "2027-06-01", ["tea", "jam"], True]
    assert system.request("shop/7/half", "add", {"item": "egg"}) == ["4.75", "2027-01-01", ["egg"], True]
    assert found(system) == ["shop/7", "shop/7/half"]
    until(system, lambda: len(system.messages(sender="shop/7", performative="inform")) == 3)
    assert [it["detail"]["life"] for it in system.events("start") if it["agent"] == "shop/7"] == [1, 2]


def test_a_retired_agent_leaves_nothing_and_those_who_wait_for_it_hear(start):
    system = start(shop=Shop(), kettle=Kettle())
    system.request("shop", "open", {"name": "a"})
    system.request("shop/a", "split")
    system.request("shop/a/half", "watch", {"peer": "kettle"})
    until(system, lambda: system.query("shop/a/half", "items"))

    async def follow():
        return [update async for update in system.visitor.subscribe("shop/a", "items")]

    waiting = [system.call(begin(work)) for work in (follow(), system.visitor.request("shop/a", "wait"))]
    system.query("shop/a", "items")
    assert list(system.folder.rglob("note"))
    system.request("shop", "end", {"name": "a"})
    assert sorted(system.query("shop", "notes")) == ["shop/a stops", "shop/a/half stops"]
    until(system, lambda: all(task.done() for task in waiting))
    assert [task.exception().code for task in waiting] == ["gone", "interrupted"]
    for name in ("shop/a", "shop/a/half", "shop/never"):
        with pytest.raises(Failed, match=f"no agent named '{name}'"):
            system.request(name, "add", {"item": "tea"})
    assert found(system) == []
    until(system, lambda: not leftovers(system))
    assert not list(system.folder.rglob("note"))
    system.crash("shop")
    system.restart("shop")
    system.request("shop", "open", {"name": "a", "price": 1})
    assert system.request("shop/a", "add", {"item": "jam"}) == ["1", "2027-06-01", ["jam"], False]


@pytest.mark.slow
def test_an_agent_that_retires_itself_first_answers_and_its_name_is_free_at_once(start):
    system = start(shop=Shop())
    for _ in range(3):
        system.request("shop", "open", {"name": "a"})
        system.request("shop/a", "add", {"item": "tea"})
        assert system.request("shop/a", "close") == 1
    until(system, lambda: len(system.messages(sender="shop/a", performative="inform")) == 6)


@pytest.mark.slow
def test_creating_twice_makes_one_agent_and_mistakes_are_explained(start):
    system = start(shop=Shop())
    system.request("shop", "open", {"name": "a"})
    system.request("shop/a", "add", {"item": "tea"})
    assert system.request("shop", "open", {"name": "a"}) == "shop/a"
    assert system.query("shop/a", "items") == ["tea"]
    with pytest.raises(Refused, match="shop/a is in use"):
        system.request("shop", "open", {"name": "a", "price": 1})
    for name, cause in [("../x", "cannot name"), ("", "cannot name"), ("a.b", "cannot name"), ("x" * 80, "too long")]:
        with pytest.raises(Failed, match=cause):
            system.request("shop", "open", {"name": name})
    for name in ("b", "shop", "other/a"):
        with pytest.raises(Failed, match=f"but not '{name}'"):
            system.request("shop", "end", {"name": name})


class Helper(Agent):
    job: int

    @action(durable=True)
    async def work(self, is_last: bool) -> int:
        await self.sleep(0.3)
        if is_last:
            await self.retire(self.name)
            await self.sleep(0.3)
        return self.job


class Agency(Agent):
    done: list[int] = variable([])

    @action(durable=True)
    async def hire(self, job: int) -> None:
        helper = await self.create(Helper, f"h{job}", job=job)
        result = await self.call(helper, Helper.work, is_last=job % 2 == 1)
        if job % 2 == 0:
            await self.retire(helper)
        await self.step(self._note, result)

    def _note(self, job):
        self.done.append(job)


@pytest.mark.parametrize("seed", range(8))
def test_durable_work_creates_and_retires_once_whatever_fails(seed):
    with Simulation({"agency": Agency()}, seed=seed, chaos=0.02, duplicate=0.1, delay=(0, 0.05)) as system:
        for job in range(6):
            system.delegate("agency", "hire", {"job": job}, timeout=600)
        system.advance(10)
        system.calm()
        system.advance(30)
        assert sorted(system["agency"].done) == list(range(6))
        assert not leftovers(system)
        assert system.query("directory", "alive") == ["agency"]
        directory = system["directory"]
        assert "/" not in str([directory.agents.keys(), directory.watches, directory.lapsed, directory.memories])


def test_retiring_ends_durable_work_and_a_simulation_shows_the_created_agent():
    with Simulation({"shop": Shop()}) as system:
        name = system.call(system["shop"].create(Helper, "h", job=3))
        assert system[name].job == 3
        working = system.call(begin(system.visitor.request(name, "work", {"is_last": False})))
        system.request("shop", "end", {"name": name})
        assert "shop/h retired" in str(working.exception())
        with pytest.raises(UsageError, match="no agent named 'shop/h'"):
            system[name]


@pytest.mark.slow
def test_what_could_not_come_back_after_a_crash_is_refused(start):
    class Maker(Agent):
        @action
        async def make(self, what: str) -> None:
            class Local(Agent): ...

            kind, settings = {
                "local": (Local, {}),
                "instance": (Helper(job=1), {}),
                "function": (Helper, {"job": print}),
                "typo": (Helper, {"jop": 1}),
            }[what]
            await self.create(kind, "x", **settings)

    system = start(maker=Maker())
    causes = {"instance": "takes a class", "function": "saved as variables are", "typo": "Did you mean 'job'"}
    for what, cause in (causes if isinstance(system, Simulation) else {"local": "top level of a module"}).items():
        with pytest.raises(Failed, match=cause):
            system.request("maker", "make", {"what": what})


POND = """
from parlons import Agent, action, every, variable

class Mayfly(Agent):
    @every(0.3)
    async def expire(self) -> None:
        await self.retire(self.name)

    async def run(self) -> None:
        await self.request("pond", "note", {"entry": self.name})
        await self.sleep(600)

class Pond(Agent):
    notes: list[str] = variable([])

    @action
    def note(self, entry: str) -> None:
        self.notes.append(entry)

    async def run(self) -> list:
        await self.create(Mayfly, "fly")
        while not self.notes or "pond/fly" in await self.query("directory", "alive"):
            await self.sleep(0.02)
        return self.notes
"""


@pytest.mark.parametrize("way", ["simulation", pytest.param("broker", marks=[pytest.mark.broker, pytest.mark.slow])])
def test_an_agent_retires_from_its_periodic_work_in_a_run(way, request, tmp_path):
    (tmp_path / "pond.py").write_text(POND)
    (tmp_path / "pond.toml").write_text('[agents.pond]\nclass = "pond:Pond"')
    broker = request.getfixturevalue("broker") if way == "broker" else None
    assert run(tmp_path / "pond.toml", broker=broker, duration=30).results == {"pond": ["pond/fly"]}
