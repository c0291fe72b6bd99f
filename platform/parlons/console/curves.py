"""Recorded metrics as curves of a bounded size. Neighbouring values merge into a mean, with their range."""

import math
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import accumulate

from parlons.trace.reader import Record, Trace

_POINTS, _METRICS, _LINES = 400, 60, 8
_STRETCH = 5000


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

    def add(self, at: float, episode: object, value: float) -> None:
        number = float(episode) if isinstance(episode, int | float) else math.nan
        self.by_episode &= number > (self.points[-1].episode if self.points else -math.inf)
        point, self.latest = _Point(1, at, number, value, value, value), value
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
    def __init__(self, agent: str | None) -> None:
        self.agent = agent
        self._metrics: dict[str, dict[str, _Line]] = {}
        self._crowded: set[str] = set()
        self._read = 0

    def read(self, trace: Trace, seconds: float) -> Record:
        deadline, last = time.monotonic() + seconds, trace.last("metrics")
        query = """
            SELECT metric, agent, at, json_extract(tags, '$.episode'), value FROM metrics
            WHERE n > :low AND n <= :high AND abs(value) < 1e300 AND agent = coalesce(:agent, agent)
        """
        while self._read < last and time.monotonic() < deadline:
            stretch = {"low": self._read, "high": min(last, self._read + _STRETCH), "agent": self.agent}
            for metric, agent, at, episode, value in trace.rows(query, stretch):
                if line := self._line(metric, agent):
                    line.add(at, episode, value)
            self._read = min(last, self._read + _STRETCH)
        began = trace.began()
        return {
            "read": self._read / last if last else 1,
            "more_metrics": "" in self._crowded,
            "charts": [self._chart(metric, began) for metric in self._metrics],
        }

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
        return {
            "metric": metric,
            "axis": axis,
            "more_agents": metric in self._crowded,
            "lines": [
                {"agent": agent, "latest": line.latest, "per_point": line.per_point, "points": line.along(axis, began)}
                for agent, line in lines.items()
            ],
        }
