"""Lengths of time, as people write them."""

import math
import re
from datetime import timedelta
from fractions import Fraction
from functools import lru_cache
from typing import Any

Duration = float | timedelta | str
"""A number of seconds, a `timedelta`, or text such as "15m", "7d" or "1h30m". A day is 24 hours."""

_UNITS = {
    spelling: Fraction(length)
    for length, spellings in (
        (604_800, "w week weeks"),
        (86_400, "d day days"),
        (3600, "h hour hours"),
        (60, "m min minute minutes"),
        (1, "s sec second seconds"),
        ("0.001", "ms"),
    )
    for spelling in spellings.split()
}
_PART = r"([0-9]{1,18}(?:\.[0-9]{1,18})?) *([a-z]+) *"


def seconds(duration: Any) -> float:
    """Raises ValueError for what is no `Duration`. The caller decides whether it may be negative or infinite."""
    if isinstance(duration, timedelta):
        return duration.total_seconds()
    if isinstance(duration, str) and (length := with_units(duration)) is not None:
        return length
    try:
        length = float(duration)
    except (TypeError, ValueError, OverflowError):
        length = math.nan
    if math.isnan(length):
        advice = "Write a number of seconds, or units (w, d, h, m, s, ms) as in 1h30m"
        raise ValueError(f"{duration!r:.100} is no length of time. {advice}")
    return length


@lru_cache(256)
def with_units(text: str) -> float | None:
    """The seconds in text such as "1h30m". None for any other, including a bare number."""
    if not re.fullmatch(f" *(?:{_PART})+", text):
        return None
    parts = re.findall(_PART, text)
    if any(unit not in _UNITS for _, unit in parts):
        return None
    return float(sum(Fraction(number) * _UNITS[unit] for number, unit in parts))
