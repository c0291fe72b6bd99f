"""What a sweep keeps of one run, beside its trace. A run is done once it has this file."""

from contextlib import suppress
from pathlib import Path
from statistics import fmean
from typing import Any, Literal, NamedTuple

from parlons.errors import UsageError
from parlons.scenario.record import Stored
from parlons.trace.reader import Trace

OUTCOME, METRICS = "outcome.json", "metrics.csv"
_POINTS, _MOST_METRICS = 400, 60
_METRICS = f"""
SELECT metric, min(json_type(tags, '$.episode') IS 'integer'), min(at) < max(at) FROM metrics
GROUP BY metric ORDER BY min(n) LIMIT {_MOST_METRICS}
"""
_PLACES = {
    "episode": "json_extract(tags, '$.episode')",
    "seconds": "at",
    "record": "row_number() OVER (PARTITION BY agent ORDER BY n)",
}


class Curve(NamedTuple):
    """A metric's mean over the agents that recorded it. In a long one, neighbouring points are merged."""

    axis: Literal["episode", "seconds", "record"]
    x: list[float]
    y: list[float]


class Outcome(Stored):
    error: str | None = None
    results: dict[str, Any] = {}
    curves: dict[str, Curve] = {}
    epoch: float | None = None
    """With a calendar, the Unix time of second 0."""
    zone: str | None = None
    metrics_bytes: int = 0
    read_files: dict[str, str] = {}
    """The digests of those that it opened in the project's folder."""


def outcome_in(folder: Path) -> Outcome | None:
    """None for a run that was cut short, even by a power cut."""
    with suppress(UsageError, OSError):
        outcome = Outcome.read(folder / OUTCOME)
        if outcome.error or (folder / METRICS).stat().st_size == outcome.metrics_bytes:
            return outcome
    return None


def curves_of(trace: Trace) -> dict[str, Curve]:
    curves = {}
    for metric, has_episodes, takes_time in trace.rows(_METRICS):
        axis: Any = "episode" if has_episodes else "seconds" if takes_time else "record"
        values = f"SELECT {_PLACES[axis]} AS x, value FROM metrics WHERE metric = ? AND abs(value) < 1e300"
        points = trace.rows(f"SELECT x, avg(value) FROM ({values}) GROUP BY x ORDER BY x", (metric,))
        if points:
            size = -(-len(points) // _POINTS)
            parts = [points[start : start + size] for start in range(0, len(points), size)]
            curves[metric] = Curve(axis, [part[-1][0] for part in parts], [fmean(y for _, y in part) for part in parts])
    return curves
