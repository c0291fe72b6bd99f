"""Appends records to a trace file. A record that is written twice is kept once."""

import json
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from parlons.errors import UsageError
from parlons_protocols import VISITOR_PREFIX
from parlons_protocols.encoding import encode

from .folders import make_folder, shortened
from .limit import make_room, size_limit
from .lock import WritersLock
from .schema import COLUMNS, FILE_NAME, TABLES, check_version

# SQLite takes the whole array apart itself, without the GIL, so a simulation goes on meanwhile.
_ADD_MESSAGES = f"""
INSERT INTO messages ({", ".join(COLUMNS)}, episode, rest)
SELECT {", ".join(f"json_extract(value, '$.{column}')" for column in COLUMNS)},
       json_extract(value, '$.tags.episode'),
       json_remove(value, {", ".join(f"'$.{column}'" for column in COLUMNS)})
FROM json_each(CAST(:messages AS TEXT))
WHERE :author IS NULL OR :author = json_extract(value, :as)
ON CONFLICT DO NOTHING
"""
_ADD_EVENT = """
INSERT INTO events VALUES (NULL, ?, ?, ?, ?, ?, ?, (SELECT coalesce(max(n), 0) FROM messages), ?)
ON CONFLICT DO NOTHING
"""
_ADD_METRIC = "INSERT INTO metrics VALUES (NULL, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING"
_SET_STATUS = """
INSERT INTO statuses VALUES (:agent, :at, :detail)
ON CONFLICT (agent) DO UPDATE SET at = :at, detail = :detail WHERE at <= :at
"""
_EARLIEST = "SELECT min(at) FROM (SELECT min(at) AS at FROM messages UNION ALL SELECT min(at) FROM events)"
_COUNT_DROPPED = """
INSERT INTO run VALUES ('events_dropped', :more) ON CONFLICT (key) DO UPDATE SET value = value + :more
"""
_STORAGE_ERRORS = tuple(
    f"SQLITE_{name}" for name in ("FULL", "IOERR", "BUSY", "CANTOPEN", "READONLY", "PERM", "CORRUPT", "NOTADB")
)


class CannotWrite(UsageError):
    """The fault is the folder's or the disk's, and not the records'."""


