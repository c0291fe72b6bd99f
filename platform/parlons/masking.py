"""Keeps the secrets that this process knows out of what it shows: logs, errors, results and the trace."""

import json
import logging
from typing import Any

from parlons_protocols.wire import encode

MASK = "***"
SHORTEST = 4
"""Masking a value such as 1 would garble every result, and hide nothing."""
_USER_FIELDS = ("content", "tags", "detail")
_secrets: list[str] = []


def hide(secret: str) -> None:
    for spelling in (secret, repr(secret)[1:-1]):
        if len(spelling.strip()) >= SHORTEST and spelling not in _secrets:
            _secrets.append(spelling)
    _secrets.sort(key=len, reverse=True)


def mask(value: Any) -> Any:
    """Text or JSON data, without the secrets."""
    if not _secrets:
        return value
    if isinstance(value, str):
        for secret in _secrets:
            value = value.replace(secret, MASK)
    elif type(value) in (int, float):
        return MASK if str(value).removesuffix(".0") in _secrets else value
    elif isinstance(value, dict):
        return {mask(key): mask(item) for key, item in value.items()}
    elif isinstance(value, list):
        return [mask(item) for item in value]
    return value


def mask_record(record: logging.LogRecord) -> bool:
    """A filter for a logger."""
    if _secrets:
        record.msg, record.args = mask(record.getMessage()), None
        if record.exc_info:
            record.exc_text, record.exc_info = mask(logging.Formatter().formatException(record.exc_info)), None
    return True


def join_masked(records: list[bytes]) -> bytes:
    """A JSON array of trace records. Only users' fields are masked, so that a short secret cannot garble a name."""
    array = b"[" + b",".join(records) + b"]"
    if not any(encode(secret)[1:-1] in array for secret in _secrets):
        return array
    parsed = json.loads(array)
    return encode([{k: mask(v) if k in _USER_FIELDS else v for k, v in record.items()} for record in parsed])
