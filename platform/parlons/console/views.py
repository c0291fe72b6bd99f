"""The answers to the page's calls. Each takes well under a second: what needs longer says how far it has read."""

import math
import threading
import time
from collections.abc import Callable
from dataclasses import asdict
from typing import Annotated, Any, TypeVar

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
from .graphs import graph, network_names
from .history import Replay
from .messages import ROWS, in_full, stretch
from .populations import Fields, best_first, colours, table
from .roster import Roster, loads, log_lines, pictures, portrait
from .timeline import activity, bounds, length_of

VIEWS = (
    "run", "messages", "message", "activity", "problems", "traffic", "agents", "agent", "log", "pictures", "metrics",
    "population", "history", "graph", "colours",
)  # fmt: skip
"""The methods of `Views` that the page may call."""
_READING_SECONDS = 0.25
_PAIRS, _PICTURES, _LINES, _KEPT = 200, 12, 100, 4
_CROWD = 8
"""A larger population is drawn as one."""
T = TypeVar("T")
_Number = Annotated[int, Field(ge=0, lt=2**62)]


class Query(BaseModel):
    wanted: Selection = Selection()
    after: _Number = 0
    before: _Number | None = None
    backward: bool = False
    keep: Annotated[list[_Number], Field(max_length=ROWS)] = []
    n: _Number = 0
    most: _Number | None = None
    run: str = ""
    """Which of a sweep's."""
    fold: list[str] = []
    population: str = ""
    """Nothing stands for all agents."""
    variable: str = ""
    network: str = ""
    sort: str = ""
    find: str = ""


class Views:
    """Of one trace. It keeps what it has read so far, which one thread at a time may add to."""

    def __init__(self) -> None:
        self._problems, self._counts, self._roster = Problems(), Counts(), Roster()
        self._kept: dict[tuple[object, ...], Any] = {}
        self._reading = threading.RLock()

    def _keep(self, key: tuple[object, ...], make: Callable[[], T]) -> T:
        """What was made for that key, if it is among the latest few."""
        with self._reading:
            made: T = self._kept.pop(key) if key in self._kept else make()
            self._kept[key] = made
            for old in [other for other in self._kept if other[0] == key[0]][:-_KEPT]:
                del self._kept[old]
            return made

    def _populations(self, trace: Trace) -> dict[str, list[str]]:
        with self._reading:
            return self._roster.populations(trace)

    def _members(self, trace: Trace, query: Query) -> list[str]:
        if query.population:
            return self._populations(trace).get(query.population, [])
        return list(query.wanted.agents) or [agent["name"] for agent in self.agents(trace, query)]

    def _fields(self, trace: Trace) -> Fields:
        return self._keep(("fields", _version(trace)), lambda: Fields(trace))

    def run(self, trace: Trace, _: Query) -> Record:
        state, run, total = trace.state(), trace.run(), trace.total()
        calendar = trace.calendar()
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
            "version": f"{total} {_version(trace)} {hash(tuple(loads(trace)))} {state}",
            "length": length_of(trace),
            "calendar": calendar and {"epoch": calendar.epoch + trace.began(), "zone": str(calendar.zone)},
            "populations": [
                {"name": name, "size": len(agents), "is_crowd": len(agents) > _CROWD}
                for name, agents in self._populations(trace).items()
            ],
            "outcomes": Judge(trace).outcomes(),
            "performatives": sorted(PERFORMATIVES),
        }

    def messages(self, trace: Trace, query: Query) -> Record:
        wanted = query.wanted
        populations = self._populations(trace) if query.fold and not wanted.outcome else {}
        lanes = {
            agent: name for name in query.fold for agent in populations.get(name, ()) if agent not in wanted.agents
        }
        return stretch(trace, wanted, query.after, query.before, query.backward, query.keep, lanes)

    def activity(self, trace: Trace, query: Query) -> Record:
        return activity(trace, query.wanted)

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
        populations = {} if query.wanted.agents else self._populations(trace)
        crowds = {name: agents for name, agents in populations.items() if len(agents) > _CROWD}
        lanes = {agent: name for name, agents in crowds.items() for agent in agents}
        with self._reading:
            curves = self._keep(("curves", query.wanted, len(lanes)), lambda: Curves(query.wanted, lanes))
            found = curves.read(trace, _READING_SECONDS)
        return {**found, "charts": found["charts"][: query.most]}

    def log(self, trace: Trace, query: Query) -> list[Record]:
        name = "".join(query.wanted.agents[:1])
        return log_lines(trace, name, *bounds(trace, query.wanted), query.most or _LINES)

    def population(self, trace: Trace, query: Query) -> Record:
        members, until = self._members(trace, query), bounds(trace, query.wanted)[1]
        return table(trace, self._fields(trace), members, until, query.sort, query.find, query.most or _LINES)

    def history(self, trace: Trace, query: Query) -> Record:
        members, zoom = self._members(trace, query), bounds(trace, query.wanted)
        # Once a run on a broker is over, it is played again: some records may have come late.
        key = "history", query.variable, query.population, query.wanted, len(members), trace.state()
        with self._reading:
            replay = self._keep(key, lambda: Replay(trace, query.variable, members, *zoom))
            return replay.read(trace, 2 * _READING_SECONDS, trace.began() + length_of(trace))

    def graph(self, trace: Trace, query: Query) -> Record:
        agents, networks = self._members(trace, query), network_names(trace)
        network = query.network if query.network in networks else ""
        if not query.network and networks:
            network = networks[0]
        with self._reading:
            share = 1 if network else self._counts.read(trace, _READING_SECONDS)
            pairs = 0 if network else self._counts.rows(trace, "SELECT count(*) FROM pairs")[0][0]
            # While it grows, the nodes move only when there are a tenth more pairs.
            key = "graph", network, len(agents), int(math.log(pairs + 1, 1.1)), trace.state(), share
            drawn = self._keep(key, lambda: graph(trace, network, agents, self._counts))
        fields = best_first(self._fields(trace), drawn["names"])
        return {**drawn, "read": share, "network": network, "networks": networks, "fields": fields}

    def colours(self, trace: Trace, query: Query) -> Record:
        if not query.variable:
            return colours({agent: name for name, agents in self._populations(trace).items() for agent in agents})
        until = bounds(trace, query.wanted)[1]
        return colours(self._fields(trace).column(trace, query.variable, self._members(trace, query), until))


def _version(trace: Trace) -> str:
    """It changes whenever a record comes that is not a message."""
    tables = ("events", "metrics", *(("history",) if trace.version > 1 else ()))
    return f"{list(map(trace.last, tables))} {trace.rows('SELECT count(*), total(at) FROM statuses')[0]}"
