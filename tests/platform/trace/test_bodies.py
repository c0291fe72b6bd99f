"""What a recorder makes of the bodies that reach it."""

import json
import sqlite3
from contextlib import closing

import pytest

from parlons.trace import bodies
from parlons.trace.reader import Trace
from parlons.trace.writer import TraceWriter
from parlons_protocols.bundles import Receipt
from support.traced import body, event, said

NOTES = [said(f"m{n}", n, "a", "b", "inform", n) for n in range(1, 7)]
MIXED = [NOTES[0], {**event("crash", 1, "a"), "id": None}, event("metrics", 1, "a", values={"x": 1}, tags={}), NOTES[1]]


def record(folder, *arrivals, author="a"):
    """One life of a recorder. Gives the ids of all messages in the trace."""
    with closing(TraceWriter(folder, {}, durable=False)) as writer:
        for arrival in arrivals:
            writer.add_body(author, arrival)
    with Trace(folder) as trace:
        assert trace.rows("SELECT total(messages) FROM pairs") == [(trace.count(),)]
        return [it.id for it in trace.said("ORDER BY n")]


def test_records_that_come_again_cut_differently_are_kept_once_also_after_a_restart(tmp_path):
    record(tmp_path, body(MIXED[:2]), body(MIXED[1:3], first=2))
    assert record(tmp_path, body(MIXED), body(MIXED[2:], first=3)) == ["m1", "m2"]
    with Trace(tmp_path) as trace:
        assert (len(list(trace.events())), len(trace.metrics())) == (1, 1)


def test_a_body_that_overtook_another_counts_when_it_comes_again(tmp_path):
    early, middle, late = (body(NOTES[start : start + 2], first=start + 1, after=start or None) for start in (0, 2, 4))
    assert record(tmp_path, early, late, middle, late) == [it["id"] for it in NOTES]


def test_a_receipt_says_how_far_the_records_are_saved_or_that_some_are_missing(tmp_path):
    with closing(TraceWriter(tmp_path, {}, durable=False)) as writer:
        for arrival, last, failed_attempt in (body(NOTES[:2]), 2, 0), (body(NOTES[4:], first=5, after=4), 0, 1):
            writer.add_body("a", arrival)
            writer.commit()
            assert writer.take_receipts() == {"a": [Receipt("a", "_trace", "life-1", last, failed_attempt)]}


def test_numbers_are_saved_with_their_records_or_not_at_all(tmp_path):
    with closing(TraceWriter(tmp_path, {}, durable=False)) as writer:
        writer.add_body("a", body(NOTES[:2]))
        writer.commit()
        writer.add_body("a", body(NOTES[2:], first=3))
        (tmp_path / "crashed").mkdir()
        with closing(sqlite3.connect(tmp_path / "trace.sqlite")) as live:
            live.execute("VACUUM INTO ?", (str(tmp_path / "crashed" / "trace.sqlite"),))
    assert record(tmp_path / "crashed", body(NOTES)) == [it["id"] for it in NOTES]


def test_each_author_has_its_own_numbers_and_only_the_latest_streams_are_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(bodies, "MOST_STREAMS", 3)
    record(tmp_path, *(body([MIXED[1]], n, stream=name) for n, name in enumerate("wxyw", 1)))
    record(tmp_path, body(NOTES[:1], stream="z"))
    assert record(tmp_path, body(NOTES[1:2], stream="z", author="b"), author="b") == ["m1", "m2"]
    with Trace(tmp_path) as trace:
        assert trace.rows("SELECT author, stream FROM streams ORDER BY 1, 2") == [("a", "w"), ("a", "z"), ("b", "z")]


def test_an_author_cannot_trace_for_other_agents(tmp_path):
    messages = [said(pair, 0, *pair, "inform") for pair in ("ab", "ba", "bc")]
    assert record(tmp_path, body([*messages, event("crash", 1, "a"), event("crash", 1, "b")])) == ["ab", "ba"]
    with Trace(tmp_path) as trace:
        assert [it["agent"] for it in trace.events()] == ["a"]


BAD = [
    7,
    None,
    [],
    {},
    {**NOTES[2], "at": "noon"},
    {**NOTES[2], "at": 1e300},
    {**NOTES[2], "receiver": None},
    {**NOTES[2], "content": "NOT UTF-8"},
    {"kind": "crash"},
    {**event("crash", 0, "a"), "detail": []},
    event("crash", 10**30, "a"),
    event("metrics", 0, "a", values=[1], tags={}),
    event("metrics", 0, "a", values={"x": 1}),
    event("metrics", 0, "a", values={"x": 1, "y": "much"}, tags={}),
    event("metrics", 0, "a", values={"x": 10**400}, tags={}),
    event("status", None, "a"),
]


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("bad", BAD, ids=lambda value: str(value)[-30:])
def test_a_bad_record_is_left_out_alone(tmp_path, caplog, bad, version):
    is_event = isinstance(bad, dict) and "kind" in bad
    if version == 1:
        messages, events = ([NOTES[0], NOTES[1]], [bad]) if is_event else ([NOTES[0], bad, NOTES[1]], [])
        data = f"1\0{json.dumps(messages)}\0{json.dumps(events)}".encode()
    else:
        names = ("id", "kind", "at", "agent", "message_id", "conversation_id", "detail")
        data = body([NOTES[0], json.dumps([*map(bad.get, names)] if is_event else bad).encode(), NOTES[1]])
    assert record(tmp_path, data.replace(b"NOT UTF-8", b"\xff")) == ["m1", "m2"]
    assert caplog.text.count("left out a trace record from a") == 1
    with Trace(tmp_path) as trace:
        assert not (list(trace.events()) or trace.metrics() or trace.statuses())


@pytest.mark.parametrize(
    "bad",
    [
        b"",
        b"[{",
        b"1\0[]",
        b"1\0[{\0[]",
        b"1\0[]\0" + b"[" * 5000,
        b"3\0[]\0[]",
        body([], first=2**70),
        b'{"version":3}',
    ],
    ids=lambda value: str(value[:20]),
)
def test_a_body_that_cannot_be_taken_apart_is_left_out_alone(tmp_path, caplog, bad):
    assert record(tmp_path, body(NOTES[:1]), bad, body(NOTES[1:2], first=2)) == ["m1", "m2"]
    assert "left out a trace body from a" in caplog.text
