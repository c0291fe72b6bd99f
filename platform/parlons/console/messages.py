"""What the page shows of messages: a stretch of the sequence diagram, and one message in full."""

import json
import math
from collections.abc import Mapping
from typing import Any

from parlons.errors import UsageError
from parlons.trace.dialogue import concerns, ending, notices_sql
from parlons.trace.order import causally
from parlons.trace.outcomes import BAD, ENDS, NEGATIVE, OPEN, Judge, Verdict
from parlons.trace.reader import WITH_SHORT_CONTENT, Record, Said, Trace, parse
from parlons.trace.search import Found, Search
from parlons.trace.selection import Selection
from parlons.trace.wording import concerned, duration, gist, notice, shorten

from .bundles import bundles
from .history import as_text
from .timeline import bounds, first_from

ROWS = 100
_SEARCH_SECONDS = 0.5
_EFFECTS_WITHIN, _SHOWN_CHARACTERS = 20_000, 100_000


def stretch(
    trace: Trace,
    wanted: Selection,
    after: int,
    before: int | None,
    backward: bool,
    keep: list[int],
    lanes: Mapping[str, str],
) -> Record:
    """Matches between two values of `n`, from one end. The answer covers `low` to `high`, and may stop short.

    `keep` names the messages that the page shows already, and wants judged and ordered again with the new ones.
    `lanes` gives the population of each agent that is folded into one.
    """
    judge = Judge(trace)
    wanted.check(judge)
    first, last = trace.dropped() + 1, trace.count()
    after, before = max(after, first - 1), min(before or last + 1, last + 1)
    low, high = after + 1, before - 1
    if trace.virtual and not wanted.outcome:  # the rows are in the order of time, so a zoom needs no search
        since, until = bounds(trace, wanted)
        after = max(after, first_from(trace, since) - 1)
        before = min(before, first_from(trace, math.nextafter(until, math.inf)))
    start, stop = (before, after) if backward else (after, before)
    sizes: dict[int, int] = {}
    if before <= after:
        found = Found([], start, exhausted=True)
    elif lanes:
        sizes, reached = bundles(trace, wanted, lanes, start, stop)
        found = Found(_numbered(trace, list(sizes)), reached, exhausted=abs(stop - reached) <= 1)
    else:
        found = Search(trace, judge, wanted, WITH_SHORT_CONTENT).between(start, stop, ROWS, _SEARCH_SECONDS)
    messages = found.messages
    if not found.exhausted:
        low, high = (found.reached, high) if backward else (low, found.reached)
    elif keep:
        messages = sorted({*messages, *_numbered(trace, keep)})[-ROWS:]
        low = min([low, *(said.n for said in messages)])
    messages = sorted(messages) if trace.virtual else causally(messages)
    rows = _rows(trace, judge, messages)
    for row in rows:
        row["lanes"] = [_lane(lanes, row["sender"]), _lane(lanes, row["receiver"])]
        if sizes.get(row["n"], 1) > 1:  # the first one's fate is not that of the others
            row |= {"count": sizes[row["n"]], "marks": [], "ending": ""}
    for event in _notices(trace, wanted, low, high):
        event["lanes"] = [_lane(lanes, event["agent"])]
        place = next((index for index, row in enumerate(rows) if row["time"] >= event["time"]), len(rows))
        rows.insert(place, event)
    return {"rows": rows, "low": low, "high": high, "first": first, "last": last}


def _lane(lanes: Mapping[str, str], agent: str) -> str:
    """A population's name may be an agent's too, and no agent's has a star."""
    return f"{lanes[agent]}*" if agent in lanes else agent


def _numbered(trace: Trace, numbers: list[int]) -> list[Said]:
    return [said for n in numbers for said in trace.said("WHERE n = ?", (n,), WITH_SHORT_CONTENT)]


def _notices(trace: Trace, wanted: Selection, low: int, high: int) -> list[Record]:
    where, values = notices_sql(trace, wanted)
    times = [trace.rows("SELECT at FROM messages WHERE n = ?", (n,)) for n in (low - 1, high, high + 1)]
    values["from"] = times[0][0][0] if times[0] else -math.inf
    values["to"] = times[1][0][0] if times[1] and times[2] else math.inf
    events = trace.some_events(f"WHERE {where} AND at > :from AND at <= :to LIMIT {50 * ROWS}", values)
    began = trace.began()
    return [
        {
            "key": f"e{event['n']}",
            "time": event["at"] - began,
            "notice": notice(event),
            "agent": concerned(event)[0],
            "tone": "plain" if event["kind"] in ("start", "back", "heal", "disconnect") else "bad",
        }
        for event in [event for event in events if concerns(event, wanted)][:ROWS]
    ]


def _rows(trace: Trace, judge: Judge, messages: list[Said]) -> list[Record]:
    verdicts, began = judge.verdicts(messages), trace.began()
    return [_row(said, verdicts[said.n], began) for said in messages]


