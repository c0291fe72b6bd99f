"""Messages as bytes: JSON within stated limits, in versioned bodies."""

import re
from collections.abc import Coroutine, Iterable
from inspect import iscoroutine
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field
from pydantic_core import PydanticSerializationError, from_json, to_json

from .contents import Description
from .message import Message

VERSION = 1
MAX_MESSAGE_BYTES = 4 * 2**20
MAX_BODY_BYTES = 5 * 2**20
MAX_NESTING = 64
MESSAGES_PER_BODY = 50
NUMBERS_PER_START = 2**32
"""Each start of a sender numbers its messages from a higher multiple of this."""

_STRING_OR_CONSTANT = re.compile(rb'"[^"\\]*(?:\\.[^"\\]*)*"|Infinity|NaN')
_CAPITAL_N, _CAPITAL_I = b"NI"
_ALL_BUT_OPENERS = bytes(set(range(256)) - set(b"[{"))
_Number = Annotated[int, Field(ge=0, lt=2**63)]


class WireError(ValueError):
    """A value cannot travel: it is not JSON, or it is past a limit."""


class Lease(BaseModel):
    """Tells the directory that the sender is alive, or that it is stopping."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    description: Description = Description.model_construct()
    leaving: bool = False
    memory: Annotated[str, Field(max_length=64)] | None = None
    """A tag that changes when the sender has forgotten its subscribers."""


class Body(BaseModel):
    """One AMQP message. A sender that numbers its messages sets `stream`, `first` and `settled`, and traces them."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    version: Literal[1]
    messages: list[Message] = []
    stream: Annotated[str, Field(max_length=64)] | None = None
    first: _Number = 0
    settled: _Number = 0
    lease: Lease | None = None


def encode(value: Any, nan_as_null: bool = False) -> bytes:
    """Strict JSON for `value`, with an infinity as 1e999. Raises WireError."""
    try:
        data = to_json(value, fallback=_plain)
    except (PydanticSerializationError, ValueError, TypeError) as error:
        raise WireError(str(error).rpartition("WireError: ")[2]) from None
    # Looking for one byte is twenty times quicker than for a word.
    if (_CAPITAL_N in data and b"NaN" in data) or (_CAPITAL_I in data and b"Infinity" in data):
        data = _STRING_OR_CONSTANT.sub(lambda match: _finite(match[0], nan_as_null), data)
    return data


def encode_message(fields: dict[str, Any]) -> bytes:
    """A message's fields as JSON. Raises WireError, also past the limits."""
    data = encode(fields)
    if len(data) > MAX_MESSAGE_BYTES:
        raise WireError(f"the message has {len(data):,} bytes, and the limit is {MAX_MESSAGE_BYTES:,}")
    if len(data.translate(None, _ALL_BUT_OPENERS)) > MAX_NESTING:
        try:
            parsed = from_json(data)
        except ValueError:
            raise _too_deep() from None
        check_nesting(parsed)
    return data


def check_nesting(message: dict[str, Any]) -> None:
    level: list[Any] = [message]
    for _ in range(MAX_NESTING):
        children = (parent.values() if type(parent) is dict else parent for parent in level)
        level = [child for group in children for child in group if type(child) in (dict, list)]
        if not level:
            return
    raise _too_deep()


def numbered_body(stream: str, first: int, settled: int, messages: bytes) -> bytes:
    """A body around `messages`, which are already JSON and joined by commas."""
    head = f'{{"version":{VERSION},"stream":"{stream}","first":{first},"settled":{settled},"messages":['
    return b"".join((head.encode(), messages, b"]}"))


def decode_body(data: bytes) -> Body:
    """Raises WireError past the limits, and pydantic's ValidationError for anything malformed."""
    if len(data) > MAX_BODY_BYTES:
        raise WireError(f"the body has {len(data):,} bytes, and the limit is {MAX_BODY_BYTES:,}")
    return Body.model_validate_json(data)


def batches(messages: Iterable[bytes], most: int = MESSAGES_PER_BODY, size: int = 2**18) -> Iterable[list[bytes]]:
    """Group encoded messages, in order. A group passes `size` bytes only with its last message."""
    batch: list[bytes] = []
    total = 0
    for message in messages:
        batch.append(message)
        total += len(message)
        if len(batch) >= most or total >= size:
            yield batch
            batch, total = [], 0
    if batch:
        yield batch


def forgotten_await(call: Coroutine[Any, Any, Any]) -> str:
    call.close()  # or Python would complain of it again, at some unrelated moment
    return f"it holds a call that was not awaited: write `await` before {getattr(call, '__name__', '')}(...)"


def _too_deep() -> WireError:
    return WireError(f"the message is nested more than {MAX_NESTING} levels deep")


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):  # numpy's arrays and numbers
        return value.tolist()
    if iscoroutine(value):
        raise WireError(forgotten_await(value))
    raise WireError(
        f"a {type(value).__name__} is not JSON: use numbers, text, lists, dicts, dataclasses or pydantic models"
    )


def _finite(token: bytes, nan_as_null: bool) -> bytes:
    if token == b"NaN" and not nan_as_null:
        raise WireError("NaN is not JSON: use None for a missing number")
    return {b"NaN": b"null", b"Infinity": b"1e999"}.get(token, token)
