"""From traced messages to spans.

A call is a client span with a server span below it, and what the server said meanwhile goes below that. The calls of
one round of bids share a root. Ids are hashes of messages' ids, so that a second export gives the same ones.
"""

import math
import re
from collections import OrderedDict, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import Any, NamedTuple

from parlons.trace.reader import Trace
from parlons_protocols import BUILT_IN, DIRECTORY, PLATFORM

GRACE = 5.0
"""Seconds for which a record may lag behind those of other hosts."""
_LONGEST_ROUND = 86_400.0
"""After a crash, some bids are never answered."""
_REMEMBERED = 200_000
_TRACEPARENT = re.compile(r"(?!ff)[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-[0-9a-f]{2}(-.*)?")
_ERRORS = frozenset({"failure", "not-understood", "impossible", "unknown", "refuse"})
_ROWS = """
SELECT n, id, at, performative, sender, receiver, protocol, conversation_id, in_reply_to, {work},
    json_extract(rest, '$.reply_with'), json_extract(rest, '$.reply_by'), json_extract(rest, '$.tags.traceparent'),
    json_extract(rest, '$.ontology'),
    substr(coalesce(
        json_extract(rest, '$.content.action'), iif(performative = 'query', json_extract(rest, '$.content.name'), NULL),
        json_extract(rest, '$.topic')
    ), 1, 100),
    substr(json_extract(rest, '$.content.reason'), 1, 1000),
    iif(performative = 'cfp', json_extract(rest, '$.content'), NULL)
FROM messages WHERE n > ? AND n <= ? ORDER BY n LIMIT 500
"""
# Once a job has been awarded, a time-out in its conversation is the award's, and not the call for bids'.
_TIMED_OUT = """
SELECT at FROM events WHERE conversation_id = :id AND +kind = 'timeout' AND agent = :asker AND NOT (
    :is_cfp AND EXISTS (SELECT 1 FROM messages WHERE conversation_id = :id AND performative = 'accept-proposal')
)
"""


class Row(NamedTuple):
    n: int
    id: str
    at: float
    performative: str
    sender: str
    receiver: str
    protocol: str | None
    conversation_id: str
    in_reply_to: str | None
    work: str | None
    reply_with: str | None
    reply_by: float | None
    traceparent: Any
    ontology: str | None
    subject: str | None
    reason: str | None
    job: str | None

    @property
    def prerequisite(self) -> str | None:
        """The id of the message that started the work that said this one, or else of the one that it answers."""
        return (self.work or "").partition(":")[2] or self.in_reply_to


def rows_between(trace: Trace, after: int, upto: float) -> list[Row]:
    """The first page of them."""
    query = _ROWS.format(work="work" if trace.version > 1 else "NULL")
    return [Row._make(row) for row in trace.rows(query, (after, upto))]


class Place(NamedTuple):
    trace_id: int
    span_id: int | None


@dataclass
class Span:
    name: str
    kind: str
    agent: str
    parent: Place
    id: int
    start: float
    end: float
    attributes: dict[str, str | int] = field(default_factory=dict)
    error: str | None = None

    @property
    def place(self) -> Place:
        return Place(self.parent.trace_id, self.id)


@dataclass(eq=False)
class _Round:
    span: Span
    first: Row
    bidders: set[str] = field(default_factory=set)
    unfinished: set[str] = field(default_factory=set)


@dataclass
class _Call:
    question: Row
    client: Span
    server: Span
    round: _Round | None
    is_agreed: bool = False


