"""Takes the records out of the bodies that reach a recorder: each of them once, and only if it is sound."""

import logging
import sqlite3
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from msgspec import Raw, Struct, convert, json

from parlons.ports import Event
from parlons_protocols import home
from parlons_protocols.bundles import Receipt, read_bundle, receipt_for, speakers
from parlons_protocols.encoding import decode
from parlons_protocols.envelope import Envelope, to_bytes
from parlons_protocols.numbering import Key, Numbers
from parlons_protocols.wire import TRACE_VERSION

from .schema import STREAMS

log = logging.getLogger("parlons.recorder")
MOST_STREAMS = 100_000
_MALFORMED = (ValueError, KeyError, TypeError, OverflowError, RecursionError)
_read_record = json.Decoder(Envelope | Event).decode


class _Metrics(Struct):
    values: dict[str, float | bool | None]
    tags: dict[str, Any]


class Bodies:
    def __init__(self, taken: dict[Key, int]) -> None:
        """`taken` is the last number of each author's streams, the latest last."""
        self._numbers = Numbers(self._save, MOST_STREAMS)
        self._numbers.taken = taken
        self._unsaved: dict[Key, int | None] = {}
        self._receipts: dict[str, dict[tuple[str, str, bool], Receipt]] = defaultdict(dict)

    def _save(self, key: Key, last: int | None) -> None:
        self._unsaved.pop(key, None)  # the latest goes last
        self._unsaved[key] = last

    def save_numbers(self, database: sqlite3.Connection) -> None:
        """In the transaction that holds their records."""
        unsaved, self._unsaved = self._unsaved, {}
        if unsaved:
            database.executemany("REPLACE INTO streams VALUES (?, ?, ?)", [(*key, it) for key, it in unsaved.items()])
            forgotten = [key for key, last in unsaved.items() if last is None]
            database.executemany("DELETE FROM streams WHERE author = ? AND stream = ?", forgotten)

    def take_receipts(self) -> dict[str, list[Receipt]]:
        """By the name or address under which their records came."""
        receipts, self._receipts = self._receipts, defaultdict(dict)
        return {signer: list(some.values()) for signer, some in receipts.items()}

    def take(self, signer: str, body: bytes, has_record: Callable[[Envelope], bool]) -> list[Envelope | Event]:
        try:
            if body.startswith(b"1\0"):
                return _take_old(signer, body, has_record)
            bundle = read_bundle(body, TRACE_VERSION)
            authors = speakers(bundle, signer)
            if any(part.sender not in authors for part in bundle.parts):
                raise ValueError("it is about other agents")
        except _MALFORMED as error:
            log.warning("left out a trace body from %s: %s", signer, error)
            return []
        records, start, is_text = [], 0, _is_text(body)
        for part in bundle.parts:
            repeats = self._numbers.take(part)
            if repeats is not None:
                records += _sound(bundle.messages[start + repeats : start + part.count], part.sender, is_text)
            if part.attempt:
                was_taken = repeats is not None
                self._receipts[signer][part.sender, part.stream, was_taken] = receipt_for(part, was_taken)
            start += part.count
        return records


def saved_numbers(database: sqlite3.Connection) -> dict[Key, int]:
    database.execute(STREAMS)
    rows = database.execute("SELECT author, stream, taken FROM streams ORDER BY rowid")
    return {(author, stream): taken for author, stream, taken in rows}


def _take_old(author: str, body: bytes, has_record: Callable[[Envelope], bool]) -> list[Envelope | Event]:
    """It has no numbers. Its events are told apart by the tables' unique ids."""
    items = []
    for item in _old_items(body):
        try:
            items.append(Raw(_upgraded(item)))
        except _MALFORMED as error:
            log.warning("left out a trace record from %s: %s", author, error)
    records = _sound(items, author, is_text=False)
    messages = {(it.at, it.id, it.sender): it for it in records if isinstance(it, Envelope) and not has_record(it)}
    return [*messages.values(), *(it for it in records if isinstance(it, Event))]


def _old_items(body: bytes) -> list[bytes]:
    _, messages, events = body.split(b"\0")
    return [bytes(item) for part in (messages, events) for item in json.decode(part, type=list[Raw])]


def _upgraded(item: bytes) -> bytes:
    """In version 1 an event is an object. One of the kind "heard" holds a message whose sender does not trace."""
    fields = json.decode(item, type=dict[str, Raw])
    if fields.get("kind") == Raw(b'"heard"'):
        fields = json.decode(fields["detail"], type=dict[str, Raw])
    return to_bytes([fields.get(name) for name in Event._fields] if "kind" in fields else {"content": None} | fields)


def _is_text(body: bytes) -> bool:
    """msgspec does not check the text of what it leaves raw."""
    with suppress(UnicodeDecodeError):
        return body.isascii() or bool(body.decode())
    return False


def _sound(items: list[Raw], author: str, is_text: bool) -> list[Envelope | Event]:
    records = []
    for item in items:
        try:
            if not is_text:
                str(item, "utf-8")
            record = _read_record(item)
            if not abs(record.at) < 1e15:
                raise ValueError(f"{record.at} is not a time")
            if isinstance(record, Event):
                _check_event(record, author)
            elif record.sender != author and author not in (home(record.sender), home(record.receiver)):
                raise ValueError("it is about other agents")
            records.append(record)
        except _MALFORMED as error:
            log.warning("left out a trace record from %s: %s", author, error)
    return records


def _check_event(event: Event, author: str) -> None:
    convert(decode(event.detail), _Metrics if event.kind == "metrics" else dict)
    changes = json.decode(event.detail, type=dict[str, dict[str, Raw]]) if event.kind == "history" else {}
    if home(event.agent) != author or any(list(by_agent) != [event.agent] for by_agent in changes.values()):
        raise ValueError("it is about other agents")
