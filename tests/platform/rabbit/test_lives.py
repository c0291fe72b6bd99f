"""One name, one agent, on one time: twins, states that are put back or missing, lost mailboxes and wrong clocks."""

import shutil
import time

import pytest

from parlons import Agent, AgentFailed, UsageError, action, variable
from parlons.stores.backup import reset
from parlons.transports.rabbit.admission import admit
from support.agents import Ledger
from support.systems import BrokerSystem, until

HOMES = [f"home_{number}" for number in range(12)]


class Watcher(Agent):
    believes: list | None = variable(None)

    async def run(self):
        async for update in self.subscribe("ledger", "entries"):
            self.believes = update["entries"]

    @action
    def time(self) -> float:
        return self.now


@pytest.fixture
def running(broker, system, tmp_path):
    with BrokerSystem({"ledger": Ledger(), "watcher": Watcher()}, broker, system, tmp_path) as running:
        yield running


def ledgers(names):
    return {name: Ledger() for name in names}


def restart_in(running, name, folder):
    """As on another machine, which has none of the files that lie beside the state."""
    usual, running.folder = running.folder, folder
    try:
        running.restart(name)
    finally:
        running.folder = usual


def copy_state(running, name, to):
    (to / "agents").mkdir(parents=True)
    for file in (running.folder / "agents").glob(f"{name}.sqlite*"):
        shutil.copy(file, to / "agents")


def test_a_snapshot_begins_a_new_life_of_which_subscribers_and_the_trace_are_told(running, tmp_path):
    until(running, lambda: running["watcher"].believes == [])
    copy_state(running, "ledger", tmp_path / "snapshot")
    running.request("ledger", "note", {"entry": 1})
    until(running, lambda: running["watcher"].believes == [1])
    running.crash("ledger")
    restart_in(running, "ledger", tmp_path / "snapshot")
    until(running, lambda: running["watcher"].believes == [] and running.events("restored"))
    assert running.request("ledger", "note", {"entry": 2}) == 1


@pytest.mark.slow
def test_a_missing_folder_is_not_taken_for_a_first_start(running, tmp_path):
    running.stop("ledger")
    for _ in range(2):
        with pytest.raises(UsageError, match=r"the state of ledger is missing.*parlons reset"):
            restart_in(running, "ledger", tmp_path / "empty")
    running.restart("ledger")
    assert running.request("ledger", "note", {"entry": 1}) == 1
    assert not running.events("restored")


@pytest.mark.slow
def test_resetting_one_of_a_large_group_does_not_let_the_others_start_from_nothing(running, tmp_path):
    admit(running.broker, running.system, HOMES, groups=[HOMES])
    running.start_group(ledgers(HOMES))
    running.stop("home_0")
    running.folder = tmp_path / "empty"
    reset(["home_0"], running.folder / "agents", running.system)
    with pytest.raises(UsageError, match="the state of home_1 is missing"):
        running.start_group(ledgers(HOMES))


@pytest.mark.slow
@pytest.mark.parametrize("before, after", [(HOMES[:3], HOMES), (HOMES[:11], HOMES), (HOMES, HOMES[:3])])
def test_state_that_a_regrouping_leaves_behind_is_missed(running, tmp_path, before, after):
    admit(running.broker, running.system, before, groups=[before])
    running.start_group(ledgers(before))
    running.request("home_1", "note", {"entry": 1})
    running.stop("home_0")
    for group in (["alley", *HOMES], after):  # no service runs in the first
        admit(running.broker, running.system, group, groups=[group])
    usual, running.folder = running.folder, tmp_path / "elsewhere"
    with pytest.raises(UsageError, match="the state of home_0 is missing"):
        running.start_group(ledgers(after))
    running.folder = usual
    running.start_group(ledgers(after))
    assert running.query("home_1", "entries") == [1]
    assert not running.events("restored")


def test_a_process_that_was_replaced_stops_says_why_and_does_not_come_back(running, tmp_path):
    first, hosting = running._services.pop("ledger")
    link = first.transport.link
    copy_state(running, "ledger", tmp_path / "moved")
    link._borrow(link._consumer.connection.close)
    with link._side._selector.lock:  # it stands still
        link._side.share(False)
        link._side.follow_sharing()
        link._borrow = lambda *_: None
        restart_in(running, "ledger", tmp_path / "moved")
        assert running.request("ledger", "note", {"entry": 1}) == 1
    until(running, lambda: first.error)
    assert "ledger was replaced" in str(first.error) and not first.host.is_alive
    running.call(hosting.__aexit__(None, None, None))
    running.stop("ledger")
    with pytest.raises((UsageError, AgentFailed), match="ledger was replaced"):
        running.restart("ledger")


@pytest.mark.slow
def test_one_lost_mailbox_stops_no_other_agent_and_is_read_again_once_it_is_back(running):
    admit(running.broker, running.system, ["one", "two"])
    running.start_group({"one": Ledger(), "two": Ledger()})
    with running.broker.channel() as channel:
        channel.queue_delete(f"{running.system}.agent.one")
    until(running, lambda: running.service("one").transport.mailboxes.missing)
    assert running.request("two", "note", {"entry": 1}) == 1
    admit(running.broker, running.system, ["one"])
    assert running.request("one", "note", {"entry": 1}) == 1


@pytest.mark.slow
@pytest.mark.parametrize("ahead", [86_400, -86_400])
def test_a_machine_whose_clock_is_a_day_off_goes_by_the_recorders_also_while_that_is_down(running, monkeypatch, ahead):
    monkeypatch.setattr("parlons.deploy.service._TIME_DEADLINE", 0.5)
    for recorder_is_up in (True, False):
        running.stop("watcher")
        with monkeypatch.context() as patch:
            patch.setattr("parlons.clocks.shared.SharedClock.__init__.__defaults__", clocks(ahead))
            running.restart("watcher")
        assert running.request("watcher", "time") == pytest.approx(time.time(), abs=1)
        if recorder_is_up:
            running.stop("directory")


def clocks(ahead):
    return 0.0, lambda: time.time() + ahead, time.monotonic
