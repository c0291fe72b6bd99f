"""Several agents in one service, and in other groups at their next start."""

import asyncio
import shutil

import pytest

from parlons import Agent, Message, UsageError, action, on, variable
from parlons.transports.rabbit.admission import admit, waiting
from support.systems import BrokerSystem, until


class Teller(Agent):
    starts_in: float = 0
    heard: list[int] = variable([])

    async def on_start(self):
        await self.sleep(self.starts_in)

    @action
    async def tell(self, peer: str, first: int, last: int):
        for number in range(first, last + 1):
            await self.send(Message(performative="inform", receiver=peer, content=number))

    @on("inform")
    def hear(self, number: int):
        self.heard.append(number)


@pytest.fixture
def running(broker, system, tmp_path):
    with BrokerSystem({}, broker, system, tmp_path) as running:
        admit(running.broker, system, ["a", "b", "c"])
        yield running


def tell(running, first, last):
    running.request("a", "tell", {"peer": "b", "first": first, "last": last})


@pytest.mark.slow
def test_mail_within_a_service_stays_off_the_broker_and_is_traced(running):
    running.start_group({"a": Teller(), "b": Teller()})
    tell(running, 1, 300)
    until(running, lambda: len(running.messages(receiver="b")) == 300)
    assert (running["b"].heard, running.service("a").transport.arrivals) == (list(range(1, 301)), 1)


@pytest.mark.slow
@pytest.mark.parametrize("how", ["stop", "crash"])
def test_agents_are_regrouped_with_their_variables_and_their_waiting_mail_in_order(running, tmp_path, how):
    end = getattr(running, how)
    running.start_group({"a": Teller(), "b": Teller(starts_in=1000), "c": Teller(heard=[7])})
    tell(running, 1, 100)  # waits in the group's state
    end("a")
    running.start_group({"a": Teller()})
    tell(running, 101, 2000)  # waits on the broker
    until(running, lambda: waiting(running.broker, [f"{running.system}.agent.b"]) > [30])
    end("a")
    running.start_group({"a": Teller(), "b": Teller()})
    running.call(running["a"].tell("b", 2001, 2100))  # at once, and within the service
    until(running, lambda: len(running["b"].heard) >= 2100)
    tell(running, 2101, 2200)
    running.start_group({"c": Teller()})
    assert (running.query("b", "heard"), running["c"].heard) == (list(range(1, 2201)), [7])
    assert len(list(tmp_path.glob("agents/*.sqlite"))) == 3  # with the directory's


@pytest.mark.slow
@pytest.mark.slow
def test_mail_that_is_sent_while_mailboxes_are_rearranged_arrives_once_and_in_order(running):
    homes, sent = [f"home_{number}" for number in range(14)], 0
    admit(running.broker, running.system, homes)
    running.start_group({"a": Teller()})

    async def tell_while_admitting(group):
        nonlocal sent
        admitting = asyncio.create_task(asyncio.to_thread(admit, running.broker, running.system, homes, groups=[group]))
        while not admitting.done():
            sent += 1
            await running.visitor.request("a", "tell", {"peer": "home_9", "first": sent, "last": sent})
        await admitting

    for group in (homes, homes[:11]):
        running.call(tell_while_admitting(group))
        running.start_group({name: Teller() for name in group})
        until(running, lambda: len(running["home_9"].heard) >= sent)
        assert running.query("home_9", "heard") == list(range(1, sent + 1))
        running.stop("home_0")


def test_an_agent_is_not_taken_from_a_group_that_runs_nor_given_two_states(running, tmp_path):
    running.start_group({"a": Teller()})
    running.stop("a")
    shutil.copy(tmp_path / "agents/a.sqlite", tmp_path / "backup")
    running.start_group({"a": Teller(), "b": Teller()})
    with pytest.raises(UsageError, match="the name b is in use"):
        running.start_group({"b": Teller()})
    running.stop("a")
    shutil.copy(tmp_path / "backup", tmp_path / "agents/a.sqlite")
    with pytest.raises(UsageError, match="hold a state of a"):
        running.start_group({"a": Teller(), "b": Teller()})
