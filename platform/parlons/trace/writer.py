"""Appends records to a trace file."""

import json
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from parlons.errors import UsageError
from parlons.libraries import require_sqlite
from parlons.ports import Event
from parlons_protocols import DIRECTORY
from parlons_protocols.bundles import Receipt
from parlons_protocols.envelope import Envelope

from .bodies import Bodies, saved_numbers
from .counts import Counts
from .folders import make_folder, shortened
from .limit import make_room, size_limit
from .lock import WritersLock
from .reader import Trace
from .rows import Rows
from .schema import FILE_NAME, ON_A_REAL_CLOCK, SINCE_VERSION_1, TABLES, version_of
from .tally import Tally

_EARLIEST = "SELECT min(at) FROM (SELECT min(at) AS at FROM messages UNION ALL SELECT min(at) FROM events)"
_STORAGE_ERRORS = tuple(
    f"SQLITE_{name}" for name in ("FULL", "IOERR", "BUSY", "CANTOPEN", "READONLY", "PERM", "CORRUPT", "NOTADB")
)

_AHEAD = 3600
"""A record that is this many seconds ahead of the calendar goes by the time of day."""
_THE_DIRECTORYS = {
    "events": "agent = :who AND n > :after",
    "statuses": "agent = :who",
    "history": "json_type(changes, '$.' || :who) IS NOT NULL",
}


class CannotWrite(UsageError):
    """The fault is the folder's or the disk's, and not the records'."""


