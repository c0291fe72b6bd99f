"""A message on its way. Its content is already JSON, so it can be passed on without sharing anything that changes."""

from collections.abc import Callable
from typing import Any

from msgspec import Raw, Struct, json, structs

from .encoding import decode, encode_field
from .message import Message

MAX_TAGS_BYTES = 2**16
NO_CONTENT, NO_TAGS = Raw(b"null"), Raw()


class Envelope(Struct, omit_defaults=True, forbid_unknown_fields=True, gc=False):
    """The fields of a `Message`, which costs twenty times as much to make. The usual ones come first."""

    id: str
    at: float
    performative: str
    sender: str
    receiver: str
    content: Raw
    protocol: str | None = None
    conversation_id: str = ""
    in_reply_to: str | None = None
    caused_by: str | None = None
    tags: Raw = NO_TAGS
    reply_by: float | None = None
    work: str | None = None
    """The sender's work that opened the conversation. It goes to the trace, and not to the receiver."""
    reply_with: str | None = None
    reply_to: str | None = None
    language: str | None = None
    encoding: str | None = None
    ontology: str | None = None
    topic: str | None = None
    must_arrive: bool = False
    """If so, a full mailbox only delays it. Like `work`, it does not go to the receiver."""


to_bytes: Callable[[Any], bytes] = json.Encoder().encode
from_bytes: Callable[[bytes], Envelope] = json.Decoder(Envelope).decode


def sealed(message: Message) -> Envelope:
    """Raises WireError if the content or the tags cannot travel."""
    return Envelope(**{**vars(message), "content": encode_field(message.content), "tags": encode_tags(message.tags)})


def opened(envelope: Envelope) -> Message:
    fields = structs.asdict(envelope)
    fields["content"] = decode(envelope.content)
    fields["tags"] = decode(envelope.tags) if envelope.tags else None
    del fields["work"], fields["must_arrive"]
    return Message.model_validate(fields)


def encode_tags(tags: dict[str, Any] | None) -> Raw:
    return encode_field(dict(tags), MAX_TAGS_BYTES, "the dict of tags") if tags else NO_TAGS


def for_the_wire(envelope: Envelope) -> bytes:
    if envelope.work or envelope.must_arrive:
        envelope = structs.replace(envelope, work=None, must_arrive=False)
    return to_bytes(envelope)
