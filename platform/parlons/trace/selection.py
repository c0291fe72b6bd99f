"""Finds the messages that meet some filters, a stretch of the trace at a time."""

import json
import math
import re
import time
from dataclasses import asdict, dataclass, replace
from typing import Any

from parlons.errors import UsageError, suggest
from parlons_protocols import PERFORMATIVES

from .outcomes import ANYWHERE, CUT_SHORT, OPEN, Judge
from .reader import SAID, SAID_BRIEFLY, Said, Trace

_STRETCH = 50_000


@dataclass(frozen=True)
class Selection:
    agents: tuple[str, ...] = ()
    """One agent: what it sent and received. Several: what they said to each other."""
    performatives: tuple[str, ...] = ()
    conversation: str | None = None
    outcome: str | None = None
    since: float | None = None
    until: float | None = None
    """Both in seconds from the run's beginning."""
    episode: str | None = None
    text: str | None = None

    def check(self, judge: Judge) -> None:
        for performative in self.performatives:
            if performative not in PERFORMATIVES:
                hint = suggest(performative, PERFORMATIVES, "performatives")
                raise UsageError(f"{performative[:100]!r} is not a performative. {hint}")
        if self.outcome and self.outcome not in judge.outcomes():
            hint = suggest(self.outcome, judge.outcomes(), "outcomes")
            raise UsageError(f"{self.outcome[:100]!r} is not an outcome. {hint}")
        if any(bound is not None and math.isnan(bound) for bound in (self.since, self.until)):
            raise UsageError("a time is a number of seconds from the run's beginning")
        if len(self.text or "") > 1000 or len(self.agents) > 500:
            raise UsageError("a filter takes at most 1,000 characters of text and 500 agents")

    def sql(self, trace: Trace) -> tuple[str, dict[str, Any]]:
        """A condition on `messages` for all but the outcome, and its parameters."""
        values, tests = asdict(self), ["1"]
        if self.agents:
            names = _listed(values, "agent", self.agents)
            tests.append(f"(sender IN {names} {'OR' if len(set(self.agents)) == 1 else 'AND'} receiver IN {names})")
        if self.performatives:
            tests.append(f"performative IN {_listed(values, 'performative', self.performatives)}")
        if self.conversation:
            tests.append("conversation_id = :conversation")
        if self.episode:
            tests.append("episode = :episode")
        for name, test in (("since", "+at >= :since"), ("until", "+at <= :until")):
            if values[name] is not None:
                values[name] += trace.began()
                tests.append(test)
        if self.text:
            # The first test is quick, and the second leaves out what matched an id or a tag.
            values["in_json"] = _containing(json.dumps(self.text, ensure_ascii=False)[1:-1])
            values["in_text"] = _containing(self.text)
            tests.append(
                r"rest LIKE :in_json ESCAPE '\' AND json_extract(rest, '$.content') LIKE "
                r"iif(json_type(rest, '$.content') = 'text', :in_text, :in_json) ESCAPE '\'"
            )
        return " AND ".join(tests), values


@dataclass(frozen=True)
class Found:
    messages: list[Said]
    reached: int
    """The `n` from which to go on."""
    exhausted: bool


def search(trace: Trace, judge: Judge, wanted: Selection, start: int, stop: int, most: int, seconds: float) -> Found:
    """About `most` matches between two values of `n`, both left out. It stops early after `seconds`.

    Under an outcome it takes whole conversations, each at the place of the message that shows that outcome.
    """
    step = 1 if stop > start else -1
    where, values = _landmarks(trace, judge, wanted) if wanted.outcome else wanted.sql(trace)
    deadline, size = time.monotonic() + seconds, 0
    found: dict[int, Said] = {}
    while (stop - start) * step > 1:
        if len(found) >= most or time.monotonic() > deadline or size > 2**23:
            return Found(list(found.values()), start, False)
        end = start + step * min(_STRETCH, abs(stop - start))
        hits = trace.said(
            f"WHERE n > :low AND n < :high AND {where} ORDER BY n {'ASC' if step > 0 else 'DESC'} LIMIT :most",
            {**values, "low": min(start, end), "high": max(start, end), "most": most - len(found)},
            SAID_BRIEFLY if wanted.outcome else SAID,
        )
        is_cut = len(hits) == most - len(found) or sum(len(hit.rest) for hit in hits) > 2**22
        start = hits[-1].n if is_cut else end - step
        for hit in hits:
            for said in _conversation_if_wanted(trace, judge, wanted, hit) if wanted.outcome else [hit]:
                found[said.n], size = said, size + len(said.rest)
            if wanted.outcome and (len(found) >= most or size > 2**23):
                start = hit.n
                break
    return Found(list(found.values()), start, True)


def _conversation_if_wanted(trace: Trace, judge: Judge, wanted: Selection, landmark: Said) -> list[Said]:
    verdict = judge.verdict(landmark)
    if verdict.outcome != wanted.outcome:
        return []
    where, values = wanted.sql(trace)
    numbers = ", ".join(str(said.n) for said in verdict.messages)
    return trace.said(f"WHERE n IN ({numbers}) AND {where}", values)


def _landmarks(trace: Trace, judge: Judge, wanted: Selection) -> tuple[str, dict[str, Any]]:
    """A quick test that one message of every conversation with the outcome passes. The judge has the last word."""
    where, values = wanted.sql(trace)
    if wanted.outcome in CUT_SHORT:
        kinds = _listed(values, "kind", CUT_SHORT[wanted.outcome])
        test = f"conversation_id IN (SELECT conversation_id FROM events WHERE kind IN {kinds}) AND in_reply_to IS NULL"
    elif wanted.outcome == OPEN:
        closing = _closing_moves(judge, values, None, "m.protocol")
        test = f"""in_reply_to IS NULL AND protocol IS NOT NULL
            AND NOT EXISTS (SELECT 1 FROM messages WHERE conversation_id = m.conversation_id AND {closing})"""
    else:
        test = _closing_moves(judge, values, wanted.outcome, "protocol")
    if replace(wanted, outcome=None) != Selection():
        whole, _ = Selection(wanted.agents[:1], conversation=wanted.conversation).sql(trace)
        test = f"""{whole} AND {test}
            AND EXISTS (SELECT 1 FROM messages WHERE conversation_id = m.conversation_id AND {where})"""
    return test, values


def _closing_moves(judge: Judge, values: dict[str, Any], outcome: str | None, protocol: str) -> str:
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
        listed = _listed(values, f"protocol_{closer.replace('-', '_')}", names)
        tests.append(f"(performative = '{closer}' AND ({protocol} IN {listed} OR {protocol} IS NULL))")
    return f"({' OR '.join(tests) or '0'})"


def _listed(values: dict[str, Any], stem: str, items: tuple[str, ...] | list[str]) -> str:
    values.update({f"{stem}_{index}": item for index, item in enumerate(items)})
    return f"({', '.join(f':{stem}_{index}' for index in range(len(items)))})"


def _containing(text: str) -> str:
    return "%" + re.sub(r"[\\%_]", r"\\\g<0>", text) + "%"
