import asyncio

import pytest

from parlons import Agent, on, variable
from support.agents import Kettle, Ledger
from support.systems import until


def test_find_waits_for_enough_agents_with_a_capability(start):
    system = start(first=Kettle(), ledger=Ledger())

    async def begin():
        return asyncio.ensure_future(system.visitor.find(action="boil", at_least=2))

    finding = system.call(begin())
    system.advance(0.1)
    assert not finding.done()
    system.add("second", Kettle())
    until(system, finding.done)
    assert finding.result() == ["first", "second"]
    assert system.call(system.visitor.find(variable="entries")) == ["ledger"]


def test_an_entry_holds_schemas_conditions_effects_variables_and_docstrings(start):
    system = start(kettle=Kettle())
    entry = until(system, lambda: system.query("directory", "agents").get("kettle"))
    assert (entry["doc"], list(entry["variables"])) == ("Boils water.", ["litres", "hot", "boils"])
    assert entry["actions"]["fill"]["parameters"]["properties"]["amount"]["type"] == "number"
    assert (entry["actions"]["fill"]["doc"], entry["actions"]["boil"]["effects"]) == ("Add water.", ["hot"])
    assert entry["actions"]["boil"]["requires"] == ["litres > 0", "not hot"]


def test_a_search_that_fails_suggests_the_action_that_was_meant(start):
    system = start(kettle=Kettle())
    system.call(system.visitor.find(action="boil"))
    with pytest.raises(TimeoutError, match=r"found 0 of 1 agents with the action 'boyl'\. Did you mean 'boil'"):
        system.call(system.visitor.find(action="boyl", timeout=0.05))


def test_a_killed_agent_drops_out_and_can_register_again(short_leases, start):
    system = start(kettle=Kettle(), ledger=Ledger())

    async def subscribe():
        return system.visitor.subscribe("directory", "alive")

    async def told_of(names):
        while (await anext(updates))["alive"] != names:
            pass

    updates = system.call(subscribe())
    system.call(told_of(["kettle", "ledger"]))
    system.crash("kettle")
    system.call(told_of(["ledger"]))
    system.restart("kettle")
    system.call(told_of(["kettle", "ledger"]))
    assert system.call(system.visitor.find(action="boil")) == ["kettle"]


@pytest.mark.slow
def test_the_directory_recovers_from_its_own_restart_and_so_does_a_search(short_leases, start):
    system = start(first=Kettle(), doomed=Ledger())
    until(system, lambda: len(system.query("directory", "alive")) == 2)

    async def begin():
        return asyncio.ensure_future(system.visitor.find(action="boil", at_least=2))

    finding = system.call(begin())
    system.query("directory", "alive")
    system.crash("directory")
    system.crash("doomed")
    system.add("second", Kettle())
    system.restart("directory")
    until(system, finding.done)
    assert finding.result() == ["first", "second"]
    until(system, lambda: system.query("directory", "alive") == ["first", "second"])


class Reader(Agent):
    news: list[str] = variable([])

    @on("inform", topic="news")
    def read(self, headline: str):
        self.news.append(headline)


def test_a_broadcast_reaches_those_who_handle_its_topic(start):
    system = start(ann=Reader(), bob=Reader(), kettle=Kettle())
    assert system.call(system.visitor.broadcast("news", "rain", at_least=2)) == ["ann", "bob"]
    assert system.call(system.visitor.broadcast("sport", "draw")) == []
    until(system, lambda: system["ann"].news == system["bob"].news == ["rain"])
