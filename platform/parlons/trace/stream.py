"""A selection's messages from first to last, a page at a time, and on request those still to come."""

import math
import time
from collections.abc import Iterator

from .order import causal_pages
from .outcomes import Judge
from .reader import PAGE, Said, Trace
from .selection import Selection, search

_POLL = 0.1


def stream(trace: Trace, wanted: Selection, last: int | None = None, follow: bool = False) -> Iterator[list[Said]]:
    """While it follows a quiet run, the pages are empty. It ends with the run."""
    pages = _pages(trace, wanted, last, follow)
    return pages if trace.virtual else causal_pages(pages)


def _pages(trace: Trace, wanted: Selection, last: int | None, follow: bool) -> Iterator[list[Said]]:
    judge, seen = Judge(trace), trace.count()
    if last is not None:
        start, needed = seen + 1, last
        while needed > 0 and start > trace.dropped() + 1:
            found = search(trace, judge, wanted, start, trace.dropped(), min(PAGE, needed), math.inf)
            start, needed = found.reached, needed - len(found.messages)
        yield from _between(trace, judge, wanted, start - 1, seen)
    elif wanted.outcome:
        yield from _between(trace, judge, wanted, trace.dropped(), seen)
    else:
        where, values = wanted.sql(trace)
        yield from trace.pages(f"+n <= {seen} AND {where}", values)
    while follow:
        follow = not trace.run().get("ended")
        before, seen = seen, trace.count()
        judge.learn_tables()
        yield from _between(trace, judge, wanted, before, seen)
        if follow:
            yield []
            time.sleep(_POLL)


def _between(trace: Trace, judge: Judge, wanted: Selection, after: int, upto: int) -> Iterator[list[Said]]:
    recent: set[int] = set()
    while after < upto:
        found = search(trace, judge, wanted, after, upto + 1, PAGE, math.inf)
        yield sorted(said for said in found.messages if said.n not in recent)
        after, recent = found.reached, {said.n for said in found.messages}
