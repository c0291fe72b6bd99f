"""The filters that the command line and the console share."""

import json
import math
import re
from dataclasses import asdict, dataclass
from typing import Any

from parlons.errors import UsageError, suggest
from parlons_protocols import PERFORMATIVES

from .outcomes import Judge
from .reader import Trace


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
    tags: tuple[str, ...] = ()
    """Each is KEY=VALUE, or a KEY with any value."""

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
        if len(self.text or "") > 1000 or len(self.agents) + len(self.tags) > 500:
            raise UsageError("a filter takes at most 1,000 characters of text and 500 agents and tags")

    def sql(self, trace: Trace) -> tuple[str, dict[str, Any]]:
        """A condition on `messages` for all but the outcome, and its parameters."""
        values, tests = asdict(self), ["1"]
        if self.agents:
            names = listed(values, "agent", self.agents)
            tests.append(f"(sender IN {names} {'OR' if len(set(self.agents)) == 1 else 'AND'} receiver IN {names})")
        if self.performatives:
            tests.append(f"performative IN {listed(values, 'performative', self.performatives)}")
        if self.conversation:
            tests.append("conversation_id = :conversation")
        if self.episode:
            tests.append("episode = :episode")
        if self.tags:
            tests.append(f"instr(rest, '\"tags\"') AND {self.has_tags(values, 'rest', '$.tags')}")
        for name, test in (("since", "+at >= :since"), ("until", "+at <= :until")):
            if values[name] is not None:
                values[name] += trace.began()
                tests.append(test)
        if self.text:
            # The first test is quick, and the second leaves out what matched an id or a tag.
            in_json = json.dumps(self.text, ensure_ascii=False)[1:-1]
            values["in_json"] = _containing(in_json)
            values["roughly"] = _containing(_from_its_rarest_letter(trace, in_json))
            values["in_text"] = _containing(self.text)
            tests.append(
                r"rest LIKE :roughly ESCAPE '\' AND json_extract(rest, '$.content') LIKE "
                r"iif(json_type(rest, '$.content') = 'text', :in_text, :in_json) ESCAPE '\'"
            )
        return " AND ".join(tests), values

    def has_tags(self, values: dict[str, Any], column: str, path: str = "$") -> str:
        """An SQL condition on a JSON object, whose parameters it adds to `values`."""
        tests = ["1"]
        for index, tag in enumerate(self.tags):
            key, equals, value = map(str.strip, tag.partition("="))
            values |= {f"key_{index}": key, f"value_{index}": value}
            as_typed = "iif(it.type IN ('true', 'false', 'null'), it.type, CAST(it.value AS TEXT))"
            test = f"AND {as_typed} = :value_{index}" if equals else ""
            tests.append(f"EXISTS (SELECT 1 FROM json_each({column}, '{path}') AS it WHERE key = :key_{index} {test})")
        return " AND ".join(tests)


def listed(values: dict[str, Any], stem: str, items: tuple[str, ...] | list[str]) -> str:
    """An SQL list, whose parameters it adds to `values`."""
    values.update({f"{stem}_{index}": item for index, item in enumerate(items)})
    return f"({', '.join(f':{stem}_{index}' for index in range(len(items)))})"


def _containing(text: str) -> str:
    return "%" + re.sub(r"[\\%_]", r"\\\g<0>", text) + "%"


def _from_its_rarest_letter(trace: Trace, text: str) -> str:
    """LIKE skips from one occurrence of its pattern's first letter to the next, so a rare one is quickest."""
    sample = "".join(row[0] for row in trace.rows("SELECT lower(substr(rest, 1, 500)) FROM messages LIMIT 50"))
    return text[min(range(max(1, len(text) - 3)), key=lambda start: sample.count(text[start].lower())) :]
