"""Messages between folded lanes. Those of one kind, between the same lanes and in the same second, are one arrow."""

import time
from collections.abc import Mapping
from typing import NamedTuple

from parlons.trace.reader import Trace
from parlons.trace.selection import Selection

_ENOUGH, _STRETCH = 40, 10_000
_SECONDS, _MOST_SECONDS = 0.2, 0.6


class Bundles(NamedTuple):
    sizes: dict[int, int]
    """By the `n` of each one's first message."""
    reached: int
    """The last `n` that was looked at."""


def bundles(trace: Trace, wanted: Selection, lanes: Mapping[str, str], start: int, stop: int) -> Bundles:
    """From `start` towards `stop`, both left out. It ends with a whole second, unless that takes too long to read."""
    where, values = wanted.sql(trace)
    step, began = 1 if stop > start else -1, time.monotonic()
    query = f"""SELECT n, CAST(at AS INTEGER), sender, receiver, performative FROM messages
        WHERE n > :low AND n < :high AND {where} ORDER BY n {"ASC" if step > 0 else "DESC"}"""
    found: dict[object, list[int]] = {}
    lane, current = lanes.get, None
    while (stop - start) * step > 1 and time.monotonic() - began < _MOST_SECONDS:
        end = start + step * min(_STRETCH, abs(stop - start))
        for n, second, sender, receiver, performative in trace.rows(
            query, values | {"low": min(start, end), "high": max(start, end)}
        ):
            if second != current or len(found) >= 10 * _ENOUGH:
                if len(found) >= _ENOUGH or (found and time.monotonic() - began > _SECONDS):
                    return Bundles({first: size for first, size in found.values()}, n - step)  # noqa: C416
                current = second
            is_folded = sender in lanes or receiver in lanes
            key = (second, lane(sender, sender), lane(receiver, receiver), performative) if is_folded else n
            bundle = found.get(key) or found.setdefault(key, [n, 0])
            bundle[1] += 1
            if step < 0:
                bundle[0] = n
        start = end - step
    return Bundles({first: size for first, size in found.values()}, start)  # noqa: C416
