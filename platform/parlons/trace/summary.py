"""A run on one screen: what went wrong first, then its results, then who talked to whom."""

import json
from collections.abc import Iterator

from .counts import Counts, Pair
from .problems import Problem, Problems
from .reader import Trace
from .wording import missing_note, shorten

_PER_KIND, _RESULTS, _PAIRS = 10, 20, 40


def summary(trace: Trace, agents: tuple[str, ...] = ()) -> Iterator[str]:
    """With `agents`, only what concerns them, and then all their pairs."""
    run = trace.run()
    facts = [f"{key} {run[key]}" for key in ("scenario", "seed", "system") if run.get(key) is not None]
    facts += [f"{trace.total():,} messages", trace.state()]
    yield f"{trace.folder}: {', '.join(facts)}"
    if note := missing_note(trace):
        yield note
    counts = Counts()
    counts.read(trace)
    yield from _problems(trace, counts, agents)
    results = {it["agent"]: it["detail"].get("result") for it in trace.events("result")}
    lines = [
        f"  {name}: {shorten(json.dumps(result, ensure_ascii=False), 300)}"
        for name, result in results.items()
        if not agents or name in agents
    ]
    if lines:
        yield from ("", "Results", *lines[:_RESULTS], *_more(len(lines) - _RESULTS, "results"))
    yield from _traffic(*counts.pairs(trace, agents, -1 if agents else _PAIRS))


def _problems(trace: Trace, counts: Counts, agents: tuple[str, ...]) -> Iterator[str]:
    problems = Problems(agents)
    problems.read(trace)
    found = problems.by_kind(trace, counts)
    is_whole = trace.state() in ("live", "ended")
    nothing = "Nothing went wrong." if is_whole else "The trace breaks off. Up to there, nothing went wrong."
    yield from ("", "What went wrong" if found else nothing)
    for kind, same in found.items():
        yield f"  {kind}: {sum(problem.count for problem in same):,}"
        for problem in same[:_PER_KIND]:
            yield from _problem(problem, trace.light)
        yield from _more(len(same) - _PER_KIND, "reasons")


def _problem(problem: Problem, light: bool) -> Iterator[str]:
    names = list(problem.agents)
    who = ", ".join(names[:3]) + (" and others" if len(names) > 3 else "")
    where = f"  (--conversation {problem.conversation})" if problem.conversation and not light else ""
    yield f"  {problem.count:>9,}  {who}: {problem.what}{where}"
    for line in (problem.traceback or "").splitlines():
        yield f"{'':13}| {line}"


def _traffic(shown: list[Pair], in_all: int) -> Iterator[str]:
    if not shown:
        return
    width = min(24, max(4, *(len(name) for pair in shown for name in (pair.sender, pair.receiver))))
    waits = f"  {'answered':>10}  {'mean':>9}  {'slowest':>9}" if any(pair.answers for pair in shown) else ""
    yield from ("", "Who talked to whom", f"  {'from':>{width}}   {'to':<{width}}  {'messages':>10}{waits}")
    for pair in shown:
        waits = "  {:>10,}  {mean:>9}  {slowest:>9}".format(pair.answers, **pair.waits()) if pair.answers else ""
        yield f"  {pair.sender:>{width}} → {pair.receiver:<{width}}  {pair.messages:>10,}{waits}"
    yield from _more(in_all - len(shown), "pairs")


def _more(count: int, things: str) -> list[str]:
    return [f"  ... and {count:,} more {things}: narrow it with --agent"] if count > 0 else []
