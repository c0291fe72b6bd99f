"""The answers to the page's calls. Each takes well under a second: what needs longer says how far it has read."""

import threading
import time
from collections.abc import Callable
from dataclasses import asdict
from typing import Annotated, Any

from pydantic import BaseModel, Field

from parlons.errors import UsageError
from parlons.trace.folders import last_written
from parlons.trace.outcomes import Judge
from parlons.trace.reader import OVER, Record, Trace
from parlons.trace.selection import Selection
from parlons.trace.tallies import KINDS, Problems, Traffic
from parlons.trace.wording import dropped_note, duration
from parlons_protocols import PERFORMATIVES

from . import messages, roster
from .curves import Curves

_READING_SECONDS = 0.25
_PAIRS, _PICTURES = 200, 12
_Number = Annotated[int, Field(ge=0, lt=2**62)]


class Query(BaseModel):
    agent: list[str] = []
    performative: list[str] = []
    conversation: str | None = None
    outcome: str | None = None
    since: float | None = None
    until: float | None = None
    episode: str | None = None
    text: str | None = None
    after: _Number = 0
    before: _Number | None = None
    backward: bool = False
    keep: Annotated[list[_Number], Field(max_length=messages.ROWS)] = []
    n: _Number = 0
    most: _Number | None = None

    def selection(self) -> Selection:
        filters = self.conversation, self.outcome, self.since, self.until, self.episode, self.text
        return Selection(tuple(self.agent), tuple(self.performative), *filters)


class Views:
    """Of one trace. It keeps the counts that it has made so far."""

    def __init__(self) -> None:
        self._problems, self._traffic, self._roster = Problems(), Traffic(), roster.Roster()
        self._curves = {False: Curves(None), True: Curves(None)}
        self._locks = {name: threading.Lock() for name in ("problems", "traffic", "agents", "metrics")}

    def answer(self, name: str, trace: Trace, query: Query) -> Any:
        view = VIEWS[name]
        if lock := self._locks.get(name):
            with lock:
                return view(self, trace, query)
        return view(self, trace, query)

    def run(self, trace: Trace, _: Query) -> Record:
        state, run, count = trace.state(), trace.run(), trace.count()
        progress = trace.rows("SELECT count(*), total(at) FROM statuses")[0]
        return {
            **{key: run.get(key) for key in ("id", "scenario", "system", "clock")},
            "state": state,
            "ended": state in OVER,
            "seed": str(run["seed"]) if "seed" in run else None,
            "name": trace.folder.resolve().name,
            "messages": count,
            "dropped": dropped_note(trace),
            "quiet_for": time.time() - last_written(trace.folder),
            "version": f"{count} {trace.last('events')} {trace.last('metrics')} {progress} {state}",
            "outcomes": Judge(trace).outcomes(),
            "performatives": sorted(PERFORMATIVES),
        }

    def stretch(self, trace: Trace, query: Query) -> Record:
        return messages.stretch(trace, query.selection(), query.after, query.before, query.backward, query.keep)

    def message(self, trace: Trace, query: Query) -> Record:
        if found := messages.in_full(trace, query.n):
            return found
        why = (
            "was dropped, to keep the trace within its size"
            if 0 < query.n <= trace.dropped()
            else "is not in this trace"
        )
        raise UsageError(f"Message {query.n:,} {why}.")

    def problems(self, trace: Trace, query: Query) -> Record:
        done, began = self._problems.read(trace, _READING_SECONDS), trace.began()
        found = self._problems.gravest_first()
        totals = {kind: sum(problem.count for problem in found if problem.kind == kind) for kind in KINDS}
        # Where there is room for only a few, each kind gets a place before any gets two.
        heads = [next(problem for problem in found if problem.kind == kind) for kind in KINDS if totals[kind]]
        shown = {id(problem) for problem in [*heads, *(it for it in found if it not in heads)][: query.most]}
        return {
            "read": _share(done, self._problems.messages_read, trace),
            "totals": {kind: total for kind, total in totals.items() if total},
            "groups": len(found),
            "problems": [
                {**asdict(problem), "agents": list(problem.agents)[:20], "at": problem.at - began}
                for problem in found
                if id(problem) in shown
            ],
        }

    def traffic(self, trace: Trace, query: Query) -> Record:
        done = self._traffic.read(trace, 2 * _READING_SECONDS)
        pairs = [it for it in self._traffic.busiest_first() if not query.agent or query.agent[0] in it[0]]
        return {
            "read": _share(done, self._traffic.messages_read, trace),
            "count": len(pairs),
            "pairs": [
                {
                    "sender": sender,
                    "receiver": receiver,
                    "messages": pair.messages,
                    "answers": pair.answers,
                    "mean": duration(pair.waited / pair.answers) if pair.answers else "",
                    "slowest": duration(pair.slowest) if pair.answers else "",
                }
                for (sender, receiver), pair in pairs[:_PAIRS]
            ],
        }

    def agents(self, trace: Trace, _: Query) -> list[Record]:
        return self._roster.agents(trace)

    def agent(self, trace: Trace, query: Query) -> Record:
        return roster.portrait(trace, "".join(query.agent[:1]))

    def pictures(self, trace: Trace, query: Query) -> list[Record]:
        return roster.pictures(trace, min(query.most or _PICTURES, _PICTURES))

    def metrics(self, trace: Trace, query: Query) -> Record:
        agent = next(iter(query.agent), None)
        if self._curves[bool(agent)].agent != agent:
            self._curves[bool(agent)] = Curves(agent)
        curves = self._curves[bool(agent)].read(trace, _READING_SECONDS)
        return {**curves, "charts": curves["charts"][: query.most]}


VIEWS: dict[str, Callable[[Views, Trace, Query], Any]] = {
    "run": Views.run,
    "messages": Views.stretch,
    "message": Views.message,
    "problems": Views.problems,
    "traffic": Views.traffic,
    "agents": Views.agents,
    "agent": Views.agent,
    "pictures": Views.pictures,
    "metrics": Views.metrics,
}


def _share(done: bool, read: int, trace: Trace) -> float:
    dropped = trace.dropped()
    return 1 if done else min(0.99, max(0, read - dropped) / max(1, trace.count() - dropped))
