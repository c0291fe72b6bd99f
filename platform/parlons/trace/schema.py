"""The trace file's tables, and its version."""

import sqlite3
from pathlib import Path

from parlons.errors import UsageError

VERSION = 1
FILE_NAME = "trace.sqlite"
COLUMNS = ("id", "at", "performative", "sender", "receiver", "protocol", "conversation_id", "in_reply_to")
"""A message's other fields stay together as JSON, in `rest`."""
NEGATIVE = "performative IN ('impossible', 'refuse', 'unknown', 'not-understood', 'failure')"

# Every index is paid for on each message, so there are few: the other filters scan.
TABLES = f"""
PRAGMA page_size = 8192;
BEGIN;
CREATE TABLE run (key TEXT PRIMARY KEY, value TEXT NOT NULL) STRICT;
INSERT INTO run VALUES ('id', json_quote(hex(randomblob(8))));
CREATE TABLE messages (
    n INTEGER PRIMARY KEY, sender TEXT NOT NULL, receiver TEXT NOT NULL, performative TEXT NOT NULL, protocol TEXT,
    episode TEXT, at REAL NOT NULL CHECK (abs(at) < 1e15), conversation_id TEXT NOT NULL, in_reply_to TEXT,
    id TEXT NOT NULL, rest TEXT NOT NULL, UNIQUE (at, id, sender)
) STRICT;
CREATE INDEX messages_by_conversation ON messages (conversation_id);
CREATE TABLE events (
    n INTEGER PRIMARY KEY, id TEXT UNIQUE, at REAL NOT NULL CHECK (abs(at) < 1e15), kind TEXT NOT NULL,
    agent TEXT NOT NULL, message_id TEXT, conversation_id TEXT, messages_before INTEGER NOT NULL, detail TEXT NOT NULL
) STRICT;
CREATE INDEX events_by_kind ON events (kind);
CREATE INDEX events_by_conversation ON events (conversation_id) WHERE conversation_id IS NOT NULL;
CREATE TABLE metrics (
    n INTEGER PRIMARY KEY, id TEXT, at REAL NOT NULL CHECK (abs(at) < 1e15), agent TEXT NOT NULL,
    metric TEXT NOT NULL, value REAL, tags TEXT NOT NULL, UNIQUE (id, metric)
) STRICT;
CREATE TABLE statuses (
    agent TEXT PRIMARY KEY, at REAL NOT NULL CHECK (abs(at) < 1e15), detail TEXT NOT NULL
) STRICT;
PRAGMA user_version = {VERSION};
COMMIT;
"""


def check_version(database: sqlite3.Connection, path: Path) -> None:
    try:
        found = database.execute("PRAGMA user_version").fetchone()[0]
    except sqlite3.DatabaseError as error:
        database.close()
        raise UsageError(f"cannot read {path} as a trace: {error}") from None
    if found != VERSION:
        database.close()
        raise UsageError(f"{path} is a trace of version {found}, and this Parlons reads version {VERSION}")
