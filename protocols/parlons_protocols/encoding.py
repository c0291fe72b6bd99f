"""Values as strict JSON, and the limits on what a message carries."""

import re
from collections.abc import Callable, Coroutine
from contextlib import suppress
from inspect import iscoroutine
from typing import Any

from msgspec import Raw, json
from pydantic_core import PydanticSerializationError, SchemaSerializer, core_schema, from_json, to_json

MAX_MESSAGE_BYTES = 4 * 2**20
MAX_NESTING = 64

_STRING_OR_CONSTANT = re.compile(rb'"[^"\\]*(?:\\.[^"\\]*)*"|Infinity|NaN')
_CAPITAL_N, _CAPITAL_I = b"NI"
_ANYTHING = SchemaSerializer(core_schema.any_schema())

decode: Callable[[bytes | Raw], Any] = json.Decoder(float_hook=float).decode
"""The value of JSON that `encode` wrote. The hook reads 1e999."""


class WireError(ValueError):
    """A value cannot travel: it is not JSON, or it is past a limit."""


def encode(value: Any, nan_as_null: bool = False) -> bytes:
    """Strict JSON for `value`, with an infinity as 1e999. Raises WireError."""
    try:
        data = to_json(value, fallback=_plain)
    except (PydanticSerializationError, ValueError, TypeError) as error:
        raise WireError(str(error).rpartition("WireError: ")[2]) from None
    if b"null" in data:
        data = _with_hidden_numbers(value) or data
    # Looking for one byte is twenty times quicker than for a word.
    if (_CAPITAL_N in data and b"NaN" in data) or (_CAPITAL_I in data and b"Infinity" in data):
        data = _STRING_OR_CONSTANT.sub(lambda match: _finite(match[0], nan_as_null), data)
    return data


def encode_field(value: Any, limit: int = MAX_MESSAGE_BYTES, what: str = "the content") -> Raw:
    """A message's content or tags. Raises WireError, also past the limits."""
    data = encode(value)
    if (size := len(data)) >= 2 * MAX_NESTING:
        if size > limit:
            raise WireError(f"{what} has {size:,} bytes, and the limit is {limit:,}")
        openers = size - len(data.replace(b"[", b"").replace(b"{", b""))  # three times quicker than `count`
        if openers >= MAX_NESTING and _is_too_deep(data):
            raise WireError(f"the message is nested more than {MAX_NESTING} levels deep")
    return Raw(data)


def forgotten_await(call: Coroutine[Any, Any, Any]) -> str:
    call.close()  # or Python would complain of it again, at some unrelated moment
    return f"it holds a call that was not awaited: write `await` before {getattr(call, '__name__', '')}(...)"


def from_array(value: Any) -> Any:
    """One of numpy's arrays or numbers as plain Python. Raises WireError where that would lose a meaning."""
    if hasattr(value, "to_dict"):
        raise WireError(f"a {type(value).__name__} would lose its labels: write .to_dict(), or .tolist()")
    if getattr(getattr(value, "dtype", None), "kind", "") in ("M", "m"):
        raise WireError(f"a {value.dtype} would lose its unit: use Python's datetime or timedelta, or .astype(str)")
    return value.tolist()


def _is_too_deep(data: bytes) -> bool:
    try:
        level = [[from_json(data)]]  # the message itself is the first level
    except ValueError:
        return True
    for _ in range(MAX_NESTING):
        children = (parent.values() if isinstance(parent, dict) else parent for parent in level)
        level = [child for group in children for child in group if type(child) in (dict, list)]
        if not level:
            return False
    return True


def _with_hidden_numbers(value: Any) -> bytes | None:
    """A model writes an infinity or NaN as null. If `value` holds either, this is its JSON with them."""
    with suppress(PydanticSerializationError, TypeError):  # such as a set of models, which only JSON can hold
        data = to_json(_ANYTHING.to_python(value, by_alias=True, warnings=False), fallback=_plain)
        has_either = b"NaN" in data or b"Infinity" in data
        if has_either and any(token in (b"NaN", b"Infinity") for token in _STRING_OR_CONSTANT.findall(data)):
            return data
    return None


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return from_array(value)
    if iscoroutine(value):
        raise WireError(forgotten_await(value))
    raise WireError(
        f"a {type(value).__name__} is not JSON: use numbers, text, lists, dicts, dataclasses or pydantic models"
    )


def _finite(token: bytes, nan_as_null: bool) -> bytes:
    if token == b"NaN" and not nan_as_null:
        raise WireError("NaN is not JSON: use None for a missing number")
    return {b"NaN": b"null", b"Infinity": b"1e999"}.get(token, token)
