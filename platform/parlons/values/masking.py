"""Keeps the secrets that this process knows out of what it shows.

Logs, errors and the trace's messages are there to be read, so their text is searched. A result is data: it loses only
what came from a secret, which is the setting's own object, or text that no one computes by chance.
A number is never masked for being equal to a secret.
"""

import dataclasses
import json
import logging
import operator
import re
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from enum import Enum
from typing import Any
from urllib.parse import unquote, urlsplit

from msgspec import Raw
from pydantic import BaseModel
from pydantic_core import Url

from parlons.ports import Event
from parlons_protocols.encoding import decode, encode, in_order

MASK = "***"
SHORTEST = 4
"""Masking a value such as 1 would garble every result, and hide nothing."""
LONG_PIECE = 16
"""So much of a secret is no coincidence. A shorter piece is masked only beside a cut."""
_BLOCK = LONG_PIECE // 2
_CUT = re.compile(r"(?<=\S)\.\.\.(?=\S)")
"""What stands for the middle of a shortened repr."""
_LETTERS_AND_DIGITS = re.compile(r"(?=.*\d)(?=.*[^\W\d_]).{6}")
Span = tuple[int, int]


class _Finder:
    """Finds some texts whole, and others in pieces."""

    def __init__(self) -> None:
        self.whole: set[str] = set()
        self.in_pieces: set[str] = set()

    def add(self, secret: str, whole: bool, in_pieces: bool) -> None:
        # New sets, since another thread may be searching.
        if whole:
            self.whole = self.whole | {secret}
        if in_pieces:
            self.in_pieces = self.in_pieces | {secret}

    def masked(self, text: str) -> str:
        parts: list[str] = []
        done = 0
        for start, end in sorted(self.spans(text)):
            if start >= done:
                parts += text[done:start], MASK
            done = max(done, end)
        return "".join([*parts, text[done:]])

    def spans(self, text: str) -> Iterator[Span]:
        for secret in self.whole:
            at = text.find(secret)
            while at >= 0:
                yield at, at + len(secret)
                at = text.find(secret, at + len(secret))
        cuts = [cut.span() for cut in _CUT.finditer(text)] if "..." in text else ()
        for secret in self.in_pieces:
            yield from _long_pieces(secret, text)
            for before, after in cuts:
                if head := _overlap(text[max(0, before - LONG_PIECE) : before], secret):
                    yield before - head, before
                if tail := _overlap(secret, text[after : after + LONG_PIECE]):
                    yield after, after + tail


def _long_pieces(secret: str, text: str) -> Iterator[Span]:
    """Each holds one of the secret's blocks whole, so a few plain searches find them all."""
    for offset in range(0, len(secret) - _BLOCK + 1, _BLOCK) if min(len(secret), len(text)) >= LONG_PIECE else ():
        block, end = secret[offset : offset + _BLOCK], 0
        while (start := text.find(block, end)) >= 0:
            shift, end, following = start - offset, start + _BLOCK, start + 1
            while start > max(0, shift) and text[start - 1] == secret[start - 1 - shift]:
                start -= 1
            while end < min(len(text), shift + len(secret)) and text[end] == secret[end - shift]:
                end += 1
            if end - start >= LONG_PIECE:
                yield start, end
            else:
                end = following


def _overlap(left: str, right: str) -> int:
    """How many characters end `left` and begin `right`, if that is enough to mask."""
    sizes = range(min(len(left), len(right)), SHORTEST - 1, -1)
    return next((size for size in sizes if left.endswith(right[:size])), 0)


_in_text, _in_json, _in_results = _Finder(), _Finder(), _Finder()
_settings: dict[int, object] = {}
"""The objects that were made of secrets, by their ids."""


