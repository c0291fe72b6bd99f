"""Today's code takes over the files and queues of an earlier release. released/README.md says what they hold."""

import json
import os
import secrets
import shutil
import subprocess
from collections import Counter
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import pika
import pytest

from parlons.trace.reader import Trace
from parlons.transports.rabbit.address import Broker
from support.shell import sh
from support.waiting import eventually

RELEASED = Path(__file__).with_name("released")
AGENTS = ["vault", "ledger", "clerk", "courier"]
NOTES = {"clerk": 8, "courier": 5}
"""How many each had written. It writes one more at each start."""
GROUPINGS = {
    "alone, then in pairs": (["vault", "ledger", "clerk", "courier"], ["ledger clerk", "vault courier"]),
    "together, then apart": (["vault ledger clerk courier"], ["ledger vault", "clerk courier"]),
}


def declare_queues(channel):
    """As the release's `parlons admit` did."""
    bounds = {"x-max-length": 100_000, "x-max-length-bytes": 2**28}
    queues = [("trace", "_trace", {}), ("aside", "_aside", bounds | {"x-overflow": "drop-head"})]
    for name in [*AGENTS, "outsider", "directory"]:
        queues.append((f"agent.{name}", name, bounds | {"x-overflow": "reject-publish"}))
    channel.exchange_declare("released.mail", "topic", durable=True)
    for queue, receiver, arguments in queues:
        channel.queue_declare(f"released.{queue}", durable=True, arguments={"x-queue-type": "classic", **arguments})
        channel.queue_bind(f"released.{queue}", "released.mail", f"*.{receiver}")


def fill_queues(channel):
    waiting = [json.loads(line) for line in (RELEASED / "queues.jsonl").read_text().splitlines()]
    for each in waiting:
        channel.basic_publish("released.mail", each["key"], each["body"], pika.BasicProperties(delivery_mode=2))
    # What is taken and not acknowledged comes again, marked as redelivered.
    for each in waiting:
        if each["redelivered"]:
            channel.basic_get(each["queue"])


class Office:
    def __init__(self, url, folder):
        self.broker = Broker(url)
        self.folder = folder
        self.env = {"PARLONS_BROKER": url, "PARLONS_SYSTEM": "released"}
        self.starts = 0
        self._outsiders_mail = {}

    @contextmanager
    def running(self, groups):
        """The recorder and a process for each group, until all have stopped in good order."""
        self.starts += 1
        with ExitStack() as stack:
            recorder = self._start(stack, "record", "--out", "run")
            hosts = [self._start(stack, "agent", "office.toml", *group.split(), "--state", "state") for group in groups]
            yield
            for processes in (hosts, [recorder]):
                for process in processes:
                    process.terminate()
                assert [process.wait(30) for process in processes] == [0] * len(processes)

    def _start(self, stack, *words):
        process = subprocess.Popen(["parlons", *words], cwd=self.folder, env=os.environ | self.env)
        stack.enter_context(process)
        stack.callback(process.kill)
        return process

    def parlons(self, *words):
        return sh("parlons", *words, cwd=self.folder, env=self.env).stdout

    def ask(self, *words):
        return json.loads(self.parlons("ask", *words))

    def told_the_outsider(self, conversation):
        """Each message once, however often it came."""
        with self.broker.channel() as channel:
            while body := channel.basic_get("released.agent.outsider", auto_ack=True)[2]:
                for message in json.loads(body).get("messages", ()):
                    self._outsiders_mail.setdefault(message["id"], message)
        return [message for message in self._outsiders_mail.values() if message["conversation_id"] == conversation]

    def traced(self):
        return [json.loads(line) for line in self.parlons("trace", "run", "--format", "jsonl").splitlines()]

    def notes(self):
        """All that the clerk and the courier have written by now."""
        return [f"{name} {number + 1}" for name, count in NOTES.items() for number in range(count + self.starts)]


