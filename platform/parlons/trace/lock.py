"""A lock that a trace's writer holds. It goes with its process, so a reader can tell a killed run from a live one."""

import sqlite3
import time
from contextlib import closing, suppress
from pathlib import Path

from parlons.errors import UsageError

_FILE_NAME = "trace.lock"
_PATIENCE = 2.0


class WritersLock:
    """An empty database. A reader can look at SQLite's lock from a read-only folder, and cannot at filelock's."""

    def __init__(self, folder: Path) -> None:
        self._path, until = folder.absolute() / _FILE_NAME, time.monotonic() + _PATIENCE
        while True:
            # Opened anew each time: the last holder removes the file.
            self._database = sqlite3.connect(self._path, timeout=0, check_same_thread=False)
            try:
                self._database.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
                if self._path.exists():
                    return
                self._database.close()
            except sqlite3.OperationalError as error:
                self._database.close()
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                    raise
                if time.monotonic() > until:
                    raise UsageError(f"another process is writing the trace in {folder}") from None
            time.sleep(0.01)

    def release(self) -> None:
        with suppress(OSError):
            self._path.unlink()  # first, so that whoever gets this file's lock sees that it is void
        self._database.close()


def is_being_written(folder: Path) -> bool:
    address = f"{(folder / _FILE_NAME).resolve().as_uri()}?mode=ro"
    try:
        with closing(sqlite3.connect(address, uri=True, timeout=0)) as database:
            database.execute("PRAGMA schema_version")
    except sqlite3.OperationalError as error:
        return error.sqlite_errorcode == sqlite3.SQLITE_BUSY
    return False
