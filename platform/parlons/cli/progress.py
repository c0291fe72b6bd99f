"""Progress bars for a run, read from its trace while it is written."""

import sqlite3
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from parlons.errors import UsageError
from parlons.output import printable
from parlons.trace.reader import Trace

_MOST_BARS = 8


@contextmanager
def progress_bars(folder: Path) -> Iterator[None]:
    """One bar for each agent that reports progress, if stderr is a terminal."""
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, SpinnerColumn, TaskID, TextColumn, TimeElapsedColumn

    name, note = (TextColumn(text, markup=False) for text in ("{task.description}", "{task.fields[note]}"))
    columns = SpinnerColumn(), name, BarColumn(), TimeElapsedColumn(), note
    bars = Progress(*columns, console=Console(stderr=True), redirect_stdout=sys.stdout.isatty())
    whole_run, ended = bars.add_task("running", total=None, note=""), threading.Event()
    tasks: dict[str, TaskID] = {}

    def refresh() -> None:
        # The trace does not exist at first.
        with suppress(UsageError, sqlite3.Error), Trace(folder) as trace:
            bars.update(whole_run, note=f"{trace.total():,} messages")
            for agent, progress in trace.latest("progress", _MOST_BARS).items():
                if agent not in tasks:
                    tasks[agent] = bars.add_task(agent, note="")
                    bars.update(whole_run, visible=False)
                done, total = progress["done"], progress["total"]
                bars.update(tasks[agent], completed=done, total=total, note=printable(progress["note"]))

    def follow() -> None:
        while not ended.wait(0.2):
            refresh()

    with bars:
        follower = threading.Thread(target=follow, daemon=True)
        follower.start()
        try:
            yield
        finally:
            ended.set()
            follower.join()
            refresh()
            bars.update(whole_run, visible=False)
            for task in tasks.values():
                bars.stop_task(task)
            bars.columns = columns[1:]
