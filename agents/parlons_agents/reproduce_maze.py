"""`parlons reproduce maze`: Hoet and Sabouret's figure 4, the cost of learning for both methods, and the fork."""

import csv
import logging
import math
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path
from statistics import fmean, median, pstdev
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.console import Console
from rich.progress import track

import parlons

if TYPE_CHECKING:
    from matplotlib.axes import Axes

BEST_RETURN = 100
MAZE_ACTS, FORK_ACTS = 6000, 1000
BLUE, ORANGE, GREEN, GREY = "#2563eb", "#d97706", "#059669", "#6b7280"


@dataclass(frozen=True)
class Curve:
    """One run: its greedy return after so many acts."""

    acts: list[float]
    returns: list[float]

    def at(self, acts: float) -> float:
        index = bisect_right(self.acts, acts)
        return self.returns[index - 1] if index else 0.0

    @property
    def acts_to_learn(self) -> float:
        """The acts after which every greedy episode earned the best return, or infinity."""
        learned = math.inf
        for acts, value in zip(reversed(self.acts), reversed(self.returns), strict=True):
            if value < BEST_RETURN:
                break
            learned = acts
        return learned


def _maze(method: str, size: int, every: int, **learner: Any) -> tuple[str, dict[str, Any]]:
    learner |= {"method": method, "evaluate_every": every, "greedy_episodes": 1}
    return "maze", {"robot.size": size, **{f"learner.{key}": value for key, value in learner.items()}}


def _fork(queries: bool) -> tuple[str, dict[str, Any]]:
    learner = {"queries": queries, "max_acts": FORK_ACTS, "evaluate_every": 50, "greedy_episodes": 20}
    return "fork", {f"learner.{key}": value for key, value in learner.items()}


EXPERIMENTS = {
    "q-learning 10x10": _maze("q-learning", 10, every=500, max_acts=100_000),
    "no memory": _maze("q-learning", 5, every=200, memory=0, max_acts=MAZE_ACTS),
    "q-learning 5x5": _maze("q-learning", 5, every=50, max_acts=MAZE_ACTS),
    "planner 10x10": _maze("planner", 10, every=20),
    "planner 5x5": _maze("planner", 5, every=1),
    "with queries": _fork(queries=True),
    "without queries": _fork(queries=False),
}
Curves = dict[str, dict[int, Curve]]


def reproduce(
    out: Annotated[Path, typer.Option(file_okay=False, help="The folder for the PNG and the CSV files.")] = Path(
        "figures"
    ),
    runs: Annotated[int, typer.Option(min=1, help="How many mazes, or forks, each experiment runs on.")] = 30,
    seed: Annotated[int, typer.Option(help="The first run's seed.")] = 1000,
    jobs: Annotated[int | None, typer.Option(min=1, help="Processes.", show_default="one per core")] = None,
) -> None:
    """Learning speech acts: the maze with and without memory, both methods, and the fork with and without queries."""
    out.mkdir(parents=True, exist_ok=True)
    work = [(name, run) for name in EXPERIMENTS for run in range(seed, seed + runs)]
    pool = ProcessPoolExecutor(jobs, mp_context=get_context("spawn"))
    try:
        futures = [pool.submit(_measure, *job) for job in work]
        for future in track(as_completed(futures), "Learning", len(work), console=Console(stderr=True)):
            future.result()
    finally:
        pool.shutdown(cancel_futures=True)
    curves: Curves = {name: {} for name in EXPERIMENTS}
    for (name, run), future in zip(work, futures, strict=True):
        curves[name][run] = future.result()

    _write_tables(curves, out)
    _draw(curves, out / "maze.png")
    for name, by_seed in curves.items():
        costs = [curve.acts_to_learn for curve in by_seed.values()]
        line = f"{name:17} mean greedy return {fmean(curve.returns[-1] for curve in by_seed.values()):5.1f}"
        typer.echo(
            f"{line}, acts to learn {median(costs):,.0f} (worst {max(costs):,.0f})" if max(costs) < math.inf else line
        )
    typer.echo(f"Wrote maze.png, maze-curves.csv and maze-runs.csv to {out}")


