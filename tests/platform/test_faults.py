import inspect
import logging
import sys
import textwrap

import pytest
from faults import real
from faults.simulated import simulate

from parlons import AgentFailed
from parlons.actor.inbox import Inbox
from parlons.actor.turn import Turn
from parlons.host.commit import Commits
from parlons.host.host import Host
from parlons.host.intake import Intake
from parlons.host.listener import Listener
from parlons.host.outbox import Outbox
from parlons.host.router import Router
from parlons_protocols.numbering import Stream


@pytest.fixture
def quietly():
    logging.disable()
    yield
    logging.disable(logging.NOTSET)


@pytest.mark.parametrize("first", range(0, 300, 100))
def test_the_promises_hold_with_every_fault_on(quietly, first):
    for seed in range(first, first + 100):
        simulate(seed)


def test_mail_that_was_given_up_stays_behind_a_later_lifes_when_its_receiver_restarts(quietly):
    assert simulate(7085)["undeliverable"]


def test_one_seed_gives_the_same_faults(quietly):
    assert simulate(7) == simulate(7) != simulate(8)


BUGS = {
    "a commit is not synced": (Commits, "commit", "sync=True", "sync=False"),
    "mail is acknowledged before it is saved": (
        Listener,
        "arrived",
        "self._commits.intake.receive(actor, arrival)",
        "self._commits.intake.receive(actor, arrival); self._commits._transport.acknowledge([arrival.tag])",
    ),
    "a commit leaves out the mail that is not handed out yet": (
        Host,
        "_put_mail_away",
        "while turn.mail:",
        "while False:",
    ),
    "an inbox is not saved": (Inbox, "add", 'self._output.save(f"m:{self._next}", message)', "pass"),
    "an undone turn is still heard": (Turn, "undo", "self.mail.pop()", "break"),
    "local mail overtakes what is on the broker": (Router, "goes_far", "bool(far and", "bool(not self._keeps_mail and"),
    "the outbox is not saved": (Outbox, "add", "parcel.to_bytes()", "None"),
    "nothing is sent again after a cut": (Outbox, "reconnected", "self._start_over(lane)", "pass"),
    "a refused message is dropped in silence": (Outbox, "_give_up", "not in (TRACE, ASIDE)", "is None"),
    "what came after a refusal is not sent again": (
        Outbox,
        "_judged",
        "self._start_over(lane)",
        "while published: self._settle(lane, published.popleft())",
    ),
    "a parcel claims that all before it is settled": (Outbox, "take_publications", "published[0].", "entry."),
    "a new lane numbers from 1 again": (Outbox, "_lane", "self._last_number + 1", "1"),
    "a repeat is handled": (Stream, "_fate", 'return "repeat"', 'return "new"'),
    "skipped numbers are not noted": (Stream, "take", "self.skipped.append(", "len("),
    "a stream's number is not saved": (Intake, "_fates", "stream.to_save()", "None"),
}


@pytest.mark.parametrize("bug", BUGS)
def test_the_simulator_catches_a_planted_bug_and_names_the_seed(quietly, monkeypatch, bug):
    owner, name, right, wrong = BUGS[bug]
    source, planted = textwrap.dedent(inspect.getsource(getattr(owner, name))), {}
    assert source.count(right) == 1
    exec(source.replace(right, wrong), vars(sys.modules[owner.__module__]), planted)
    monkeypatch.setattr(owner, name, planted[name])
    with pytest.raises((AssertionError, AgentFailed)) as caught:
        for seed in range(300):
            simulate(seed)
    assert f"The seed {seed} repeats" in caught.value.__notes__[0]


def test_the_promises_hold_while_processes_the_broker_and_the_network_fail(own_node, tmp_path):
    figures = real.run(own_node, tmp_path, requests=4000, kills=5, broker_restarts=0, seed=1)
    assert figures["traced"] == 8000
