"""State files that are damaged, lost, moved between folders, backed up and put back."""

import random
import shutil
import sqlite3
import subprocess
import time
import zipfile
from contextlib import closing
from pathlib import Path

import pytest

from parlons import AgentFailed, UsageError
from parlons.stores.backup import back_up, reset, restore
from parlons.stores.folder import bring_together
from parlons.stores.sqlite import SqliteStore
from parlons.testing import Simulation
from support.shell import sh

STATE = {"life": 1, "v:count": b"41", "v:note": b'"%b"' % (b"remember " * 2000)}


def opened(folder, *names):
    return closing(SqliteStore(folder, names, "parlons", durable=True))


def live(folder, *names, state=STATE):
    with opened(folder, *names) as store:
        store.commit(dict.fromkeys(names, state), sync=True)


def state_of(folder, name):
    with opened(folder, name) as store:
        return store.load(name)


def file_in(folder, suffix=""):
    [file] = folder.glob(f"*.sqlite{suffix}")
    return file


def cut(file, share):
    with file.open("r+b") as data:
        data.truncate(int(file.stat().st_size * share))


def change(file):
    with file.open("r+b") as data:
        data.seek(file.read_bytes().rindex(b"remember"))
        data.write(b"forget")


def delete_a_row(file):
    with closing(sqlite3.connect(file)) as database, database:
        database.execute("DELETE FROM saved WHERE key = 'v:count'")


DAMAGE = {
    "is missing": Path.unlink,
    "cut to nothing": lambda file: cut(file, 0),
    "cut or changed": lambda file: cut(file, 0.5),
    "checksum": change,
    "another program": delete_a_row,
    "not a database": lambda file: file.write_text("hello " * 100),
}


@pytest.mark.parametrize("cause", DAMAGE)
@pytest.mark.parametrize(("before", "after"), [("a", "a"), ("ab", "ab"), ("ab", "a"), ("a", "ab")])
def test_damaged_state_stops_its_agents_until_it_is_given_up(tmp_path, cause, before, after):
    live(tmp_path, *before)
    DAMAGE[cause](file := file_in(tmp_path))
    for _ in range(2):
        with pytest.raises(UsageError, match=f"{file.name}.*{cause}.*parlons restore.*parlons reset"):
            live(tmp_path, *after)
    live(tmp_path, "stranger")
    reset(["a"], tmp_path, "parlons")
    assert state_of(tmp_path, "a") == {"restored": 1}


@pytest.mark.slow
def test_no_flipped_bit_gives_another_state(tmp_path):
    live(tmp_path / "whole", "a", state=(small := STATE | {"v:note": b"7"}))
    data, dice = file_in(tmp_path / "whole").read_bytes(), random.Random(0)
    for place in dice.sample([place for place, byte in enumerate(data) if byte], 150):
        folder = shutil.copytree(tmp_path / "whole", tmp_path / str(place))
        file_in(folder).write_bytes(data[:place] + bytes([data[place] ^ 1 << dice.randrange(8)]) + data[place + 1 :])
        try:
            assert state_of(folder, "a") == small
        except UsageError as error:
            assert "a.sqlite" in str(error)


@pytest.fixture
def crashed(tmp_path):
    """A folder as a kill leaves it: the last commits are only in the log."""
    with opened(tmp_path / "running", "a") as store:
        for count in range(20):
            store.commit({"a": {"life": 1, "v:count": count}}, sync=True)
        return shutil.copytree(tmp_path / "running", tmp_path / "crashed")


@pytest.mark.parametrize("damage", [Path.unlink, lambda log: cut(log, 0.7)])
def test_a_log_that_was_cut_after_a_crash_is_noticed(crashed, damage):
    damage(file_in(crashed, "-wal"))
    with pytest.raises(UsageError, match=r"lacks its last \d+ commits"):
        state_of(crashed, "a")


def test_what_is_left_of_a_cut_log_can_be_taken_as_a_backup(crashed):
    cut(file_in(crashed, "-wal"), 0.7)
    restore(crashed / "a.sqlite", [], crashed)
    assert 0 < state_of(crashed, "a")["v:count"] < 19


def test_a_crash_alone_is_no_damage(crashed):
    assert state_of(crashed, "a") == {"life": 1, "v:count": 19}


