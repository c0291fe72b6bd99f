"""A population's agents side by side: a table of their variables and settings, or one variable of them all."""

import math
import re
from collections import Counter
from collections.abc import Collection
from typing import Any

from parlons.trace.reader import Record, Trace
from parlons.trace.wording import shorten
from parlons_protocols.encoding import decode

from .history import as_text, is_number, values_at

_DIGITS = re.compile(r"\d+")
_LONG_FRACTION = re.compile(r"(\d\.\d{4})\d+")
_MOST_COLUMNS, _KINDS = 40, 7
Columns = dict[str, dict[str, Any]]
"""For each name, the value of each agent that has one."""


class Fields:
    """All agents' latest public variables, and their settings."""

    def __init__(self, trace: Trace) -> None:
        latest = "SELECT agent, json_extract(detail, '$.variables') FROM statuses"
        self.variables = _columns(trace.rows(f"{latest} WHERE json_type(detail, '$.variables') = 'object'"))
        self.settings = _columns(trace.rows("SELECT agent, detail FROM settings") if trace.version > 1 else [])

    def column(self, trace: Trace, name: str, agents: Collection[str], until: float) -> dict[str, Any]:
        variables, settings = self.variables.get(name, {}), self.settings.get(name, {})
        values = {agent: variables[agent] for agent in agents if agent in variables}
        if until < math.inf:
            values = values_at(trace, name, until, values)
        return {agent: settings[agent] for agent in agents if agent in settings} | values

    def names(self, agents: Collection[str]) -> tuple[list[str], list[str]]:
        """These agents' variables, and the settings in which they differ."""
        variables = [name for name, column in self.variables.items() if not column.keys().isdisjoint(agents)]
        settings = []
        for name, column in self.settings.items():
            values = [column[agent] for agent in agents if agent in column]
            if name not in variables and values and values.count(values[0]) < len(values):
                settings.append(name)
        return variables, settings


def best_first(fields: Fields, agents: Collection[str]) -> list[str]:
    """What a graph can be coloured by. First come single values that many of the agents have."""
    variables, settings = fields.names(agents)

    def colourable(name: str) -> int:
        return sum(isinstance(fields.variables[name].get(agent), int | float | str) for agent in agents)

    return [*sorted(variables, key=colourable, reverse=True), *settings]


def _columns(rows: list[tuple[str, str]]) -> Columns:
    columns: Columns = {}
    for agent, text in rows:
        for name, value in decode(text.encode()).items():
            columns.setdefault(name, {})[agent] = value
    return columns


def in_order(name: str) -> str:
    """home_2 comes before home_10."""
    return _DIGITS.sub(lambda digits: digits[0].zfill(20), name.casefold())


def table(trace: Trace, fields: Fields, agents: list[str], until: float, sort: str, find: str, most: int) -> Record:
    """`sort` is a column's name, after a minus for the largest first. Agents without a value come last either way."""
    variables, settings = fields.names(agents)
    columns = {name: fields.column(trace, name, agents, until) for name in [*variables, *settings][:_MOST_COLUMNS]}
    by, is_descending = columns.get(sort.removeprefix("-")), sort.startswith("-")
    found = sorted((it for it in agents if find.casefold() in it.casefold()), key=in_order, reverse=sort == "-")
    if by is not None:
        found.sort(key=lambda agent: _rank(by.get(agent)), reverse=is_descending)
        found.sort(key=lambda agent: by.get(agent) is None)
    return {
        "count": len(found),
        "columns": [
            {"name": name, "is_setting": name in settings, "mean": _mean([column.get(agent) for agent in found])}
            for name, column in columns.items()
        ],
        "rows": [[agent, *(_cell(it, agent) for it in columns.values())] for agent in found[:most]],
    }


def _rank(value: Any) -> tuple[bool, Any]:
    if isinstance(value, int | float):
        return False, value
    return True, in_order(value if isinstance(value, str) else as_text(value))


def _mean(values: list[Any]) -> str | None:
    numbers = list(filter(is_number, values))
    return _briefly(sum(numbers) / len(numbers)) if numbers else None


def _briefly(value: Any) -> str:
    if type(value) is float:
        return f"{value:.0f}" if 1e5 <= abs(value) < 1e15 else f"{value:.5g}"
    return shorten(value if isinstance(value, str) else _LONG_FRACTION.sub(r"\1…", as_text(value)), 60)


def _cell(column: dict[str, Any], agent: str) -> tuple[str, str] | None:
    """What the table shows, and the value in full."""
    return (_briefly(column[agent]), shorten(as_text(column[agent]), 1000)) if agent in column else None


def colours(values: dict[str, Any]) -> Record:
    """Numbers as shares of their range, or else each value's place among the commonest."""
    numbers = {agent: it for agent, it in values.items() if is_number(it) and type(it) is not bool}
    texts = {agent: _briefly(value) for agent, value in values.items()}
    if not numbers:
        kinds = [text for text, _ in Counter(texts.values()).most_common(_KINDS)]
        return {"texts": texts, "kinds": sorted(kinds, key=in_order)}
    least, most = min(numbers.values()), max(numbers.values())
    shares = {agent: round((it - least) / (most - least), 3) if most > least else 0.5 for agent, it in numbers.items()}
    return {"texts": texts, "shares": shares, "ends": [_briefly(least), _briefly(most)]}
