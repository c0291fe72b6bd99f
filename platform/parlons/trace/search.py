"""Finds the messages of a selection, a stretch of the trace at a time, so that a search can stop and go on.

The trace does not store outcomes. A search for one looks for landmarks, such as `impossible` for "refused", and
the judge has the last word on their conversations.
"""

import json
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from pydantic_core import from_json

from parlons_protocols import BUILT_IN

from .outcomes import ANYWHERE, CUT_SHORT, OPEN, Judge
from .reader import SAID, WITHOUT_CONTENT, Said, Trace
from .selection import Selection, listed

_STRETCH = 25_000
_MOST_BYTES = 2**23


@dataclass(frozen=True)
class Found:
    messages: list[Said]
    reached: int
    """The `n` from which to go on."""
    exhausted: bool


class Search:
    def __init__(self, trace: Trace, judge: Judge, wanted: Selection, columns: str = SAID) -> None:
        self._trace, self._judge, self._wanted, self._columns = trace, judge, wanted, columns
        self._where, self._values = wanted.sql(trace)

    def between(self, start: int, stop: int, most: int, seconds: float = float("inf")) -> Found:
        """About `most` matches between two values of `n`, both left out. It stops early after `seconds`.

        Under an outcome it takes whole conversations, each at the place of its landmark.
        """
        step, by_outcome = 1 if stop > start else -1, bool(self._wanted.outcome)
        where = self._is_landmark() if by_outcome else self._where
        clauses = f"WHERE n > :low AND n < :high AND {where} ORDER BY n {'ASC' if step > 0 else 'DESC'} LIMIT :most"
        deadline, size = time.monotonic() + seconds, 0
        found: dict[int, Said] = {}
        while (stop - start) * step > 1:
            if len(found) >= most or size > _MOST_BYTES or time.monotonic() > deadline:
                return Found(list(found.values()), start, False)
            end, room = start + step * min(_STRETCH, abs(stop - start)), most - len(found)
            hits = self._hits(clauses, min(start, end), max(start, end), room)
            start = hits[-1].n if len(hits) == room or self._trace.is_cut(hits) else end - step
            for hit in hits:
                for said in self._conversation_if_wanted(hit) if by_outcome else [hit]:
                    found[said.n], size = said, size + len(said.rest)
                if len(found) >= most or size > _MOST_BYTES:
                    start = hit.n
                    break
        return Found(list(found.values()), start, True)

    def pages(self, upto: int) -> Iterator[list[Said]]:
        """Every match up to an `n`, by time."""
        where = f"+n <= {upto} AND {self._where}"
        if not self._wanted.outcome:
            yield from self._trace.pages(where, self._values)
            return
        self._trace.rows("DROP TABLE IF EXISTS temp.marked")
        marking = f"SELECT conversation_id FROM messages AS m WHERE {self._shows_the_outcome()}"
        self._trace.rows(f"CREATE TABLE temp.marked AS {marking}", self._values)
        self._trace.rows("CREATE INDEX temp.marked_by_id ON marked (conversation_id)")
        for page in self._trace.pages(f"{where} AND +conversation_id IN temp.marked", self._values):
            verdicts = self._judge.verdicts(page)
            if matches := [said for said in page if verdicts[said.n].outcome == self._wanted.outcome]:
                yield matches

    def cut_short(self, after: int, upto: int) -> list[Said]:
        """The matches that the events between these two values of `n` brought about, the second included."""
        values = {"after": after, "upto": upto}
        kinds = listed(values, "kind", CUT_SHORT[self._wanted.outcome or ""])
        events = f"SELECT conversation_id FROM events WHERE n > :after AND n <= :upto AND +kind IN {kinds}"
        openings = self._trace.said(
            f"WHERE conversation_id IN ({events}) AND in_reply_to IS NULL", values, WITHOUT_CONTENT
        )
        return [said for opening in openings for said in self._conversation_if_wanted(opening)]

    def _hits(self, clauses: str, low: int, high: int, most: int) -> list[Said]:
        values = {**self._values, "low": low, "high": high, "most": most}
        if self._wanted.outcome == OPEN:
            # Most conversations end close to where they open. Two sets show that quicker than a look-up for each.
            ids = "json_group_array(conversation_id) FILTER"
            lists = self._trace.rows(
                f"""SELECT {ids} (WHERE in_reply_to IS NULL), {ids} (WHERE {_closing_moves(self._judge, values, None)})
                FROM messages WHERE n > :low AND n < :high""",
                values,
            )
            opened, closed = (from_json(text, cache_strings=False) for text in lists[0])
            values["unclosed"] = json.dumps(list(set(opened).difference(closed)))
            clauses = clauses.replace(
                "WHERE", "WHERE conversation_id IN (SELECT value FROM json_each(:unclosed)) AND", 1
            )
        return self._trace.said(clauses, values, WITHOUT_CONTENT if self._wanted.outcome else self._columns)

    def _conversation_if_wanted(self, landmark: Said) -> list[Said]:
        verdict = self._judge.verdict(landmark)
        if verdict.outcome != self._wanted.outcome:
            return []
        numbers = ", ".join(str(said.n) for said in verdict.messages)
        return self._trace.said(f"WHERE n IN ({numbers}) AND {self._where}", self._values, self._columns)

    def _is_landmark(self) -> str:
        test, wanted = self._shows_the_outcome(), self._wanted
        if replace(wanted, outcome=None) == Selection():
            return test
        whole, _ = Selection(wanted.agents[:1], conversation=wanted.conversation).sql(self._trace)
        return f"""{whole} AND {test}
            AND EXISTS (SELECT 1 FROM messages WHERE conversation_id = m.conversation_id AND {self._where})"""

    def _shows_the_outcome(self) -> str:
        """A quick test that some message of every conversation with the outcome passes."""
        outcome, values = self._wanted.outcome, self._values
        if outcome in CUT_SHORT:
            kinds = listed(values, "kind", CUT_SHORT[outcome])
            return (
                f"conversation_id IN (SELECT conversation_id FROM events WHERE kind IN {kinds}) AND in_reply_to IS NULL"
            )
        if outcome != OPEN:
            return _closing_moves(self._judge, values, outcome)
        closing = _closing_moves(self._judge, values, None)
        return f"""in_reply_to IS NULL AND (protocol IS NOT NULL OR performative IN {tuple(BUILT_IN)})
            AND NOT EXISTS (SELECT 1 FROM messages WHERE conversation_id = m.conversation_id AND {closing})"""


def _closing_moves(judge: Judge, values: dict[str, Any], outcome: str | None) -> str:
    """A test for the messages that may lead to `outcome`, or for None, those that surely end a conversation."""
    protocols: dict[str, list[str]] = {}
    for table in judge.tables.values():
        going_on = {said for _, _, said, then in table.moves if then in table.open_states}
        for said in {said for _, _, said, then in table.moves if then not in table.open_states}:
            ends = {then for _, _, it, then in table.moves if it == said}
            if outcome in ends if outcome else said not in going_on:
                protocols.setdefault(said, []).append(table.name)
    tests = [f"performative = '{said}'" for said, end in ANYWHERE.items() if outcome in (None, end)]
    for closer, names in sorted(protocols.items()):
        among = listed(values, f"protocol_{closer.replace('-', '_')}", names)
        unnamed = " OR protocol IS NULL" if outcome else ""
        tests.append(f"(performative = '{closer}' AND (protocol IN {among}{unnamed}))")
    return f"({' OR '.join(tests) or '0'})"
