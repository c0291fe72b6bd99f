"""Over a broker, records come in batches, twice or out of order, stamped by clocks that differ."""

import json
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from parlons.trace.outcomes import Judge
from parlons.trace.reader import Trace
from parlons.trace.writer import TraceWriter
from support.traced import body, event, exchanges, said, write

HAGGLE = [
    ("start", "initiator", "propose", "offered"),
    ("offered", "participant", "propose", "countered"),
    ("countered", "initiator", "propose", "offered"),
    ("countered", "initiator", "accept-proposal", "deal"),
]


def talk(protocol, script):
    """`script` is such as "a:request b:agree". Each message answers the one before."""
    messages = []
    for turn, move in enumerate(script.split()):
        sender, performative = move.split(":")
        previous = messages[-1] if messages else None
        messages.append(
            said(f"m{turn}", turn, sender, "b" if sender == "a" else "a", performative, None, previous, protocol)
        )
    return messages


def outcomes(folder):
    with Trace(folder) as trace:
        return {verdict.outcome for verdict in Judge(trace).verdicts(trace.said("")).values()}


@pytest.mark.parametrize(
    ("protocol", "script", "happenings", "outcome"),
    [
        ("request", "a:request b:agree", {}, "open"),
        ("delegate", "a:request b:agree", {}, "agreed"),
        ("request", "a:request b:agree a:cancel b:confirm", {}, "cancelled"),
        ("request", "a:request b:inform a:cancel", {}, "done"),
        ("request", "a:request platform:failure", {}, "failed"),
        ("request", "a:request b:not-understood", {}, "not understood"),
        ("request", "a:request b:agree b:inform", {"lost": 1}, "done"),
        ("request", "a:request b:inform", {"lost": 1}, "lost"),
        ("request", "a:request b:inform", {"lost": 1, "timeout": 0}, "timed out"),
        ("request", "a:request b:inform", {"timeout": 0, "late": 1}, "timed out"),
        ("request", "a:request", {"expired": 0}, "timed out"),
        ("query", "a:query b:propose a:not-understood", {"violation": 1}, "violation"),
        ("query", "a:query b:agree b:inform", {}, "answered"),
        ("query", "a:query b:refuse", {}, "refused"),
        ("subscribe", "a:subscribe b:agree b:inform", {}, "open"),
        ("subscribe", "a:subscribe b:refuse", {}, "refused"),
        ("subscribe", "a:subscribe b:inform b:inform", {"lost": 2}, "open"),
        ("subscribe", "a:subscribe" + " b:inform" * 300 + " a:cancel b:confirm", {}, "cancelled"),
        ("contract-net", "a:cfp b:propose a:reject-proposal", {}, "rejected"),
        ("haggle", "a:propose b:propose a:accept-proposal", {"timeout": 0}, "deal"),
        ("haggle", "a:propose b:propose " * 151 + "a:accept-proposal", {}, "deal"),
        (None, "a:query b:inform", {}, "answered"),
        (None, "a:inform", {}, None),
        (None, "a:inform", {"lost": 0}, "lost"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_conversation_ends_as_its_table_and_its_events_say(tmp_path, trace, protocol, script, happenings, outcome):
    messages = talk(protocol, script)
    events = [event(kind, 1, "a", messages[index]) for kind, index in happenings.items()]
    write(tmp_path, messages, [*events, event("protocol", 0, "a", name="haggle", moves=HAGGLE)])
    assert outcomes(tmp_path) == {outcome}
    if outcome:
        assert len(trace(tmp_path, "--outcome", outcome, "--format", "jsonl")) == len(messages)
        assert trace(tmp_path, "--outcome", outcome, "--format", "jsonl", "--last", 1)


@settings(derandomize=True, max_examples=30, deadline=None)
@given(arrival=st.permutations([0, 1, 2, 3, 4, 1, 3]), skew=st.floats(-10, 10))
def test_neither_the_order_of_arrival_nor_a_skewed_clock_changes_a_conversation(tmp_path_factory, arrival, skew):
    messages = talk("contract-net", "a:cfp b:propose a:accept-proposal b:agree b:inform")
    skewed = [{**it, "at": it["at"] + skew * (it["sender"] == "b")} for it in messages]
    folder = tmp_path_factory.mktemp("run")
    with closing(TraceWriter(folder, {}, durable=False)) as writer:
        for message in (skewed[index] for index in arrival):
            writer.add_body(message["sender"], body([message], stream=message["id"], author=message["sender"]))
    with Trace(folder) as trace:
        verdict = Judge(trace).verdict(trace.said("")[0])
    assert (verdict.outcome, [it.id for it in verdict.messages]) == ("done", ["m0", "m1", "m2", "m3", "m4"])


def test_an_answer_is_printed_after_its_question_though_its_clock_is_behind(tmp_path, trace):
    messages = [{**it, "at": it["at"] - 3.5 * (it["sender"] == "b")} for it in exchanges(700)]
    write(tmp_path, reversed(messages))
    printed = [json.loads(line)["id"] for line in trace(tmp_path, "--format", "jsonl")]
    place = {message_id: index for index, message_id in enumerate(printed)}
    assert len(printed) == len(place) == 1400
    assert all(place[f"a-{turn}"] < place[f"b-{turn}"] for turn in range(700))


def test_one_conversation_id_with_two_peers_is_two_conversations(tmp_path):
    to_b, to_c = (said(f"to-{peer}", 0, "a", peer, "request", conversation_id="same") for peer in "bc")
    write(tmp_path, [to_b, to_c, said("1", 1, "b", "a", "inform", to=to_b), said("2", 2, "c", "a", "refuse", to=to_c)])
    assert outcomes(tmp_path) == {"done", "refused"}


def test_a_filter_by_outcome_prints_all_of_a_long_conversation(tmp_path, trace):
    write(tmp_path, talk("subscribe", "a:subscribe" + " b:inform" * 900 + " a:cancel b:confirm"))
    assert len(trace(tmp_path, "--outcome", "cancelled", "--format", "jsonl")) == 903
