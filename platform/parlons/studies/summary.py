"""A sweep's runs side by side: a row for each, and for each combination of settings the means over its seeds."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from parlons.trace.sheets import apart_from

from .grid import Place, SweepRecord
from .outcome import Curve, Outcome

Row = dict[str, Any]
Finished = Sequence[tuple[Place, Outcome]]
_POINTS = 200


def measures(record: SweepRecord, outcome: Outcome) -> Row:
    """A run's results as columns. `mean(home.bill)` is the mean over the agents of the table `home`."""
    by_agent = {agent: dict(_flattened("", result)) for agent, result in outcome.results.items() if result is not None}
    members = {agent for agents in record.populations.values() for agent in agents}
    means = {}
    for table, agents in record.populations.items():
        results = [by_agent[agent] for agent in agents if agent in by_agent]
        for key in dict.fromkeys(key for result in results for key in result):
            if numbers := [result[key] for result in results if _is_number(result.get(key))]:
                means[f"mean({table}{key})"] = fmean(numbers)
    alone = {agent + key: it for agent in by_agent if agent not in members for key, it in by_agent[agent].items()}
    each = {agent + key: it for agent in by_agent if agent in members for key, it in by_agent[agent].items()}
    taken = {"run", "seed", "error", *record.cells[0]}
    return {apart_from(taken, name, "result"): value for name, value in (alone | means | each).items()}


def _flattened(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict) and value:
        for key, item in value.items():
            yield from _flattened(f"{path}.{key}", item)
    else:
        yield path, value


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and abs(value) < 1e150


def result_rows(record: SweepRecord, finished: Finished) -> list[Row]:
    return [{**place.columns(), "error": it.error, **measures(record, it)} for place, it in finished]


def summary_rows(record: SweepRecord, rows: Sequence[Row]) -> list[Row]:
    """For each measure and combination of settings: how many runs gave a number, their mean, and its 95% interval."""
    members = {agent for agents in record.populations.values() for agent in agents}
    varied = list(record.cells[0])
    numbers: dict[str, dict[tuple[str, ...], list[float]]] = {}
    for row in rows:
        cell = tuple(row[key] for key in varied)
        for name, value in row.items():
            if _is_number(value) and name != "seed" and name.partition(".")[0] not in members:
                numbers.setdefault(name, {}).setdefault(cell, []).append(value)
    summary = []
    for name, by_cell in numbers.items():
        for cell, values in by_cell.items():
            [[mean, low, high]] = _intervals(np.array(values, float)[:, None])
            ends = {"low": low, "high": high} if len(values) > 1 else {"low": None, "high": None}
            summary.append(
                {**dict(zip(varied, cell, strict=True)), "measure": name, "runs": len(values), "mean": mean, **ends}
            )
    return summary


def _intervals(values: NDArray[np.float64]) -> list[list[float]]:
    """Each column's mean, and the ends of Student's 95% interval for it. NaN stands for no value."""
    count = np.isfinite(values).sum(axis=0)
    mean = np.nansum(values, axis=0) / count
    freedom = np.maximum(count - 1, 1)
    half = stdtrit(freedom, 0.975) * np.sqrt(np.nansum((values - mean) ** 2, axis=0) / freedom / count)
    found: list[list[float]] = np.column_stack([mean, mean - half, mean + half]).tolist()
    return found


def curve_charts(finished: Finished) -> list[Row]:
    """For each metric, a line for each combination of settings. A point is x, the mean and its interval's ends."""
    curves: dict[tuple[str, str], dict[str, list[Curve]]] = {}
    for place, outcome in finished:
        for metric, curve in outcome.curves.items():
            curves.setdefault((metric, curve.axis), {}).setdefault(title_of(place.labels), []).append(curve)
    return [
        {
            "metric": metric,
            "axis": axis,
            "lines": [{"name": name, "points": _band(some)} for name, some in lines.items()],
        }
        for (metric, axis), lines in curves.items()
    ]


def _band(curves: list[Curve]) -> list[list[float]]:
    """A run counts only where it recorded a value. Runs that record at different times are compared over stretches."""
    ends = np.unique(np.concatenate([curve.x for curve in curves]))
    longest = max(len(curve.x) for curve in curves)
    if len(ends) > 2 * longest:
        ends = np.linspace(ends[0], ends[-1], min(_POINTS, longest) + 1)[1:]
    values = np.full((len(curves), len(ends)), np.nan)
    for row, curve in zip(values, curves, strict=True):
        places = np.searchsorted(ends, curve.x)
        counts = np.bincount(places, minlength=len(ends))
        np.divide(np.bincount(places, curve.y, len(ends)), counts, out=row, where=counts > 0)
    is_known = np.isfinite(values).any(axis=0)
    return [[at, *it] for at, it in zip(ends[is_known].tolist(), _intervals(values[:, is_known]), strict=True)]


def title_of(labels: Mapping[str, str]) -> str:
    return ", ".join(f"{key} = {value}" for key, value in labels.items()) or "all seeds"


def shared_calendar(finished: Finished) -> Row | None:
    """Curves get dates only if all runs began at the same moment."""
    calendars = {(outcome.epoch, outcome.zone) for _, outcome in finished if not outcome.error}
    epoch, zone = calendars.pop() if len(calendars) == 1 else (None, None)
    return {"epoch": epoch, "zone": zone} if zone else None
