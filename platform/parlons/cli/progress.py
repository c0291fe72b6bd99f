"""Progress bars for a run, read from its trace while it is written."""

import sqlite3
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from typing import IO, cast

from rich.console import Console
from rich.file_proxy import FileProxy
from rich.progress import BarColumn, Progress, SpinnerColumn, TaskID, TextColumn, TimeElapsedColumn

from parlons.errors import UsageError
from parlons.output import printable
from parlons.trace.reader import Trace

_MOST_BARS = 8


class _AboveBars(FileProxy):
    """Whole lines go above the bars. An unfinished one, such as a debugger's prompt, ends them: they would erase it."""

    def __init__(self, bars: Progress, stream: IO[str], end_bars: Callable[[], None]) -> None:
        super().__init__(bars.console, stream)
        self._bars = bars
        self._end_bars = end_bars
        self._unfinished = ""

    def write(self, text: str) -> int:
        if not self._bars.live.is_started:
            return self.rich_proxied_file.write(text)
        lines, newline, self._unfinished = (self._unfinished + text).rpartition("\n")
        super().write(lines + newline)
        return len(text)

    def flush(self) -> None:
        prompt, self._unfinished = self._unfinished, ""
        if prompt:
            self._end_bars()
            self.rich_proxied_file.write(prompt)
        self.rich_proxied_file.flush()


@contextmanager
def progress_bars(folder: Path) -> Iterator[None]:
    """One bar for each agent that reports progress. stderr must be a terminal."""
    name, note = (TextColumn(text, markup=False) for text in ("{task.description}", "{task.fields[note]}"))
    columns = SpinnerColumn(), name, BarColumn(), TimeElapsedColumn(), note
    bars = Progress(*columns, console=Console(stderr=True), redirect_stdout=False, redirect_stderr=False)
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

    with ExitStack() as showing:
        showing.enter_context(bars)
        for stream, redirect in ((sys.stdout, redirect_stdout), (sys.stderr, redirect_stderr)):
            if stream.isatty():
                above = _AboveBars(bars, stream, showing.close)
                showing.callback(above.flush)
                showing.enter_context(redirect(cast(IO[str], above)))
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
