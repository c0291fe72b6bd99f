"""`parlons metrics`."""

import io
import sqlite3
import sys

from parlons.errors import UsageError

from .trace import RunArgument


def metrics(run: RunArgument = None) -> None:
    """Print what the agents of a run recorded, as CSV.

    The columns are at, date if there is a calendar, agent, metric, value, and one for each tag. Text that a
    spreadsheet would take for a formula gets an apostrophe before it.
    """
    from parlons.trace.folders import find_run
    from parlons.trace.reader import Trace
    from parlons.trace.sheets import write_metrics

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", newline="")
    folder = find_run(run)
    try:
        with Trace(folder) as trace:
            write_metrics(sys.stdout, trace, {})
    except sqlite3.DatabaseError as error:
        raise UsageError(f"cannot read the trace in {folder}: {error}") from None
