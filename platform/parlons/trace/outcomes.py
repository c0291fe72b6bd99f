"""How a conversation ended: what its protocol's table says, unless an event says that it was cut short."""

import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from parlons_protocols import BUILT_IN, PLATFORM, Protocol, ProtocolError
from parlons_protocols.tables import START, Role

from .order import causally
from .reader import WITHOUT_CONTENT, Said, Trace

OPEN, TIMED_OUT, LOST, VIOLATION = "open", "timed out", "lost", "violation"
CUT_SHORT = {VIOLATION: ("violation",), TIMED_OUT: ("timeout", "expired"), LOST: ("lost",)}
"""The outcomes that no table has, and the kinds of event that lead to them."""
ANYWHERE = {"failure": "failed", "not-understood": "not understood"}
BAD = frozenset({*CUT_SHORT, *ANYWHERE.values()})
NEGATIVE = frozenset({"refused", "unknown", "declined", "rejected"})
ENDS = 100
"""Of a longer conversation, such as a subscription, only this many messages at each end are read."""

_UNEVENTFUL_LENGTHS = f"""
SELECT json_group_array(iif(
    EXISTS (SELECT 1 FROM events WHERE conversation_id = wanted.value), 0,
    (SELECT count(*) FROM (SELECT 1 FROM messages WHERE conversation_id = wanted.value LIMIT {2 * ENDS + 1}))
)) FROM json_each(?) AS wanted
"""


class Verdict(NamedTuple):
    outcome: str | None
    """None for a message that expects no answer, and for a conversation whose opening is not in the trace."""
    state: str
    messages: list[Said]
    """Their contents may be left out."""
    events: list[tuple[str, str | None]]
    """Kinds, each with the id of the message that it is about."""

    def marks(self, said: Said) -> list[str]:
        """What happened to one of its messages, such as "lost" or "late"."""
        if not self.events:
            return []
        return sorted({kind for kind, about in self.events if about == said.id and kind != "error"})

    def ends_with(self, said: Said) -> bool:
        return bool(self.messages) and self.messages[-1].n == said.n


class Judge:
    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self.tables = dict(BUILT_IN)
        self._events_seen = 0
        self.learn_tables()

    def learn_tables(self) -> None:
        """Users' own protocols put their tables into the trace."""
        for event in self._trace.events("protocol", self._events_seen):
            self._events_seen, detail = event["n"], event["detail"]
            with suppress(KeyError, TypeError, ValueError):
                moves = [(str(state), role, said, str(then)) for state, role, said, then in detail["moves"]]
                if detail["name"] not in BUILT_IN:
                    self.tables[str(detail["name"])] = Protocol(detail["name"], moves)

    def outcomes(self) -> list[str]:
        ends = (then for table in self.tables.values() for *_, then in table.moves if then not in table.open_states)
        return sorted({*ends, *BAD, OPEN})

    def verdicts(self, messages: Iterable[Said]) -> dict[int, Verdict]:
        """The verdict on each message's conversation, by the message's `n`."""
        threads: dict[tuple[str, frozenset[str]], list[Said]] = {}
        for said in messages:
            threads.setdefault((said.conversation_id, frozenset((said.sender, said.receiver))), []).append(said)
        # Most conversations are all here and have no event. One query shows which, and they need no other.
        ids = json.dumps([conversation for conversation, _ in threads])
        lengths = json.loads(self._trace.rows(_UNEVENTFUL_LENGTHS, (ids,))[0][0])
        verdicts = {}
        for thread, length in zip(threads.values(), lengths, strict=True):
            is_whole = len(thread) == length <= 2 * ENDS
            verdict = self._judge(self._in_order(sorted(thread)), [], []) if is_whole else self.verdict(thread[0])
            for said in thread:
                verdicts[said.n] = verdict
        return verdicts

    def verdict(self, said: Said) -> Verdict:
        events = self._trace.rows(
            "SELECT kind, message_id FROM events WHERE conversation_id = ? ORDER BY n DESC LIMIT 5000",
            (said.conversation_id,),
        )
        return self._judge(*self._ends(said), events)

    def _judge(self, head: list[Said], tail: list[Said], events: list[tuple[str, str | None]]) -> Verdict:
        opening = head[0]
        table = self.tables.get(opening.protocol or "")
        if table is None and opening.protocol is None and opening.performative in self.tables:
            table = self.tables[opening.performative]  # an outside agent may leave the protocol out
        lost = {about for kind, about in events if kind == "lost"}
        if table and opening.performative in table.openers:
            state = _walk(table, *([_move(it, opening) for it in end if it.id not in lost] for end in (head, tail)))
            outcome: str | None = OPEN if state in table.open_states else state
        else:
            state, outcome = "", ANYWHERE.get((tail or head)[-1].performative)
        kinds = {kind for kind, _ in events}
        # Under a user's protocol, one may go on listening after a time-out.
        went_on = opening.protocol not in BUILT_IN and outcome not in (OPEN, None) and "late" not in kinds
        if "violation" in kinds:
            outcome = VIOLATION
        elif not kinds.isdisjoint(CUT_SHORT[TIMED_OUT]) and not went_on:
            outcome = TIMED_OUT
        elif outcome in (OPEN, None) and state != "subscribed" and (tail or head)[-1].id in lost:
            outcome = LOST
        return Verdict(outcome, state, head + tail, events)

    def _ends(self, said: Said) -> tuple[list[Said], list[Said]]:
        # An outside agent may use one conversation id with several peers.
        where = "WHERE conversation_id = :id"
        if said.sender != PLATFORM:
            where += " AND (sender IN (:one, :other, :platform) AND receiver IN (:one, :other))"
        names = {"id": said.conversation_id, "one": said.sender, "other": said.receiver, "platform": PLATFORM}
        head = self._trace.said(f"{where} ORDER BY n LIMIT {2 * ENDS + 1}", names, WITHOUT_CONTENT) or [said]
        if len(head) <= 2 * ENDS:
            return self._in_order(head), []
        tail = self._trace.said(f"{where} ORDER BY n DESC LIMIT {ENDS}", names, WITHOUT_CONTENT)
        return self._in_order(head[:ENDS]), self._in_order(tail[::-1])

    def _in_order(self, messages: list[Said]) -> list[Said]:
        return messages if self._trace.virtual or len(messages) == 1 else causally(messages)


def _move(said: Said, opening: Said) -> tuple[Sequence[Role], str]:
    if said.sender == PLATFORM:
        return ("participant",), said.performative
    if said.sender == said.receiver:
        return ("initiator", "participant"), said.performative
    return ("initiator" if said.sender == opening.sender else "participant",), said.performative


def _walk(table: Protocol, head: list[tuple[Sequence[Role], str]], tail: list[tuple[Sequence[Role], str]]) -> str:
    state, _ = _steps(table, START, head)
    if not tail:
        return state
    # The middle was not read: take up again from the state that explains the end best.
    starts = [state, *sorted(table.open_states - {START})]
    return min((_steps(table, start, tail) for start in starts), key=lambda ending: ending[1])[0]


def _steps(table: Protocol, state: str, moves: list[tuple[Sequence[Role], str]]) -> tuple[str, int]:
    """Counts and passes over the moves that do not fit. Messages cross, so only a receiver can tell a violation."""
    misfits = 0
    for roles, performative in moves:
        for role in roles:
            try:
                state = table.step(state, role, performative)
                break
            except ProtocolError:
                continue
        else:
            misfits += 1
    return state, misfits
