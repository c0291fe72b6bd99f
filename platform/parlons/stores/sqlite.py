"""A host's state file: NAME.sqlite for one agent, and group-DIGEST.sqlite for several.

An agent's state is in one file of the folder. A host that starts first moves its agents' rows into its own.
"""

import hashlib
import json
import sqlite3
from collections.abc import Collection, Mapping
from contextlib import AbstractContextManager, ExitStack, closing
from pathlib import Path

from filelock import FileLock, Timeout

from parlons.errors import AgentFailed, UsageError
from parlons.ports import Changes, Saved

from .migrations import TABLES, VERSION, from_version_1

_SAVE = "INSERT INTO saved VALUES (?, ?, ?) ON CONFLICT (agent, key) DO UPDATE SET value = excluded.value"
_OF_THESE = "agent IN (SELECT value FROM json_each(?))"


class SqliteStore:
    """Holds its file until `close`. Raises UsageError. Unless it is `durable`, it never waits for the disk."""

    def __init__(self, folder: Path, names: Collection[str], system: str, durable: bool) -> None:
        self._system = system
        self._durable = durable
        self._is_syncing = True
        first, *others = sorted(names)
        digest = hashlib.sha256(" ".join([first, *others]).encode()).hexdigest()[:16]
        self._path = folder / f"{f'group-{digest}' if others else first}.sqlite"
        try:
            folder.mkdir(0o700, parents=True, exist_ok=True)
            with FileLock(folder / "folder.lock", mode=0o600), ExitStack() as held:
                held.enter_context(_claim(self._path, first))
                self._database = held.enter_context(closing(self._open(self._path)))
                self._gather(folder, names)
                self._database.executescript("PRAGMA journal_mode = WAL; PRAGMA wal_autocheckpoint = 4000")
                self._held = held.pop_all()
        except (sqlite3.Error, OSError) as error:
            if "locked" in str(error):
                raise _in_use(first, self._path) from None
            raise UsageError(f"cannot open the state file {self._path}: {error}. Name a folder with --state") from None

    def _open(self, path: Path) -> sqlite3.Connection:
        path.touch(0o600)
        with ExitStack() as until_it_is_ready:
            database = until_it_is_ready.enter_context(closing(sqlite3.connect(path, timeout=1)))
            database.executescript(
                f"PRAGMA synchronous = {'FULL' if self._durable else 'OFF'}; PRAGMA secure_delete = 0"
            )
            version = database.execute("PRAGMA user_version").fetchone()[0]
            with database:
                database.execute("BEGIN")
                if not database.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]:
                    for statement in TABLES:
                        database.execute(statement)
                    database.execute("INSERT INTO identity VALUES (?)", (self._system,))
                elif version == 1:
                    from_version_1(database, path.stem, self._system)
                elif version != VERSION:
                    raise UsageError(f"{path} is a state file of version {version}, and this Parlons reads {VERSION}")
                if (owner := database.execute("SELECT system FROM identity").fetchone()[0]) != self._system:
                    raise UsageError(f"{path} belongs to the system {owner}, not {self._system}. Use another --state")
            until_it_is_ready.pop_all()
        return database

    def _gather(self, folder: Path, names: Collection[str]) -> None:
        sources = {path: [name] for name in names if (path := folder / f"{name}.sqlite").exists()}
        for path in sorted(folder.glob("group-*.sqlite")):
            with closing(sqlite3.connect(path)) as database:
                sources[path] = _agents_in(database, names)
        for path, agents in sources.items():
            if agents and path != self._path:
                with _claim(path, agents[0]):
                    self._move_from(path, agents)

    def _move_from(self, path: Path, agents: list[str]) -> None:
        """SQLite commits two files as one, as long as neither has a write-ahead log."""
        database, listed = self._database, (json.dumps(agents),)
        with closing(self._open(path)) as source:
            source.execute("PRAGMA journal_mode = DELETE")
            twice = _agents_in(database, _agents_in(source, agents))
        if twice:
            raise UsageError(f"both {path} and {self._path} hold a state of {twice[0]}. Move the outdated file away")
        database.execute("PRAGMA journal_mode = DELETE")
        database.execute("ATTACH ? AS source", (str(path),))
        with database:
            database.execute(f"INSERT INTO saved SELECT * FROM source.saved WHERE {_OF_THESE} ORDER BY rowid", listed)
            database.execute(f"DELETE FROM source.saved WHERE {_OF_THESE}", listed)
        is_empty = not database.execute("SELECT 1 FROM source.saved LIMIT 1").fetchall()
        database.execute("DETACH source")
        if is_empty:
            path.unlink()

    def have_lived(self, names: Collection[str]) -> bool:
        return len(_agents_in(self._database, names)) == len(names)

    def load(self, agent: str) -> Saved:
        return dict(self._database.execute("SELECT key, value FROM saved WHERE agent = ? ORDER BY rowid", (agent,)))

    def commit(self, changes: Mapping[str, Changes], sync: bool) -> None:
        database = self._database
        rows = [(agent, key, value) for agent, new in changes.items() for key, value in new.items()]
        try:
            if self._durable and sync != self._is_syncing:
                database.execute(f"PRAGMA synchronous = {'FULL' if sync else 'NORMAL'}")
                self._is_syncing = sync
            with database:
                database.executemany(_SAVE, [row for row in rows if row[2] is not None])
                if deleted := [row[:2] for row in rows if row[2] is None]:
                    database.executemany("DELETE FROM saved WHERE agent = ? AND key = ?", deleted)
                if not rows:  # only a write syncs the earlier ones
                    database.execute(f"PRAGMA user_version = {VERSION}")
        except sqlite3.DatabaseError as error:
            raise AgentFailed(f"cannot write the state file {self._path}: {error}") from None

    def close(self) -> None:
        self._held.close()


def _agents_in(database: sqlite3.Connection, names: Collection[str]) -> list[str]:
    if not database.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]:
        return []
    query = f"SELECT agent FROM saved WHERE key = 'life' AND {_OF_THESE}"
    return [agent for (agent,) in database.execute(query, (json.dumps(list(names)),))]


def _claim(path: Path, name: str) -> AbstractContextManager[object]:
    lock = FileLock(path.with_suffix(".sqlite.lock"), mode=0o600, timeout=1)
    try:
        return lock.acquire()
    except Timeout:
        raise _in_use(name, path) from None


def _in_use(name: str, path: Path) -> UsageError:
    return UsageError(f"the name {name} is in use: another process holds {path}")
