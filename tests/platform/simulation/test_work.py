"""Periodic work, restarts, the choice of a handler, and what a run's end and its trace say of work."""

import decimal
import gc
import sqlite3
import weakref
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import timedelta

import pytest
from pydantic import BaseModel

from parlons import Agent, Failed, Message, Protocol, ProtocolError, action, bid, every, on, variable
from parlons.testing import Simulation
from support.agents import Kettle

HAGGLE = Protocol(
    "haggle", [("start", "initiator", "propose", "offered"), ("offered", "participant", "accept-proposal", "sold")]
)


def test_hear_before_any_say_ends_within_its_timeout():
    class Buyer(Agent):
        async def run(self) -> float:
            with self.converse("seller", HAGGLE) as talk, suppress(TimeoutError, ProtocolError):
                await talk.hear(timeout=5)
            return self.now

    with Simulation({"buyer": Buyer(), "seller": Agent()}) as system:
        assert system.finish(within=600).get("buyer", 600) <= 5


def test_a_contract_is_not_done_twice_when_the_winner_times_out():
    class Taxi(Agent):
        fare: int
        trips: int = variable(0)

        @bid("drive")
        def quote(self) -> int:
            return self.fare

        @action
        async def drive(self) -> None:
            await self.sleep(5)
            self.trips += 1

    class Rider(Agent):
        async def run(self) -> None:
            with suppress(Failed, TimeoutError):
                await self.contract_net(["cheap", "dear"], "drive", timeout=10)

    with Simulation({"cheap": Taxi(fare=1), "dear": Taxi(fare=2), "rider": Rider()}) as system:
        system.advance(2)
        system.partition(["cheap"])  # it has the job, and finishes it unheard
        system.advance(120)
        system.heal()
        system.advance(120)
        assert (system["cheap"].trips, system["dear"].trips) == (1, 0)


def test_on_stop_has_no_message():
    seen = []

    class Clerk(Agent):
        @action
        def stamp(self) -> None: ...

        async def on_stop(self) -> None:
            try:
                seen.append(self.message)
            except RuntimeError:
                seen.append(None)

    with Simulation({"clerk": Clerk()}) as system:
        system.request("clerk", "stamp")
    assert seen == [None]


class Bell(Agent):
    rung: list[float] = variable([])

    @every(3600)
    def ring(self) -> None:
        self.rung.append(self.now)


@pytest.mark.parametrize("restarts", [range(900, 11_000, 1800), [5400]], ids=["every half hour", "once"])
def test_periodic_work_keeps_its_hours_across_restarts(restarts):
    with Simulation({"bell": Bell()}) as system:
        for at in restarts:
            system.advance(at - system.now)
            system.crash("bell")
            system.restart("bell")
        system.advance(11_000 - system.now)
        assert system.query("bell", "rung") == pytest.approx([3600, 7200, 10_800])


def test_a_restart_keeps_the_arguments_of_an_agents_own_init():
    class Pump(Agent):
        def __init__(self, rate=1, **settings):
            super().__init__(**settings)
            self._rate = rate

        @action
        def flow(self) -> int:
            return self._rate

    with Simulation({"pump": Pump(rate=5)}) as system:
        system.crash("pump")
        system.restart("pump")
        assert system.request("pump", "flow") == 5


class Alarm(Bell):
    @every(timedelta(hours=1))
    def ring(self) -> None:
        super().ring()


def test_the_beats_that_an_agent_missed_while_it_was_down_make_one():
    with Simulation({"bell": Alarm()}) as system:
        system.advance(4000)
        system.stop("bell")
        system.advance(8000)
        system.restart("bell")
        system.advance(3000)
        assert system["bell"].rung == [3600, 12_000, 14_400]


class Buy(BaseModel):
    shares: int


class Sell(BaseModel):
    shares: int


class UrgentSell(Sell):
    pass


class Lend(BaseModel):
    shares: int


@dataclass
class Deposit:
    euros: int


@dataclass
class Withdrawal:
    euros: int


@pytest.mark.parametrize(
    ("first", "second", "content", "expected"),
    [
        pytest.param(Deposit, Withdrawal, Withdrawal(5), ["second"], id="dataclasses"),
        pytest.param(Buy, Sell, UrgentSell(shares=5), ["second"], id="a subclass"),
        pytest.param(Buy, Sell | Lend, Lend(shares=5), ["second"], id="a union"),
        pytest.param(Sell, UrgentSell, UrgentSell(shares=5), ["second"], id="the nearest class"),
        pytest.param(Buy, dict, Lend(shares=5), ["second"], id="a handler of anything"),
        pytest.param(Buy, Sell, Lend(shares=5), [], id="a model with no handler"),
    ],
)
def test_contents_of_the_same_shape_reach_only_their_own_handler(first, second, content, expected):
    handled = []

    class Desk(Agent):
        @on("inform")
        def one(self, content: first) -> None:
            handled.append("first")

        @on("inform")
        def other(self, content: second) -> None:
            handled.append("second")

    with Simulation({"desk": Desk()}) as system:
        system.send(Message(performative="inform", receiver="desk", content=content))
        system.advance(1)
    assert handled == expected


