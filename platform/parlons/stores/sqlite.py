"""An agent's state file: what it has saved, and what it has sent that the broker has not yet confirmed."""

import secrets
import sqlite3
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from parlons.declare.variables import Changes
from parlons.errors import AgentFailed, UsageError
from parlons_protocols.wire import NUMBERS_PER_START

VERSION = 1
Row = tuple[int, str, int, int, bytes]
"""A parcel of the outbox: its id, its receiver, its first number, how many messages, and their bytes."""

_NUMBERS_BEGAN = 1_767_225_600
"""The start of 2026. Seconds since then, times NUMBERS_PER_START, fit 63 bits until 2094."""
_TABLES = f"""
BEGIN;
CREATE TABLE saved (key TEXT PRIMARY KEY, value);
CREATE TABLE outbox (id INTEGER PRIMARY KEY, receiver TEXT, first INTEGER, count INTEGER, data BLOB);
CREATE TABLE identity (system TEXT, stream TEXT, start INTEGER, booted REAL, closed REAL);
PRAGMA user_version = {VERSION};
COMMIT;
"""


class StateFile:
    """Holds the file's lock until `close`. With no path, nothing is kept."""

    def __init__(self, path: Path | None, name: str, system: str) -> None:
        self._path = path
        try:
            if path:
                path.parent.mkdir(parents=True, exist_ok=True)
            changed = path.stat().st_ctime if path and path.exists() else 0
            self._database = sqlite3.connect(path or ":memory:", timeout=1, check_same_thread=False)
            self._open(system, changed)
        except (sqlite3.Error, OSError) as error:
            if "locked" in str(error):
                raise UsageError(f"the name {name} is in use: another process holds {path}") from None
            raise UsageError(f"cannot open the state file {path}: {error}. Name a folder with --state") from None

    def _open(self, system: str, changed: float) -> None:
        execute = self._database.execute
        execute("PRAGMA locking_mode = EXCLUSIVE")
        execute("PRAGMA page_size = 1024")  # a commit writes whole pages, and most change a few hundred bytes
        execute("PRAGMA synchronous = NORMAL")
        execute("PRAGMA journal_mode = WAL")
        execute("PRAGMA secure_delete = OFF")
        execute("PRAGMA wal_autocheckpoint = 10000")
        if not execute("SELECT count(*) FROM sqlite_master").fetchone()[0]:
            self._database.executescript(_TABLES)
        if (found := execute("PRAGMA user_version").fetchone()[0]) != VERSION:
            raise UsageError(f"{self._path} is a state file of version {found}, and this Parlons reads {VERSION}")
        self._begin_a_start(system, changed)

    def _begin_a_start(self, system: str, changed: float) -> None:
        execute, booted = self._database.execute, time.time() - time.monotonic()
        identity = execute("SELECT * FROM identity").fetchone() or (system, secrets.token_hex(6), 0, booted, None)
        owner, stream, last_start, last_booted, closed = identity
        if owner != system:
            raise UsageError(f"{self._path} belongs to the system {owner}, not {system}. Use another --state")
        self.stream: str = stream
        machine_restarted, was_copied = abs(booted - last_booted) > 30, bool(closed and changed > closed + 1)
        self.has_lived = bool(execute("SELECT 1 FROM saved WHERE key = 'life'").fetchall())
        """Whether the agent has run before. A start that reached no broker does not count."""
        self.may_be_behind = machine_restarted or was_copied or not self.has_lived
        """Whether messages may have been handled that it does not know of: it is new, a backup, or lost power."""
        # Each start must number above all earlier ones, also those that a backup does not know of: the clock sees to
        # that. The clock itself may have been set back, and then the wide step clears years of sending.
        step = 1024 if machine_restarted or was_copied else 1
        start = max(int(time.time()) - _NUMBERS_BEGAN, last_start) + step
        self.first_number = start * NUMBERS_PER_START + 1
        # This commit reaches the disk at once, so that a power cut cannot undo it.
        execute(f"PRAGMA synchronous = {'FULL' if last_start else 'NORMAL'}")
        with self._database:
            execute("DELETE FROM identity")
            execute("INSERT INTO identity VALUES (?, ?, ?, ?, NULL)", (system, self.stream, start, booted))
        execute("PRAGMA synchronous = NORMAL")

    def load(self) -> dict[str, Any]:
        return dict(self._database.execute("SELECT key, value FROM saved"))

    def outbox(self) -> list[Row]:
        return self._database.execute("SELECT * FROM outbox ORDER BY id").fetchall()

    def commit(self, changes: Changes, added: list[Row], done: Iterable[int]) -> None:
        """Raises AgentFailed if the disk is full, or fails."""
        try:
            self._commit(changes, added, done)
        except sqlite3.OperationalError as error:
            raise AgentFailed(f"cannot write the state file {self._path}: {error}") from None

    def _commit(self, changes: Changes, added: list[Row], done: Iterable[int]) -> None:
        database = self._database
        with database:
            if changes:
                upsert = "INSERT INTO saved VALUES (?, ?) ON CONFLICT (key) DO UPDATE SET value = excluded.value"
                database.executemany(upsert, [change for change in changes.items() if change[1] is not None])
                if None in changes.values():
                    deleted = [(key,) for key, value in changes.items() if value is None]
                    database.executemany("DELETE FROM saved WHERE key = ?", deleted)
            if added:
                database.executemany("INSERT INTO outbox VALUES (?, ?, ?, ?, ?)", added)
            if done:
                database.executemany("DELETE FROM outbox WHERE id = ?", [(parcel,) for parcel in done])

    def close(self) -> None:
        with suppress(sqlite3.Error), self._database:
            self._database.execute("UPDATE identity SET closed = ?", (time.time(),))
        self._database.close()
