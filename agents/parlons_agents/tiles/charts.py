"""The paper's tables as bar charts, and in the terminal."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from rich.table import Table

from .tables import SCENES, Bar

TITLES = {
    2: "Table 2: the six combinations, tuned on each scene",
    3: "Table 3: tuning on 2+2, from zero or from the theta of 1+2 and 2+1",
    4: "Table 4: the theta of 2+2, reused on larger scenes",
}
# By (random behaviour, warm start)
_SERIES = {
    (False, False): ("combination", "#3d6fb4"),
    (True, False): ("with the random behaviour", "#9dbfe8"),
    (False, True): ("warm start", "#2e8b6b"),
    (True, True): ("warm start, with the random behaviour", "#9ad4bd"),
}
_LINES = {
    "optimum": ("exact optimum, seeing everything", "#222222", "--"),
    "q-learning": ("flat Q-learning", "#b5443c", "-"),
    "random": ("random actions", "#888888", ":"),
}


def _panel(axes: Axes, bars: Sequence[Bar]) -> None:
    series = [key for key in _SERIES if any((bar.random_behaviour, bar.warm_start) == key for bar in bars)]
    width = 0.8 / len(series)
    for bar in bars:
        if bar.method in _LINES:
            label, colour, style = _LINES[bar.method]
            axes.axhline(bar.mean, color=colour, linestyle=style, linewidth=1.2, label=label, zorder=0.5)
            continue
        if bar.method == "gated":
            x, wide, (label, colour) = 7.0, 0.7, ("gated: one policy for every scene", "#e9a23b")
        else:
            key = (bar.random_behaviour, bar.warm_start)
            x, wide = int(bar.method) + (series.index(key) + 0.5) * width - 0.4, width
            label, colour = _SERIES[key]
        drawn = axes.bar(x, bar.mean, wide, yerr=bar.deviation, capsize=2, color=colour, label=label)
        text, backing = str(round(bar.mean)), {"fc": "white", "ec": "none", "pad": 0}
        axes.bar_label(drawn, [text], fontsize=7, padding=2, bbox=backing, rotation=90 if len(text) > 3 else 0)
    axes.axhline(0, color="black", linewidth=0.6)
    axes.set_xticks(range(1, 8), [*"123456", "gated"])
    axes.margins(y=0.08)
    axes.spines[["top", "right"]].set_visible(False)


def draw(table: int, bars: Sequence[Bar], path: Path) -> None:
    scenes = SCENES[table]
    figure = Figure(figsize=(max(9, 3.8 * len(scenes)), 5), layout="constrained")
    panels = figure.subplots(1, len(scenes), sharey=True, squeeze=False)[0]
    for axes, scene in zip(panels, scenes, strict=True):
        _panel(axes, [bar for bar in bars if bar.scene == scene])
        axes.set_title(f"{scene} (tiles + holes)", fontsize=10)
    panels[0].set_ylabel("reward per 1,000 steps")
    legend = {label: handle for handle, label in zip(*panels[0].get_legend_handles_labels(), strict=True)}
    figure.legend(legend.values(), legend, loc="outside lower center", ncols=3, frameon=False)
    figure.suptitle(f"{TITLES[table]}\nmean and standard deviation of {len(bars[0].rewards)} repeats", fontsize=11)
    figure.savefig(path, dpi=110)


def summary(table: int, bars: Sequence[Bar]) -> Table:
    rows: dict[str, list[str]] = {}
    for bar in bars:
        name = bar.method + " + random" * bar.random_behaviour + ", warm start" * bar.warm_start
        rows.setdefault(name, []).append(f"{bar.mean:.1f}" + f" ± {bar.deviation:4.1f}" * (len(bar.rewards) > 1))
    shown = Table("Method", title=TITLES[table], caption="Reward per 1,000 steps")
    for scene in SCENES[table]:
        shown.add_column(scene, justify="right")
    for name, cells in rows.items():
        shown.add_row(name, *cells)
    return shown
