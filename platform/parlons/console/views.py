"""The answers to the page's calls. Each takes well under a second: what needs longer says how far it has read."""

import threading
import time
from dataclasses import asdict
from typing import Annotated

from pydantic import BaseModel, Field

from parlons.trace.counts import Counts
from parlons.trace.folders import last_written
from parlons.trace.outcomes import Judge
from parlons.trace.problems import Problems
from parlons.trace.reader import OVER, Record, Trace
from parlons.trace.selection import Selection
from parlons.trace.wording import missing_note
from parlons_protocols import PERFORMATIVES

from .curves import Curves
from .messages import ROWS, in_full, stretch
from .roster import Roster, pictures, portrait

VIEWS = ("run", "messages", "message", "problems", "traffic", "agents", "agent", "pictures", "metrics")
"""The methods of `Views` that the page may call."""
_READING_SECONDS = 0.25
_PAIRS, _PICTURES = 200, 12
_Number = Annotated[int, Field(ge=0, lt=2**62)]


class Query(BaseModel):
    wanted: Selection = Selection()
    after: _Number = 0
    before: _Number | None = None
    backward: bool = False
    keep: Annotated[list[_Number], Field(max_length=ROWS)] = []
    n: _Number = 0
    most: _Number | None = None


class Views:
    """Of one trace. It keeps what it has read so far, which one thread at a time may add to."""

    def __init__(self) -> None:
        self._problems, self._counts, self._roster = Problems(), Counts(), Roster()
        self._curves = {False: Curves(None), True: Curves(None)}
        self._reading = threading.Lock()

    def run(self, trace: Trace, _: Query) -> Record:
        state, run, total = trace.state(), trace.run(), trace.total()
        progress = trace.rows("SELECT count(*), total(at) FROM statuses")[0]
        return {
            **{key: run.get(key) for key in ("id", "scenario", "system", "clock")},
            "state": state,
            "ended": state in OVER,
            "seed": str(run["seed"]) if "seed" in run else None,
            "name": trace.folder.resolve().name,
            "messages": total,
            "light": trace.light,
            "missing": missing_note(trace),
            "quiet_for": time.time() - last_written(trace.folder),
            "version": f"{total} {trace.last('events')} {trace.last('metrics')} {progress} {state}",
            "outcomes": Judge(trace).outcomes(),
            "performatives": sorted(PERFORMATIVES),
        }

    def messages(self, trace: Trace, query: Query) -> Record:
        return stretch(trace, query.wanted, query.after, query.before, query.backward, query.keep)

    def message(self, trace: Trace, query: Query) -> Record:
        return in_full(trace, query.n)

    def problems(self, trace: Trace, query: Query) -> Record:
        with self._reading:
            share = min(self._problems.read(trace, _READING_SECONDS), self._counts.read(trace, _READING_SECONDS))
            by_kind = self._problems.by_kind(trace, self._counts)
        found, began = [problem for same in by_kind.values() for problem in same], trace.began()
        # Where there is room for only a few, each kind gets a place before any gets two.
        heads = [same[0] for same in by_kind.values()]
        shown = {id(problem) for problem in [*heads, *(it for it in found if it not in heads)][: query.most]}
        return {
            "read": share,
            "totals": {kind: sum(problem.count for problem in same) for kind, same in by_kind.items()},
            "groups": len(found),
            "problems": [
                {**asdict(problem), "agents": list(problem.agents)[:20], "at": problem.at - began}
                for problem in found
                if id(problem) in shown
            ],
        }

    def traffic(self, trace: Trace, query: Query) -> Record:
        with self._reading:
            share = self._counts.read(trace, 2 * _READING_SECONDS)
            pairs, count = self._counts.pairs(trace, query.wanted.agents, _PAIRS)
        return {"read": share, "count": count, "pairs": [it._asdict() | it.waits() for it in pairs]}

    def agents(self, trace: Trace, _: Query) -> list[Record]:
        with self._reading:
            return self._roster.agents(trace)

    def agent(self, trace: Trace, query: Query) -> Record:
        return portrait(trace, "".join(query.wanted.agents[:1]))

    def pictures(self, trace: Trace, query: Query) -> list[Record]:
        return pictures(trace, min(query.most or _PICTURES, _PICTURES))

    def metrics(self, trace: Trace, query: Query) -> Record:
        agent = next(iter(query.wanted.agents), None)
        with self._reading:
            if self._curves[bool(agent)].agent != agent:
                self._curves[bool(agent)] = Curves(agent)
            curves = self._curves[bool(agent)].read(trace, _READING_SECONDS)
        return {**curves, "charts": curves["charts"][: query.most]}
