"""`parlons.sweep`: which runs are still to make, handing them to an executor, and writing the tables."""

import csv
import os
import secrets
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Executor, Future, ThreadPoolExecutor, as_completed
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

from filelock import FileLock, Timeout
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from parlons.errors import UsageError
from parlons.output import printable
from parlons.ports import MAILBOX_LIMIT
from parlons.scenario.sources import changes_to, digest_of, file_of
from parlons.times.durations import Duration
from parlons.trace.folders import SWEEP, make_folder, new_run, shortened
from parlons.trace.sheets import cell, write_rows

from .grid import Grid, Place, SweepRecord, checked_grid, label, options_for, pickled, recorded, refusal_to_mix
from .orders import Changed, Order, end_workers, fulfil, unpack
from .outcome import METRICS, OUTCOME, Outcome, outcome_in

_LOCK = "sweep.lock"


@dataclass(frozen=True)
class Sweep:
    """What `sweep` returns. `pandas.DataFrame` takes both lists."""

    results: list[dict[str, Any]]
    """The rows of `results.csv`: `run`, the varied settings, `seed`, `error`, and results such as `grid.paid`."""
    summary: list[dict[str, Any]]
    """The rows of `summary.csv`: the varied settings, `measure`, `runs`, `mean`, and `low` and `high`."""
    folder: Path
    """It also holds `metrics.csv`, `plot.png`, and each run's own folder in `runs/`."""


def sweep(
    scenario: str | Path,
    *,
    vary: Mapping[str, Iterable[Any]] | None = None,
    seeds: Iterable[int] = range(10),
    set: Mapping[str, Any] | None = None,
    duration: Duration | None = None,
    loss: float = 0.0,
    duplicate: float = 0.0,
    delay: Duration | tuple[Duration, Duration] = 0.0,
    chaos: float = 0.0,
    mailbox_limit: int = MAILBOX_LIMIT,
    out: str | Path | None = None,
    workers: int | None = None,
    executor: Executor | None = None,
) -> Sweep:
    """Simulate a scenario for each combination of the values in `vary` and each seed, and wait for all the runs.

    `vary` is like `set`, with several values for each key: `{"home.tariff": [0.1, 0.2]}`. Each run has a fresh process
    and a light trace, and gives what `parlons run` would. A run that fails is a row with an `error`. A sweep has at
    most 100,000 runs. A terminal or a notebook shows a progress bar.

    `out` defaults to a new folder in `runs/`. If it holds a sweep already, only the runs that are missing or failed are
    made, so a sweep can be killed, or given more values and seeds.

    `workers` runs go on at once, by default one for each core. Or else `executor` says where they go: it may be any
    `concurrent.futures.Executor`, such as Dask's `client.get_executor()`. Other machines need the same versions of
    Python, Parlons and the packages that the agents import. If they do not share the folders, they are sent the files
    that `run.json` lists, and send their runs back.

    Raises UsageError before anything runs for a wrong argument, or for a value that fits no combination. It also
    raises it if the code, the tables, the versions or the other arguments differ from those of the folder's runs, or
    if a file that they read from the scenario's folder or the current one has changed.
    """
    if executor is not None and (workers is not None or not isinstance(executor, Executor)):
        raise UsageError(
            "executor is a concurrent.futures.Executor, such as client.get_executor(), in place of workers"
        )
    if workers is not None and (type(workers) is not int or workers < 1):
        raise UsageError(f"workers is a whole number above 0, not {workers!r}")
    options = {"set": set, "duration": duration, "loss": loss, "duplicate": duplicate, "delay": delay, "chaos": chaos}
    options["mailbox_limit"] = mailbox_limit
    grid = checked_grid(scenario, {} if vary is None else vary, seeds, options)
    folder = grid.plan.home / (out or new_run(f"{grid.plan.scenario.name}-sweep", grid.plan.home))
    with _holding(folder):
        record = recorded(grid, folder)
        outcomes = {place.name: outcome_in(folder / "runs" / place.name) for place in record.places()}
        try:
            _make_missing(grid, options, record, folder, outcomes, executor, workers)
        except KeyboardInterrupt as interrupt:
            done = f"{sum(map(bool, outcomes.values())):,} of {len(outcomes):,} runs are done"
            interrupt.add_note(f"{done}. To go on, start it again with --out {shortened(folder)}")
            raise
        finished = [(place, outcome) for place in record.places() if (outcome := outcomes[place.name])]
        return _report(grid, record, folder, finished)


