"""What counts as a problem, in a full trace and in a light one."""

import pytest

from parlons import UsageError
from parlons.trace.reader import Trace
from support.traced import event, exchanges, said, write

ORDER = said("order", 0, "a", "b", "request", {"action": "bake"})
CFP = said("cfp", 0, "a", "b", "cfp", protocol="contract-net")


@pytest.fixture(params=[False, True], ids=["full", "light"])
def summary(request, trace, tmp_path):
    def lines(messages=(), events=(), *options):
        folder = write(tmp_path, messages, events, light=request.param)
        return [" ".join(line.partition("(--conv")[0].split()) for line in trace(folder, "--summary", *options)]

    return lines


def problems(lines):
    return lines[lines.index("What went wrong") + 1 : lines.index("Who talked to whom") - 1]


def answer(performative, to=ORDER, **content):
    return said(f"{performative}-{to['id']}", 1, "b", "a", performative, content, to, to["protocol"])


def test_interrupted_and_unhandled_come_just_after_failures_and_count_once(summary):
    other = said("other", 0, "a", "b", "request")
    messages = [
        ORDER,
        answer("failure", code="interrupted", reason="cut"),
        other,
        answer("failure", other, reason="no"),
    ]
    events = [
        event("violation", 1, "b", reason="out of turn"),
        event("unhandled", 1, "b", count=3, reason="3 messages were not handled before the run ended"),
        event("interrupted", 1, "b", ORDER, work="bake", reason="bake was interrupted by the stop of b"),
    ]
    assert problems(summary(messages, events)) == [
        "failure: 1",
        "1 b: no",
        "interrupted: 1",
        "1 b: bake was interrupted by the stop of b",
        "unhandled: 3",
        "3 b: 3 messages were not handled before the run ended",
        "violation: 1",
        "1 b: out of turn",
    ]


def test_a_failure_that_an_error_tells_of_counts_once(summary):
    lines = summary(
        [ORDER, answer("failure", reason="burnt")], [event("error", 1, "b", ORDER, where="bake", reason="burnt")]
    )
    assert problems(lines) == ["failure: 1", "1 b: bake: burnt"]


def test_a_power_cut_is_one_crash_and_a_lost_connection_is_no_problem(summary):
    events = [event(kind, at, "a", life=at) for at, kind in enumerate(["start", "disconnect", "power-cut", "start"])]
    assert problems(summary([ORDER], events)) == ["crash: 1", "1 a: it lost power"]


def test_both_are_shown_among_the_messages(trace, tmp_path):
    lines = trace(write(tmp_path, [ORDER], [event("disconnect", 1, "a"), event("power-cut", 2, "a")]))
    assert ["a loses its connection" in lines[-2], "a loses power" in lines[-1]] == [True, True]


@pytest.mark.parametrize("code", ["declined", "condition"])
def test_to_refuse_a_call_for_bids_is_no_problem(summary, code):
    assert "Nothing went wrong." in summary([CFP, answer("refuse", CFP, code=code, reason="busy")])


def test_to_refuse_a_contract_that_was_won_is_one(summary):
    award = said("award", 1, "a", "b", "accept-proposal", to=answer("propose", CFP), protocol="contract-net")
    assert problems(summary([CFP, award, answer("refuse", award, reason="busy")])) == ["refusal: 1", "1 b: busy"]


def test_counts_add_up_over_restarts_and_reasons_are_bounded(summary, tmp_path):
    for start in (0, 300):
        lines = summary(
            [said(str(n), n, "b", "a", "refuse", {"reason": f"not {n}"}) for n in range(start, start + 300)]
        )
    assert problems(lines)[:2] == ["refusal: 600", "400 b: (other reasons)"]
    assert lines[-1] == "b → a 600"
    with Trace(tmp_path) as trace:
        assert trace.rows("SELECT count(*) FROM negatives") == [(201,)]


def test_it_can_be_narrowed_to_an_agent_that_only_messages_name(summary):
    lines = summary([*exchanges(2), said("1", 0, "c", "d", "unknown"), answer("refuse")], [], "--agent", "c")
    assert (problems(lines), lines[-1]) == (["unknown: 1", "1 c: unknown"], "c → d 1")


def test_a_light_trace_keeps_all_but_the_messages_and_says_how_to_get_them(trace, tmp_path):
    events = [event("result", 1, "a", result=42), event("metrics", 1, "a", values={"x": 1}, tags={})]
    write(tmp_path, [*exchanges(5), answer("refuse")], [*events, event("status", 1, "a")], light=True, seed=7)
    with Trace(tmp_path) as light:
        assert (light.run()["trace"], light.total(), list(light.messages())) == ("light", 11, [])
        assert (len(light.metrics()), list(light.statuses())) == (1, ["a"])
    advice = "keeps no messages. To get them, run it again with --seed 7 and without --trace light"
    text = "\n".join(trace(tmp_path, "--summary"))
    assert all(part in text for part in ("11 messages", advice, "a: 42"))
    assert "--conversation" not in text
    for options in ([], ["--format", "jsonl"], ["--conversation", "a-1"]):
        with pytest.raises(UsageError, match=advice):
            trace(tmp_path, *options)


@pytest.mark.parametrize("light", [False, True])
def test_a_trace_that_is_taken_up_again_stays_light_or_full(tmp_path, light):
    write(tmp_path, exchanges(1), light=light)
    with Trace(write(tmp_path, exchanges(1, start=1), light=not light)) as trace:
        assert (trace.light, trace.total(), trace.count()) == (light, 4, 0 if light else 4)
