"""Recorded metrics as curves of a bounded size. Neighbouring values merge into a mean, with their range."""

import math
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

from parlons.trace.reader import Record, Trace
from parlons.trace.selection import Selection

from .timeline import bounds

_POINTS, _METRICS, _LINES = 400, 60, 8
_STRETCH = 20_000


@dataclass(slots=True)
class _Point:
    count: int
    at: float
    episode: float
    mean: float
    least: float
    most: float

    def absorb(self, later: "_Point") -> "_Point":
        self.count += later.count
        self.mean += (later.mean / self.count - self.mean / self.count) * later.count
        self.at, self.episode = later.at, later.episode
        self.least, self.most = min(self.least, later.least), max(self.most, later.most)
        return self


@dataclass(slots=True)
class _Line:
    points: list[_Point] = field(default_factory=list)
    per_point: int = 1
    latest: float = 0.0
    by_episode: bool = True
    """Whether each value came in a later episode than the one before."""
    crowd: _Point | None = None
    """A population's values of one moment, which make one point once they are all read."""

    def gather(self, point: _Point) -> None:
        if self.crowd and self.crowd.at == point.at and repr(self.crowd.episode) == repr(point.episode):
            self.crowd.absorb(point)
        else:
            self.end_moment()
            self.crowd = point

    def end_moment(self) -> None:
        if self.crowd:
            self.crowd.count = 1
            self.add(self.crowd)
            self.crowd = None

    def add(self, point: _Point) -> None:
        self.by_episode &= point.episode > (self.points[-1].episode if self.points else -math.inf)
        self.latest = point.mean
        if self.points and self.points[-1].count < self.per_point:
            self.points[-1].absorb(point)
            return
        if len(self.points) == _POINTS:
            self.points = [one.absorb(other) for one, other in zip(self.points[::2], self.points[1::2], strict=True)]
            self.per_point *= 2
        self.points.append(point)

    def along(self, axis: str, began: float) -> list[tuple[float, float, float, float]]:
        places: dict[str, Iterable[float]] = {
            "episode": (it.episode for it in self.points),
            "seconds": (it.at - began for it in self.points),
            "record": accumulate(it.count for it in self.points),
        }
        return [(x, it.mean, it.least, it.most) for x, it in zip(places[axis], self.points, strict=True)]


class Curves:
    def __init__(self, wanted: Selection, lanes: Mapping[str, str]) -> None:
        """`lanes` gives the population of each agent whose values are drawn as that population's."""
        self._wanted = wanted
        self._lanes = lanes
        self._metrics: dict[str, dict[str, _Line]] = {}
        self._crowded: set[str] = set()
        self._read = 0

    def read(self, trace: Trace, seconds: float) -> Record:
        deadline, last = time.monotonic() + seconds, trace.last("metrics")
        values: Record = {"agent": next(iter(self._wanted.agents), None)}
        values["since"], values["until"] = bounds(trace, self._wanted)
        query = f"""
            SELECT metric, agent, at, iif(tags = '{{}}', NULL, json_extract(tags, '$.episode')), value FROM metrics
            WHERE n > :low AND n <= :high AND agent = coalesce(:agent, agent) AND at BETWEEN :since AND :until
            AND abs(value) < 1e300 AND {self._wanted.has_tags(values, "tags")}
        """
        while self._read < last and time.monotonic() < deadline:
            high = min(last, self._read + _STRETCH)
            self._take(trace.rows(query, values | {"low": self._read, "high": high}))
            self._read = high
        for lines in self._metrics.values() if self._read == last else ():
            for line in lines.values():
                line.end_moment()
        began = trace.began()
        return {
            "read": self._read / last if last else 1,
            "more_metrics": "" in self._crowded,
            "charts": [
                self._chart(metric, began)
                for metric, lines in self._metrics.items()
                if any(it.points for it in lines.values())
            ],
        }

    def _take(self, rows: list[Any]) -> None:
        crowds: defaultdict[tuple[str, str, float, object], list[float]] = defaultdict(list)
        lanes = self._lanes
        for metric, agent, at, episode, value in rows:
            if agent in lanes:
                crowds[metric, lanes[agent], at, episode].append(value)
            elif line := self._line(metric, agent):
                line.add(_Point(1, at, _number(episode), value, value, value))
        for (metric, population, at, episode), some in crowds.items():
            if line := self._line(metric, f"{population} (mean)"):
                line.gather(_Point(len(some), at, _number(episode), sum(some) / len(some), min(some), max(some)))

    def _line(self, metric: str, agent: str) -> _Line | None:
        if metric not in self._metrics and len(self._metrics) >= _METRICS:
            self._crowded.add("")
            return None
        lines = self._metrics.setdefault(metric, {})
        if agent not in lines and len(lines) >= _LINES:
            self._crowded.add(metric)
            return None
        return lines.get(agent) or lines.setdefault(agent, _Line())

    def _chart(self, metric: str, began: float) -> Record:
        lines = self._metrics[metric]
        if all(line.by_episode for line in lines.values()):
            axis = "episode"
        else:  # an agent that never sleeps records everything at one virtual instant
            axis = "seconds" if len({it.at for line in lines.values() for it in line.points}) > 1 else "record"
        merged = max(line.per_point for line in lines.values())
        return {
            "metric": metric,
            "axis": axis,
            "note": f"means of {merged:,}" if merged > 1 else "",
            "more": metric in self._crowded,
            "lines": [
                {"name": name, "latest": line.latest, "points": line.along(axis, began)}
                for name, line in lines.items()
                if line.points
            ],
        }


def _number(episode: object) -> float:
    return float(episode) if isinstance(episode, int | float) else math.nan
