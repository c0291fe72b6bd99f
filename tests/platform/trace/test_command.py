import json
import re
import subprocess

import pytest

from parlons import UsageError
from parlons.trace.writer import TraceWriter
from support.shell import sh
from support.traced import MARKUP, add, event, exchanges, said, write


def squeezed(lines):
    return [" ".join(line.split()) for line in lines]


def test_the_table_reads_like_a_dialogue_and_names_each_outcome(trace, kitchen):
    lines = squeezed(trace(kitchen))
    assert lines[:8] == [
        "time conversation from to says outcome",
        "0.000 cook-1 cook → kettle request boil()",
        "0.000 cook-1 kettle → cook impossible boil requires litres > 0 refused",
        "0.000 cook-2 cook → kettle request fill(amount=0.5)",
        "0.000 cook-2 kettle → cook inform 0.5 done",
        "0.000 cook-3 cook → kettle request boil()",
        "0.000 cook-3 kettle → cook agree",
        "90.000 cook-3 kettle → cook inform done done in 90 s",
    ]
    assert lines[-4:] == [
        "95.000 cook-9 (cook stops waiting for kettle to answer request boil)",
        "180.000 cook-9 kettle → cook inform done [late] timed out",
        "195.000 cook-10 cook → kettle query litres",
        "195.000 cook-10 kettle → cook inform litres = 0.75 answered",
    ]


@pytest.mark.slow
def test_one_seed_gives_the_same_jsonl_byte_for_byte(tmp_path):
    def export(name, seed):
        noise = ["--loss", "0.02", "--duplicate", "0.02", "--delay", "0.01..0.05", "--set", "learner.max_acts=300"]
        sh("parlons", "run", "maze", "--seed", seed, *noise, "--out", tmp_path / name)
        return sh("parlons", "trace", tmp_path / name, "--format", "jsonl").stdout

    first = export("first", 1)
    assert first.count("\n") > 100
    assert first == export("again", 1) != export("other", 2)


@pytest.mark.parametrize(
    ("options", "conversations"),
    [
        (["--agent", "oven"], [8]),
        (["--agent", "kettle", "--agent", "cook", "--episode", "2"], [4, 5, 6, 7, 9, 10]),
        (["--conversation", "cook-3"], [3]),
        (["--performative", "impossible", "--performative", "unknown"], [1, 6]),
        (["--outcome", "done"], [2, 3, 4, 5]),
        (["--outcome", "failed"], [7, 8]),
        (["--outcome", "timed out"], [9]),
        (["--outcome", "open"], []),
        (["--outcome", "done", "--text", "fill"], [2, 5]),
        (["--episode", "1"], [1, 2, 3]),
        (["--since", "100", "--until", "190"], [9]),
        (["--text", "DESCALE"], [7]),
        (["--text", 'onerror="window'], [4]),
        (["--text", "%"], [4]),
        (["--text", "cook-"], []),
        (["--last", "3"], [9, 10]),
        (["--last", "1", "--performative", "failure"], [8]),
    ],
)
def test_a_filter_keeps_exactly_its_conversations(trace, kitchen, options, conversations):
    found = {json.loads(line)["conversation_id"] for line in trace(kitchen, "--format", "jsonl", *options)}
    assert found == {f"cook-{number}" for number in conversations}


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        (["--agent", "ketle"], "Did you mean 'kettle'"),
        (["--performative", "infrom"], "Did you mean 'inform'"),
        (["--outcome", "timeout"], "Did you mean 'timed out'"),
        (["--conversation", "cook-99"], "no conversation 'cook-99'"),
        (["--since", "nan"], "a number of seconds"),
        (["--summary", "--text", "x"], "only with --agent"),
    ],
)
def test_a_wrong_filter_is_an_error_and_not_an_empty_answer(trace, kitchen, options, complaint):
    with pytest.raises(UsageError, match=complaint):
        trace(kitchen, *options)


def test_the_summary_tells_what_went_wrong_before_results_and_latencies(trace, kitchen):
    text = "\n".join(squeezed(trace(kitchen, "--summary")))
    in_order = [
        "failure: 1\n1 kettle: descale: ZeroDivisionError",
        "return 1 / 0",
        "undeliverable: 1\n1 cook: no agent named 'oven'",
        "time-out: 1\n1 cook: kettle did not answer request boil in time (--conversation cook-9)",
        "late reply: 1",
        "unknown: 1",
        "refusal: 1\n1 kettle: boil requires litres > 0",
        'cook: {"litres": 0.75}',
        "cook → kettle 9 9 20 s 90 s",
    ]
    assert re.search(".*".join(map(re.escape, in_order)), text, re.DOTALL), text


