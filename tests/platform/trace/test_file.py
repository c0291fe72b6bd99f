import json
import os
import shutil
import sqlite3
import stat
from contextlib import closing

import pytest

import parlons
from parlons import Message, UsageError
from parlons.trace.reader import Trace
from parlons.trace.writer import TraceWriter
from support.shell import sh
from support.traced import add, event, exchanges, said, write


@pytest.fixture
def writer(tmp_path, monkeypatch):
    monkeypatch.setenv("PARLONS_TRACE_LIMIT", "1MB")
    with closing(TraceWriter(tmp_path, {}, durable=False)) as writer:
        yield writer


@pytest.mark.parametrize("options", [[], ["--summary"], ["--format", "jsonl"], ["--format", "mermaid"]])
def test_odd_contents_do_not_stop_the_reader(writer, tmp_path, trace, options):
    deep = json.loads("[" * 400 + "]" * 400)
    contents = [deep, "\ud800", {"orders": 3}, {"action": [], "args": 1}, {"values": 1, "version": 1}, {"reason": []}]
    messages = [said(str(n), n, "a", "b\ud800", "impossible", it, tags=7) for n, it in enumerate(contents)]
    kinds = (
        "timeout",
        "gone",
        "protocol",
        "error",
        "result",
        "failed",
        "set-aside",
        "start",
        "unhandled",
        "unheard-of",
    )
    kinds += ("late", "interrupted", "power-cut", "disconnect")
    add(
        writer,
        [*messages, said("last", 9, "a", "z", "inform")],
        [event(it, 1, "a", names=3, moves=[1], count="x") for it in kinds],
    )
    with closing(sqlite3.connect(tmp_path / "trace.sqlite")) as database, database:
        for table in ("messages", "pairs", "negatives"):  # a release could write a name that is not UTF-8
            database.execute(f"UPDATE {table} SET sender = CAST(x'61eda080' AS TEXT) WHERE sender = 'a'")
    assert any(" z" in line or '"z"' in line for line in trace(tmp_path, *options))


def test_past_its_limit_a_trace_drops_the_oldest_messages_and_says_so(writer, tmp_path):
    add(writer, events=[event("start", 0, "a", life=1), event("result", 0, "a", result=42)])
    for start in range(0, 10_000, 100):
        messages = list(exchanges(100, start, padding="." * 200))
        metric = event("metrics", start, "a", values={"x": start}, tags={})
        add(writer, messages, [metric, event("late", start, "a", messages[-1])])
    assert sum(file.stat().st_size for file in tmp_path.iterdir()) < 1.7e6
    with Trace(tmp_path) as trace:
        kept = [it["id"] for it in trace.messages()]
        assert len(kept) > 1500
        assert kept == [it["id"] for it in exchanges(10_000)][-len(kept) :]
        assert (trace.count(), len(trace.metrics())) == (20_000, 100)
        assert [it["kind"] for it in trace.events()][:2] == ["start", "result"]
        assert {it["message_id"] for it in trace.events("late")} >= {
            it for it in kept if it.endswith("99") and "b" in it
        }
    assert f"oldest {20_000 - len(kept):,} messages" in sh("parlons", "trace", tmp_path, "--last", 1).stderr


def test_events_alone_cannot_fill_the_disk(writer, tmp_path):
    for start in range(0, 3000, 50):
        add(writer, events=[event("error", at, "a", traceback="." * 2000) for at in range(start, start + 50)])
    with Trace(tmp_path) as trace:
        kept = [it["at"] for it in trace.events()]
        assert 100 < len(kept) < 500
        assert (kept[-1], trace.run()["events_dropped"]) == (2999, 3000 - len(kept))


@pytest.mark.parametrize("limit", ["lots", "100", "1,5GB"])
def test_a_limit_that_makes_no_sense_is_refused(tmp_path, monkeypatch, limit):
    monkeypatch.setenv("PARLONS_TRACE_LIMIT", limit)
    with pytest.raises(UsageError, match="such as 500MB"):
        TraceWriter(tmp_path, {}, durable=False)


