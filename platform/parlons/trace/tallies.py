"""Counts over a whole trace: what went wrong, and who talks to whom. Each reads on from where it stopped."""

import time
from dataclasses import dataclass

from parlons_protocols import PLATFORM, VISITOR_PREFIX

from .reader import Record, Trace, parse
from .wording import concerned, shorten

KINDS = (
    "agent failed", "failure", "violation", "undeliverable", "set aside", "crash", "gone", "time-out", "expired",
    "lost", "late reply", "not understood", "unknown", "refusal",
)  # fmt: skip
"""Of problem, the gravest first."""
_EVENTS = {
    "failed": "agent failed", "error": "failure", "violation": "violation", "undeliverable": "undeliverable",
    "set-aside": "set aside", "crash": "crash", "gone": "gone", "timeout": "time-out", "expired": "expired",
    "lost": "lost", "late": "late reply",
}  # fmt: skip
_REPLIES = {"failure": "failure", "not-understood": "not understood", "unknown": "unknown"}
_GROUPS_PER_KIND, _NAMES_PER_GROUP, _OPEN_QUESTIONS = 200, 500, 50_000
_STRETCH = 20_000

# A failure that an event tells of, with more detail, is counted there. To decline a call for bids is no problem.
_NEGATIVE_REPLIES = f"""
SELECT max(n), performative, sender, conversation_id, at, count(*),
       substr(coalesce(json_extract(rest, '$.content.reason'), json_extract(rest, '$.content'), ''), 1, 300) AS reason
FROM messages AS m WHERE n > ? AND n <= ? AND performative IN ('impossible', 'refuse', 'unknown', 'not-understood', 'failure')
AND coalesce(json_extract(rest, '$.content.code'), '') NOT IN ('undeliverable', 'violation', 'set-aside', 'declined')
AND (performative != 'failure' OR NOT EXISTS (
    SELECT 1 FROM events WHERE conversation_id = m.conversation_id AND +kind = 'error' AND agent = m.sender
))
GROUP BY performative, sender, reason ORDER BY 1
"""
_ABOUT = "SELECT n, performative, sender FROM (SELECT * FROM messages WHERE conversation_id = ? LIMIT 200) WHERE id = ?"


@dataclass(slots=True)
class Problem:
    """All the times that one thing went wrong, and the latest of them."""

    kind: str
    what: str
    agents: dict[str, None]
    count: int = 0
    at: float = 0.0
    conversation: str | None = None
    message: int | None = None
    traceback: str | None = None


class Problems:
    def __init__(self, agents: tuple[str, ...] = ()) -> None:
        """With `agents`, only what happened at them."""
        self._agents = agents
        self._groups: dict[str, dict[str, Problem]] = {kind: {} for kind in KINDS}
        self._events = self.messages_read = 0
        self._running: set[str] = set()

    def gravest_first(self) -> list[Problem]:
        return [it for kind in KINDS for it in sorted(self._groups[kind].values(), key=lambda it: -it.count)]

    def read(self, trace: Trace, seconds: float = float("inf")) -> bool:
        """Says whether it reached the end within `seconds`."""
        deadline, events, messages = time.monotonic() + seconds, trace.last("events"), trace.count()
        self.messages_read = max(self.messages_read, trace.dropped())
        while self._events < events or self.messages_read < messages:
            if time.monotonic() > deadline:
                return False
            if self._events < events:
                clauses = f"WHERE n > ? AND n <= ? AND +kind IN {(*_EVENTS, 'start', 'stop')} ORDER BY n LIMIT 1000"
                found = trace.some_events(clauses, (self._events, events))
                self._events = found[-1]["n"] if found else events
                for event in found:
                    self._add_event(trace, event)
            stretch = self.messages_read, min(messages, self.messages_read + _STRETCH)
            for n, performative, sender, conversation, at, count, reason in trace.rows(_NEGATIVE_REPLIES, stretch):
                problem = self._count(_REPLIES.get(performative, "refusal"), reason or performative, sender, count)
                problem.at, problem.conversation, problem.message = at, conversation, n
            self.messages_read = stretch[1]
        return True

    def _add_event(self, trace: Trace, event: Record) -> None:
        kind, detail = event["kind"], event["detail"]
        if kind == "start" and event["agent"] in self._running:
            kind = "crash"  # a process that was killed could not tell of it
        elif kind == "start" and not event["agent"].startswith(VISITOR_PREFIX):
            self._running.add(event["agent"])
        elif kind in ("stop", "crash", "failed"):
            self._running.discard(event["agent"])
        if kind not in _EVENTS or (kind == "error" and detail.get("where") == "run"):  # "failed" follows that one
            return
        about = trace.rows(_ABOUT, (event["conversation_id"], event["message_id"])) if event["message_id"] else []
        message, performative, sender = about[0] if about else (None, "a message", detail.get("sender", "a peer"))
        reason, _, more = str(detail.get("reason", "")).partition("\n")
        what = {
            "error": f"{detail.get('where')}: {reason}",
            "timeout": f"{detail.get('peer')} did not answer {detail.get('subject')} in time",
            "expired": f"{performative} from {sender} arrived after its deadline, and was not started",
            "lost": f"{performative} from {sender} never arrived",
            "late": f"{performative} from {sender} came when no one waited for it any more",
            "crash": "it crashed",
            "gone": "its lease in the directory lapsed",
        }.get(kind, reason)
        for agent in concerned(event):
            problem = self._count(_EVENTS[kind], shorten(what, 300), agent, 1)
            problem.at, problem.conversation, problem.message = event["at"], event["conversation_id"], message
            problem.traceback = str(detail.get("traceback") or more)[-8000:] or None

    def _count(self, kind: str, what: str, agent: str, count: int) -> Problem:
        groups = self._groups[kind] if not self._agents or agent in self._agents else {}
        if what not in groups and len(groups) >= _GROUPS_PER_KIND:
            what = "(other reasons)"
        problem = groups.get(what) or groups.setdefault(what, Problem(kind, what, {}))
        problem.count += count
        if len(problem.agents) < _NAMES_PER_GROUP:
            problem.agents[agent] = None
        return problem


