"""Mail outlasts what the broker loses, and a large group's travels together."""

import json
import shutil
import time
from pathlib import Path

import pytest

from parlons import Agent, Message, action, on, variable
from parlons.deploy.local import ProcessNode
from parlons.transports.rabbit.admission import admit, waiting
from parlons_protocols.bundles import Bundle, Part, encode_bundle
from parlons_protocols.groups import group_address
from support.systems import BrokerSystem, until

HOMES = [f"home_{number}" for number in range(30)]


class Writer(Agent):
    heard: list[int] = variable([])
    failures: int = variable(0)

    @action
    async def write(self, to: list[str], start: int, stop: int, padding: int = 0):
        for number in range(start, stop):
            for receiver in to:
                await self.send(Message(performative="inform", receiver=receiver, content=[number, "x" * padding]))

    @on("inform")
    def hear(self, content: tuple[int, str]):
        self.heard.append(content[0])

    @on("failure")
    def note(self):
        self.failures += 1


@pytest.fixture
def running(broker, system, tmp_path):
    with BrokerSystem({"source": Writer(), "sink": Writer()}, broker, system, tmp_path) as running:
        yield running


def write(running, start, stop, to=("sink",), **more):
    running.request("source", "write", {"to": to, "start": start, "stop": stop, **more})
    until(running, lambda: not running.service("source").host.outbox.senders())


def purge(running, queue):
    with running.broker.channel() as channel:
        channel.queue_purge(f"{running.system}.{queue}")


def publish(running, key, body):
    with running.broker.channel() as channel:
        channel.basic_publish(f"{running.system}.mail", key, body)
        channel.basic_qos()


@pytest.mark.parametrize("then", ["more mail", "a restart", pytest.param("silence", marks=pytest.mark.slow)])
def test_mail_that_the_broker_lost_comes_again_in_order(running, then):
    running.stop("sink")
    write(running, 0, 10)
    if then == "a restart":
        running.stop("source")
    purge(running, "agent.sink")
    if then == "a restart":
        running.restart("source")
    end = 10 if then == "silence" else 20
    write(running, 10, end)
    running.restart("sink")
    until(running, lambda: len(running["sink"].heard) >= end and running.events("gap"))
    assert running["sink"].heard == list(range(end))


@pytest.mark.slow
def test_more_than_an_outbox_waits_on_disk_for_a_receiver_that_is_down_and_comes_again(running):
    running.stop("sink")
    write(running, 0, 12_000, padding=1500)
    purge(running, "agent.sink")
    running.restart("sink")
    write(running, 12_000, 12_100)
    until(running, lambda: len(running["sink"].heard) >= 12_100)
    assert running["sink"].heard == list(range(12_100))


@pytest.mark.slow
def test_records_that_the_broker_lost_reach_the_trace(running):
    running.stop("directory")
    write(running, 0, 10)
    running.advance(0.2)
    purge(running, "trace")
    running.restart("directory")
    write(running, 10, 11)
    until(running, lambda: len(running.messages(sender="source", receiver="sink")) == 11)


@pytest.mark.slow
def test_an_outside_agent_gets_plain_bodies_and_no_message_twice(running):
    admit(running.broker, running.system, ["lamp"])
    write(running, 0, 120, to=["lamp"])
    running.stop("source")
    running.restart("source")
    write(running, 120, 121, to=["lamp"])
    bodies = []
    with running.broker.channel() as channel:
        while (got := channel.basic_get(f"{running.system}.agent.lamp", auto_ack=True))[0]:
            bodies.append(json.loads(got[2]))
    assert {tuple(body) for body in bodies} == {("version", "stream", "first", "settled", "messages")}
    assert [message["content"][0] for body in bodies for message in body["messages"]] == list(range(121))


@pytest.mark.slow
def test_a_large_groups_mail_travels_together_and_outlasts_its_parting(running):
    admit(running.broker, running.system, HOMES, groups=[HOMES])
    running.start_group({name: Writer() for name in HOMES})
    write(running, 0, 1, to=HOMES)  # the answer shows the source that they are a group
    until(running, lambda: not running.service("source").host.outbox.awaited())
    running.stop("home_0")
    write(running, 1, 3, to=HOMES)
    assert waiting(running.broker, [f"{running.system}.agent.{group_address(HOMES)}"]) == [1]
    admit(running.broker, running.system, HOMES, groups=[[name] for name in HOMES])
    write(running, 3, 4, to=HOMES)
    running.start_group({name: Writer() for name in HOMES})
    until(running, lambda: all(running[name].heard == [0, 1, 2, 3] for name in HOMES))


@pytest.mark.slow
@pytest.mark.parametrize("signer", ["lamp", group_address(HOMES)])
def test_a_bundle_speaks_only_for_those_whom_its_key_proves(running, signer):
    message = {"id": "1", "performative": "inform", "sender": "source", "receiver": "sink", "content": [7, ""]}
    parts = [Part("source", "sink", "s", 1, 1, None, 0)]
    publish(running, f"{signer}.sink", encode_bundle(Bundle(1, parts, [message], members=[*HOMES, "source"])))
    until(running, lambda: running.events("set-aside"))
    assert running["sink"].heard == []


class Sleeper(Writer):
    async def on_start(self):
        await self.request("absent", "write", timeout=60)


def test_an_agent_that_is_not_open_yet_takes_no_more_than_a_mailbox_holds(running, monkeypatch):
    monkeypatch.setattr("parlons.host.intake.MAILBOX_LIMIT", 5)
    admit(running.broker, running.system, ["absent"])
    running.add("sleeper", Sleeper())
    write(running, 0, 8, to=["sleeper"])
    until(running, lambda: running["source"].failures == 3)


class Blocker(Writer):
    @on("inform")
    def hear(self, content: tuple[int, str]):
        time.sleep(content[0])
        self.heard.append(content[0])


@pytest.mark.slow
@pytest.mark.broker
def test_a_handler_that_blocks_past_the_brokers_patience_is_not_run_twice(tmp_path, caplog, monkeypatch):
    if not (server := shutil.which("rabbitmq-server")):
        pytest.skip("it needs a rabbitmq-server of its own")
    node = ProcessNode(Path(server), settings={"consumer_timeout": 500})
    create = node._create

    def create_impatient():
        create()
        (node._folder / "advanced.config").write_text("[{rabbit, [{channel_tick_interval, 200}]}].")

    monkeypatch.setattr(node, "_create", create_impatient)
    with node, BrokerSystem({"source": Writer(), "sink": Blocker()}, node.url, "it", tmp_path) as running:
        message = {"id": "1", "performative": "inform", "sender": "lamp", "receiver": "sink", "content": [3, ""]}
        publish(running, "lamp.sink", json.dumps({"version": 1, "messages": [message]}).encode())
        until(running, lambda: running["sink"].heard)
        write(running, 2, 3)
        write(running, 0, 1)
        until(running, lambda: 0 in running["sink"].heard)
        assert running["sink"].heard == [3, 2, 0]
    assert "timed out" in caplog.text
