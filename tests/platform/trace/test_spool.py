import random
import sqlite3
from contextlib import closing

import pytest

from parlons.trace import spool as spooling
from parlons.trace.reader import Trace
from parlons.trace.spool import Spool
from parlons.trace.writer import CannotWrite, TraceWriter
from support.traced import event, exchanges, record, said
from support.waiting import eventually


def spool_in(folder, light=False):
    return closing(Spool(TraceWriter(folder, {"clock": "virtual"}, durable=False, light=light)))


def commits():
    """Questions with waits that are no round numbers, some of which fail, before, with or after an error."""
    chance = random.Random(0)
    for turn in range(300):
        question = said(f"q{turn}", turn / 7, "a", chance.choice("bcd"), "request")
        performative = chance.choice(["inform", "impossible", "failure"])
        answer = said(f"r{turn}", turn / 7 + chance.random(), question["receiver"], "a", performative, turn, question)
        error = [event("error", turn, answer["sender"], question)]
        when = chance.randrange(5)
        yield [question], error * (when == 0)
        yield [answer], error * (when == 1)
        yield [], error * (when == 2)


def tables(folder, *names):
    with Trace(folder) as trace:
        return [trace.rows(f"SELECT * FROM {name}") for name in names]


def test_no_table_depends_on_when_it_was_written(tmp_path):
    for name, share in (("seldom", 0), ("sometimes", 0.1), ("always", 1)):
        chance = random.Random(1)
        with spool_in(tmp_path / name) as spool:
            for messages, events in commits():
                spool.record([*map(record, messages)], [*map(record, events)])
                if chance.random() < share:
                    spool.flush()
    seldom, sometimes, always = (tables(it, "messages", "events", "pairs", "negatives") for it in tmp_path.iterdir())
    assert all(seldom)
    assert seldom == sometimes == always


@pytest.mark.parametrize("light", [False, True])
def test_an_event_comes_after_the_messages_of_its_commit(tmp_path, light):
    messages = [*map(record, exchanges(3))]
    with spool_in(tmp_path, light) as spool:
        spool.record(messages[:1], [])
        spool.record(messages[1:4], [record(event("crash", 1, "a"))])
        spool.record(messages[4:], [])
    with Trace(tmp_path) as trace:
        assert (trace.rows("SELECT messages_before FROM events"), trace.total()) == ([(4,)], 6)


def test_records_reach_the_file_with_no_further_call(tmp_path):
    with spool_in(tmp_path) as spool, Trace(tmp_path) as trace:
        spool.record([*map(record, exchanges(1))], [])
        eventually(lambda: trace.count() == 2)


def test_a_caller_that_outruns_the_writing_waits_for_it(tmp_path, monkeypatch):
    monkeypatch.setattr(spooling, "_SECONDS", 3600)
    with spool_in(tmp_path) as spool, Trace(tmp_path) as trace:
        for turn in range(20):
            spool.record([record(said(str(turn), turn, "a", "b", "inform", "." * 2**20))], [])
        assert trace.count() == 16


def test_a_trace_that_cannot_be_written_is_told_to_the_caller_and_nothing_piles_up(tmp_path):
    writer = TraceWriter(tmp_path, {}, durable=False)
    writer._database.execute("PRAGMA max_page_count = 1")
    spool, failures = Spool(writer), []
    spool.on_failure = lambda: failures.append(1)
    spool.record([*map(record, exchanges(1000))], [])
    with pytest.raises(CannotWrite, match="disk is full"):
        spool.flush()
    failures.clear()
    spool.record([*map(record, exchanges(1))], [])
    assert failures == [1]
    with pytest.raises(CannotWrite):
        spool.close()
    with Trace(tmp_path) as trace:
        assert (trace.state(), trace.count(), writer._messages) == ("killed", 0, [])
    with pytest.raises(sqlite3.ProgrammingError, match="closed"):
        writer._database.execute("SELECT 1")
