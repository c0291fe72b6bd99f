"""What only a broker can show. The promises that both transports keep are in contract/."""

import asyncio
import json
import sqlite3
from contextlib import closing

import pytest

from parlons import Agent, Message, UsageError, action, on, variable
from parlons.stores.backup import reset
from parlons.transports.rabbit.address import Broker
from parlons.transports.rabbit.admission import admit, dismiss, remove
from support.agents import Kettle, Ledger
from support.systems import BrokerSystem, until


@pytest.fixture
def start(broker, system, tmp_path):
    return lambda limit=100_000, **agents: BrokerSystem(agents, broker, system, tmp_path, limit)


def publish(running, body, key="outsider.ledger"):
    with running.broker.channel() as channel:
        channel.basic_publish(
            f"{running.system}.mail", key, body if isinstance(body, bytes) else json.dumps(body).encode()
        )
        channel.basic_qos()


def note(entry, **fields):
    content = {"action": "note", "args": {"entry": entry}}
    return {
        "id": f"m{entry}",
        "performative": "request",
        "sender": "outsider",
        "receiver": "ledger",
        "content": content,
    } | fields


def body(*messages, **fields):
    return {"version": 1, "messages": messages} | fields


@pytest.mark.slow
def test_a_bad_message_is_set_aside_and_traced_and_the_agent_goes_on(start):
    deep = json.loads("[" * 70 + "]" * 70)
    bad = {
        "Invalid JSON": b"\xff{not json",
        "version: Input should be 1": body(note(1), version=2),
        "performative: Input should be": body(note(1, performative="shout")),
        "reciever: Extra inputs": body(note(1, reciever="ledger")),
        "it has no id": body(note(1, id="")),
        "it claims to be from 'boss'": body(note(1, sender="boss")),
        "nested more than 64": body(note(1, content=deep)),
        "the limit is 4,194,304": body(note(1, content="x" * 4_400_000)),
        "at: Input should be less than": body(note(1, at=1.8e18)),
        "topic: String should have at most": body(note(1, topic="x" * 1001)),
        "more than 63 bits": body(note(1), note(2), stream="s", first=2**63 - 1),
        "do not add up": b'{"version":1,"parts":[["outsider","ledger","s",1,2,null,0]],"messages":[]}',
        "the limit is 5,242,880": b" " * 6_000_000,
    }
    with start(ledger=Ledger()) as running:
        for raw in [*bad.values(), body(note("good"))]:
            publish(running, raw)
        until(running, lambda: running.messages(sender="outsider"))
        assert running["ledger"].entries == ["good"]
        reasons = [event["detail"]["reason"] for event in running.events("set-aside")]
    assert [cause in reason for cause, reason in zip(bad, reasons, strict=True)] == [True] * len(bad)


@pytest.mark.slow
def test_numbers_drop_duplicates_and_wait_for_gaps_but_not_for_what_is_settled(start):
    with start(ledger=Ledger()) as running:
        for first, settled in [(1, 0), (3, 0), (2, 0), (3, 0), (2, 0), (5, 3), (6, 5), (6, 5), (7, 5)]:
            publish(running, body(note(first), stream="s", first=first, settled=settled))
        until(running, lambda: 7 in running["ledger"].entries)
        assert running["ledger"].entries == [1, 2, 3, 6, 7]


@pytest.mark.slow
def test_an_agent_remembers_only_its_latest_visitors_and_still_answers_an_earlier_one(start, tmp_path, monkeypatch):
    monkeypatch.setattr("parlons.host.intake.MOST_STREAMS", 3)

    def visit(number):
        sender = f"visitor_{number:08x}"
        request = note(number, sender=sender, conversation_id=f"m{number}")
        publish(running, body(request, stream="s", first=1), f"{sender}.ledger")

    def remembered_after(visitors):
        for number in visitors:
            visit(number)
        until(running, lambda: running.messages(sender="platform", conversation_id=f"m{visitors[-1]}"))
        running.request("ledger", "note", {"entry": "mine"})
        running.stop("ledger")
        with closing(sqlite3.connect(tmp_path / "agents/ledger.sqlite")) as state:
            keys = state.execute("SELECT key FROM saved WHERE key GLOB 'h:visitor_*'").fetchall()
        running.restart("ledger")
        return len(keys)

    with start(ledger=Ledger()) as running:
        for _ in range(5):
            running.request("ledger", "note", {"entry": "mine"})
        assert remembered_after(range(10)) <= 4
        assert remembered_after([9, *range(10, 20)]) <= 4
        assert [entry for entry in running["ledger"].entries if entry != "mine"] == list(range(20))


@pytest.mark.slow
def test_a_full_mailbox_fails_the_message_and_leaves_no_hole(start):
    with start(limit=3, ledger=Ledger()) as running:
        running.stop("ledger")
        running.stop("directory")
        with running.broker.channel() as channel:  # the recorder's last receipt would take one of the three places
            channel.queue_purge(f"{running.system}.agent.ledger")

        async def ask(entry):
            return asyncio.ensure_future(running.visitor.request("ledger", "note", {"entry": entry}))

        asked = [(running.call(ask(entry)), running.advance(0.01))[0] for entry in range(6)]
        until(running, lambda: all(task.done() for task in asked[3:]))
        assert {str(task.exception()) for task in asked[3:]} == {"the mailbox of ledger is full"}
        running.restart("directory")
        running.restart("ledger")
        until(running, lambda: all(task.done() for task in asked))
        running.request("ledger", "note", {"entry": 6})
        assert running["ledger"].entries == [0, 1, 2, 6]


