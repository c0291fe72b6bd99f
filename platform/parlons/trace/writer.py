"""Appends records to a trace file. A record that is written twice is kept once."""

import json
import sqlite3
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from parlons_protocols.wire import encode

from .schema import COLUMNS, FILE_NAME, TABLES, check_version

# SQLite takes the whole array apart itself, without the GIL, so a simulation goes on meanwhile.
_ADD_MESSAGES = f"""
INSERT OR IGNORE INTO messages ({", ".join(COLUMNS)}, rest)
SELECT {", ".join(f"json_extract(value, '$.{column}')" for column in COLUMNS)},
       json_remove(value, {", ".join(f"'$.{column}'" for column in COLUMNS)})
FROM json_each(CAST(:messages AS TEXT))
WHERE :author IS NULL OR :author = json_extract(value, :as)
"""


class TraceWriter:
    def __init__(self, folder: Path, run: Mapping[str, Any], durable: bool) -> None:
        """`run` says what is being run. A trace that is not `durable` may not survive a power cut."""
        folder.mkdir(parents=True, exist_ok=True)
        path = folder / FILE_NAME
        self._database = sqlite3.connect(path, check_same_thread=False, timeout=60)
        self._database.execute(f"PRAGMA synchronous = {'NORMAL' if durable else 'OFF'}")
        self._database.execute("PRAGMA journal_mode = WAL")
        if not self._database.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]:
            self._database.executescript(TABLES)
        check_version(self._database, path)
        self.note({**run, "ended": False})

    def note(self, run: Mapping[str, Any]) -> None:
        with self._database:
            rows = [(key, json.dumps(value)) for key, value in run.items()]
            self._database.executemany("REPLACE INTO run VALUES (?, ?)", rows)

    def add(self, messages: bytes, events: bytes, author: str | None = None) -> None:
        """Add two JSON arrays of records. What `author` tells of other agents is ignored."""
        self._database.execute(_ADD_MESSAGES, {"messages": messages, "author": author, "as": "$.sender"})
        for event in json.loads(events):
            if author is None or event["agent"] == author:
                self._add_event(event, author)

    def _add_event(self, event: dict[str, Any], author: str | None) -> None:
        kind, detail, execute = event["kind"], event["detail"], self._database.execute
        if kind == "heard":
            execute(_ADD_MESSAGES, {"messages": encode([detail]), "author": author, "as": "$.receiver"})
        elif kind == "metrics":
            tags = encode(detail["tags"]).decode()
            rows = [(event["id"], event["at"], event["agent"], *point, tags) for point in detail["values"].items()]
            self._database.executemany("INSERT OR IGNORE INTO metrics VALUES (NULL, ?, ?, ?, ?, ?, ?)", rows)
        elif kind == "status":
            execute(
                "INSERT INTO statuses VALUES (:agent, :at, :detail) "
                "ON CONFLICT (agent) DO UPDATE SET at = :at, detail = :detail WHERE at <= :at",
                {**event, "detail": encode(detail).decode()},
            )
        else:
            keys = ("id", "at", "kind", "agent", "message_id", "conversation_id")
            row = (*map(event.get, keys), encode(detail).decode())
            execute("INSERT OR IGNORE INTO events VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)", row)

    def commit(self) -> None:
        self._database.commit()

    def close(self) -> None:
        self.note({"ended": True})
        self._database.close()
