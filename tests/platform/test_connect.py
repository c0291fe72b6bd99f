"""`connect` and `aconnect`, on a broker and on a scenario in this process."""

import asyncio
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial

import pytest

import parlons
from parlons import Agent, AgentFailed, Failed, Message, Refused, UsageError, action, on, variable
from parlons.trace.reader import Trace
from parlons.transports.rabbit.address import Broker
from parlons.transports.rabbit.admission import admit
from support.agents import Kettle, Ledger
from support.systems import running
from support.waiting import eventually


class Door(Agent):
    state: str = variable("idle")

    @action
    def knock(self) -> list:
        return [self.message.sender, self.message.tags]

    @action
    async def hold(self, seconds: float = 60) -> str:
        self.state = "held"
        try:
            await self.sleep(seconds)
        finally:
            self.state = "let go"
        return "done"

    @action
    async def call_back(self) -> None:
        await self.send(Message(performative="inform", receiver=self.message.sender, content="hello"))


def agents():
    return {"kettle": Kettle(), "ledger": Ledger(), "door": Door()}


@pytest.fixture(params=["in process", pytest.param("on a broker", marks=pytest.mark.broker)])
def where(request, tmp_path):
    """The keywords that reach `agents()`."""
    if request.param == "in process":
        yield {"scenario": agents()}
        return
    broker, system = request.getfixturevalue("broker"), request.getfixturevalue("system")
    admit(Broker(broker), system, ["shop"])
    with running(agents(), broker, system, tmp_path):
        yield {"broker": broker, "system": system}


@pytest.mark.slow
def test_a_script_has_the_calls_of_an_agent(where):
    with parlons.connect(**where) as system:
        assert system.find("boil") == ["kettle"]
        assert system.agents()["kettle"] == system.describe("kettle")
        with pytest.raises(Refused, match="litres > 0"):
            system.request("kettle", "boil")
        assert "boil" not in [order.action for order in system.what_order("kettle")]
        with system.subscribe("kettle", "litres") as updates:
            assert next(updates) == {"litres": 0}
            assert system.request("kettle", "fill", {"amount": 0.5}) == 0.5
            system.delegate("kettle", "fill")
            assert [update["litres"] for _, update in zip(range(2), updates, strict=False)] == [0.5, 1.5]
        assert list(updates) == []
        assert system.query("kettle", "litres") == 1.5
        assert system.call(system.peer("kettle", key="k"), Kettle.fill, amount=0.25) == 1.75
        with pytest.raises(Refused, match="Did you mean 'litres'"):
            next(system.subscribe("kettle", "liters"))
        with pytest.raises(Failed, match="no agent named 'kettel'"):
            system.query("kettel", "litres")


@pytest.mark.slow
def test_many_threads_and_tasks_share_one_connection(where):
    async def many(system):
        return await asyncio.gather(*(system.request("ledger", "note_slowly", {"entry": n}) for n in range(300)))

    async def in_two_loops():
        async with parlons.aconnect(**where) as system:
            return await asyncio.gather(many(system), asyncio.to_thread(asyncio.run, many(system)))

    assert asyncio.run(in_two_loops()) == [list(range(300))] * 2
    if "scenario" in where:
        where = {"scenario": agents()}
    with parlons.connect(**where) as system, ThreadPoolExecutor(20) as pool:
        answers = pool.map(lambda n: system.request("ledger", "note_slowly", {"entry": n}), range(300))
        assert list(answers) == list(range(300))


@pytest.mark.slow
def test_a_cancelled_wait_cancels_its_action_and_loses_no_update(where):
    async def talk():
        async with parlons.aconnect(**where) as system, system.subscribe("door", "state") as states:
            assert await anext(states) == {"state": "idle"}
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(anext(states), 0.02)
            holding = asyncio.create_task(system.request("door", "hold"))
            assert await anext(states) == {"state": "held"}
            holding.cancel()
            assert await anext(states) == {"state": "let go"}

    asyncio.run(asyncio.wait_for(talk(), 30))


@pytest.mark.slow
def test_it_has_a_name_tags_and_an_agent_of_its_own(where):
    class Listener(Agent):
        heard: list[str] = variable([])

        @on("inform")
        def hear(self, message: Message) -> None:
            self.heard.append(message.content)

    with parlons.connect(**where, name="shop", agent=Listener()) as system:
        assert system.with_tags(order=7).request("door", "knock") == ["shop", {"order": 7}]
        assert system.request("door", "knock") == [system.name, None]
        system.request("door", "call_back")
        assert system.run(system.agent.query("shop", "heard")) == ["hello"]


