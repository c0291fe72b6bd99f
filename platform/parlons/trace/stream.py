"""A selection's messages from first to last, a page at a time, and on request those still to come."""

import time
from collections.abc import Iterator

from parlons.errors import UsageError

from .order import causal_pages
from .outcomes import CUT_SHORT, OPEN, Judge
from .reader import OVER, PAGE, Said, Trace
from .search import Search
from .selection import Selection

_POLL, _REMEMBERED = 0.1, 50_000


def stream(trace: Trace, wanted: Selection, last: int | None = None, follow: bool = False) -> Iterator[list[Said]]:
    """While it follows a quiet run, the pages are empty. It ends with the run."""
    if follow and wanted.outcome == OPEN:
        raise UsageError("every conversation is open at first, so --outcome open does not go with --follow")
    pages = _pages(trace, wanted, last, follow)
    if wanted.outcome:
        pages = _once_each(pages)
    return pages if trace.virtual else causal_pages(pages)


def _pages(trace: Trace, wanted: Selection, last: int | None, follow: bool) -> Iterator[list[Said]]:
    judge, events, messages = Judge(trace), trace.last("events"), trace.count()
    search = Search(trace, judge, wanted)
    if last is None:
        yield from search.pages(messages)
    else:
        start, needed = messages + 1, last
        while needed > 0 and start > trace.dropped() + 1:
            found = search.between(start, trace.dropped(), min(PAGE, needed))
            start, needed = found.reached, needed - len(found.messages)
        yield from _between(search, start - 1, messages)
    while follow:
        follow = trace.state() not in OVER
        judge.learn_tables()
        if wanted.outcome in CUT_SHORT:  # a time-out comes long after the message that it is about
            before, events = events, trace.last("events")
            yield sorted(search.cut_short(before, events))
        else:
            before, messages = messages, trace.count()
            yield from _between(search, before, messages)
        if follow:
            yield []
            time.sleep(_POLL)


def _between(search: Search, after: int, upto: int) -> Iterator[list[Said]]:
    while after < upto:
        found = search.between(after, upto + 1, PAGE)
        yield sorted(found.messages)
        after = found.reached


def _once_each(pages: Iterator[list[Said]]) -> Iterator[list[Said]]:
    """A conversation may show its outcome twice, such as by expiring and by timing out."""
    recent: set[int] = set()
    older: set[int] = set()
    for page in pages:
        yield [said for said in page if said.n not in recent and said.n not in older]
        recent.update(said.n for said in page)
        if len(recent) > _REMEMBERED:
            recent, older = set(), recent
