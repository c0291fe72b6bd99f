"""Keeps a trace within its size, by dropping its oldest messages, events and history. Results and metrics stay."""

import os
import sqlite3

from pydantic import ByteSize, TypeAdapter, ValidationError

from parlons.errors import UsageError
from parlons_protocols import VISITOR_PREFIX

SETTING = "PARLONS_TRACE_LIMIT"
DEFAULT_BYTES, LEAST_BYTES = 2 * 10**9, 10**6
_ALWAYS_KEPT, _MOST_AT_ONCE = 20, 20_000
_BESIDE_EVENTS = ("history", "unmet")
_BYTES_USED = """
SELECT (page_count - freelist_count) * page_size FROM pragma_page_count, pragma_freelist_count, pragma_page_size
"""
_EXTENT = """
SELECT coalesce((SELECT min(n) FROM messages), 1), coalesce((SELECT max(n) FROM messages), 0), count(*) FROM events
"""
_COUNT_DROPPED = "INSERT INTO run VALUES ('events_dropped', :more) ON CONFLICT DO UPDATE SET value = value + :more"
# Of what describes a lasting agent or a protocol, the latest stays. So does the last event: its `n` is never reused.
_OLDEST_EVENTS = f"""
SELECT n, messages_before FROM events
WHERE kind != 'result' AND n < (SELECT max(n) FROM events) AND n NOT IN (
    SELECT max(n) FROM events
    WHERE kind IN ('start', 'stop', 'crash', 'power-cut', 'failed', 'gone', 'back', 'description', 'protocol',
        'neighbours', 'calendar')
    AND agent NOT GLOB '{VISITOR_PREFIX}*'
    GROUP BY kind, agent, json_extract(detail, '$.name', '$.names')
)
ORDER BY n LIMIT ?
"""


def size_limit() -> int:
    text = os.environ.get(SETTING)
    if not text:
        return DEFAULT_BYTES
    try:
        limit = int(TypeAdapter(ByteSize).validate_python(text))
    except ValidationError:
        limit = 0
    if limit < LEAST_BYTES or "," in text:
        raise UsageError(f"{SETTING} is a size of at least 1MB, such as 500MB or 10GB, not {text!r}")
    return limit


def make_room(database: sqlite3.Connection, limit: int) -> None:
    """The file does not shrink: new records take the freed pages."""
    while database.execute(_BYTES_USED).fetchone()[0] > limit:
        first, last, events = database.execute(_EXTENT).fetchone()
        messages = last - first + 1
        share = min(_MOST_AT_ONCE, (messages + events) // 50 + 1)
        # The oldest of both kinds go together, so that a message that stays keeps its events.
        oldest = database.execute(_OLDEST_EVENTS, (share,)).fetchall()
        doomed = [(n,) for rank, (n, before) in enumerate(oldest) if rank + before - first + 1 < share]
        cut = min(share - len(doomed), max(0, messages - _ALWAYS_KEPT))
        thinned = sum(_drop_oldest(database, table, share / (messages + events + 50)) for table in _BESIDE_EVENTS)
        if not cut:
            doomed = [(n,) for n, _ in oldest]
            if not doomed and not thinned:
                break
        database.executemany("DELETE FROM events WHERE n = ?", doomed)
        database.execute("DELETE FROM messages WHERE n < ?", (first + cut,))
        database.execute(_COUNT_DROPPED, {"more": len(doomed)})


def _drop_oldest(database: sqlite3.Connection, table: str, share: float) -> int:
    first, last = f"(SELECT min(n) FROM {table})", f"(SELECT max(n) FROM {table})"
    dropping = f"DELETE FROM {table} WHERE n < {last} AND n <= {first} + ({last} - {first}) * ?"
    dropped = database.execute(dropping, (share,)).rowcount
    if dropped:
        database.execute("REPLACE INTO run VALUES (?, 'true')", (f"{table}_dropped",))
    return dropped