def test_a_file_that_is_put_back_by_hand_counts_as_restored(tmp_path):
    live(tmp_path, "a")
    copy = file_in(tmp_path).read_bytes()
    live(tmp_path, "a", state={"v:count": b"42"})
    file_in(tmp_path).write_bytes(copy)
    assert state_of(tmp_path, "a") == STATE | {"restored": 1}


@pytest.mark.parametrize(
    "damage",
    [
        lambda folder: cut(file_in(folder), 0),
        lambda folder: cut(file_in(folder, "-wal"), 0.3),
        lambda folder: delete_a_row(file_in(folder)),
    ],
)
def test_damage_under_a_running_agent_fails_its_next_commit(tmp_path, damage):
    with opened(tmp_path, "a") as store:
        store.commit({"a": STATE}, sync=True)
        damage(tmp_path)
        with pytest.raises(AgentFailed, match=r"a\.sqlite was (cut|changed).*parlons restore"):
            store.commit({"a": {"v:count": b"42"}}, sync=True)


@pytest.mark.parametrize(
    "delete", [shutil.rmtree, lambda it: file_in(it).unlink(), lambda it: file_in(it, "-wal").unlink()]
)
def test_state_that_is_deleted_under_a_running_agent_is_rescued(tmp_path, delete):
    with opened(tmp_path, "a", "b") as store:
        store.commit({"a": STATE, "b": STATE}, sync=True)
        delete(tmp_path)
        with pytest.raises(AgentFailed, match="deleted or replaced while in use") as failure:
            store.check()
    sh(*str(failure.value).partition("Put it back: ")[2].partition(". To")[0].split())
    assert state_of(tmp_path, "b") == STATE | {"restored": 1}


def test_a_log_that_is_changed_under_an_idle_agent_is_noticed(tmp_path):
    with opened(tmp_path, "a") as store:
        store.commit({"a": STATE}, sync=True)
        store.check()
        time.sleep(0.02)  # a file's time is that coarse
        change(file_in(tmp_path, "-wal"))
        with pytest.raises(AgentFailed, match="checksum"):
            store.check()


def test_a_tool_that_only_reads_or_tidies_the_file_stops_no_one(tmp_path):
    with opened(tmp_path, "a") as store:
        store.commit({"a": STATE}, sync=True)
        with closing(sqlite3.connect(file_in(tmp_path))) as tool:
            tool.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        store.commit({"a": {"v:count": b"42"}}, sync=True)
    assert state_of(tmp_path, "a")["v:count"] == b"42"


def test_too_old_a_sqlite_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 31, 1))
    for use in (lambda: live(tmp_path, "a"), lambda: Simulation({})):
        with pytest.raises(UsageError, match=r"Parlons needs 3\.37 or later"):
            use()


def keep_a_file(folder, name, text="kept"):
    (folder / name / "models").mkdir(parents=True, exist_ok=True)
    (folder / name / "models/weights").write_text(text)


@pytest.mark.parametrize("fails_at", [None, "shutil.rmtree", "parlons.stores.file.StateFile.forget"])
def test_states_and_own_folders_follow_their_agents_even_if_a_move_is_cut_short(tmp_path, monkeypatch, fails_at):
    old, left, right = folders = [tmp_path / name for name in ("old", "left", "right")]
    live(old, "a", "b", "c", "retired")
    live(right, "d")
    keep_a_file(old, "b")
    groups = {left: ["a"], right: ["b", "c", "d"]}
    if fails_at:
        with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
            patch.setattr(fails_at, lambda *_, ignore_errors=False: ignore_errors or 1 / 0)
            bring_together(folders, groups, "parlons")
    bring_together(folders, groups, "parlons")
    assert bring_together(folders, groups, "parlons") == []
    assert [state_of(home, name) for home, names in groups.items() for name in names] == [STATE] * 4
    assert (state_of(old, "retired"), state_of(old, "b")) == (STATE, {})
    assert list(tmp_path.rglob("weights")) == [right / "b/models/weights"]