def test_an_orderly_stop_is_no_lapsed_lease_and_costs_strangers_no_message():
    with Simulation({f"kettle_{number}": Kettle() for number in range(50)}) as system:
        system.stop("kettle_0")
        system.crash("kettle_1")
        system.advance(60)
        assert [event["detail"]["names"] for event in system.events("gone")] == [["kettle_1"]]
        assert system.messages() == []


class Chatter(Agent):
    @on("inform")
    def answer(self, left: int | None) -> None:
        if left != 0:
            self.reply("inform", left and left - 1)

    async def on_stop(self) -> None:
        if self.name == "a":
            await self.send(Message(performative="inform", receiver="b", content=self.tags.get("hops")))


@pytest.mark.parametrize("delay", [0, 0.1])
@pytest.mark.parametrize(("hops", "cut_off"), [(50, False), (None, True)])
def test_the_end_of_a_run_handles_the_mail_or_says_what_it_cut_off(monkeypatch, delay, hops, cut_off):
    system = Simulation({"a": Chatter(), "b": Chatter()}, delay=delay)
    monkeypatch.setattr(system._scratch, "cleanup", lambda: None)
    with system:
        system["a"].tags["hops"] = hops
    with closing(sqlite3.connect(system.folder / "trace.sqlite")) as trace:
        [(messages,)] = trace.execute("SELECT count(*) FROM messages")
        [(reports,)] = trace.execute("SELECT count(*) FROM events WHERE kind = 'unhandled'")
    assert reports == cut_off
    assert cut_off or messages == hops + 1


class Firehose(Agent):
    async def on_start(self) -> None:
        self.spawn(self._pour())

    async def _pour(self) -> None:
        while True:
            await self.send(Message(performative="inform", receiver="b", content=0))


@pytest.mark.slow
def test_a_task_that_never_stops_sending_holds_up_neither_a_test_nor_its_end():
    with Simulation({"a": Firehose(), "b": Chatter()}) as system:
        assert system.what_order("b") == []
        assert len(system.messages()) < 50_000


class Critic(Agent):
    def __init__(self, **settings):
        super().__init__(**settings)
        self._actor = "its own"

    @action
    def third(self, digits: int | None) -> str:
        if digits:
            decimal.setcontext(decimal.Context(prec=digits))
        return f"{self._actor} {decimal.Decimal(1) / 3}"


def test_an_agents_private_names_and_context_variables_are_its_own():
    with Simulation({"a": Critic(), "b": Critic()}) as system:
        assert system.request("a", "third", {"digits": 2}) == "its own 0.33"
        assert system.request("b", "third", {"digits": None}) == "its own 0." + "3" * 28


def test_a_simulation_that_has_ended_leaves_no_agent_in_memory():
    with Simulation({"bell": Bell()}, chaos=0.05) as system:
        system.advance(20_000)
        system.calm()
        bell = weakref.ref(system["bell"])
    del system
    gc.collect()
    assert bell() is None


class Cook(Agent):
    @action
    async def order(self) -> None:
        await self.query("kettle", "hot")

    @every(10)
    async def look(self) -> None:
        await self.query("kettle", "hot")

    async def run(self) -> None:
        await self.request("cook", "order")


def test_the_trace_says_which_work_made_each_call():
    with Simulation({"cook": Cook(), "kettle": Kettle()}) as system:
        system.advance(11)
        system.messages()
        with closing(sqlite3.connect(system.folder / "trace.sqlite")) as trace:
            calls = trace.execute("SELECT id, work FROM messages WHERE in_reply_to IS NULL").fetchall()
    assert [work for _, work in calls] == ["run", f"order:{calls[0][0]}", "look"]


class Follower(Agent):
    heard: list[int] = variable([])

    @action
    async def tell(self, numbers: list[int]) -> None:
        for number in numbers:
            await self.send(Message(performative="inform", receiver="b", content=number))

    @on("inform")
    def hear(self, number: int) -> None:
        self.heard.append(number)


def test_mail_after_a_partition_does_not_overtake_the_mail_that_waited():
    with Simulation({"a": Follower(), "b": Follower()}) as system:
        system.request("a", "tell", {"numbers": [1]})
        system.partition(["b"])
        system.request("a", "tell", {"numbers": [2, 3]})
        assert system["b"].heard == [1]
        system.heal()
        system.request("a", "tell", {"numbers": [4]})
        assert system["b"].heard == [1, 2, 3, 4]
