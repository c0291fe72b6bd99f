"""The delivery promises."""

import asyncio

import pytest

from parlons import Agent, Failed, Message, UsageError, action, on, variable
from support.agents import Kettle, Ledger
from support.systems import until


def test_mail_waits_for_an_agent_that_is_down(start):
    system = start(ledger=Ledger())
    system.crash("ledger")
    asking = system.call(_begin(system.visitor.request("ledger", "note", {"entry": 1})))
    system.advance(0.1)
    system.restart("ledger")
    assert system.call(_end(asking)) == 1


def test_messages_of_one_sender_start_in_order_and_once_each(start):
    system = start(ledger=Ledger())

    async def burst():
        actions = ["note_slowly" if n % 3 else "note" for n in range(1200)]
        await asyncio.gather(*(system.visitor.request("ledger", it, {"entry": n}) for n, it in enumerate(actions)))

    system.call(burst())
    assert system["ledger"].entries == list(range(1200))


def test_after_a_crash_variables_are_back_and_nothing_is_handled_twice(start):
    system = start(ledger=Ledger())
    for entry in range(3):
        system.request("ledger", "note", {"entry": entry})
    assert not system["ledger"].restarted
    system.crash("ledger")
    system.restart("ledger")
    assert system.request("ledger", "note", {"entry": 3}) == 4
    assert system["ledger"].restarted


def test_an_action_that_was_awaiting_fails_as_interrupted_and_is_not_run_again(start):
    system = start(kettle=Kettle(litres=1, boil_time=1000))
    boiling = system.call(_begin(system.visitor.request("kettle", "boil")))
    until(system, lambda: system.query("kettle", "boils"))
    system.crash("kettle")
    system.restart("kettle")
    with pytest.raises(Failed, match="boil was interrupted by a crash of kettle") as failed:
        system.call(_end(boiling))
    assert (failed.value.code, system.query("kettle", "boils")) == ("interrupted", 1)


def test_a_request_that_races_a_stop_ends_and_the_stop_keeps_the_mail(start):
    system = start(kettle=Kettle(litres=1, boil_time=1000))
    boiling = system.call(_begin(system.visitor.request("kettle", "boil")))
    until(system, lambda: system["kettle"].boils)
    filling = system.call(_begin(system.visitor.request("kettle", "fill")))
    system.stop("kettle")
    with pytest.raises(Failed, match="boil was interrupted by the stop of kettle"):
        system.call(_end(boiling))
    waiting = system.call(_begin(system.visitor.query("kettle", "litres")))
    system.restart("kettle")
    assert (system.call(_end(filling)), system.call(_end(waiting))) == (2, 2)


def test_a_name_that_is_in_use_is_refused(start):
    system = start(ledger=Ledger())
    with pytest.raises(UsageError, match="the name ledger is in use"):
        system.add("ledger", Ledger())
    assert system.request("ledger", "note", {"entry": 1}) == 1


class Counting(Agent):
    runs: int = variable(0)
    scratch: int = variable(0, persist=False)

    async def run(self):
        self.runs += 1
        self.scratch += 1


def test_run_starts_from_the_top_after_a_restart(start):
    system = start(counting=Counting())
    until(system, lambda: system.query("counting", "runs"))
    system.crash("counting")
    system.restart("counting")
    until(system, lambda: system.query("counting", "runs") == 2)
    assert system.query("counting", "scratch") == 1


@pytest.mark.slow
@pytest.mark.parametrize("name", ["nobody", "a.b", "_trace", "*", ""])
def test_a_name_that_was_not_admitted_fails_at_once_and_blocks_nothing(start, name):
    system = start(ledger=Ledger())
    for _ in range(2):
        with pytest.raises(Failed, match="was admitted") as failed:
            system.request(name, "note", {"entry": 1}, timeout=10_000)
    assert failed.value.code == "undeliverable"
    assert until(system, lambda: system.events("undeliverable"))
    system.add("nobody", Ledger())
    assert system.request("nobody", "note", {"entry": 1}) == 1


class Caller(Agent):
    bounced: list[str] = variable([])

    @action
    async def tell(self, peer: str):
        await self.send(Message(performative="inform", receiver=peer))

    @on("failure")
    def note(self, problem: dict[str, str]):
        self.bounced.append(problem["code"])


def test_an_undeliverable_one_way_message_comes_back_to_the_failure_handler(start):
    system = start(caller=Caller())
    system.request("caller", "tell", {"peer": "nobody"})
    assert until(system, lambda: system["caller"].bounced) == ["undeliverable"]


@pytest.mark.slow
def test_a_late_reply_is_traced_and_never_taken_for_the_next_answer(start):
    system = start(ledger=Ledger())
    with pytest.raises(TimeoutError, match=r"ledger .* request note_slowly"):
        system.request("ledger", "note_slowly", {"entry": "old", "seconds": 1.7}, timeout=1.5)
    assert system.request("ledger", "note_slowly", {"entry": "new", "seconds": 0.3}) == "new"
    late, timeout = until(system, lambda: system.events("late"))[-1], system.events("timeout")[0]
    assert late["conversation_id"] == timeout["conversation_id"]


def test_an_expired_request_is_traced_and_never_started(start):
    system = start(ledger=Ledger())
    system.crash("ledger")
    with pytest.raises(TimeoutError):
        system.request("ledger", "note", {"entry": "expired"}, timeout=0.05)
    system.advance(0.01)
    system.restart("ledger")
    assert system.request("ledger", "note", {"entry": "next"}) == 1
    assert until(system, lambda: system.events("expired"))


class Hoarder(Agent):
    @action
    def keep(self, things):
        self.things = things
        things.append("changed")
        return things


def test_a_receiver_shares_no_object_with_the_sender(start):
    system, mine = start(hoarder=Hoarder()), ["mine"]
    system.request("hoarder", "keep", {"things": mine}).append("and mine")
    assert (mine, system["hoarder"].things) == (["mine"], ["mine", "changed"])


class Relay(Agent):
    @action
    async def relay(self) -> int:
        self.tags["episode"] = 7
        await self.request("ledger", "note", {"entry": 1})
        return await self.request("ledger", "note", {"entry": 2})


def test_every_message_reaches_the_trace_with_its_cause_and_tags(start):
    system = start(relay=Relay(), ledger=Ledger())
    system.request("relay", "relay")
    until(system, lambda: len(system.messages()) == 7)
    by_id = {message.id: message for message in system.messages()}
    chain = [system.messages(receiver="relay", performative="inform")[-1]]
    while chain[-1].caused_by:
        chain.append(by_id[chain[-1].caused_by])
    assert [message.sender[:5] for message in chain] == ["ledge", "relay", "ledge", "relay", "visit"]
    assert chain[0].tags == {"episode": 7}


def test_a_message_past_a_limit_is_refused_before_it_leaves(start):
    system, deep = start(hoarder=Hoarder()), []
    for _ in range(70):
        deep = [deep]
    with pytest.raises(ValueError, match="nested more than 64"):
        system.request("hoarder", "keep", {"things": deep})
    with pytest.raises(ValueError, match="the limit is 4,194,304"):
        system.request("hoarder", "keep", {"things": ["x" * 5_000_000]})
    assert system.request("hoarder", "keep", {"things": ["x" * 4_000_000, float("inf")]})[1] == float("inf")


async def _begin(work):
    return asyncio.ensure_future(work)


async def _end(task):
    return await task
