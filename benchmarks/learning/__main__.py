"""Measure the learner: python -m learning tasks|drawn|curves|scale, from the folder benchmarks."""

import math
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from statistics import median
from typing import Annotated

import numpy as np
import typer
from matplotlib.figure import Figure

from . import direct
from .runs import Run, run, tables
from .worlds import WORLDS

app = typer.Typer(help=__doc__)

MARKS = [round(acts) for acts in np.geomspace(250, 256_000, 21)]
Q_SETTINGS = {"lake": {"alpha": 0.2, "epsilon": 0.3}, "taxi": {"alpha": 1.0, "epsilon": 0.05}}
"""For each problem, the fastest of several settings that were tried."""


def report(name: str, runs: list[Run]) -> None:
    scores = [one.score for one in runs]
    converged = [one.score for one in runs if one.claim["converged"]]
    print(
        f"{name:12} score {median(scores):.3f} (worst {min(scores):.3f}), "
        f"interval right in {sum(one.covered for one in runs)} of {len(runs)}, "
        f"converged in {len(converged)} (worst {min(converged, default=math.nan):.3f}), "
        f"at most {max(one.seconds for one in runs):.1f} s",
        flush=True,
    )


@app.command()
def tasks(
    names: Annotated[list[str] | None, typer.Argument()] = None, runs: int = 20, seed: int = 100, acts: int = 30_000
) -> None:
    """The well-known problems."""
    for name in names or WORLDS:
        report(name, [run(name, seed + number, acts) for number in range(runs)])


@app.command()
def drawn(runs: int = 200, seed: int = 1000, acts: int = 5000) -> None:
    """Small random problems."""
    numbers = range(seed, seed + runs)
    done = {number: run(f"drawn {number}", number, acts) for number in numbers}
    for place, kind in enumerate(("ends", "discounted", "continuing", "hidden")):
        report(kind, [one for number, one in done.items() if number % 4 == place])
    report("all", list(done.values()))


@app.command()
def scale(side: int = 224, acts: int = 480_000) -> None:
    """The planner's own time for each act, as its table grows to side * side states."""
    spent = 0
    began = time.process_time()
    for so_far, planner in direct.planning(f"field {side}", seed=0):
        if so_far >= spent + acts // 8:
            each = 1e6 * (time.process_time() - began) / (so_far - spent)
            print(f"{so_far:9,} acts, {planner.states:7,} states, {each:4.0f} microseconds an act", flush=True)
            spent = so_far
            began = time.process_time()
        if so_far >= acts:
            break


@app.command()
def curves(out: Path = Path("../docs/img/tasks.png"), runs: int = 7, seed: int = 100) -> None:
    """The planner beside tabular Q-learning."""
    figure = Figure(figsize=(10, 3.6), dpi=130, layout="constrained")
    for axes, name, title in zip(figure.subplots(1, 2), Q_SETTINGS, ("FrozenLake, slippery", "Taxi"), strict=True):
        seeds = range(seed, seed + runs)
        methods = {
            "planner": ([_scores(name, _planning(name, seed), MARKS[:15]) for seed in seeds], "#059669"),
            "tabular Q-learning": (
                [_scores(name, direct.q_learning(tables(name), seed, **Q_SETTINGS[name]), MARKS) for seed in seeds],
                "#2563eb",
            ),
        }
        for label, (scores, colour) in methods.items():
            marks = MARKS[: len(scores[0])]
            low, middle, high = np.percentile(scores, [25, 50, 75], axis=0)
            axes.fill_between(marks, low, high, color=colour, alpha=0.13, linewidth=0)
            axes.plot(marks, middle, color=colour, linewidth=2, label=label)
            reached = next((acts for acts, score in zip(marks, middle, strict=True) if score >= 0.95), math.inf)
            print(f"{name}: the median of {label} reaches 0.95 by {reached:,} acts", flush=True)
        axes.axhline(0.95, color="#6b7280", linestyle=":")
        axes.set(xscale="log", xlabel="acts", ylabel="score (median and quartiles)", ylim=(-0.05, 1.05))
        axes.set_title(title, loc="left")
        axes.legend(loc="lower right", frameon=False, fontsize=9)
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(out)


def _planning(name: str, seed: int) -> Iterable[tuple[int, Callable[[], float]]]:
    for acts, planner in direct.planning(name, seed):
        yield acts, lambda planner=planner: direct.true_value(planner.policy()[0], tables(name), decisions=3000)


def _scores(name: str, training: Iterable[tuple[int, Callable[[], float]]], marks: list[int]) -> list[float]:
    """The score at the end of the episode that passes each mark. A learner that has stopped keeps its last."""
    scores: list[float] = []
    for acts, value in training:
        while len(scores) < len(marks) and acts >= marks[len(scores)]:
            scores.append(max(0, tables(name).score(value())))
        if len(scores) == len(marks):
            return scores
    return scores + [tables(name).score(value())] * (len(marks) - len(scores))


app()
