"""A sweep's plot: a panel for each measure and each metric, with means over the seeds and their 95% intervals."""

import math
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

from parlons.trace.wording import shorten

from .summary import Row, title_of

_MOST_MEASURES, _MOST_METRICS, _MOST_KEYS, _COLUMNS = 9, 6, 10, 3
_WIDTH, _HEIGHT = 4.2, 3.1
_GAP = 10
_STYLE: Any = {
    "text.parse_math": False, "text.usetex": False, "font.size": 8, "axes.grid": True, "grid.alpha": 0.25,
    "axes.spines.top": False, "axes.spines.right": False, "axes.titleweight": "bold", "axes.titley": 1.02,
}  # fmt: skip


def draw(
    file: Path, title: str, varied: list[str], summary: Sequence[Row], charts: list[Row], dates: Row | None
) -> None:
    by_measure: dict[str, list[Row]] = {}
    for row in summary:
        by_measure.setdefault(row["measure"], []).append(row)
    # Where there is not room for all, what the settings change comes first.
    measures = sorted(by_measure.values(), key=lambda rows: len({row["mean"] for row in rows}) == 1)[:_MOST_MEASURES]
    charts = charts[:_MOST_METRICS]
    count = max(1, len(measures) + len(charts))
    columns = 2 if count == 4 else min(count, _COLUMNS)
    rows = math.ceil(count / columns)
    width, height = max(6, _WIDTH * columns), _HEIGHT * rows + 0.4
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings(action="ignore"):  # such as for a missing glyph
        figure = Figure(figsize=(width, height), dpi=110)
        figure.subplots_adjust(0.7 / width, 0.6 / height, 1 - 0.2 / width, 1 - 0.75 / height, 0.22, 0.45)
        figure.suptitle(title, y=1 - 0.12 / height, fontsize=10)
        panels = (figure.add_subplot(rows, columns, number + 1) for number in range(count))
        for some, axes in zip(measures, panels, strict=False):
            _draw_measure(axes, varied, some)
        for chart, axes in zip(charts, panels, strict=False):
            _draw_metric(axes, chart, dates)
        if not figure.axes:
            figure.text(0.5, 0.5, "No run returned a number or recorded a metric.", ha="center")
        figure.savefig(file, format="png")


def _draw_measure(axes: Axes, varied: list[str], rows: list[Row]) -> None:
    labels = [row[varied[0]] if varied else "all seeds" for row in rows]
    places = _places(list(dict.fromkeys(labels)))
    lines: dict[str, list[tuple[float, float, float]]] = {}
    for label, row in zip(labels, rows, strict=True):
        half = 0 if row["high"] is None else row["high"] - row["mean"]
        line = lines.setdefault(title_of({key: row[key] for key in varied[1:]}), [])
        line.append((places[label] if places else list(dict.fromkeys(labels)).index(label), row["mean"], half))
    for name, points in lines.items():
        x, mean, half = zip(*sorted(points), strict=True)
        axes.errorbar(x, mean, half, fmt="o-" if places else "o", capsize=3, markersize=4, label=shorten(name, 50))
    if not places:
        names = [shorten(label, 16) for label in dict.fromkeys(labels)]
        axes.set_xticks(range(len(names)), names, rotation=20 if sum(map(len, names)) > 45 else 0)
        axes.set_xlim(-0.5, len(names) - 0.5)
    _label(axes, rows[0]["measure"], varied[0] if varied else "", len(lines))


def _places(labels: list[str]) -> dict[str, float]:
    """Nothing, unless they are all numbers."""
    try:
        places = {label: float(label) for label in labels}
    except ValueError:
        return {}
    return places if all(map(math.isfinite, places.values())) else {}


def _draw_metric(axes: Axes, chart: Row, dates: Row | None) -> None:
    dates = dates if chart["axis"] == "seconds" else None
    for line in chart["lines"]:
        points = np.array(line["points"])
        steps = np.diff(points[:, 0])
        # No line crosses a long stretch in which nothing was recorded.
        gaps = np.flatnonzero(steps > _GAP * np.median(steps)) + 1
        x, mean, low, high = np.insert(points, gaps, points[gaps] * [1, np.nan, np.nan, np.nan], axis=0).T
        if dates:
            x = ((x + dates["epoch"]) * 1000).astype("datetime64[ms]")
        [drawn] = axes.plot(x, mean, "-" if len(x) > 40 else ".-", linewidth=1.1, label=shorten(line["name"], 50))
        axes.fill_between(x, low, high, color=drawn.get_color(), alpha=0.2, linewidth=0)
    if dates:
        zone = ZoneInfo(dates["zone"])
        axes.xaxis.set_major_locator(locator := AutoDateLocator(zone, 3, 7))  # type: ignore[no-untyped-call]
        axes.xaxis.set_major_formatter(ConciseDateFormatter(locator, zone))  # type: ignore[no-untyped-call]
    _label(axes, chart["metric"], dates["zone"] if dates else chart["axis"], len(chart["lines"]))


def _label(axes: Axes, title: str, along: str, lines: int) -> None:
    axes.set_title(shorten(title, 45))
    axes.set_xlabel(along)
    if 1 < lines <= _MOST_KEYS:
        axes.legend(fontsize=6.5, framealpha=0.6)