def _measure(name: str, seed: int) -> Curve:
    scenario, settings = EXPERIMENTS[name]
    logging.disable(logging.WARNING)  # without memory, finding no policy is the expected outcome
    run = parlons.run(scenario, seed=seed, set=settings)
    spent = {row["episode"]: row["value"] for row in run.metrics if row["metric"] == "acts"}
    *during, final = [row for row in run.metrics if row["metric"] == "greedy_return"]
    acts = [spent[row["episode"]] for row in during] + [run.results["learner"]["acts"]]
    return Curve(acts, [row["value"] for row in (*during, final)])


def _write_tables(curves: Curves, out: Path) -> None:
    runs = [(name, seed, curve) for name, by_seed in curves.items() for seed, curve in by_seed.items()]
    _write_csv(
        out / "maze-curves.csv",
        ("experiment", "seed", "acts", "greedy_return"),
        (
            (name, seed, int(acts), value)
            for name, seed, curve in runs
            for acts, value in zip(curve.acts, curve.returns, strict=True)
        ),
    )
    _write_csv(
        out / "maze-runs.csv",
        ("experiment", "seed", "greedy_return", "acts_to_learn"),
        (
            (name, seed, curve.returns[-1], int(cost) if (cost := curve.acts_to_learn) < math.inf else "")
            for name, seed, curve in runs
        ),
    )


def _write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])


def _draw(curves: Curves, path: Path) -> None:
    from matplotlib.figure import Figure  # slow to import, and the workers do not need it

    figure = Figure(figsize=(13, 4.1), dpi=130, layout="constrained")
    memory, cost, fork = figure.subplots(1, 3)
    count = len(curves["no memory"])

    _draw_mean(memory, curves["q-learning 5x5"], MAZE_ACTS, "one step of memory", BLUE)
    _draw_mean(memory, curves["no memory"], MAZE_ACTS, "no memory", ORANGE)
    memory.axhline(40, color=GREY, linestyle=":", label="the paper, without memory")
    memory.set_title(f"Memory: q-learning on {count} mazes (5x5)", loc="left")

    names = ["q-learning 5x5", "planner 5x5", "q-learning 10x10", "planner 10x10"]
    for column, name in enumerate(names):
        costs = [curve.acts_to_learn for curve in curves[name].values()]
        colour = GREEN if name.startswith("planner") else BLUE
        spread = [column + 0.4 * ((index + 0.5) / count - 0.5) for index in range(count)]
        cost.scatter(spread, costs, s=14, color=colour, alpha=0.5, linewidths=0)
        cost.plot([column - 0.26, column + 0.26], [median(costs)] * 2, color=colour)
        cost.annotate(f"{median(costs):,.0f}", (column + 0.29, median(costs)), va="center", color=colour)
    cost.set_xticks(range(len(names)), [name.replace(" ", "\n") for name in names])
    cost.set(yscale="log", xlim=(-0.5, 3.8), ylabel="acts until the greedy return stays at 100")
    cost.set_title("Cost: each maze, and the median", loc="left")

    _draw_mean(fork, curves["with queries"], FORK_ACTS, "with queries", GREEN)
    _draw_mean(fork, curves["without queries"], FORK_ACTS, "without queries", ORANGE)
    fork.axhline(40, color=GREY, linestyle=":", label="the best without queries")
    fork.set_title(f"Asking first: planner on {count} forks", loc="left")

    for axes in (memory, fork):
        axes.set(xlabel="acts", ylabel="greedy return (mean and its 95% interval)", ylim=(-25, 105))
        axes.legend(loc="lower right", frameon=False, fontsize=9)
    for axes in (memory, cost, fork):
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path)


def _draw_mean(axes: "Axes", curves: dict[int, Curve], budget: int, label: str, colour: str) -> None:
    acts = range(0, budget + 1, budget // 40)
    columns = [[curve.at(spent) for curve in curves.values()] for spent in acts]
    means = [fmean(column) for column in columns]
    margins = [1.96 * pstdev(column) / math.sqrt(len(column)) for column in columns]
    low = [mean - margin for mean, margin in zip(means, margins, strict=True)]
    high = [min(BEST_RETURN, mean + margin) for mean, margin in zip(means, margins, strict=True)]
    axes.fill_between(acts, low, high, color=colour, alpha=0.13, linewidth=0)
    axes.plot(acts, means, color=colour, linewidth=2, label=label)
    axes.set_xlim(0, budget)