def test_a_second_start_without_a_stop_counts_as_a_crash(trace, tmp_path):
    lives = [event("start", 0, "a", life=1), event("stop", 1, "a"), event("start", 2, "a", life=2)]
    write(tmp_path, events=[*lives, event("start", 3, "a", life=3)])
    assert "crash: 1" in squeezed(trace(tmp_path, "--summary"))


@pytest.mark.parametrize("options", [[], ["--summary"], ["--format", "jsonl"], ["--format", "mermaid"]])
def test_names_and_contents_cannot_steer_the_terminal_or_add_lines(trace, tmp_path, options):
    def lines(folder, text):
        question = said("1", 0, f"a{text}", f"b{text}", "request", {"action": text}, conversation_id=f"c{text}")
        refusal = said("2", 0, f"b{text}", f"a{text}", "impossible", {"reason": text}, question)
        return trace(write(tmp_path / folder, [question, refusal]), *options)

    odd = lines("odd", MARKUP + "\r\x07\x9b\u202e\u2028")
    assert all(line.isprintable() for line in odd)
    assert len(odd) == len(lines("plain", "x"))


def test_jsonl_gives_contents_back_unchanged(trace, tmp_path):
    content = {"text": MARKUP + "é\u2028\x7f😀\0", "big": 2**70, "tiny": 5e-324, "third": 1 / 3, "none": [None]}
    write(tmp_path, [said("1", 1798889307.123456, "a", "b", "inform", content)])
    (record,) = map(json.loads, trace(tmp_path, "--format", "jsonl"))
    assert (record["content"], record["at"]) == (content, 1798889307.123456)


def test_mermaid_holds_no_markup_and_no_name_where_a_keyword_could_stand(trace, tmp_path):
    write(tmp_path, [said("1", 0, "end", "loop", "inform", MARKUP, protocol=None)])
    *head, arrow = trace(tmp_path, "--format", "mermaid")
    assert squeezed(head) == ["sequenceDiagram", "participant a1 as end", "participant a2 as loop"]
    label = arrow.removeprefix("    a1->>a2: ")
    assert not set('<>;%#{}:"`') & set(re.sub(r"#\d+;", "", label))
    assert re.sub(r"#(\d+);", lambda code: chr(int(code[1])), label).startswith("inform " + json.dumps(MARKUP)[:40])


def test_piped_to_head_it_ends_quietly(tmp_path):
    write(tmp_path, exchanges(3000))
    done = sh("bash", "-o", "pipefail", "-c", 'parlons trace "$0" | head -2', tmp_path)
    assert (done.stdout.count("\n"), done.stderr) == (2, "")


def test_follow_prints_what_comes_and_ends_with_the_run(tmp_path):
    writer = TraceWriter(tmp_path, {}, durable=False)
    add(writer, exchanges(1))
    with subprocess.Popen(["parlons", "trace", tmp_path, "--follow"], stdout=subprocess.PIPE, text=True) as follower:
        try:
            assert "done in 250 ms" in [follower.stdout.readline() for _ in range(3)][-1]
            question = said("a-9", 9, "a", "b", "query", {"name": "x"}, protocol="query")
            add(writer, [question])
            assert follower.stdout.readline().endswith("query x\n")
            add(writer, events=[event("timeout", 10, "a", question, peer="b", subject="query x")])
            assert "a stops waiting for b" in follower.stdout.readline()
            add(writer, exchanges(400, start=20))
        finally:
            writer.close()
        assert len(follower.stdout.readlines()) == 800
    assert follower.returncode == 0


def test_following_an_outcome_prints_a_conversation_once_when_it_times_out(tmp_path):
    writer = TraceWriter(tmp_path, {}, durable=False)
    early, late = (said(name, 0, "a", "b", "request") for name in ("early", "late"))
    add(writer, [early, late, *exchanges(3)], [event("timeout", 1, "a", early)])
    command = ["parlons", "trace", tmp_path, "--follow", "--outcome", "timed out", "--format", "jsonl"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as follower:
        try:
            assert json.loads(follower.stdout.readline())["id"] == "early"
            add(writer, events=[event("timeout", 2, "a", late), event("expired", 3, "b", early)])
        finally:
            writer.close()
        assert [json.loads(line)["id"] for line in follower.stdout] == ["late"]


def test_without_a_name_it_reads_the_latest_run(trace, tmp_path, monkeypatch):
    monkeypatch.setenv("PARLONS_RUNS", str(tmp_path))
    with pytest.raises(UsageError, match="no run in"):
        trace()
    write(tmp_path / "older", exchanges(1))
    write(tmp_path / "newer", exchanges(2))
    assert (len(trace("--format", "jsonl")), len(trace("older", "--format", "jsonl"))) == (4, 2)
