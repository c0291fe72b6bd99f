"""Traces and bodies that the release wrote: see released/make.py."""

import gzip
import json
from contextlib import closing
from pathlib import Path

import pytest

from parlons.console.views import VIEWS, Query, Views
from parlons.trace import counts
from parlons.trace.reader import Trace
from parlons.trace.writer import TraceWriter
from support.traced import body, said, write

RELEASED = Path(__file__).with_name("released")
BODIES = [(author, text.encode()) for author, text in json.loads((RELEASED / "bodies.json").read_text())]


def unpacked(name, folder):
    folder.mkdir(exist_ok=True)
    (folder / "trace.sqlite").write_bytes(gzip.decompress((RELEASED / f"{name}.sqlite.gz").read_bytes()))
    return folder


def record(folder, arrivals):
    with closing(TraceWriter(folder, {"clock": "real"}, durable=True)) as writer:
        for author, data in arrivals:
            writer.add_body(author, data)
    return folder


def contents(folder):
    with Trace(folder) as trace:
        return list(trace.messages()), list(trace.events()), trace.metrics(), trace.statuses()


@pytest.mark.parametrize("name", ["simulated", "recorded"])
def test_it_is_read_whole_and_left_as_it_is(tmp_path, trace, monkeypatch, name):
    monkeypatch.setattr(counts, "_STRETCH", 4)
    before = unpacked(name, tmp_path).joinpath("trace.sqlite").read_bytes()
    tmp_path.chmod(0o500)
    assert "\n".join(trace(tmp_path, "--format", "jsonl")) + "\n" == (RELEASED / f"{name}.jsonl").read_text()
    summary = " ".join(" ".join(trace(tmp_path, "--summary", "--agent", "taxi_1", "--agent", "taxi_2")).split())
    for part in ("failure: 1 1 taxi_2: fly", "refusal: 1 1 taxi_1: drive requires free", "rider → taxi_2 5 4"):
        assert part in summary
    with Trace(tmp_path) as old:
        for view in VIEWS:
            getattr(Views(), view)(old, Query(n=1))
    tmp_path.chmod(0o700)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [before]


def test_a_recorder_goes_on_writing_it_and_keeps_each_record_once(tmp_path, trace):
    before, summary = contents(unpacked("recorded", tmp_path)), trace(tmp_path, "--summary")
    record(tmp_path, BODIES)
    assert (contents(tmp_path), trace(tmp_path, "--summary")) == (before, summary)
    record(tmp_path, [("rider", body([said("new", 2e9, "rider", "taxi_2", "refuse", work="run")], author="rider"))])
    with Trace(tmp_path) as migrated:
        assert (migrated.version, migrated.total()) == (2, 23)
        assert migrated.rows("SELECT n, work FROM messages WHERE work NOTNULL") == [(23, "run")]
        assert migrated.rows("SELECT messages FROM pairs WHERE (sender, receiver) = ('rider', 'taxi_2')") == [(6,)]
        assert migrated.rows("SELECT n FROM negatives WHERE performative = 'refuse'") == [(23,)]


def test_a_migration_that_is_cut_short_leaves_version_1(tmp_path, monkeypatch):
    def cut_short(*_):
        raise KeyboardInterrupt

    before = contents(unpacked("recorded", tmp_path))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(counts.Counts, "read", cut_short)
        write(tmp_path)
    with Trace(tmp_path) as trace:
        assert trace.version == 1
    assert contents(write(tmp_path)) == before


def test_its_bodies_give_the_trace_that_the_release_made_of_them(tmp_path, trace, caplog):
    assert any(b'"heard"' in data for _, data in BODIES)
    old, new = unpacked("recorded", tmp_path / "old"), record(tmp_path / "new", BODIES * 2)
    assert contents(new) == contents(old)
    assert trace(new, "--summary")[1:] == trace(old, "--summary")[1:]
    assert not caplog.text


def test_a_message_that_was_heard_may_have_no_content(tmp_path):
    message = said("1", 0, "outsider", "a", "what-order")
    heard = {"kind": "heard", "agent": "a", "detail": {key: it for key, it in message.items() if it is not None}}
    record(tmp_path, [("a", f"1\0[]\0{json.dumps([heard, heard])}".encode())])
    assert contents(tmp_path)[0] == [message | {"in_reply_to": None}]
