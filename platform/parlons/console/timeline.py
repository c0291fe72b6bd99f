"""Where in time a trace's records lie."""

import math
from bisect import bisect_left
from itertools import pairwise

from parlons.trace.reader import Record, Trace
from parlons.trace.selection import Selection
from parlons_protocols import DIRECTORY

_BARS = 120


def length_of(trace: Trace) -> float:
    """Seconds from the run's beginning to its latest record."""
    events = f"events WHERE agent != '{DIRECTORY}'"  # its first ones are from before it knows the calendar
    tables = ("messages", events, "metrics", *(("history",) if trace.version > 1 else ()))
    latest = [at for table in tables for (at,) in trace.rows(f"SELECT at FROM {table} ORDER BY n DESC LIMIT 100")]
    return max(0.0, max(latest, default=0.0) - trace.began())


def bounds(trace: Trace, wanted: Selection) -> tuple[float, float]:
    """The zoom, as values of `at`."""
    began = trace.began()
    low = -math.inf if wanted.since is None else began + wanted.since
    return low, math.inf if wanted.until is None else began + wanted.until


def first_from(trace: Trace, at: float) -> int:
    """The `n` of the first message from that time on. On a broker they come nearly in order: of one near it."""
    numbers = range(trace.dropped() + 1, trace.count() + 1)

    def time_of(n: int) -> float:
        return float(trace.rows("SELECT coalesce(max(at), 0) FROM messages WHERE n = ?", (n,))[0][0])

    return numbers.start + bisect_left(numbers, at, key=time_of)


def activity(trace: Trace, wanted: Selection) -> Record:
    """How many messages there are in each of some equal parts of the zoom."""
    low = wanted.since or 0.0
    high = length_of(trace) if wanted.until is None else wanted.until
    if not 0 < high - low < math.inf:
        return {"low": 0, "high": 0, "bars": []}
    edges = [trace.began() + low + (high - low) * part / _BARS for part in range(_BARS + 1)]
    edges[-1] = math.nextafter(edges[-1], math.inf)
    numbers = [first_from(trace, at) for at in edges]
    return {"low": low, "high": high, "bars": [max(0, end - start) for start, end in pairwise(numbers)]}