class TraceWriter:
    def __init__(self, folder: Path, run: Mapping[str, Any], durable: bool) -> None:
        """`run` says what is being run. A trace that is not `durable` may not survive a power cut."""
        self._limit, self._has_begun = size_limit(), False
        self._folder, self._failure = shortened(folder), ""
        make_folder(folder)
        with self._writing():
            self._lock = WritersLock(self._folder)
            try:
                self._open(self._folder / FILE_NAME, {**run, "limit": self._limit, "ended": False}, durable)
            except BaseException:
                self._lock.release()
                raise

    @contextmanager
    def _writing(self) -> Iterator[None]:
        """A failure is for good: it undid earlier records too, which a later commit would pass off as saved."""
        if self._failure:
            raise CannotWrite(self._failure)
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            if not (isinstance(error, OSError) or getattr(error, "sqlite_errorname", "").startswith(_STORAGE_ERRORS)):
                raise
            reason = error.strerror if isinstance(error, OSError) else error
            self._failure = f"cannot write the trace in {self._folder}: {reason}. Is it read-only, or its disk full?"
            raise CannotWrite(self._failure) from None

    def _open(self, path: Path, run: Mapping[str, Any], durable: bool) -> None:
        if not path.exists():
            _create(path, run, durable)
        self._database = sqlite3.connect(path, check_same_thread=False, timeout=60)
        check_version(self._database, path)
        self._database.executescript(f"""
            PRAGMA synchronous = {"NORMAL" if durable else "OFF"};
            PRAGMA journal_mode = WAL;
            PRAGMA journal_size_limit = {min(self._limit // 4, 2**26)};
            PRAGMA wal_autocheckpoint = {min(self._limit // 4, 2**25) // 8192};
            PRAGMA cache_size = -16000;
            PRAGMA temp_store = MEMORY;
            PRAGMA secure_delete = OFF;
        """)
        _note(self._database, run)

    def add(self, messages: bytes, events: bytes, author: str | None = None) -> None:
        """Add two JSON arrays of records, all or none. What `author` tells of other agents is ignored.

        A malformed record raises ValueError, KeyError, TypeError or sqlite3.Error.
        """
        with self._writing():
            self._add(messages, events, author)

    def _add(self, messages: bytes, events: bytes, author: str | None) -> None:
        execute = self._database.execute
        if not self._database.in_transaction:
            execute("BEGIN IMMEDIATE")
        execute("SAVEPOINT batch")
        try:
            execute(_ADD_MESSAGES, {"messages": messages, "author": author, "as": "$.sender"})
            self._add_events(from_json(events), author)
        except Exception as error:
            if self._database.in_transaction:  # a full disk has already undone it
                execute("ROLLBACK TO batch")
            if isinstance(error, OverflowError):
                raise ValueError(f"a number in the record is too large: {error}") from None
            raise
        finally:
            if self._database.in_transaction:
                execute("RELEASE batch")

    def _add_events(self, events: list[dict[str, Any]], author: str | None) -> None:
        execute = self._database.execute
        for event in events:
            kind, agent, detail = event["kind"], event["agent"], _mapping(event["detail"])
            if author not in (None, agent):
                continue
            if kind == "heard":
                execute(_ADD_MESSAGES, {"messages": encode([detail]), "author": author, "as": "$.receiver"})
            elif kind == "metrics":
                tags = _text(_mapping(detail["tags"]))
                for metric, value in _mapping(detail["values"]).items():
                    execute(_ADD_METRIC, (event["id"], event["at"], agent, metric, value, tags))
            elif kind == "status":
                if not str(agent).startswith(VISITOR_PREFIX):  # each has a new name, so their rows would pile up
                    execute(_SET_STATUS, {"agent": agent, "at": event["at"], "detail": _text(detail)})
            else:
                about = event.get("message_id"), event.get("conversation_id")
                execute(_ADD_EVENT, (event.get("id"), event["at"], kind, agent, *about, _text(detail)))

    def commit(self) -> None:
        with self._writing():
            self._commit()

    def _commit(self) -> None:
        if not self._database.in_transaction:
            return
        if not self._has_begun and (began := self._database.execute(_EARLIEST).fetchone()[0]) is not None:
            self._database.execute("INSERT OR IGNORE INTO run VALUES ('began', ?)", (repr(began),))
            self._has_begun = True
        if dropped := make_room(self._database, self._limit):
            self._database.execute(_COUNT_DROPPED, {"more": dropped})
        self._database.commit()

    def close(self) -> None:
        try:
            with self._writing():
                self._end()
        finally:
            self._database.close()
            self._lock.release()

    def _end(self) -> None:
        self._commit()
        _note(self._database, {"ended": True})
        # The main file now gets everything, so that it can be copied alone. Unless a reader has it open, the log
        # goes too, and the trace can be read from a read-only folder.
        with suppress(sqlite3.OperationalError):
            self._database.executescript("""
                PRAGMA busy_timeout = 1000; PRAGMA wal_checkpoint(TRUNCATE);
                PRAGMA busy_timeout = 0; PRAGMA journal_mode = DELETE;
            """)


def _create(path: Path, run: Mapping[str, Any], durable: bool) -> None:
    """Under another name first, so that a reader never meets a trace that does not yet say what it is."""
    draft = path.with_suffix(".new")
    draft.unlink(missing_ok=True)
    with closing(sqlite3.connect(draft)) as database:
        database.executescript(f"PRAGMA synchronous = {'FULL' if durable else 'OFF'}; {TABLES}")
        _note(database, run)
    draft.replace(path)


def _note(database: sqlite3.Connection, run: Mapping[str, Any]) -> None:
    with database:
        database.executemany("REPLACE INTO run VALUES (?, ?)", [(key, json.dumps(value)) for key, value in run.items()])


def _mapping(value: Any) -> dict[str, Any]:
    if type(value) is not dict:
        raise TypeError(f"a trace record has a {type(value).__name__} where an object belongs")
    return value


def _text(value: Any) -> str:
    return encode(value, nan_as_null=True).decode()
