"""Takes the records out of the bodies that reach a recorder: each of them once, and only if it is sound."""

import logging
import sqlite3
from collections.abc import Iterable, Iterator
from typing import Annotated, Any, Literal

from msgspec import Meta, Raw, Struct, json

from parlons.ports import Event
from parlons_protocols.encoding import decode
from parlons_protocols.envelope import Envelope, from_bytes, to_bytes
from parlons_protocols.numbering import Stream

log = logging.getLogger("parlons.recorder")
MOST_STREAMS = 100_000
_MALFORMED = (ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError)
_Number = Annotated[int, Meta(ge=0, le=2**62)]


class _Body(Struct):
    version: Literal[2]
    stream: Annotated[str, Meta(max_length=64)]
    first: _Number
    settled: _Number
    messages: list[Raw]


class Bodies:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        saved = database.execute("SELECT author, stream, taken FROM streams ORDER BY rowid")
        self._streams = {(author, name): Stream(taken) for author, name, taken in saved}
        """The one that was heard longest ago comes first."""

    def take(self, author: str, body: bytes) -> tuple[list[Envelope], list[Event]]:
        try:
            items = list(_of_version_1(body)) if body.startswith(b"1\0") else self._new_items(author, body)
        except _MALFORMED as error:
            log.warning("left out a trace body from %s: %s", author, error)
            return [], []
        records = list(_sound(author, items))
        messages = [record for record in records if isinstance(record, Envelope)]
        if body.startswith(b"1\0"):  # these have no numbers. Their events are told apart by the tables' unique ids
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


def _of_version_1(body: bytes) -> Iterator[bytes]:
    """Its events are objects. One of the kind "heard" holds a message from an agent that does not trace."""
    _, messages, events = body.split(b"\0")
    yield from map(bytes, json.decode(messages, type=list[Raw]))
    for item in json.decode(events, type=list[Raw]):
        fields = json.decode(item, type=dict[str, Raw]) if bytes(item).startswith(b"{") else {}
        is_heard = fields.get("kind") == Raw(b'"heard"')
        yield to_bytes(fields.get("detail") if is_heard else [fields.get(name) for name in Event._fields])


def _sound(author: str, items: Iterable[bytes]) -> Iterator[Envelope | Event]:
    for item in items:
        try:
            record = _checked(item)
            if author not in ((record.agent,) if isinstance(record, Event) else (record.sender, record.receiver)):
                raise ValueError("it is about other agents")
        except _MALFORMED as error:
            log.warning("left out a trace record from %s: %s", author, error)
        else:
            yield record


def _checked(item: bytes) -> Envelope | Event:
    item.decode()  # msgspec does not check the text of what it leaves raw
    record: Envelope | Event = from_bytes(item) if item.startswith(b"{") else json.decode(item, type=Event)
    if not abs(record.at) < 1e15:
        raise ValueError(f"{record.at} is not a time")
    if isinstance(record, Event):
        detail = _object(decode(record.detail))
        if record.kind == "metrics":
            _object(detail["tags"])
            for value in _object(detail["values"]).values():
                float(0 if value is None else value)
    return record


def _object(value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise TypeError(f"it has a {type(value).__name__} where an object belongs")
    return value
