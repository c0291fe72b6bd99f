import inspect
import logging
import shutil
import sys
import textwrap
from contextlib import closing

import pytest
from faults import real
from faults.lives import simulate_lives
from faults.machines import drop_what_was_not_synced
from faults.simulated import simulate

from parlons import AgentFailed
from parlons.actor.inbox import Inbox
from parlons.actor.turn import Turn
from parlons.clocks.shared import SharedClock
from parlons.host.commit import Commits
from parlons.host.host import Host
from parlons.host.intake import Intake
from parlons.host.lanes import Rows
from parlons.host.marks import Marks
from parlons.host.outbox import Outbox
from parlons.host.router import Router
from parlons.stores.sqlite import SqliteStore
from parlons_protocols.numbering import Numbers


@pytest.fixture
def quietly():
    logging.disable()
    yield
    logging.disable(logging.NOTSET)


@pytest.mark.parametrize("seeds", [range(5), pytest.param(range(5, 300), marks=pytest.mark.slow)], ids=["few", "many"])
def test_the_promises_hold_with_every_fault_on(quietly, seeds):
    for seed in seeds:
        simulate(seed)


@pytest.mark.parametrize("seeds", [range(5), pytest.param(range(5, 50), marks=pytest.mark.slow)], ids=["few", "many"])
def test_the_promises_hold_with_twins_older_states_and_wrong_clocks(quietly, seeds):
    for seed in seeds:
        simulate_lives(seed)


@pytest.mark.parametrize("seed", [20243, 20638])
def test_an_old_copy_of_refused_mail_does_not_follow_that_of_a_later_life(quietly, seed):
    simulate(seed)


@pytest.mark.slow
def test_the_promises_hold_when_lost_mail_comes_again_one_parcel_at_a_time(quietly, monkeypatch):
    monkeypatch.setattr("parlons.host.outbox.REPEATED_AT_ONCE", 1)
    assert sum(simulate(seed)["gap"] for seed in range(15))


def test_one_seed_gives_the_same_faults(quietly):
    assert simulate(7) == simulate(7) != simulate(8)


BUGS = {
    "a commit is not synced": (Commits, "commit", "sync=True", "sync=False"),
    "what is dropped gets a receipt": (Intake, "_take_part", "was_taken=repeats is not None", "was_taken=True"),
    "a commit leaves out the mail that is not handed out": (Host, "_put_mail_away", "while turn.mail:", "while False:"),
    "an inbox is not saved": (Inbox, "add", 'self._output.save(f"m:{self.next_number}", message)', "pass"),
    "an undone turn is still heard": (Turn, "undo", "self.mail.pop()", "break"),
    "local mail overtakes what is on the broker": (Router, "goes_far", "bool(far and", "bool(not self._keeps_mail and"),
    "the outbox is not saved": (Rows, "save_new", "save_parcels(list(row.parcels.values()))", "None"),
    "what is parked is not saved": (Rows, "_park", "save_parcels([parcel])", "save_parcels([])"),
    "nothing is sent again after a cut": (Outbox, "reconnected", "self._start_over(lane)", "pass"),
    "a refused message is dropped in silence": (Outbox, "_give_up", "not in (TRACE, ASIDE)", "is None"),
    "the broker's word is taken for a receipt": (Outbox, "_go_on", "if lane.attempt and entry.stream:", "if False:"),
    "a parcel does not name the one before it": (Outbox, "_outgoing", "if before and before.stream", "if False"),
    "an earlier life's mail is overtaken": (
        Outbox,
        "_outgoing",
        "and before.stream ",
        "and before.stream == entry.stream ",
    ),
    "a silence is never looked into": (Outbox, "_ask", "lane.must_ask = True", "pass"),
    "a new lane numbers from 1 again": (Outbox, "_lane", "self._last_number + 1", "1"),
    "a repeat is handled": (Numbers, "take", "return part.count", "return 0"),
    "a stream's number is not saved": (Numbers, "take", "self._save(key, last)", "pass"),
}
BUGS_OF_LIVES = {
    "an older state goes unseen": (Marks, "admit", 'marked > saved.get("mark", 0)', "False"),
    "a missing state goes unseen": (Marks, "admit", "name in mailbox.lived and not saved", "False"),
    "a twin goes unseen": (Marks, "check", "tag != self._tag", "False"),
    "each machine goes by its own clock": (SharedClock, "_correct", "self._set((earliest + latest) / 2)", "pass"),
    "the directory jumps without notice": (SharedClock, "_lead", "self._notice < _BEATS_OF_NOTICE", "False"),
}


@pytest.mark.slow
@pytest.mark.parametrize("bug", BUGS | BUGS_OF_LIVES)
def test_the_simulator_catches_a_planted_bug_and_names_the_seed(quietly, monkeypatch, bug):
    owner, name, right, wrong = (BUGS | BUGS_OF_LIVES)[bug]
    source, planted = textwrap.dedent(inspect.getsource(getattr(owner, name))), {}
    assert source.count(right) == 1
    exec(source.replace(right, wrong), vars(sys.modules[owner.__module__]), planted)
    monkeypatch.setattr(owner, name, planted[name])
    with pytest.raises((AssertionError, AgentFailed)) as caught:
        for seed in range(300):
            (simulate if bug in BUGS else simulate_lives)(seed)
    assert f"The seed {seed} repeats" in caught.value.__notes__[0]


def test_the_imitation_of_a_power_cut_drops_just_what_was_not_synced(tmp_path):
    with closing(SqliteStore(tmp_path / "on", ["a"], "it", durable=True)) as store:
        for number, sync in enumerate([False, True, False, False], 1):
            store.commit({"a": {"life": number}}, sync)
        shutil.copytree(tmp_path / "on", tmp_path / "off")
    assert drop_what_was_not_synced(tmp_path / "off" / "a.sqlite") == 2
    with closing(SqliteStore(tmp_path / "off", ["a"], "it", durable=True)) as store:
        assert store.load("a") == {"life": 2}


def test_the_promises_hold_while_processes_the_broker_and_the_network_fail(own_node, tmp_path):
    figures = real.run(own_node, tmp_path, requests=4000, kills=5, broker_restarts=0, seed=1)
    assert figures["traced"] == 8000