@pytest.mark.slow
def test_closing_ends_the_calls_that_wait(where):
    with ThreadPoolExecutor() as pool:
        with parlons.connect(**where) as system:
            holding = pool.submit(system.request, "door", "hold")
            reading = pool.submit(list, system.subscribe("ledger", "entries"))
            eventually(lambda: system.query("door", "state") == "held")
        assert isinstance(holding.exception(10), Failed)
        assert reading.exception(10).code == "closed"
    with pytest.raises(Failed, match="the connection is closed"):
        system.query("door", "state")
    system.close()
    eventually(lambda: "parlons" not in [thread.name for thread in threading.enumerate()])


def test_a_scenario_is_traced_and_its_failure_is_raised(tmp_path):
    class Fragile(Agent):
        @action
        def drop(self) -> None:
            self.spawn(self._shatter())

        async def _shatter(self):
            raise ZeroDivisionError("oops")

    with parlons.connect(scenario={"cup": Fragile()}, out=tmp_path) as system:
        system.request("cup", "drop")
        with pytest.raises(AgentFailed, match="cup failed: ZeroDivisionError: oops"):
            eventually(lambda: not system.describe("cup"))
    with Trace(tmp_path) as trace:
        assert next(iter(trace.messages()))["content"]["action"] == "drop"


@pytest.mark.parametrize(
    ("choices", "cause"),
    [
        ({}, "set PARLONS_BROKER"),
        ({"scenario": "maze", "broker": "amqp://localhost"}, "not both"),
        ({"broker": "amqp://localhost", "seed": 3}, "go with scenario="),
        ({"scenario": "mace"}, "maze"),
        ({"scenario": {"shop": Agent()}, "name": "shop"}, "the name shop is in use"),
    ],
)
def test_wrong_choices_are_explained(choices, cause, monkeypatch):
    monkeypatch.delenv("PARLONS_BROKER", raising=False)
    with pytest.raises(UsageError, match=cause):
        parlons.connect(**choices)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_process_is_told_to_connect_again():
    with parlons.connect(scenario=agents()) as system:
        if not (child := os.fork()):
            try:
                system.query("kettle", "hot")
            except UsageError as error:
                os._exit("fork" not in str(error))
            finally:
                os._exit(2)
        assert os.waitpid(child, 0)[1] == 0


@pytest.mark.slow
def test_it_reads_the_environment_and_leaves_no_mailbox(broker, system, queues, tmp_path, monkeypatch):
    monkeypatch.setenv("PARLONS_BROKER", broker)
    monkeypatch.setenv("PARLONS_SYSTEM", system)
    with running(agents(), broker, system, tmp_path):
        before = queues(system)
        with parlons.connect() as connection:
            assert connection.query("kettle", "hot") is False
            assert set(queues(system)) - set(before) == {f"{system}.agent.{connection.name}"}
        assert queues(system) == before


@pytest.mark.slow
def test_calls_and_subscriptions_outlast_a_restart_of_the_broker(own_node, tmp_path):
    with (
        running(agents(), own_node.url, "parlons", tmp_path),
        ThreadPoolExecutor() as pool,
        parlons.connect(own_node.url, "parlons") as system,
    ):
        request = partial(pool.submit, system.request, timeout=120)
        updates = system.subscribe("kettle", "litres")
        assert next(updates) == {"litres": 0}
        answered_meanwhile = request("door", "hold", {"seconds": 3})
        eventually(lambda: system.query("door", "state") == "held")
        own_node.stop()
        asked_meanwhile = request("kettle", "fill")
        own_node.start()
        assert (answered_meanwhile.result(), asked_meanwhile.result()) == ("done", 1)
        assert next(updates) == {"litres": 1}


@pytest.mark.parametrize(("account", "may"), [("ops", True), ("guest", False)])
def test_a_visitor_may_cancel_what_it_could_have_asked_for(account, may):
    class Vault(Agent):
        @action(requires="sender in ('vault', 'visitor_ops_0123abcd')")
        async def count(self) -> None:
            await self.sleep(60)

        async def run(self) -> None:
            await self.delegate("vault", "count")

    with parlons.connect(scenario={"vault": Vault()}, name=f"visitor_{account}_0123abcd") as system:
        [work] = eventually(lambda: [it for it in system.activity("vault").work if it.id])
        with nullcontext() if may else pytest.raises(Refused, match="may not cancel count, which requires sender in"):
            assert system.cancel("vault", work.id)