def hide(secret: str, is_password: bool = False) -> None:
    """From now on. A password is also masked in results if it is an ordinary word."""
    if secret in (_in_results if is_password else _in_text).whole:
        return
    spellings = _url_spellings(secret)
    _add(secret, is_password, in_pieces=not spellings)
    # A URL's scheme and host turn up in ordinary text, so pieces of those are left alone.
    for spelling in spellings:
        url = urlsplit(spelling)
        _add(spelling, is_password, in_pieces=False)
        for password in (url.password, unquote(url.password)) if url.password else ():
            _add(password, is_password=True)
        for part in (url.username or "", url.path, url.query, url.fragment):
            _add(part, is_password=False, whole=False)


def hide_setting(value: object, is_password: bool = False) -> None:
    """Hide a value that came from the environment: its text, and the very object wherever a result holds it."""
    text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    hide(text, is_password)
    # Python shares small numbers, short texts and the members of enums, so these have no origin.
    if len(text.strip()) >= SHORTEST and not isinstance(value, Enum):
        _settings[id(value)] = value


def _url_spellings(secret: str) -> list[str]:
    """As given and as validation rewrites it, which a process that only hears of it cannot otherwise know."""
    spellings = []
    with suppress(ValueError):
        if (url := urlsplit(secret)).scheme and url.netloc:
            spellings.append(secret)
            spellings.append(str(Url(secret)))
    return spellings


def _add(secret: str, is_password: bool, whole: bool = True, in_pieces: bool = True) -> None:
    is_no_accident = is_password or len(secret) >= LONG_PIECE or _LETTERS_AND_DIGITS.match(secret)
    for spelling in (secret, repr(secret)[1:-1]) if len(secret.strip()) >= SHORTEST else ():
        _in_text.add(spelling, whole, in_pieces)
        _in_json.add(json.dumps(spelling, ensure_ascii=False)[1:-1], whole, in_pieces)
        if is_no_accident:
            _in_results.add(spelling, whole, in_pieces)


def mask(value: Any, finder: _Finder = _in_text) -> Any:
    """Text or JSON data, without the secrets."""
    if not (finder.whole or finder.in_pieces):
        return value
    if isinstance(value, str):
        return finder.masked(value)
    if isinstance(value, dict):
        return {mask(key, finder): mask(item, finder) for key, item in value.items()}
    return [mask(item, finder) for item in value] if isinstance(value, list) else value


def mask_result(result: Any) -> Any:
    """What `run` returned, without the secrets' own objects. Once it is JSON, they cannot be told from their equals."""
    return _without_settings(result) if _settings else result


def _without_settings(value: Any) -> Any:
    """The same object if it holds none."""
    if id(value) in _settings:
        return MASK
    if isinstance(value, BaseModel):
        dumped = value.model_dump(by_alias=True, warnings=False)
        return value if (without := _without_settings(dumped)) is dumped else without
    if dataclasses.is_dataclass(value):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    elif isinstance(value, dict):
        fields = value
    elif isinstance(value, list | tuple | deque | set | frozenset):
        items = in_order(value) if isinstance(value, set | frozenset) else value
        masked = [_without_settings(item) for item in items]
        return value if all(map(operator.is_, masked, items)) else masked
    else:
        return value
    pairs = list(fields.items())
    masked = _without_settings(pairs)
    return value if masked is pairs else dict(masked)


def mask_record(record: logging.LogRecord) -> bool:
    """A filter for a logger."""
    if _in_text.whole:
        record.msg, record.args = mask(record.getMessage()), None
        if record.exc_info:
            record.exc_text, record.exc_info = mask(logging.Formatter().formatException(record.exc_info)), None
    return True


def mask_json(data: Raw) -> Raw:
    if not any(_in_json.spans(str(data, "utf-8"))):
        return data
    return Raw(encode(mask(decode(data))))


def mask_event(event: Event) -> Event:
    """The names of its fields are the platform's own, and stay."""
    if not any(_in_json.spans(str(event.detail, "utf-8"))):
        return event
    finder = _in_results if event.kind == "result" else _in_text
    return event._replace(detail=Raw(encode({name: mask(it, finder) for name, it in decode(event.detail).items()})))


def knows_secrets() -> bool:
    return bool(_in_json.whole)
