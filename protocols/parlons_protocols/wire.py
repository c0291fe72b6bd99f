"""Bodies: what one host publishes to another. Each message in a body is checked, and can fail, on its own."""

from collections.abc import Callable, Iterable, Iterator
from typing import Annotated, Literal

import msgspec
from pydantic import BaseModel, ConfigDict, Field

from .contents import Description
from .encoding import MAX_NESTING, WireError
from .envelope import Envelope, from_bytes, sealed
from .message import MAX_TEXT, MAX_TIME, PERFORMATIVES, Message, home

VERSION = 1
TRACE_VERSION = 2
MAX_BODY_BYTES = 5 * 2**20
MESSAGES_PER_BODY = 50
BATCH_BYTES = 2**18
SEPARATOR = b",\n"
"""Compact JSON holds no line break, so a parcel can be taken apart again."""

_Number = Annotated[int, Field(ge=0, lt=2**63)]
_Tag = Annotated[str, Field(max_length=64)]


class Lease(BaseModel):
    """Tells the directory that the sender is alive, or that it is stopping."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    description: Description = Description.model_construct()
    leaving: bool = False
    retired: bool = False
    """The holder will never come back, and the directory forgets it."""
    memory: _Tag | None = None
    """A tag that changes when the sender has forgotten its subscribers."""
    watches: list[str] | None = None
    """The agents of whom the sender wants the directory's news. Without a list, it gets the news of all."""


class Body(BaseModel):
    """One AMQP message. A sender that numbers its messages sets `stream`, `first` and `settled`, and traces them."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    version: Literal[1]
    messages: list[Message] = []
    stream: _Tag | None = None
    first: _Number = 0
    settled: _Number = 0
    lease: Lease | None = None


class Parcel(msgspec.Struct, array_like=True, gc=False):
    """Messages for one receiver, as their sender saves them. Without a stream, `data` is the whole body."""

    receiver: str
    stream: str | None
    first: int
    count: int
    data: bytes
    must_arrive: bool = False
    """If so, a full mailbox only delays it."""


save_parcels: Callable[[list[Parcel]], bytes] = msgspec.msgpack.Encoder().encode
load_parcels: Callable[[bytes], list[Parcel]] = msgspec.msgpack.Decoder(list[Parcel]).decode

_split_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_split_items = msgspec.json.Decoder(list[msgspec.Raw]).decode
_PLAIN_BYTES = 4000
_PERFORMATIVES = frozenset(PERFORMATIVES)
_BACKSLASH, _LINE_BREAK = b"\\\n"
_ORDINARY = bytes(set(range(256)) - set(b"[{"))


def numbered_body(stream: str, first: int, settled: int, messages: bytes) -> bytes:
    """A body around `messages`, which are already JSON and joined by commas."""
    head = f'{{"version":{VERSION},"stream":"{stream}","first":{first},"settled":{settled},"messages":['
    return b"".join((head.encode(), messages, b"]}"))


def split_body(data: bytes) -> tuple[Body, list[msgspec.Raw]]:
    """The body without its messages, and those as JSON that is yet to be checked. Raises ValueError."""
    if len(data) > MAX_BODY_BYTES:
        raise WireError(f"the body has {len(data):,} bytes, and the limit is {MAX_BODY_BYTES:,}")
    try:
        fields = _split_fields(data)
        messages = _split_items(fields.pop("messages", b"[]"))
    except (msgspec.DecodeError, RecursionError) as error:
        raise WireError(f"Invalid JSON for a body: {error}") from None
    body = Body.model_validate_json(msgspec.json.encode(fields))
    if body.stream and messages and not body.first:
        raise WireError("it has a stream, so its numbers must start with a `first` of 1 or more")
    if body.first + len(messages) > 2**63:
        raise WireError("its numbers need more than 63 bits")
    return body, messages


def read_message(raw: bytes | msgspec.Raw, sender: str, receiver: str, now: float) -> Envelope:
    """One message of a body that came under these two names, with the defaults filled in. Raises ValueError."""
    data = bytes(raw)
    envelope = _read_plain(data) or sealed(Message.__pydantic_validator__.validate_json(data))
    if envelope.sender != sender and home(envelope.sender) != sender:
        raise WireError(f"it claims to be from {envelope.sender[:100]!r}")
    if envelope.receiver != receiver and home(envelope.receiver) != receiver:
        raise WireError(f"it is addressed to {envelope.receiver[:100]!r}")
    if not envelope.id:
        raise WireError("it has no id")
    envelope.at = envelope.at or now
    envelope.conversation_id = envelope.conversation_id or envelope.in_reply_to or envelope.id
    return envelope


def _read_plain(data: bytes) -> Envelope | None:
    """The model costs five times as much. This takes only what is too small and too plain to break any of its rules."""
    if len(data) > _PLAIN_BYTES or _BACKSLASH in data or _LINE_BREAK in data:
        return None
    try:
        if not data.isascii():
            data.decode()
        envelope = from_bytes(data)
    except (ValueError, RecursionError):
        return None
    if envelope.performative not in _PERFORMATIVES or not -MAX_TIME < envelope.at < MAX_TIME:
        return None
    if envelope.work is not None or envelope.must_arrive:
        return None
    if (envelope.tags or len(envelope.content) > MAX_NESTING) and len(data.translate(None, _ORDINARY)) >= MAX_NESTING:
        return None
    if len(data) - len(envelope.content) > MAX_TEXT or (envelope.tags and bytes(envelope.tags)[:2] != b'{"'):
        return None
    return envelope


def batches(messages: Iterable[bytes], most: int) -> Iterator[list[bytes]]:
    """Group encoded messages, in order. A group passes BATCH_BYTES only with its last message."""
    batch: list[bytes] = []
    total = 0
    for message in messages:
        batch.append(message)
        total += len(message)
        if len(batch) >= most or total >= BATCH_BYTES:
            yield batch
            batch, total = [], 0
    if batch:
        yield batch
