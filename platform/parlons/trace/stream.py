"""A selection's messages from first to last, a page at a time, and on request those still to come."""

import time
from collections.abc import Iterator

from .order import causal_pages
from .outcomes import Judge
from .reader import PAGE, Said, Trace
from .search import Search
from .selection import Selection

_POLL = 0.1


def stream(trace: Trace, wanted: Selection, last: int | None = None, follow: bool = False) -> Iterator[list[Said]]:
    """While it follows a quiet run, the pages are empty. It ends with the run."""
    pages = _pages(trace, wanted, last, follow)
    return pages if trace.virtual else causal_pages(pages)


def _pages(trace: Trace, wanted: Selection, last: int | None, follow: bool) -> Iterator[list[Said]]:
    judge, seen = Judge(trace), trace.count()
    search = Search(trace, judge, wanted)
    if last is None:
        yield from search.pages(seen)
    else:
        start, needed = seen + 1, last
        while needed > 0 and start > trace.dropped() + 1:
            found = search.between(start, trace.dropped(), min(PAGE, needed))
            start, needed = found.reached, needed - len(found.messages)
        yield from _between(search, start - 1, seen)
    while follow:
        follow = not trace.run().get("ended")
        before, seen = seen, trace.count()
        judge.learn_tables()
        yield from _between(search, before, seen)
        if follow:
            yield []
            time.sleep(_POLL)


def _between(search: Search, after: int, upto: int) -> Iterator[list[Said]]:
    recent: set[int] = set()
    while after < upto:
        found = search.between(after, upto + 1, PAGE)
        yield sorted(said for said in found.messages if said.n not in recent)
        after, recent = found.reached, {said.n for said in found.messages}
