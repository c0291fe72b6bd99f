"""The tables of a state file, and the way to them from those of version 1."""

import sqlite3

from msgspec import Raw

from parlons.ports import ASIDE, TRACE
from parlons.values.masking import mask_json
from parlons_protocols.wire import Parcel, batches, save_parcels

VERSION = 2
TABLES = (
    "CREATE TABLE saved (agent TEXT NOT NULL, key TEXT NOT NULL, value NOT NULL, UNIQUE (agent, key))",
    "CREATE TABLE identity (system TEXT NOT NULL)",
    f"PRAGMA user_version = {VERSION}",
)


def from_version_1(database: sqlite3.Connection, agent: str, system: str) -> None:
    """That had one agent, and a table for its outbox, whose rows were also yet to be traced."""
    saved = dict(database.execute("SELECT key, value FROM saved ORDER BY rowid"))
    outbox = database.execute("SELECT receiver, first, count, data FROM outbox ORDER BY id").fetchall()
    identity = database.execute("SELECT system, stream, closed FROM identity").fetchone()
    owner, stream, closed = identity or (system, "", None)
    parcels = [Parcel(to, None if to == ASIDE else stream, *rest) for to, *rest in outbox if to != TRACE]
    for batch in batches((data for to, *_, data in outbox if to not in (TRACE, ASIDE)), 1000):
        parcels.append(Parcel(TRACE, None, 0, 1, b"1\0%b\0[]" % _masked_array(batch)))
    for batch in batches((data for to, *_, data in outbox if to == TRACE), 1000):
        parcels.append(Parcel(TRACE, None, 0, 1, b"1\0[]\0%b" % _masked_array(batch)))
    if "life" in saved:
        saved |= {f"o:{number}": save_parcels([parcel]) for number, parcel in enumerate(parcels, 1)}
        saved["memory"] = stream.encode()
        saved["f:*"] = 1  # all its mail went through the broker
        saved |= {"stopped": 1} if closed else {}
    for statement in ("DROP TABLE saved", "DROP TABLE outbox", "DROP TABLE identity", *TABLES):
        database.execute(statement)
    database.execute("INSERT INTO identity VALUES (?)", (owner,))
    database.executemany("INSERT INTO saved VALUES (?, ?, ?)", [(agent, *item) for item in saved.items()])


def _masked_array(records: list[bytes]) -> bytes:
    return bytes(mask_json(Raw(b"[%b]" % b",".join(records))))
