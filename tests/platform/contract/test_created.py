"""Agents that other agents create and retire."""

import asyncio
import sqlite3
from contextlib import closing
from datetime import date
from decimal import Decimal

import pytest

from parlons import Agent, Failed, Refused, action, variable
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


def test_an_agent_that_retires_itself_first_answers_and_its_name_is_free_at_once(start):
    system = start(shop=Shop())
    for _ in range(3):
        system.request("shop", "open", {"name": "a"})
        system.request("shop/a", "add", {"item": "tea"})
        assert system.request("shop/a", "close") == 1
    until(system, lambda: len(system.messages(sender="shop/a", performative="inform")) == 6)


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
