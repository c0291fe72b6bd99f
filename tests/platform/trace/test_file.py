import json
import shutil
import sqlite3
from contextlib import closing

import pytest

from parlons import UsageError
from parlons.trace.reader import Trace
from parlons.trace.writer import TraceWriter
from support.shell import sh
from support.traced import add, event, exchanges, said, write

GOOD = said("good", 0, "a", "b", "inform")


@pytest.fixture
def writer(tmp_path, monkeypatch):
    monkeypatch.setenv("PARLONS_TRACE_LIMIT", "1MB")
    with closing(TraceWriter(tmp_path, {}, durable=False)) as writer:
        yield writer


def test_a_record_that_comes_twice_is_kept_once(writer, tmp_path):
    for _ in range(2):
        add(writer, exchanges(2), [event("crash", 1, "a"), event("metrics", 1, "a", values={"x": 1}, tags={})])
    with Trace(tmp_path) as trace:
        assert (trace.count(), len(list(trace.events())), len(trace.metrics())) == (4, 1, 1)


def test_an_author_cannot_trace_for_another_agent(writer, tmp_path):
    add(writer, exchanges(1), [event("crash", 1, "a"), event("crash", 1, "b")], author="a")
    with Trace(tmp_path) as trace:
        assert [it["sender"] for it in trace.messages()] == [it["agent"] for it in trace.events()] == ["a"]


@pytest.mark.parametrize(
    ("messages", "events"),
    [
        (b"[{", []),
        ([GOOD, 7], []),
        ([GOOD, {**GOOD, "at": "noon"}], []),
        ([GOOD, {**GOOD, "at": 1e300}], []),
        ([GOOD, {**GOOD, "id": "2", "receiver": None}], []),
        ([GOOD], b"[" * 5000),
        ([GOOD], [7]),
        ([GOOD], [{"kind": "crash"}]),
        ([GOOD], [{**event("crash", 0, "a"), "detail": []}]),
        ([GOOD], [event("crash", 10**30, "a")]),
        ([GOOD], [event("metrics", 0, "a", values=[1], tags={})]),
        ([GOOD], [event("metrics", 0, "a", values={"x": "much"}, tags={})]),
        ([GOOD], [event("status", None, "a")]),
    ],
    ids=lambda value: str(value)[-25:],
)
def test_a_malformed_batch_is_refused_whole_and_its_neighbours_stay(writer, tmp_path, messages, events):
    writer.add(json.dumps(list(exchanges(1))).encode(), b"[]")
    with pytest.raises((ValueError, KeyError, TypeError, sqlite3.Error)):
        writer.add(*(part if isinstance(part, bytes) else json.dumps(part).encode() for part in (messages, events)))
    add(writer, exchanges(1, start=1))
    with Trace(tmp_path) as trace:
        assert [it["id"] for it in trace.messages()] == ["a-0", "b-0", "a-1", "b-1"]


@pytest.mark.parametrize("options", [[], ["--summary"], ["--format", "jsonl"], ["--format", "mermaid"]])
def test_odd_contents_do_not_stop_the_reader(writer, tmp_path, trace, options):
    deep = json.loads("[" * 400 + "]" * 400)
    contents = [deep, "\ud800", {"orders": 3}, {"action": [], "args": 1}, {"values": 1, "version": 1}, {"reason": []}]
    messages = [said(str(n), n, "a\ud800", "b", "impossible", it, tags=7) for n, it in enumerate(contents)]
    kinds = ("timeout", "gone", "protocol", "error", "result", "failed", "set-aside", "start", "late", "unheard-of")
    add(
        writer,
        [*messages, said("last", 9, "a", "z", "inform")],
        [event(it, 1, "a", names=3, moves=[1]) for it in kinds],
    )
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
        write(tmp_path, exchanges(2))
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
        with pytest.raises(UsageError, match="version 99, and this Parlons reads version 1"):
            use()
    (tmp_path / "trace.sqlite").write_text("a shopping list" * 100)
    with pytest.raises(UsageError, match="not a database"):
        trace(tmp_path)


def test_a_second_writer_is_refused_and_the_run_stays_live(writer, tmp_path):
    with pytest.raises(UsageError, match="another process is writing the trace"):
        TraceWriter(tmp_path, {}, durable=False)
    with Trace(tmp_path) as trace:
        assert trace.state() == "live"