@pytest.mark.slow
def test_a_running_group_is_backed_up_and_one_of_its_agents_put_back(tmp_path):
    state, on = tmp_path / "state", ("--state", tmp_path / "state")
    with opened(state, "a", "b") as store:
        store.commit({"a": STATE, "b": STATE}, sync=True)
        keep_a_file(state, "a")
        sh("parlons", "backup", tmp_path / "monday.zip", *on)
        store.commit({"a": {"v:count": b"42", "v:new": b"1"}, "b": {"v:count": b"42"}}, sync=True)
        keep_a_file(state, "a", "spoilt")
        assert "is in use" in sh("parlons", "restore", tmp_path / "monday.zip", *on, status=2).stderr
    assert "Restored a. The earlier state" in sh("parlons", "restore", tmp_path / "monday.zip", "a", *on).stdout
    assert (state_of(state, "a"), state_of(state, "b")["v:count"]) == (STATE | {"restored": 1}, b"42")
    assert (state / "a/models/weights").read_text() == "kept"
    assert [file.read_text() for file in state.glob("replaced-*/a/models/weights")] == ["spoilt"]


def test_created_agents_go_with_their_creator(tmp_path):
    with opened(old := tmp_path / "old", "shop", "other") as store:
        store.commit(dict.fromkeys(["shop", "shop/order_7", "other"], STATE), sync=True)
    bring_together([old], {tmp_path / "new": ["shop"]}, "parlons")
    restore(backed_up(tmp_path / "new", "shop"), [], tmp_path / "copy")
    with opened(tmp_path / "copy", "shop") as store, opened(old, "other") as left_behind:
        assert (store.load("shop/order_7"), left_behind.load("shop/order_7")) == (STATE | {"restored": 1}, {})


def test_an_agent_of_a_scenario_is_reset_and_its_neighbour_is_not(tmp_path):
    live(tmp_path, "robot", "learner")
    assert "Reset robot. The earlier state" in sh("parlons", "reset", "maze", "robot", "--state", tmp_path).stdout
    assert (state_of(tmp_path, "robot"), state_of(tmp_path, "learner")) == ({"restored": 1}, STATE)


def test_the_recorders_directory_can_be_reset_too(tmp_path):
    live(tmp_path, "directory")
    cut(file_in(tmp_path), 0)
    sh("parlons", "reset", "maze", "directory", "--state", tmp_path)
    assert state_of(tmp_path, "directory") == {"restored": 1}


def test_a_backup_goes_through_a_pipe_to_another_machine(tmp_path):
    live(tmp_path / "here", "élise", "b")
    subprocess.run(
        "parlons backup - --state here | parlons restore - --state there", shell=True, cwd=tmp_path, check=True
    )
    assert state_of(tmp_path / "there", "élise") == STATE | {"restored": 1}


def backed_up(folder, *names):
    with (file := folder.parent / "backup.zip").open("wb") as out:
        back_up(folder, names, out)
    return file


def test_a_backup_of_one_agent_holds_nothing_of_its_neighbours_and_mends_only_its_own_loss(tmp_path):
    with opened(state := tmp_path / "state", "a", "b") as store:
        store.commit({"a": STATE, "b": {"life": 1, "v:pin": b"hunter2"}}, sync=True)
    with zipfile.ZipFile(backup := backed_up(state, "a")) as archive:
        assert not any(b"hunter2" in archive.read(name) for name in archive.namelist())
    cut(file_in(state), 0)
    restore(backup, [], state)
    assert state_of(state, "a") == STATE | {"restored": 1}
    with pytest.raises(UsageError, match="is missing"):
        state_of(state, "b")


def test_neither_damage_nor_a_wrong_name_gets_into_or_out_of_a_backup(tmp_path):
    live(state := tmp_path / "state", "robot")
    backup = backed_up(state)
    with pytest.raises(UsageError, match="Did you mean 'robot'"):
        restore(backup, ["robbot"], state)
    cut(backup, 0.5)
    with pytest.raises(UsageError, match="not a whole backup"):
        restore(backup, [], state)
    assert state_of(state, "robot") == STATE
    change(file_in(state))
    with pytest.raises(UsageError, match=r"state.robot\.sqlite was changed"):
        backed_up(state)


def test_a_backup_holds_what_lies_in_a_linked_folder(tmp_path):
    live(state := tmp_path / "state", "a")
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "elsewhere" / "notes.txt").write_text("kept")
    (state / "a").mkdir()
    (state / "a" / "linked").symlink_to(tmp_path / "elsewhere")
    with (tmp_path / "backup.zip").open("wb") as out:
        back_up(state, [], out)
    restore(tmp_path / "backup.zip", [], tmp_path / "new")
    assert (tmp_path / "new" / "a" / "linked" / "notes.txt").read_text() == "kept"