@pytest.mark.slow
def test_systems_that_share_a_broker_do_not_see_each_others_mail(start, broker, system, tmp_path):
    other = f"{system}-2"
    try:
        with start(ledger=Ledger()) as one, BrokerSystem({"ledger": Ledger()}, broker, other, tmp_path / "2") as two:
            assert [it.request("ledger", "note", {"entry": n}) for n, it in enumerate((one, two, one))] == [1, 1, 2]
    finally:
        remove(Broker(broker), other, ["ledger"])


def give_up_its_state(folder, system):
    reset(["ledger"], folder / "agents", system)


def test_an_agent_that_lost_its_state_still_gets_its_mail(start, tmp_path):
    with start(ledger=Ledger()) as running:
        running.request("ledger", "note", {"entry": 1})
        running.stop("ledger")
        give_up_its_state(tmp_path, running.system)
        running.restart("ledger")
        assert running.request("ledger", "note", {"entry": 2}) == 1


class Shouter(Agent):
    bounced: int = variable(0)

    @on("failure")
    def note(self):
        self.bounced += 1


@pytest.mark.slow
def test_mail_saved_before_a_crash_is_sent_at_the_next_start_and_its_failures_come_back(start):
    names = [f"shouter_{n}" for n in range(20)]

    async def shout(group):
        running.service(names[0]).transport.publish = lambda publications: None
        for shouter in group:
            await shouter.send(Message(performative="inform", receiver="nobody"))
            await shouter.saved()

    with start() as running:
        admit(running.broker, running.system, names)
        running.start_group(group := {name: Shouter() for name in names})
        running.call(shout(group.values()))
        running.crash(names[0])
        running.start_group(group := {name: Shouter() for name in names})
        until(running, lambda: all(shouter.bounced for shouter in group.values()))
        assert [shouter.bounced for shouter in group.values()] == [1] * 20


def test_a_state_file_of_another_version_is_refused(start, tmp_path):
    with start(ledger=Ledger()) as running:
        running.stop("ledger")
        database = sqlite3.connect(tmp_path / "agents" / "ledger.sqlite")
        database.execute("PRAGMA user_version = 99")
        database.close()
        with pytest.raises(UsageError, match="version 99"):
            running.restart("ledger")


class Flood(Agent):
    sent: int = variable(0)
    heard: int = variable(0)

    @action
    async def flood(self, peer: str, times: int):
        while self.sent < times:
            await self.send(Message(performative="inform", receiver=peer, content=self.sent))
            self.sent += 1

    @on("inform")
    def hear(self, number: int):
        self.heard += number == self.heard


def test_while_the_broker_is_down_a_sender_waits_and_afterwards_everything_resumes(own_node, tmp_path):
    with BrokerSystem({"source": Flood(), "sink": Flood()}, own_node.url, "it", tmp_path) as running:

        async def flood():
            own_node.kill()
            running["source"].spawn(running["source"].flood("sink", 30_000))

        running.call(flood())
        until(running, lambda: running["source"].sent >= 10_000)
        running.advance(0.5)
        assert running["source"].sent < 11_000
        running.call(asyncio.to_thread(own_node.start))
        until(running, lambda: running["sink"].heard == 30_000, seconds=90)
        assert not running.events("gone")


class Watcher(Agent):
    heard: list[list] = variable([], persist=False)

    async def run(self):
        async for update in self.subscribe("ledger", "entries"):
            self.heard.append(update["entries"])


@pytest.mark.slow
def test_a_subscription_outlasts_a_publisher_that_comes_back_at_once_without_its_state(start, tmp_path):
    with start(ledger=Ledger(), watcher=Watcher()) as running:
        until(running, lambda: running["watcher"].heard and "ledger" in running["directory"].alive)
        running.stop("ledger")
        give_up_its_state(tmp_path, running.system)
        running.restart("ledger")
        running.request("ledger", "note", {"entry": "new"})
        until(running, lambda: ["new"] in running["watcher"].heard)


@pytest.mark.slow
def test_a_subscription_outlasts_the_removal_of_its_subscribers_mailbox(start):
    with start(ledger=Ledger(), watcher=Watcher()) as running:
        until(running, lambda: running["watcher"].heard)
        dismiss(running.broker, running.system, ["watcher"])
        running.request("ledger", "note", {"entry": "missed"})
        until(running, lambda: running.events("undeliverable"))
        admit(running.broker, running.system, ["watcher"])
        until(running, lambda: ["missed"] in running["watcher"].heard)


@pytest.mark.slow
@pytest.mark.parametrize("has_a_backup", [True, False])
def test_the_rest_of_a_burst_is_handled_after_its_receivers_state_was_lost(start, tmp_path, has_a_backup):
    def send(number):
        publish(running, body(note(number), stream="s", first=number, settled=0))

    state = tmp_path / "agents/ledger.sqlite"
    with start(ledger=Ledger()) as running:
        running.stop("ledger")
        backup = state.read_bytes()
        running.restart("ledger")
        send(1)
        until(running, lambda: running["ledger"].entries)
        running.stop("ledger")
        send(2)
        send(3)
        if has_a_backup:
            state.write_bytes(backup)
        else:
            give_up_its_state(tmp_path, running.system)
        running.restart("ledger")
        until(running, lambda: running["ledger"].entries[-2:] == [2, 3])


@pytest.mark.slow
def test_an_agent_whose_state_was_put_back_from_a_backup_is_heard(start, tmp_path):
    state = tmp_path / "agents/kettle.sqlite"
    with start(kettle=Kettle()) as running:
        running.stop("kettle")
        backup = state.read_bytes()
        for _ in range(3):
            running.restart("kettle")
            running.request("kettle", "fill", {"amount": 0.25})
            running.stop("kettle")
        state.write_bytes(backup)
        running.restart("kettle")
        assert running.request("kettle", "fill", {"amount": 0.5}) == 0.5
