"""Takes the records out of the bodies that reach a recorder: each of them once, and only if it is sound."""

import logging
import sqlite3
from typing import Annotated, Any, Literal

from msgspec import Meta, Raw, Struct, convert, json

from parlons.ports import Event
from parlons_protocols.encoding import decode
from parlons_protocols.envelope import Envelope, from_bytes, to_bytes
from parlons_protocols.numbering import Stream

from .schema import STREAMS

log = logging.getLogger("parlons.recorder")
MOST_STREAMS = 100_000
_MALFORMED = (ValueError, KeyError, TypeError, OverflowError, RecursionError)
_Number = Annotated[int, Meta(ge=0, le=2**62)]


class _Body(Struct):
    version: Literal[2]
    stream: Annotated[str, Meta(max_length=64)]
    first: _Number
    settled: _Number
    messages: list[Raw]


class _Metrics(Struct):
    values: dict[str, float | bool | None]
    tags: dict[str, Any]


class Bodies:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        database.execute(STREAMS)
        saved = database.execute("SELECT author, stream, taken FROM streams ORDER BY rowid")
        self._streams = {(author, name): Stream(taken) for author, name, taken in saved}
        """The one that was heard longest ago comes first."""

    def take(self, author: str, body: bytes) -> tuple[list[Envelope], list[Event]]:
        is_old = body.startswith(b"1\0")
        records: list[Envelope | Event] = []
        try:
            items = _old_items(body) if is_old else self._new_items(author, body)
        except _MALFORMED as error:
            log.warning("left out a trace body from %s: %s", author, error)
            return [], []
        for item in items:
            try:
                records.append(_checked(_upgraded(item) if is_old else item, author))
            except _MALFORMED as error:
                log.warning("left out a trace record from %s: %s", author, error)
        messages = [record for record in records if isinstance(record, Envelope)]
        if is_old:  # it has no numbers. Its events are told apart by the tables' unique ids
            by_key = {(message.at, message.id, message.sender): message for message in messages}
            query = "SELECT 1 FROM messages WHERE at = ? AND id = ? AND sender = ?"
            messages = [message for key, message in by_key.items() if not self._database.execute(query, key).fetchone()]
        return messages, [record for record in records if isinstance(record, Event)]

    def _new_items(self, author: str, data: bytes) -> list[bytes]:
        body = json.decode(data, type=_Body)
        key = author, body.stream
        stream = self._streams.pop(key, Stream())
        self._streams[key] = stream
        fates = stream.take(body.first, len(body.messages), body.settled)
        self._database.execute("REPLACE INTO streams VALUES (?, ?, ?)", (*key, stream.to_save()))
        if len(self._streams) > MOST_STREAMS:
            oldest = next(iter(self._streams))
            del self._streams[oldest]
            self._database.execute("DELETE FROM streams WHERE author = ? AND stream = ?", oldest)
        return [bytes(item) for item, fate in zip(body.messages, fates or (), strict=False) if fate != "repeat"]


def _old_items(body: bytes) -> list[bytes]:
    _, messages, events = body.split(b"\0")
    return [bytes(item) for part in (messages, events) for item in json.decode(part, type=list[Raw])]


def _upgraded(item: bytes) -> bytes:
    """In version 1 an event is an object. One of the kind "heard" holds a message whose sender does not trace."""
    fields = json.decode(item, type=dict[str, Raw])
    if fields.get("kind") == Raw(b'"heard"'):
        fields = json.decode(fields["detail"], type=dict[str, Raw])
    return to_bytes([fields.get(name) for name in Event._fields] if "kind" in fields else {"content": None} | fields)


def _checked(item: bytes, author: str) -> Envelope | Event:
    item.decode()  # msgspec does not check the text of what it leaves raw
    record: Envelope | Event = from_bytes(item) if item.startswith(b"{") else json.decode(item, type=Event)
    if not abs(record.at) < 1e15:
        raise ValueError(f"{record.at} is not a time")
    if author not in ((record.agent,) if isinstance(record, Event) else (record.sender, record.receiver)):
        raise ValueError("it is about other agents")
    if isinstance(record, Event):
        convert(decode(record.detail), _Metrics if record.kind == "metrics" else dict)
        changes = json.decode(record.detail, type=dict[str, dict[str, Raw]]) if record.kind == "history" else {}
        if any(list(by_agent) != [author] for by_agent in changes.values()):
            raise ValueError("it is about other agents")
    return record
