"""Keeps the secrets that this process knows out of what it shows: logs, errors, results and the trace."""

import json
import logging
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import unquote, urlsplit

from msgspec import Raw
from pydantic_core import Url

from parlons_protocols.encoding import decode, encode

MASK = "***"
SHORTEST = 4
"""Masking a value such as 1 would garble every result, and hide nothing."""
LONG_PIECE = 16
"""So much of a secret is no coincidence. A shorter piece is masked only beside a cut."""
_BLOCK = LONG_PIECE // 2
_CUT = re.compile(r"(?<=\S)\.\.\.(?=\S)")
"""What stands for the middle of a shortened repr."""
Span = tuple[int, int]


class _Finder:
    """Finds some texts whole, and others in pieces."""

    def __init__(self) -> None:
        self.whole: set[str] = set()
        self.in_pieces: set[str] = set()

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


_in_text, _in_json = _Finder(), _Finder()


def hide(secret: str) -> None:
    if secret in _in_text.whole:
        return
    spellings = _url_spellings(secret)
    _add(secret, in_pieces=not spellings)
    # A URL's scheme and host turn up in ordinary text, so pieces of those are left alone.
    for spelling in spellings:
        url = urlsplit(spelling)
        _add(spelling, in_pieces=False)
        for password in (url.password, unquote(url.password)) if url.password else ():
            _add(password)
        for part in (url.username or "", url.path, url.query, url.fragment):
            _add(part, whole=False)


def _url_spellings(secret: str) -> list[str]:
    """As given and as validation rewrites it, which a process that only hears of it cannot otherwise know."""
    spellings = []
    with suppress(ValueError):
        if (url := urlsplit(secret)).scheme and url.netloc:
            spellings.append(secret)
            spellings.append(str(Url(secret)))
    return spellings


def _add(secret: str, whole: bool = True, in_pieces: bool = True) -> None:
    for spelling in (secret, repr(secret)[1:-1]) if len(secret.strip()) >= SHORTEST else ():
        for finder, text in ((_in_text, spelling), (_in_json, json.dumps(spelling, ensure_ascii=False)[1:-1])):
            # New sets, since another thread may be searching.
            if whole:
                finder.whole = finder.whole | {text}
            if in_pieces:
                finder.in_pieces = finder.in_pieces | {text}


def mask(value: Any) -> Any:
    """Text or JSON data, without the secrets."""
    if not _in_text.whole:
        return value
    if isinstance(value, str):
        return _mask_text(value)
    if type(value) in (int, float):
        return MASK if {str(value), str(value).removesuffix(".0")} & _in_text.whole else value
    if isinstance(value, dict):
        return {mask(key): mask(item) for key, item in value.items()}
    return [mask(item) for item in value] if isinstance(value, list) else value


def _mask_text(text: str) -> str:
    parts: list[str] = []
    done = 0
    for start, end in sorted(_in_text.spans(text)):
        if start >= done:
            parts += text[done:start], MASK
        done = max(done, end)
    return "".join([*parts, text[done:]])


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


def knows_secrets() -> bool:
    return bool(_in_json.whole)
