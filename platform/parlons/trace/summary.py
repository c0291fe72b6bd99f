"""A run on one screen: what went wrong first, then its results, then who talked to whom."""

import json
from collections.abc import Iterator
from itertools import groupby

from .reader import Trace
from .tallies import Problem, Problems, Traffic
from .wording import dropped_note, duration, shorten

_PER_KIND, _RESULTS, _PAIRS = 10, 20, 40


def summary(trace: Trace, agents: tuple[str, ...] = ()) -> Iterator[str]:
    """With `agents`, only what concerns them, and then all their pairs."""
    run = trace.run()
    facts = [f"{key} {run[key]}" for key in ("scenario", "seed", "system") if run.get(key) is not None]
    facts += [f"{trace.count():,} messages", trace.state()]
    yield f"{trace.folder}: {', '.join(facts)}"
    if note := dropped_note(trace):
        yield note
    yield from _problems(trace, agents)
    results = {it["agent"]: it["detail"].get("result") for it in trace.events("result")}
    lines = [
        f"  {name}: {shorten(json.dumps(result, ensure_ascii=False), 300)}"
        for name, result in results.items()
        if not agents or name in agents
    ]
    if lines:
        yield from ("", "Results", *lines[:_RESULTS], *_more(len(lines) - _RESULTS, "results"))
    yield from _traffic(trace, agents)


def _problems(trace: Trace, agents: tuple[str, ...]) -> Iterator[str]:
    problems = Problems(agents)
    problems.read(trace)
    found = problems.gravest_first()
    is_whole = trace.state() in ("live", "ended")
    nothing = "Nothing went wrong." if is_whole else "The trace breaks off. Up to there, nothing went wrong."
    yield from ("", "What went wrong" if found else nothing)
    for kind, group in groupby(found, key=lambda problem: problem.kind):
        same = list(group)
        yield f"  {kind}: {sum(problem.count for problem in same):,}"
        for problem in same[:_PER_KIND]:
            yield from _problem(problem)
        yield from _more(len(same) - _PER_KIND, "reasons")


def _problem(problem: Problem) -> Iterator[str]:
    names = list(problem.agents)
    who = ", ".join(names[:3]) + (" and others" if len(names) > 3 else "")
    where = f"  (--conversation {problem.conversation})" if problem.conversation else ""
    yield f"  {problem.count:>9,}  {who}: {problem.what}{where}"
    for line in (problem.traceback or "").splitlines():
        yield f"{'':13}| {line}"


def _traffic(trace: Trace, agents: tuple[str, ...]) -> Iterator[str]:
    traffic = Traffic()
    traffic.read(trace)
    pairs = [item for item in traffic.busiest_first() if not agents or not set(agents).isdisjoint(item[0])]
    shown = pairs if agents else pairs[:_PAIRS]
    if shown:
        width = min(24, max(4, *(len(name) for names, _ in shown for name in names)))
        yield from ("", "Who talked to whom")
        yield f"  {'from':>{width}}   {'to':<{width}}  {'messages':>10}  {'answered':>10}  {'mean':>9}  {'slowest':>9}"
    for (sender, receiver), pair in shown:
        line = f"  {sender:>{width}} → {receiver:<{width}}  {pair.messages:>10,}"
        if pair.answers:
            line += f"  {pair.answers:>10,}  {duration(pair.waited / pair.answers):>9}  {duration(pair.slowest):>9}"
        yield line
    yield from _more(len(pairs) - len(shown), "pairs")


def _more(count: int, things: str) -> list[str]:
    return [f"  ... and {count:,} more {things}: narrow it with --agent"] if count > 0 else []
