"""Where runs are kept."""

import itertools
import os
import time
from contextlib import suppress
from pathlib import Path

from parlons.errors import UsageError

from .schema import FILE_NAME

LOCAL_BROKER = "broker.url"
"""While `parlons run --broker local` lasts, this file in its folder tells the console where that broker is."""
RECORD = "run.json"
"""It says what made the run."""
SWEEP = "sweep.json"
"""A folder with this file is a sweep's, and holds its runs in `runs`."""


def runs_folder() -> Path:
    return Path(os.environ.get("PARLONS_RUNS") or "runs")


def shortened(path: Path) -> Path:
    """For people to read: relative, if it is inside the current folder."""
    with suppress(ValueError, OSError):
        return path.relative_to(Path.cwd())
    return path


def make_folder(folder: Path) -> None:
    """It and its missing parents are for their owner alone."""
    try:
        for missing in reversed([folder, *itertools.takewhile(lambda it: not it.exists(), folder.parents)]):
            missing.mkdir(0o700, exist_ok=True)
    except OSError as error:
        reason = "a file has that name" if isinstance(error, FileExistsError) else error.strerror
        raise UsageError(f"cannot make the folder {shortened(folder)}: {reason}. Name another with --out") from None


def new_run(scenario: str, home: Path) -> Path:
    """Make a folder, and return its path from `home`."""
    stem = f"{time.strftime('%Y%m%d-%H%M%S')}-{scenario}"
    make_folder(home / runs_folder())
    for attempt in itertools.count(1):
        folder = runs_folder() / (stem if attempt == 1 else f"{stem}-{attempt}")
        try:
            (home / folder).mkdir(0o700)
        except FileExistsError:
            continue
        return folder
    raise AssertionError


def last_written(folder: Path) -> float:
    """While a run lasts, its latest records are in SQLite's log."""
    with suppress(FileNotFoundError):
        if (log := (folder / f"{FILE_NAME}-wal").stat()).st_size:
            return log.st_mtime
    return (folder / FILE_NAME).stat().st_mtime


def find_run_or_sweep(run: str | None) -> Path:
    """As `find_run`, but it may be a sweep's folder."""
    if run is None:
        written = {file.parent: last_written(file.parent) for file in runs_folder().glob(f"*/{FILE_NAME}")}
        written |= {file.parent: file.stat().st_mtime for file in runs_folder().glob(f"*/{SWEEP}")}
        return max(written, key=written.__getitem__) if written else find_run(None)
    return next((it for it in (Path(run), runs_folder() / run) if (it / SWEEP).is_file()), None) or find_run(run)


def find_run(run: str | None) -> Path:
    """The folder of a run given by its path or its name, or else of the latest run."""
    if run is None:
        traces = list(runs_folder().glob(f"*/{FILE_NAME}"))
        if not traces:
            raise UsageError(f"there is no run in {runs_folder()}/ yet. Start one with `parlons run SCENARIO`")
        return max(traces, key=lambda trace: last_written(trace.parent)).parent
    for folder in (Path(run), runs_folder() / run):
        if (folder / FILE_NAME).is_file():
            return folder
    if Path(run).name == FILE_NAME and Path(run).is_file():
        return Path(run).parent
    if (Path(run) / SWEEP).is_file():
        raise UsageError(f"{run} is a sweep. Name one of its runs, which are in {Path(run) / 'runs'}")
    raise UsageError(f"{run} is not a run: it holds no {FILE_NAME}")
