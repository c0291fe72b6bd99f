"""CSV for spreadsheets and data frames. Text in it never becomes a formula."""

import csv
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, TextIO

from parlons_protocols.encoding import encode

from .reader import Trace, parse

_FORMULA = re.compile(r"[\t\r]|\s*[-=+@\uff0b\uff0d\uff1d\uff20]")
_NEGATIVE_NUMBER = re.compile(r"-\d+(\.\d+)?([eE][-+]?\d+)?", re.ASCII)
_PAGE = 20_000


def cell(value: Any) -> Any:
    """Text that a spreadsheet would compute gets an apostrophe before it. A list or a dict is written as JSON."""
    if value is None or isinstance(value, int | float):
        return value
    text = value if isinstance(value, str) else encode(value, nan_as_null=True).decode()
    return f"'{text}" if _FORMULA.match(text) and not _NEGATIVE_NUMBER.fullmatch(text) else text


def apart_from(taken: Collection[str], name: str, what: str) -> str:
    """A column's name, changed if another column has it."""
    while name in taken:
        name += f" ({what})"
    return name


def write_rows(file: TextIO, rows: Sequence[Mapping[str, Any]]) -> None:
    columns = list(dict.fromkeys(key for row in rows for key in row))
    writer = csv.writer(file)
    writer.writerow(map(cell, columns))
    writer.writerows([cell(row.get(column)) for column in columns] for row in rows)


def write_metrics(file: TextIO, trace: Trace, first: Mapping[str, Any]) -> None:
    """A row for each recorded value, by time, with a column for each tag. Each row begins with `first`."""
    trace.rows("CREATE TEMP TABLE by_time AS SELECT at, agent, metric, value, tags FROM metrics ORDER BY at, n")
    tags = [
        key for (key,) in trace.rows("SELECT DISTINCT key FROM (SELECT DISTINCT tags FROM by_time), json_each(tags)")
    ]
    calendar = trace.calendar()
    columns = [*first, "at", *(["date"] if calendar else []), "agent", "metric", "value"]
    for tag in tags:
        columns.append(apart_from(columns, tag, "tag"))
    lead = tuple(map(cell, first.values()))
    name = lru_cache(maxsize=2**16)(cell)

    @lru_cache(maxsize=16)
    def when(at: float) -> tuple[Any, ...]:
        return (*lead, at, calendar.date(at).isoformat()) if calendar else (*lead, at)

    @lru_cache(maxsize=2**12)
    def tagged(text: str) -> tuple[Any, ...]:
        return tuple(map(cell, map(parse(text).get, tags)))

    writer = csv.writer(file)
    writer.writerow(map(cell, columns))
    writer.writerows(
        (*when(at), name(agent), name(metric), value, *tagged(text)) for at, agent, metric, value, text in _paged(trace)
    )
    trace.rows("DROP TABLE by_time")


def _paged(trace: Trace) -> Iterator[Any]:
    done = 0
    while page := trace.rows(f"SELECT * FROM by_time WHERE rowid > ? LIMIT {_PAGE}", (done,)):
        yield from page
        done += len(page)