def test_a_finished_trace_is_one_file_that_can_be_taken_up_again(tmp_path):
    write(tmp_path, exchanges(1))
    with Trace(tmp_path) as trace:
        assert (trace.count(), [file.name for file in tmp_path.iterdir()]) == (2, ["trace.sqlite"])
        write(tmp_path, exchanges(1, start=1))
        assert trace.count() == 4


def test_a_run_that_ended_while_it_was_read_is_whole_in_its_main_file(tmp_path):
    writer = TraceWriter(tmp_path / "run", {}, durable=False)
    with Trace(tmp_path / "run"):
        add(writer, exchanges(3))
        writer.close()
    shutil.copy(tmp_path / "run" / "trace.sqlite", tmp_path)
    with Trace(tmp_path) as copy:
        assert (copy.count(), copy.run()["ended"]) == (6, True)


def test_a_file_of_another_version_or_kind_gives_a_clear_error(tmp_path, trace):
    with closing(sqlite3.connect(write(tmp_path) / "trace.sqlite")) as database:
        database.execute("PRAGMA user_version = 99")
    for use in (lambda: trace(tmp_path), lambda: write(tmp_path)):
        with pytest.raises(UsageError, match="version 99, and this Parlons reads versions 1 to 2"):
            use()
    (tmp_path / "trace.sqlite").write_text("a shopping list" * 100)
    with pytest.raises(UsageError, match="not a database"):
        trace(tmp_path)


@pytest.mark.slow
def test_a_second_writer_is_refused_and_the_run_stays_live(writer, tmp_path):
    with pytest.raises(UsageError, match="another process is writing the trace"):
        TraceWriter(tmp_path, {}, durable=False)
    with Trace(tmp_path) as trace:
        assert trace.state() == "live"


def test_every_field_of_a_message_comes_back_and_sql_sees_plain_rows(tmp_path):
    rare = {name: name for name in ("reply_with", "reply_to", "language", "encoding", "ontology", "topic", "caused_by")}
    full = said("1", 0.5, "a", "b", "inform", [1], in_reply_to="", reply_by=3.0, tags={"episode": 7}, **rare)
    bare = said("2", 1.0, "b", "a", "inform", protocol=None)
    assert full.keys() == Message.model_fields.keys()
    with Trace(write(tmp_path, [{**full, "work": "sell:buyer-12"}, bare])) as trace:
        assert [*map(Message.model_validate, trace.messages())] == [Message(**full), Message(**bare)]
        assert trace.rows(
            "SELECT n, episode, protocol, in_reply_to, work, json_extract(rest, '$.content') FROM messages"
        ) == [
            (1, "7", "request", "", "sell:buyer-12", "[1]"),
            (2, None, None, None, None, None),
        ]


def test_the_file_its_log_and_the_folders_made_for_it_are_for_their_owner_alone(tmp_path):
    umask = os.umask(0)
    try:
        with closing(TraceWriter(tmp_path / "runs" / "one", {}, durable=False)) as writer:
            add(writer, exchanges(1))
            modes = {it.name: stat.S_IMODE(it.stat().st_mode) for it in tmp_path.rglob("*") if it.suffix != ".lock"}
    finally:
        os.umask(umask)
    files = dict.fromkeys(("trace.sqlite", "trace.sqlite-wal", "trace.sqlite-shm"), 0o600)
    assert modes == {"runs": 0o700, "one": 0o700, **files}


@pytest.mark.parametrize("scenario", ["maze", "market"])
def test_a_message_of_a_bundled_scenario_takes_under_300_bytes(tmp_path, scenario):
    run = parlons.run(scenario, out=tmp_path / "run")
    assert (run.folder / "trace.sqlite").stat().st_size / run.messages < 300