class Spans:
    """Give it a trace's rows in any order, and take the spans that have ended."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._run = str(trace.run().get("id"))
        self._places: OrderedDict[str, Place] = OrderedDict()
        """For each message, the span under which its consequences go."""
        self._early: defaultdict[str, list[Row]] = defaultdict(list)
        self._calls: dict[tuple[str, str, str], _Call] = {}
        self._rounds: dict[_Round, None] = {}
        self._round_of: dict[tuple[str, str, str], _Round] = {}
        self._calling: dict[str, _Round] = {}
        """The round to which each agent's last message belongs."""
        self._answered: list[_Call] = []
        self._ended: list[Span] = []

    def add(self, rows: Iterable[Row]) -> None:
        for row in rows:
            before = row.prerequisite
            if before and before in self._places:
                self._places.move_to_end(before)
            elif before and not self._trace.virtual:  # a simulation's trace is in order
                self._early[before].append(row)
                continue
            self._take_with_followers([row])

    def take(self, now: float) -> list[Span]:
        """Those that had ended by `now`. At infinity, calls that are still open end too."""
        for missing, rows in list(self._early.items()):
            if missing in self._early and rows[0].at + GRACE < now:
                self._take_with_followers(self._early.pop(missing))
        for key, call in list(self._calls.items()):
            deadline = None if call.is_agreed else call.question.reply_by
            if now == math.inf or (deadline is not None and deadline + GRACE < now):
                self._close(key, None)
        self._judge(self._answered)
        self._answered = []
        for round_ in list(self._rounds):
            if round_.span.end + (_LONGEST_ROUND if round_.unfinished else GRACE) < now:
                del self._rounds[round_]
                self._ended.append(round_.span)
        ended, self._ended = self._ended, []
        return ended

    def oldest_pending(self) -> int | None:
        """The `n` of the first message whose span has not been taken."""
        early = (row for rows in self._early.values() for row in rows)
        pending = [*early, *(call.question for call in self._calls.values()), *(it.first for it in self._rounds)]
        return min((row.n for row in pending), default=None)

    def _take_with_followers(self, rows: list[Row]) -> None:
        for row in rows:  # the list grows meanwhile
            place = self._take(row)
            for name in filter(None, (row.id, row.reply_with)):
                self._places[name] = place
                rows += self._early.pop(name, ())
        while len(self._places) > _REMEMBERED:
            self._places.popitem(last=False)

    def _take(self, row: Row) -> Place:
        previous_round = self._calling.pop(row.sender, None)
        parent = self._parent(row)
        table = BUILT_IN.get(row.protocol or row.performative)
        key = row.sender, row.receiver, row.conversation_id
        if row.sender == DIRECTORY and row.ontology:
            return parent
        if row.sender == PLATFORM:
            for asked in [it for it, call in self._calls.items() if call.question.id == row.in_reply_to]:
                self._close(asked, row)
        elif table is None:
            return self._pair(row, parent, "PRODUCER", "CONSUMER", self._ended).place
        elif row.performative == "cfp":
            return self._open(row, self._round(row, parent, previous_round), parent)
        elif row.performative == "accept-proposal":
            return self._open(row, self._round_of.get(key), parent)
        elif row.performative in table.openers and not row.in_reply_to and key not in self._calls:
            return self._open(row, None, parent)
        elif row.performative == "reject-proposal":
            self._leave_round(key, row.at)
        elif call := self._calls.get(asked := (row.receiver, row.sender, row.conversation_id)):
            if row.performative == "agree" and table.name != "delegate":
                call.is_agreed = True
            elif row.performative != "cancel":
                self._close(asked, row)
        return parent

    def _parent(self, row: Row) -> Place:
        if before := row.prerequisite:
            return self._places.get(before) or Place(self._id(before, 16), self._id(f"{before} server"))
        # Tags pass from message to message, so in an agent's own work this one is only inherited.
        if row.work in (None, "connection") and (outside := _TRACEPARENT.fullmatch(str(row.traceparent))):
            return Place(int(outside[1], 16), int(outside[2], 16))
        return Place(self._id(row.id, 16), None)

    def _id(self, text: str, size: int = 8) -> int:
        return int.from_bytes(blake2b(f"{self._run} {text}".encode(), digest_size=size).digest())

    def _pair(self, row: Row, parent: Place, sending: str, receiving: str, into: list[Span]) -> Span:
        """Adds the sender's span and the receiver's, and returns the latter."""
        name = f"{row.performative} {row.subject}" if row.subject else row.performative
        about = {"sender": row.sender, "receiver": row.receiver, "conversation_id": row.conversation_id}
        attributes: dict[str, str | int] = {f"parlons.{key}": value for key, value in about.items()}
        near = Span(name, sending, row.sender, parent, self._id(f"{row.id} client"), row.at, row.at, attributes)
        far = Span(name, receiving, row.receiver, near.place, self._id(f"{row.id} server"), row.at, row.at, attributes)
        into += near, far
        return far

    def _open(self, row: Row, round_: _Round | None, parent: Place) -> Place:
        pair: list[Span] = []
        server = self._pair(row, round_.span.place if round_ else parent, "CLIENT", "SERVER", pair)
        self._calls[row.sender, row.receiver, row.conversation_id] = _Call(row, pair[0], server, round_)
        return server.place

    def _close(self, key: tuple[str, str, str], answer: Row | None) -> None:
        call = self._calls.pop(key)
        call.client.attributes["parlons.answer"] = answer.performative if answer else "none"
        if answer:
            call.client.end = call.server.end = max(answer.at, call.question.at)
            is_no_bid = (call.question.performative, answer.performative) == ("cfp", "refuse")
            if answer.performative in _ERRORS and not is_no_bid:
                call.client.error = call.server.error = answer.reason or answer.performative
        if call.round and answer and (call.question.performative, answer.performative) == ("accept-proposal", "inform"):
            call.round.span.attributes["parlons.winner"] = answer.sender
        if not answer or answer.performative != "propose":
            self._leave_round(key, call.client.end)
        self._answered.append(call)

    def _judge(self, calls: list[_Call]) -> None:
        """Only an event tells that the asker had stopped waiting."""
        for call in calls:
            question = call.question
            about = {"id": question.conversation_id, "asker": question.sender, "is_cfp": question.performative == "cfp"}
            for (at,) in self._trace.rows(_TIMED_OUT, about):
                call.client.end = at
                call.client.error = "timed out"
            if call.round:
                call.round.span.end = max(call.round.span.end, call.client.end)
            self._ended += call.client, call.server

    # Rounds of bids

    def _round(self, cfp: Row, parent: Place, previous: _Round | None) -> _Round:
        """A round's calls leave one after another, each with the same job for another bidder."""
        is_same = previous and (previous.first.job, previous.first.work) == (cfp.job, cfp.work)
        if previous and is_same and cfp.receiver not in previous.bidders and previous in self._rounds:
            round_ = previous
        else:
            name = f"contract-net {cfp.subject or ''}".strip()
            root = Span(name, "INTERNAL", cfp.sender, parent, self._id(f"{cfp.id} round"), cfp.at, cfp.at)
            round_ = _Round(root, cfp)
            self._rounds[round_] = None
        round_.bidders.add(cfp.receiver)
        round_.unfinished.add(cfp.receiver)
        round_.span.attributes["parlons.bidders"] = len(round_.bidders)
        self._calling[cfp.sender] = self._round_of[cfp.sender, cfp.receiver, cfp.conversation_id] = round_
        return round_

    def _leave_round(self, key: tuple[str, str, str], at: float) -> None:
        if round_ := self._round_of.pop(key, None):
            round_.unfinished.discard(key[1])
            round_.span.end = max(round_.span.end, at)