@pytest.fixture
def office(server, tmp_path):
    """State files know their system's name, so each copy of the system has a virtual host of its own."""
    vhost = f"test-{secrets.token_hex(4)}"
    url = urlsplit(server.url)._replace(path=f"/{vhost}").geturl()
    office = Office(url, shutil.copytree(RELEASED, tmp_path / "office"))
    server.management.call("PUT", "vhosts", vhost, body={})
    try:
        with office.broker.channel() as channel:
            declare_queues(channel)
            fill_queues(channel)
        yield office
    finally:
        server.management.call("DELETE", "vhosts", vhost)


def check_the_subscriber_hears_each_change(office):
    def counts():
        return [update["content"]["values"]["count"] for update in office.told_the_outsider("watch")]

    eventually(lambda: counts()[-1] >= len(office.notes()))
    assert counts() == list(range(1, len(office.notes()) + 1))
    assert [update["content"]["version"] for update in office.told_the_outsider("watch")] == counts()


def check_mail_was_handled_once_and_in_order(office):
    entries = office.ask("ledger", "query", "entries")
    assert sorted(entries, key=lambda entry: entry.split()[0]) == office.notes()


def check_awaiting_actions_were_interrupted_once(office):
    requests = ("write", "insist")
    eventually(lambda: all(len(office.told_the_outsider(request)) > 1 for request in requests))
    for request in requests:
        agree, failure = office.told_the_outsider(request)
        assert (agree["performative"], failure["performative"]) == ("agree", "failure")
        assert failure["content"]["code"] == "interrupted"


def check_variables_are_whole(office, edits):
    assert office.ask("vault", "request", "differences") == {}
    boxes = {f"box_{number}": number for number in range(300) if number not in edits}
    boxes |= {f"new_{number}": -number for number in edits}
    assert list(office.ask("vault", "query", "boxes").items()) == list(boxes.items())
    assert office.ask("vault", "query", "queue") == [*range(len(edits), 1000), *range(len(edits))]


def check_the_trace_has_each_record_once(office):
    def notes():
        contents = [message["content"] for message in office.traced() if message["sender"] in NOTES]
        requests = [content["args"]["text"] for content in contents if isinstance(content, dict) and "args" in content]
        return [content for content in contents if isinstance(content, str)] + requests

    def numbers():
        with Trace(office.folder / "run") as trace:
            return [f"{row['agent']} {row['value']:.0f}" for row in trace.metrics()]

    eventually(lambda: set(numbers()) >= set(office.notes()) and set(notes()) >= set(office.notes()))
    assert Counter(notes()) == Counter(numbers()) == Counter(office.notes())
    told = {message["id"] for name in ("watch", "write", "insist") for message in office.told_the_outsider(name)}
    ids = eventually(lambda: told <= (ids := Counter(message["id"] for message in office.traced())).keys() and ids)
    assert set(ids.values()) == {1}


def check_all(office, edits):
    check_the_subscriber_hears_each_change(office)
    check_mail_was_handled_once_and_in_order(office)
    check_awaiting_actions_were_interrupted_once(office)
    check_variables_are_whole(office, edits)
    check_the_trace_has_each_record_once(office)


@pytest.mark.slow
@pytest.mark.parametrize(("first", "later"), GROUPINGS.values(), ids=GROUPINGS)
def test_a_released_system_goes_on_however_its_agents_are_grouped(office, first, later):
    with office.running(first):
        check_all(office, edits=[1, 2, 3])
        office.ask("vault", "request", "edit", "number=4")
    # Compose admits the agents again at each `up`.
    office.parlons("admit", *AGENTS, "--no-account")
    with office.running(later):
        check_all(office, edits=[1, 2, 3, 4])


def test_what_the_release_set_aside_is_listed_and_sent_again(office):
    malformed, _, fatal, _ = office.parlons("aside").splitlines()
    assert "outsider -> vault  a bad message from outsider" in malformed
    assert "outsider -> vault  vault died 3 times" in fatal
    with office.running(["vault"]):
        assert "sent again" in office.parlons("aside", "--resend", fatal.split()[0])
        assert office.ask("vault", "query", "cracks") == 1
    assert office.parlons("aside").splitlines() == [malformed, "   not JSON"]