class TraceWriter:
    def __init__(self, folder: Path, run: Mapping[str, Any], durable: bool, light: bool = False) -> None:
        """`run` says what is being run. A trace that is not `durable` may not survive a power cut.

        A `light` one counts messages and keeps none. A trace that exists already stays light or full.
        """
        self._limit, self._has_begun = size_limit(), False
        self._folder, self._failure = shortened(folder), ""
        self._rows = Rows()
        self._messages: list[Envelope] = []
        self._bodies: Bodies | None = None
        path = self._folder / FILE_NAME
        run = {**run, "limit": self._limit, "ended": False}
        require_sqlite()
        make_folder(folder)
        with self._writing(), ExitStack() as held:
            held.callback(WritersLock(self._folder).release)
            if not path.exists():
                _create(path, {**run, "trace": "light" if light else "full"}, durable)
            self._database = held.enter_context(closing(sqlite3.connect(path, check_same_thread=False, timeout=60)))
            self._prepare(version_of(self._database, path), durable)
            _note(self._database, run)
            self._held = held.pop_all()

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

    def _prepare(self, version: int, durable: bool) -> None:
        page_size = self._database.execute("PRAGMA page_size").fetchone()[0]
        self._database.executescript(f"""
            PRAGMA synchronous = {"FULL" if durable else "OFF"};
            PRAGMA journal_mode = WAL;
            PRAGMA journal_size_limit = {min(self._limit // 4, 2**26)};
            PRAGMA wal_autocheckpoint = {min(self._limit // 4, 2**25) // page_size};
            PRAGMA cache_size = -16000;
            PRAGMA temp_store = MEMORY;
            PRAGMA secure_delete = OFF;
        """)
        with Trace(self._folder) as trace:
            self._light = trace.light
            self._tally = Tally(trace.total())
            self._undated_after: int | None = trace.last("events")
            if version == 1:  # one transaction, so that a crash leaves the file as it was
                self._database.executescript(f"BEGIN IMMEDIATE; {SINCE_VERSION_1}")
                Counts(self._database).read(trace)
                self._database.commit()
        for performative, reason in self._database.execute("SELECT DISTINCT performative, reason FROM negatives"):
            self._tally.reasons[performative].add(reason)

    def add(self, messages: Sequence[Envelope], events: Sequence[Event]) -> None:
        """Gather what one commit made true. It must come only once. The events take their place after the messages."""
        before = self._tally.counted + len(self._messages)
        self._messages += messages
        for event in events:
            if self._light and event.kind == "unmet":  # it is shown only beside its message
                continue
            self._rows.add_event(event, before + len(messages))
            if event.kind == "error":
                self._tally.note_error(event.agent, event.conversation_id, before)

    def add_body(self, signer: str, body: bytes, now: float | None = None) -> None:
        """Add the records that are new, sound and about those for whom `signer` speaks. Raises only CannotWrite.

        `now` is the time on the system's calendar, if it has one. Visitors go by the time of day, and are given that.
        """
        with self._writing():
            self._bodies = self._bodies or Bodies(saved_numbers(self._database))
            records = self._bodies.take(signer, body, self._has_record)
            if now is not None:
                self._date_the_directorys_start(now)
                records = [_dated(it, now) if it.at > now + _AHEAD else it for it in records]
            self.add([it for it in records if type(it) is Envelope], [it for it in records if type(it) is Event])

    def _date_the_directorys_start(self, now: float) -> None:
        """It came before the first agent told of the calendar."""
        if self._undated_after is not None:
            self._insert()
            values = {"now": now, "ahead": now + _AHEAD, "after": self._undated_after, "who": DIRECTORY}
            for table, which in _THE_DIRECTORYS.items():
                self._database.execute(f"UPDATE {table} SET at = :now WHERE at > :ahead AND {which}", values)
            self._undated_after = None

    def replace_loads(self, loads: Mapping[str, Mapping[str, float]]) -> None:
        """Those of the agents that are not idle. It commits."""
        with self._writing():
            self._database.execute("DELETE FROM loads")
            rows = [{"agent": agent, **load} for agent, load in loads.items()]
            self._database.executemany("INSERT INTO loads VALUES (:agent, :mailbox, :outbox_age, :turn)", rows)
        self.commit()

    def _has_record(self, message: Envelope) -> bool:
        self._insert()
        query = "SELECT 1 FROM messages WHERE at = ? AND id = ? AND sender = ?"
        return bool(self._database.execute(query, (message.at, message.id, message.sender)).fetchone())

    def take_receipts(self) -> dict[str, list[Receipt]]:
        """After a commit: those that are due, by the name or address under which their records came."""
        return self._bodies.take_receipts() if self._bodies else {}

    def _insert(self) -> None:
        messages, self._messages = self._messages, []
        self._tally.count(messages)
        if not self._light:
            self._tally.time(messages)
            self._rows.add_messages(messages)
        self._tally.move_to(self._rows)
        self._rows.insert(self._database)

    def commit(self) -> None:
        with self._writing():
            self._insert()
            if self._bodies:
                self._bodies.save_numbers(self._database)
            if not self._database.in_transaction:
                return
            if not self._has_begun and (began := self._database.execute(_EARLIEST).fetchone()[0]) is not None:
                self._database.execute("INSERT OR IGNORE INTO run VALUES ('began', ?)", (repr(began),))
                self._has_begun = True
            make_room(self._database, self._limit)
            self._database.commit()

    def close(self) -> None:
        with self._held, self._writing():
            self.commit()
            _note(self._database, {"ended": True})
            # The main file now gets everything, so that it can be copied alone. Unless a reader has it open, the log
            # goes too, and the trace can be read from a read-only folder.
            with suppress(sqlite3.OperationalError):
                self._database.executescript("""
                    PRAGMA busy_timeout = 1000; PRAGMA wal_checkpoint(TRUNCATE);
                    PRAGMA busy_timeout = 0; PRAGMA journal_mode = DELETE;
                """)


def _dated(record: Envelope | Event, at: float) -> Envelope | Event:
    return record._replace(at=at) if isinstance(record, Event) else record.__replace__(at=at)


def _create(path: Path, run: Mapping[str, Any], durable: bool) -> None:
    """Under another name first, so that a reader never meets a trace that does not yet say what it is."""
    draft = path.with_suffix(".new")
    draft.unlink(missing_ok=True)
    draft.touch(0o600)  # SQLite gives its log the same mode
    with closing(sqlite3.connect(draft)) as database:
        database.executescript(f"""
            PRAGMA synchronous = {"FULL" if durable else "OFF"};
            BEGIN; {TABLES} {SINCE_VERSION_1} {"" if run.get("clock") == "virtual" else ON_A_REAL_CLOCK}
        """)
        _note(database, run)
    draft.replace(path)


def _note(database: sqlite3.Connection, run: Mapping[str, Any]) -> None:
    with database:
        database.executemany("REPLACE INTO run VALUES (?, ?)", [(key, json.dumps(value)) for key, value in run.items()])
