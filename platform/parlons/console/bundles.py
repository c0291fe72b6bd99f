"""Messages between folded lanes. Those of one kind, between the same lanes and at one moment, are one arrow."""

import time
from collections.abc import Mapping
from typing import NamedTuple

from parlons.trace.reader import Trace
from parlons.trace.selection import Selection

from .timeline import length_of

_ENOUGH, _STRETCH = 40, 10_000
_SECONDS, _MOST_SECONDS = 0.2, 0.6


class Bundles(NamedTuple):
    sizes: dict[int, int]
    """By the `n` of each one's first message."""
    reached: int
    """The last `n` that was looked at."""


def bundles(trace: Trace, wanted: Selection, lanes: Mapping[str, str], start: int, stop: int) -> Bundles:
    """From `start` towards `stop`, both left out. It ends with a whole moment, unless that takes too long to read."""
    where, values = wanted.sql(trace)
    # A simulation may do much within one second. On a broker, the messages of one round are spread over it.
    values["moment"] = min(1, max(1e-6, length_of(trace) / 1000)) if trace.virtual else 1
    step, began = 1 if stop > start else -1, time.monotonic()
    query = f"""SELECT n, CAST(at / :moment AS INTEGER), sender, receiver, performative FROM messages
        WHERE n > :low AND n < :high AND {where} ORDER BY n {"ASC" if step > 0 else "DESC"}"""
    found: dict[object, list[int]] = {}
    lane, current = lanes.get, None
    while (stop - start) * step > 1 and time.monotonic() - began < _MOST_SECONDS:
        end = start + step * min(_STRETCH, abs(stop - start))
        for n, moment, sender, receiver, performative in trace.rows(
            query, values | {"low": min(start, end), "high": max(start, end)}
        ):
            if moment != current or len(found) >= 10 * _ENOUGH:
                if len(found) >= _ENOUGH or (found and time.monotonic() - began > _SECONDS):
                    return Bundles({first: size for first, size in found.values()}, n - step)  # noqa: C416
                current = moment
            is_folded = sender in lanes or receiver in lanes
            key = (moment, lane(sender, sender), lane(receiver, receiver), performative) if is_folded else n
            bundle = found.get(key) or found.setdefault(key, [n, 0])
            bundle[1] += 1
            if step < 0:
                bundle[0] = n
        start = end - step
    return Bundles({first: size for first, size in found.values()}, start)  # noqa: C416
