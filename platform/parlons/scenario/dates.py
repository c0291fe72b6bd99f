"""Dates as spreadsheets and people write them, wherever they can mean only one day."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import date

_MONTHS = ["january", "february", "march", "april", "may", "june"]
_MONTHS += ["july", "august", "september", "october", "november", "december"]
_TIME = r"(?:,? (?P<time>\d\d?:\d\d(?::\d\d(?:\.\d+)?)?))?"
_EITHER_WAY = re.compile(r"(?P<day>\d\d?)[/-](?P<month>\d\d?)[/-](?P<year>\d{4})" + _TIME)
_ONE_WAY = [
    re.compile(form + _TIME)
    for form in (
        r"(?P<year>\d{4})[/.-](?P<month>\d\d?)[/.-](?P<day>\d\d?)",
        r"(?P<day>\d\d?)\. ?(?P<month>\d\d?)\. ?(?P<year>\d{4})",
        r"(?P<day>\d\d?)[ -](?P<month>[A-Za-z]{3,})\.?[ -](?P<year>\d{4})",
        r"(?P<month>[A-Za-z]{3,})\.? (?P<day>\d\d?),? (?P<year>\d{4})",
    )
]


def puts_days_first(column: Iterable[str]) -> bool | None:
    """Whether 05/01/2024 is in January, if the column's other dates settle that."""
    dates = [match for cell in column if (match := _EITHER_WAY.fullmatch(cell))]
    first_is_a_day = any(int(it["day"]) > 12 for it in dates)
    second_is_a_day = any(int(it["month"]) > 12 for it in dates)
    return None if first_is_a_day == second_is_a_day else first_is_a_day


def as_iso(cell: str, days_first: bool | None) -> str | None:
    """The cell as 2024-01-05, with its time if it has one. None if it is no date, or may be either of two."""
    forms = _ONE_WAY if days_first is None else [*_ONE_WAY, _EITHER_WAY]
    match = next(filter(None, (form.fullmatch(cell) for form in forms)), None)
    if not match:
        return None
    day, month = match["day"], match["month"].lower()
    if match.re is _EITHER_WAY and not days_first:
        day, month = month, day
    with suppress(ValueError):
        [number] = [int(month)] if month.isdigit() else [n for n, it in enumerate(_MONTHS, 1) if it.startswith(month)]
        iso = date(int(match["year"]), number, int(day)).isoformat()
        return f"{iso} {match['time']}" if match["time"] else iso
    return None
