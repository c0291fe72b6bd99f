"""What Parlons needs of the libraries that come with Python, and that pip therefore cannot check."""

import sqlite3
from contextlib import closing

from .errors import UsageError

_OLDEST_SQLITE = (3, 37)
"""The first with STRICT tables."""
_WAY_OUT = "Use a Python with a newer one, such as those of python.org, uv or conda-forge"


def require_sqlite() -> None:
    """Raise UsageError unless this Python's SQLite can keep traces and state files."""
    found = f"this Python has SQLite {sqlite3.sqlite_version}"
    if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
        raise UsageError(f"{found}, and Parlons needs {'.'.join(map(str, _OLDEST_SQLITE))} or later. {_WAY_OUT}")
    try:
        with closing(sqlite3.connect(":memory:")) as database:
            database.execute("SELECT json('1')")
    except sqlite3.OperationalError:
        raise UsageError(f"{found}, built without the JSON functions that Parlons needs. {_WAY_OUT}") from None
