"""The trace file's tables, and its version."""

import sqlite3
from pathlib import Path

from parlons.errors import UsageError

VERSION = 1
FILE_NAME = "trace.sqlite"
COLUMNS = ("id", "at", "performative", "sender", "receiver", "protocol", "conversation_id")
"""A message's other fields stay together as JSON, in `rest`."""

TABLES = f"""
BEGIN;
CREATE TABLE run (key TEXT PRIMARY KEY, value TEXT);
CREATE TABLE messages (
    n INTEGER PRIMARY KEY, id TEXT, at REAL, performative TEXT, sender TEXT, receiver TEXT, protocol TEXT,
    conversation_id TEXT, rest TEXT, UNIQUE (id, sender, at)
);
CREATE INDEX messages_by_time ON messages (at);
CREATE INDEX messages_by_conversation ON messages (conversation_id);
CREATE TABLE events (
    n INTEGER PRIMARY KEY, id TEXT UNIQUE, at REAL, kind TEXT, agent TEXT, message_id TEXT, conversation_id TEXT,
    detail TEXT
);
CREATE INDEX events_by_kind ON events (kind);
CREATE TABLE metrics (
    n INTEGER PRIMARY KEY, id TEXT, at REAL, agent TEXT, metric TEXT, value REAL, tags TEXT, UNIQUE (id, metric)
);
CREATE TABLE statuses (agent TEXT PRIMARY KEY, at REAL, detail TEXT);
PRAGMA user_version = {VERSION};
COMMIT;
"""


def check_version(database: sqlite3.Connection, path: Path) -> None:
    try:
        found = database.execute("PRAGMA user_version").fetchone()[0]
    except sqlite3.DatabaseError as error:
        raise UsageError(f"{path} is not a trace: {error}") from None
    if found != VERSION:
        raise UsageError(f"{path} is a trace of version {found}, and this Parlons reads version {VERSION}")
