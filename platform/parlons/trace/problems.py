"""What went wrong in a run, from its events and its negative replies."""

import math
import time
from dataclasses import dataclass

from parlons_protocols import VISITOR_PREFIX

from .counts import Counts
from .reader import Record, Trace
from .tally import MOST_REASONS, OTHER_REASONS
from .wording import concerned, shorten

_KINDS = {
    "failed": "agent failed", "error": "failure", "interrupted": "interrupted", "unhandled": "unhandled",
    "violation": "violation", "undeliverable": "undeliverable", "set-aside": "set aside", "crash": "crash",
    "power-cut": "crash", "restored": "restored", "gap": "gap", "gone": "gone",
    "timeout": "time-out", "expired": "expired", "lost": "lost", "late": "late reply",
}  # fmt: skip
"""The kind of problem for each kind of event, the gravest first."""
_REPLIES = {"failure": "failure", "not-understood": "not understood", "unknown": "unknown"}
_NAMES_PER_PROBLEM = 500
_NEGATIVES = "SELECT * FROM negatives ORDER BY n"
_ABOUT = "SELECT n, performative, sender FROM (SELECT * FROM messages WHERE conversation_id = ? LIMIT 200) WHERE id = ?"


@dataclass(slots=True)
class Problem:
    """All the times that one thing went wrong, and the latest of them."""

    kind: str
    what: str
    agents: dict[str, None]
    count: int
    at: float
    conversation: str | None
    message: int | None
    traceback: str | None = None


_Groups = dict[str, dict[str, Problem]]


class Problems:
    def __init__(self, agents: tuple[str, ...] = ()) -> None:
        """With `agents`, only what happened at them."""
        self._agents, self._events = agents, 0
        self._of_events: _Groups = {kind: {} for kind in (*_KINDS.values(), *_REPLIES.values(), "refusal")}
        self._running: set[str] = set()

    def read(self, trace: Trace, seconds: float = math.inf) -> float:
        """Go on reading events, for about `seconds` at most. Gives the share of them that is read."""
        deadline = time.monotonic() + seconds
        for event in trace.events_where(f"+kind IN {(*_KINDS, 'start', 'stop')}", {}, self._events):
            if time.monotonic() > deadline:
                return self._events / trace.last("events")
            self._events = event["n"]
            self._add_event(trace, event)
        return 1

    def by_kind(self, trace: Trace, counts: Counts) -> dict[str, list[Problem]]:
        """The gravest kind first, and within it the commonest problem."""
        groups = {kind: dict(group) for kind, group in self._of_events.items()}
        for performative, sender, reason, count, n, at, conversation in counts.rows(trace, _NEGATIVES):
            kind = _REPLIES.get(performative, "refusal")
            self._add(groups, Problem(kind, reason, {sender: None}, count, at, conversation, n))
        return {kind: sorted(group.values(), key=lambda it: -it.count) for kind, group in groups.items() if group}

    def _add_event(self, trace: Trace, event: Record) -> None:
        kind, detail = event["kind"], event["detail"]
        if kind == "start" and event["agent"] in self._running:
            kind = "crash"  # a process that was killed could not tell of it
        elif kind == "start" and not event["agent"].startswith(VISITOR_PREFIX):
            self._running.add(event["agent"])
        elif kind in ("stop", "crash", "power-cut", "failed"):
            self._running.discard(event["agent"])
        if kind not in _KINDS or (kind == "error" and detail.get("where") == "run"):  # "failed" follows that one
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
            "power-cut": "it lost power",
            "gone": "its lease in the directory lapsed",
        }.get(kind, reason)
        count = detail["count"] if kind == "unhandled" and type(detail.get("count")) is int else 1
        latest = event["at"], event["conversation_id"], message, str(detail.get("traceback") or more)[-8000:] or None
        for agent in concerned(event):
            self._add(self._of_events, Problem(_KINDS[kind], shorten(what, 300), {agent: None}, count, *latest))

    def _add(self, groups: _Groups, problem: Problem) -> None:
        if self._agents and problem.agents.keys().isdisjoint(self._agents):
            return
        group = groups[problem.kind]
        if problem.what not in group and len(group) >= MOST_REASONS:
            problem.what = OTHER_REASONS
        if earlier := group.get(problem.what):
            has_room = len(earlier.agents) < _NAMES_PER_PROBLEM
            problem.agents = earlier.agents | problem.agents if has_room else earlier.agents
            problem.count += earlier.count
        group[problem.what] = problem