@dataclass(slots=True)
class Pair:
    """What one agent sent to another, and how long the answers took."""

    messages: int = 0
    answers: int = 0
    waited: float = 0.0
    slowest: float = 0.0


class Traffic:
    _STATEMENTS = frozenset(
        {"inform", "agree", "assert-order", "impossible", "unknown", "refuse", "failure", "not-understood", "confirm"}
    )

    def __init__(self) -> None:
        self.pairs: dict[tuple[str, str], Pair] = {}
        self.messages_read = 0
        self._asked: dict[str, tuple[Pair, int]] = {}
        self._answered_early: dict[str, int] = {}

    def busiest_first(self) -> list[tuple[tuple[str, str], Pair]]:
        return sorted(self.pairs.items(), key=lambda item: -item[1].messages)

    def read(self, trace: Trace, seconds: float = float("inf")) -> bool:
        """Says whether it reached the end within `seconds`."""
        deadline, last = time.monotonic() + seconds, trace.count()
        self.messages_read = max(self.messages_read, trace.dropped())
        # An agree is not the answer to a request. One JSON array is fetched much faster than its rows.
        query = """
            SELECT json_object('rows', json_group_array(json_array(
                sender, receiver, performative, id, CAST(round(at * 1e6) AS INTEGER),
                iif(performative = 'agree' AND protocol IS NOT 'delegate', NULL, in_reply_to)
            ))) FROM messages WHERE n > ? AND n <= ?
        """
        while self.messages_read < last:
            if time.monotonic() > deadline:
                return False
            stretch = self.messages_read, min(last, self.messages_read + _STRETCH // 4)
            self._add(parse(trace.rows(query, stretch)[0][0]).get("rows", []))
            self.messages_read = stretch[1]
        return True

    def _add(self, rows: list[tuple[str, str, str, str, int, str | None]]) -> None:
        pairs, asked, early = self.pairs, self._asked, self._answered_early
        for sender, receiver, performative, message_id, at, in_reply_to in rows:
            pair = pairs.get((sender, receiver)) or pairs.setdefault((sender, receiver), Pair())
            pair.messages += 1
            if in_reply_to and sender != PLATFORM:
                if question := asked.pop(in_reply_to, None):
                    _time(question[0], at - question[1])
                else:
                    early.setdefault(in_reply_to, at)
            if performative not in self._STATEMENTS:
                if message_id in early:
                    _time(pair, early.pop(message_id) - at)
                else:
                    asked[message_id] = pair, at
        for waiting in (asked, early):
            if len(waiting) > _OPEN_QUESTIONS:
                for oldest in list(waiting)[: _OPEN_QUESTIONS // 4]:
                    del waiting[oldest]


def _time(pair: Pair, microseconds: int) -> None:
    pair.answers += 1
    if (took := microseconds / 1e6) > 0:
        pair.waited += took
        pair.slowest = max(pair.slowest, took)
