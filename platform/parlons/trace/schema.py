"""The trace file's tables, and its version."""

import sqlite3
from pathlib import Path

from parlons.errors import UsageError
from parlons.libraries import require_sqlite

VERSION = 2
FILE_NAME = "trace.sqlite"
COLUMNS = ("id", "at", "performative", "sender", "receiver", "protocol", "conversation_id", "in_reply_to")
"""A message's other fields stay together as JSON, in `rest`."""

# Every index is paid for on each message, so there are few: the other filters scan.
TABLES = """
CREATE TABLE run (key TEXT PRIMARY KEY, value TEXT NOT NULL) STRICT, WITHOUT ROWID;
INSERT INTO run VALUES ('id', json_quote(hex(randomblob(8))));
CREATE TABLE messages (
    n INTEGER PRIMARY KEY, sender TEXT NOT NULL, receiver TEXT NOT NULL, performative TEXT NOT NULL, protocol TEXT,
    episode TEXT, at REAL NOT NULL, conversation_id TEXT NOT NULL, in_reply_to TEXT, id TEXT NOT NULL,
    rest TEXT NOT NULL
) STRICT;
CREATE INDEX messages_by_conversation ON messages (conversation_id);
CREATE TABLE events (
    n INTEGER PRIMARY KEY, id TEXT, at REAL NOT NULL, kind TEXT NOT NULL, agent TEXT NOT NULL,
    message_id TEXT, conversation_id TEXT, messages_before INTEGER NOT NULL, detail TEXT NOT NULL
) STRICT;
CREATE INDEX events_by_kind ON events (kind);
CREATE INDEX events_by_conversation ON events (conversation_id) WHERE conversation_id IS NOT NULL;
CREATE TABLE metrics (
    n INTEGER PRIMARY KEY, id TEXT, at REAL NOT NULL, agent TEXT NOT NULL, metric TEXT NOT NULL, value REAL,
    tags TEXT NOT NULL
) STRICT;
CREATE TABLE statuses (agent TEXT PRIMARY KEY, at REAL NOT NULL, detail TEXT NOT NULL) STRICT;
"""
ON_A_REAL_CLOCK = """
CREATE INDEX messages_by_time ON messages (at);
CREATE UNIQUE INDEX events_once ON events (id);
CREATE UNIQUE INDEX metrics_once ON metrics (id, metric);
"""
"""On the virtual clock, each record comes once and in the order of time, so these are left out."""
SINCE_VERSION_1 = f"""
ALTER TABLE messages ADD COLUMN work TEXT;
CREATE TABLE pairs (
    sender TEXT, receiver TEXT, messages INTEGER, answers INTEGER, waited_us REAL, slowest_us REAL,
    PRIMARY KEY (sender, receiver)
) STRICT, WITHOUT ROWID;
CREATE TABLE negatives (
    performative TEXT, sender TEXT, reason TEXT, count INTEGER, n INTEGER, at REAL, conversation_id TEXT,
    PRIMARY KEY (performative, reason, sender)
) STRICT, WITHOUT ROWID;
CREATE TABLE history (n INTEGER PRIMARY KEY, at REAL NOT NULL, variable TEXT NOT NULL, changes TEXT NOT NULL) STRICT;
CREATE INDEX history_by_variable ON history (variable, at);
CREATE TABLE settings (agent TEXT PRIMARY KEY, detail TEXT NOT NULL) STRICT, WITHOUT ROWID;
CREATE TABLE loads (agent TEXT PRIMARY KEY, mailbox INTEGER, outbox_age REAL, turn REAL) STRICT, WITHOUT ROWID;
CREATE TABLE unmet (n INTEGER PRIMARY KEY, message_ids TEXT NOT NULL, detail TEXT NOT NULL) STRICT;
PRAGMA user_version = {VERSION};
"""
STREAMS = "CREATE TABLE IF NOT EXISTS streams (author TEXT, stream TEXT, taken, PRIMARY KEY (author, stream))"
"""Only a recorder's trace has it."""


def version_of(database: sqlite3.Connection, path: Path) -> int:
    require_sqlite()
    try:
        found: int = database.execute("PRAGMA user_version").fetchone()[0]
    except sqlite3.DatabaseError as error:
        database.close()
        raise UsageError(f"cannot read {path} as a trace: {error}") from None
    if not 1 <= found <= VERSION:
        database.close()
        raise UsageError(f"{path} is a trace of version {found}, and this Parlons reads versions 1 to {VERSION}")
    return found