@contextmanager
def _holding(folder: Path) -> Iterator[None]:
    make_folder(folder)
    if not (folder / SWEEP).exists() and any(not it.name.startswith((".", "sweep.")) for it in folder.iterdir()):
        raise UsageError(f"{shortened(folder)} holds other files than a sweep's. Name another folder with --out")
    lock = FileLock(folder / _LOCK, timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise UsageError(f"another process is sweeping in {shortened(folder)}") from None
    try:
        yield
    finally:
        lock.release()


def _orders(grid: Grid, options: dict[str, Any], record: SweepRecord, folder: Path, call: str) -> Iterator[Order]:
    plan = grid.plan
    file = file_of(plan)
    from_here = None if plan.scenario.bundled else os.path.relpath(file, folder.resolve() / "runs" / "any")
    by_cell = [pickled(options_for(values, options)) for values in grid.cells]
    for number, place in enumerate(record.places()):
        yield Order(
            call=call,
            home=plan.home,
            search_path=[str(plan.home / entry) for entry in sys.path],
            scenario=plan.scenario.name if plan.scenario.bundled else file,
            seed=place.seed,
            options=by_cell[number // len(grid.seeds)],
            folder=folder / "runs" / place.name,
            columns=place.columns(),
            recorded={"scenario": grid.record.scenario, "from_here": from_here},
            paths=grid.paths,
            digests=grid.digests,
            versions=grid.versions,
        )


def _make_missing(
    grid: Grid,
    options: dict[str, Any],
    record: SweepRecord,
    folder: Path,
    outcomes: dict[str, Outcome | None],
    executor: Executor | None,
    workers: int | None,
) -> None:
    call = secrets.token_hex(8)
    kept = {name for name, outcome in outcomes.items() if outcome and not outcome.error}
    orders = list(_orders(grid, options, record, folder, call))
    missing = [order for order in orders if order.folder.name not in kept]
    digests: dict[str, str] = {}

    def check_files(outcome: Outcome) -> None:
        digests.update({it: digest_of(orders[0].project / it) for it in outcome.read_files.keys() - digests.keys()})
        if not outcome.error and (changes := changes_to(outcome.read_files, digests)):
            raise refusal_to_mix(folder, ", ".join(changes))

    for outcome in filter(None, outcomes.values()):
        check_files(outcome)
    # Seed by seed, so that a sweep that is under way has something to say of every setting.
    missing.sort(key=lambda order: order.seed)
    files = {name: path.read_bytes() for name, path in grid.paths.items()} if executor else {}
    make_folder(folder / "runs")
    with ExitStack() as stack:
        advance = stack.enter_context(_progress_bar(record.scenario, len(kept), len(outcomes)))
        pool = executor or stack.enter_context(ThreadPoolExecutor(workers or _cores(), "sweep"))
        stack.callback(end_workers, call)
        futures: dict[Future[bytes | None], Path] = {}
        stack.callback(lambda: [future.cancel() for future in futures])
        for order in missing:
            futures[pool.submit(fulfil, order, files)] = order.folder
        from . import plot  # noqa: F401  (now, while the other cores are busy, and not at the end)

        for future in as_completed(futures):
            run = futures.pop(future)
            try:
                if packed := future.result():
                    unpack(packed, run)
            except Changed as error:
                raise refusal_to_mix(folder, str(error)) from None
            except (UsageError, OSError):
                raise
            except Exception as error:  # such as a machine that was lost
                make_folder(run)
                Outcome(error=printable(f"the executor could not run it: {error!r}")).write(run / OUTCOME)
            outcomes[run.name] = outcome = outcome_in(run) or Outcome(error="it left no outcome")
            try:
                check_files(outcome)
            except UsageError:
                (run / OUTCOME).unlink()
                raise
            advance()


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def _progress_bar(name: str, done: int, total: int) -> Iterator[Callable[[], None]]:
    console = Console(stderr=True)
    columns = *Progress.get_default_columns()[1:], MofNCompleteColumn()
    is_seen = console.is_terminal or console.is_jupyter
    with Progress(*columns, console=console, disable=not is_seen, refresh_per_second=4) as bar:
        task = bar.add_task(name, total=total, completed=done)
        yield lambda: bar.advance(task)


def _report(grid: Grid, record: SweepRecord, folder: Path, finished: list[tuple[Place, Outcome]]) -> Sweep:
    from .plot import draw
    from .summary import curve_charts, result_rows, shared_calendar, summary_rows

    results = result_rows(record, finished)
    summary = summary_rows(record, results)
    for name, rows in (("results.csv", results), ("summary.csv", summary)):
        with _replacing(folder / name) as file:
            write_rows(file, rows)
    with _replacing(folder / METRICS) as file:
        parts = [folder / "runs" / place.name / METRICS for place, outcome in finished if not outcome.error]
        _join(file, parts, [*map(cell, finished[0][0].columns()), "at"])
    title = f"{record.scenario}: means over {len(record.seeds):,} seeds, with 95% intervals"
    draw(folder / "plot.png", title, list(record.cells[0]), summary, curve_charts(finished), shared_calendar(finished))
    values = {(key, label(value)): value for chosen in grid.cells for key, value in chosen.items()}
    for row in results + summary:  # the caller gets its own values back
        row.update({key: values[key, row[key]] for key in grid.cells[0]})
    return Sweep(results, summary, folder)


@contextmanager
def _replacing(path: Path) -> Iterator[TextIO]:
    draft = path.with_suffix(".new")
    with draft.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        yield file
    draft.replace(path)


def _join(file: TextIO, parts: list[Path], columns: list[str]) -> None:
    """One table of all the parts, whose tags may differ."""
    headings = []
    for part in parts:
        with part.open(encoding="utf-8", newline="") as source:
            headings.append(next(csv.reader(source)))
    columns = list(dict.fromkeys(name for heading in headings or [columns] for name in heading))
    writer = csv.DictWriter(file, columns)
    writer.writeheader()
    for part, heading in zip(parts, headings, strict=True):
        with part.open(encoding="utf-8", newline="") as source:
            rows = csv.DictReader(source)
            if rows.fieldnames == columns == heading:
                shutil.copyfileobj(source, file, 2**20)
            else:
                writer.writerows(rows)