def _row(said: Said, verdict: Verdict, began: float) -> Record:
    return {
        "key": f"m{said.n}",
        "n": said.n,
        "time": said.at - began,
        "sender": said.sender[:200],
        "receiver": said.receiver[:200],
        "performative": said.performative[:200],
        "gist": gist(said),
        "conversation": said.conversation_id[:1000],
        "is_reply": bool(said.in_reply_to),
        "marks": verdict.marks(said),
        "ending": ending(said, verdict),
        "tone": _tone(verdict.outcome),
    }


def _tone(outcome: str | None) -> str:
    return (
        "bad" if outcome in BAD else "warn" if outcome in NEGATIVE else "plain" if outcome in (OPEN, None) else "good"
    )


def in_full(trace: Trace, n: int) -> Record:
    """A message with its conversation, the time its reply took, what caused it and what it caused."""
    if not (found := trace.said("WHERE n = ?", (n,))):
        why = "was dropped, to keep the trace within its size" if 0 < n <= trace.dropped() else "is not in this trace"
        raise UsageError(f"Message {n:,} {why}.")
    said, judge = found[0], Judge(trace)
    verdict, fields = judge.verdict(said), said.fields()
    thread = verdict.messages
    place = next((index for index, other in enumerate(thread) if other.n == n), None)
    near = thread[max(0, place - 10) : place + 11] if place is not None else [thread[0], said, thread[-1]]
    content = fields.pop("content")
    if trace.version > 1:
        fields["work"] = trace.rows("SELECT max(work) FROM messages WHERE n = ?", (n,))[0][0]
    conditions = content.get("conditions") if isinstance(content, dict) else None
    events = trace.some_events("WHERE conversation_id = ? ORDER BY n DESC LIMIT 20", (said.conversation_id,))
    return {
        **_row(said, verdict, trace.began()),
        "outcome": f"open: {verdict.state}" if verdict.outcome == OPEN else verdict.outcome,
        "content": pretty(content),
        "fields": {key: _plainly(value) for key, value in fields.items() if value is not None},
        "conditions": [str(it.get("text")) for it in conditions if isinstance(it, dict)]
        if isinstance(conditions, list)
        else [],
        "values": _failing_values(trace, said) if conditions else [],
        "reply_took": _reply_time(said, thread),
        "thread": _rows(trace, judge, _numbered(trace, [other.n for other in near])),
        "thread_length": f"over {2 * ENDS}" if len(thread) >= 2 * ENDS else str(len(thread)),
        "cause": _rows(trace, judge, _cause(trace, said, fields.get("caused_by"))),
        "has_cause": bool(fields.get("caused_by")),
        "effects": _rows(trace, judge, _effects(trace, said)),
        "events": [
            {"kind": it["kind"], "agent": it["agent"], "text": _told(it), "traceback": it["detail"].get("traceback")}
            for it in reversed(events)
        ],
    }


def _failing_values(trace: Trace, refusal: Said) -> list[tuple[str, str]]:
    query = "SELECT detail FROM unmet WHERE instr(message_ids, ?) ORDER BY n DESC LIMIT 1"
    rows = trace.rows(query, (json.dumps(str(refusal.in_reply_to)),)) if trace.version > 1 else []
    values = parse(rows[0][0]).get("values") if rows else None
    return [(name, shorten(as_text(it), 2000)) for name, it in values.items()] if isinstance(values, dict) else []


def _told(event: Record) -> str:
    if event["kind"] == "timeout":
        return notice(event)
    return shorten(str(event["detail"].get("reason") or f"{event['message_id']}, at {event['agent']}"), 2000)


def _reply_time(said: Said, thread: list[Said]) -> str | None:
    """For a question, until its answer. For an answer, since its question."""
    replies = [other for other in thread if other.in_reply_to == said.id]
    if answers := [other for other in replies if other.performative != "agree"] or replies:
        return duration(answers[0].at - said.at)
    question = next((other for other in thread if other.id == said.in_reply_to), None)
    return duration(said.at - question.at) if question else None


def _cause(trace: Trace, said: Said, cause: Any) -> list[Said]:
    """Ids have no index. A cause is most often a little earlier, or else opens a conversation of that id."""
    places = (
        "n BETWEEN :n - 2000 AND :n + 2000",
        "conversation_id = :id",
        "n < :n ORDER BY n DESC",
        "n > :n ORDER BY n",
    )
    for place in places if isinstance(cause, str) else ():
        if found := trace.said(f"WHERE +id = :id AND {place} LIMIT 1", {"id": cause, "n": said.n}):
            return found
    return []


def _effects(trace: Trace, said: Said) -> list[Said]:
    return trace.said(
        f"""WHERE n BETWEEN :n - 2000 AND :n + {_EFFECTS_WITHIN} AND sender = :receiver
        AND +conversation_id != :conversation AND json_extract(rest, '$.caused_by') = :id LIMIT 10""",
        {"n": said.n, "receiver": said.receiver, "conversation": said.conversation_id, "id": said.id},
    )


def pretty(value: Any) -> str:
    """Values reach the page as text, since JavaScript would round a large whole number."""
    text = json.dumps(value, ensure_ascii=False)
    if 48 < len(text) <= _SHOWN_CHARACTERS:
        text = json.dumps(value, ensure_ascii=False, indent=2)
    return shorten(text, _SHOWN_CHARACTERS)


def _plainly(value: Any) -> str:
    return shorten(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False), 2000)
