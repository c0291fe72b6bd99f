"""Turns records into rows, and inserts many with each statement. This is a hot path: see benchmarks/trace_scale.py."""

import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain
from json import dumps
from typing import Any

from msgspec import Raw, Struct, json

from parlons.ports import Event
from parlons_protocols import VISITOR_PREFIX
from parlons_protocols.encoding import decode, encode
from parlons_protocols.envelope import NO_TAGS, Envelope, to_bytes

_NULL = float("nan")
"""SQLite stores it as NULL, and sqlite3 binds it several times quicker than None."""
_MOST_ROWS = 2048
_by_variable = json.Decoder(dict[str, Raw]).decode
_INSERTS = {
    "messages": ("(NULL, ?, ?, ?, ?, json_extract(?, '$.episode'), ?, ?, ?, ?, ?, ?)", ""),
    "events": ("(NULL, ?, ?, ?, ?, ?, ?, ?, ?)", ""),
    "metrics": ("(NULL, ?, ?, ?, ?, ?, ?)", ""),
    "statuses": ("(?, ?, ?)", """ON CONFLICT DO UPDATE SET at = excluded.at, detail = excluded.detail
        WHERE at <= excluded.at"""),
    "history": ("(NULL, ?, ?, ?)", ""),
    "settings": ("(?, ?)", "ON CONFLICT DO UPDATE SET detail = excluded.detail"),
    "unmet": ("(NULL, ?, ?)", ""),
    "pairs": ("(?, ?, ?, ?, ?, ?)", """ON CONFLICT DO UPDATE SET messages = messages + excluded.messages,
        answers = answers + excluded.answers, waited_us = waited_us + excluded.waited_us,
        slowest_us = max(slowest_us, excluded.slowest_us)"""),
    "negatives": ("(?, ?, ?, ?, ?, ?, ?)", """ON CONFLICT DO UPDATE SET count = count + excluded.count,
        n = excluded.n, at = excluded.at, conversation_id = excluded.conversation_id"""),
}  # fmt: skip
"""For each table, a row and what to do if it has one with that key. By default, the first stays."""


class _Rest(Struct, omit_defaults=True, gc=False):
    content: Raw
    reply_by: float | None = None
    reply_with: str | None = None
    reply_to: str | None = None
    language: str | None = None
    encoding: str | None = None
    ontology: str | None = None
    topic: str | None = None
    caused_by: str | None = None
    tags: Raw = NO_TAGS


class Rows:
    def __init__(self) -> None:
        self._values: defaultdict[str, list[Any]] = defaultdict(list)
        self._refused: defaultdict[str, list[str | None]] = defaultdict(list)
        """Many questions are refused for the same values, so these share a row."""

    def add(self, table: str, rows: Iterable[Sequence[Any]]) -> None:
        self._values[table] += chain.from_iterable(rows)

    def add_messages(self, messages: Sequence[Envelope]) -> None:
        values = self._values["messages"]
        for it in messages:
            rest = _Rest(
                it.content, it.reply_by, it.reply_with, it.reply_to, it.language, it.encoding, it.ontology, it.topic,
                it.caused_by, it.tags or NO_TAGS,
            )  # fmt: skip
            values += (
                it.sender, it.receiver, it.performative, _NULL if it.protocol is None else it.protocol,
                str(it.tags, "utf-8") if it.tags else _NULL, it.at, it.conversation_id,
                _NULL if it.in_reply_to is None else it.in_reply_to, it.id, to_bytes(rest).decode(), it.work or _NULL,
            )  # fmt: skip

    def add_event(self, event: Event, messages_before: int) -> None:
        if event.kind == "metrics":
            detail = decode(event.detail)
            tags = encode(detail["tags"]).decode()
            for metric, value in detail["values"].items():
                number = _NULL if value is None else float(value)
                self._values["metrics"] += event.id, event.at, event.agent, metric, number, tags
        elif event.kind == "history":
            for variable, changes in _by_variable(event.detail).items():
                self._values["history"] += event.at, variable, str(changes, "utf-8")
        elif event.kind == "unmet":
            self._refused[str(event.detail, "utf-8")].append(event.message_id)
        elif event.kind == "settings":
            self._values["settings"] += event.agent, str(event.detail, "utf-8")
        elif event.kind != "status":
            about = event.message_id or _NULL, event.conversation_id or _NULL
            text = str(event.detail, "utf-8")
            self._values["events"] += event.id, event.at, event.kind, event.agent, *about, messages_before, text
        elif not event.agent.startswith(VISITOR_PREFIX):  # each has a new name, so their rows would pile up
            self._values["statuses"] += event.agent, event.at, str(event.detail, "utf-8")

    def insert(self, database: sqlite3.Connection) -> None:
        """SQLite runs a statement without the GIL. Their sizes are powers of two, so that few need compiling."""
        self.add("unmet", ((dumps(ids, separators=(",", ":")), detail) for detail, ids in self._refused.items()))
        self._refused.clear()
        for table, values in self._values.items():
            row, on_conflict = _INSERTS[table]
            width = row.count("?")
            done = 0
            while left := (len(values) - done) // width:
                size = min(_MOST_ROWS, 2 ** (left.bit_length() - 1))
                statement = f"INSERT OR IGNORE INTO {table} VALUES {', '.join([row] * size)} {on_conflict}"
                some = values[done : done + size * width]
                try:
                    database.execute(statement, some)
                except UnicodeEncodeError:  # half of a surrogate pair, in a name that someone wrote to
                    database.execute(statement, [*map(_escaped, some)])
                done += size * width
        self._values.clear()


def _escaped(value: object) -> object:
    return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value
