"""What only Parlons hosts say to each other: mail of several agents in one body, receipts and a group's leases.

A bundle is a body of `wire` with more fields, so an outside agent that gets one by mistake still finds its messages.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from functools import lru_cache
from typing import Annotated

from msgspec import DecodeError, Meta, Raw, Struct, json

from .encoding import WireError
from .groups import group_address, is_group_address
from .wire import MAX_BODY_BYTES, VERSION, batches

_Number = Annotated[int, Meta(ge=0, le=2**62)]
_Tag = Annotated[str, Meta(max_length=64)]
_Seconds = Annotated[float, Meta(ge=0, le=1e12)]
_BEGINNING = b'{"version":%d,"parts":' % VERSION


class Part(Struct, array_like=True, gc=False):
    """The next `count` messages of a body. With none, it asks whether `after` has been reached."""

    sender: str
    receiver: str
    stream: _Tag
    first: _Number
    count: Annotated[int, Meta(ge=0, le=2**32)]
    after: tuple[_Tag, _Number] | None
    """A stream and a number: see `numbering`."""
    attempt: _Number
    """How often the sender has begun to send what it holds for this receiver. With 0 it wants no receipt."""


class Receipt(Struct, array_like=True, gc=False):
    """The receiver has handled and synced a stream up to `last`, and so all that came before."""

    sender: str
    receiver: str
    stream: _Tag
    last: _Number
    failed_attempt: _Number = 0
    """If set, it says instead that a part of this attempt was dropped, and asks for all again."""


class Load(Struct, frozen=True):
    """How far behind the reader of a mailbox is. It comes with each renewal, unless it is all zeros."""

    mailbox: _Number = 0
    """What waits for it. A body that is still unread counts as one."""
    outbox_age: _Seconds = 0.0
    """For how long its service's oldest mail has waited for its receiver."""
    turn: _Seconds = 0.0
    """The longest that a turn has held its service up in the last minute."""


class Bundle(Struct, omit_defaults=True, forbid_unknown_fields=True):
    version: int
    parts: list[Part]
    messages: list[Raw]
    receipts: list[Receipt] = []
    leases: list[tuple[Raw, list[str]]] = []
    """Each with the names of those that hold it."""
    load: Load | None = None
    members: Raw = Raw()
    """The names of the group, if it is sent under a group's address."""


encode_bundle = json.Encoder().encode
_decode = json.Decoder(Bundle).decode


def is_bundle(body: bytes) -> bool:
    return body.startswith(_BEGINNING)


def read_bundle(body: bytes, version: int = VERSION) -> Bundle:
    """Raises WireError."""
    try:
        bundle = _decode(body)
    except (DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise WireError(f"Invalid JSON for a body: {error}") from None
    if bundle.version != version:
        raise WireError(f"its version is {bundle.version}, not {version}")
    if version == VERSION and len(body) - len(bundle.members) > MAX_BODY_BYTES:
        raise WireError(f"the body has {len(body):,} bytes, and the limit is {MAX_BODY_BYTES:,}")
    if sum([part.count for part in bundle.parts]) != len(bundle.messages):
        raise WireError("its parts do not add up to its messages")
    return bundle


def speakers(bundle: Bundle, signer: str) -> Collection[str]:
    """For whom a bundle may speak that the broker has taken under this name or address. Raises WireError."""
    return _members(signer, bytes(bundle.members)) if is_group_address(signer) else (signer,)


@lru_cache(256)
def _members(address: str, listed: bytes) -> frozenset[str]:
    try:
        members = json.decode(listed or b"[]", type=list[str])
    except (DecodeError, UnicodeDecodeError):
        members = []
    if group_address(members) != address:
        raise WireError("it does not list the members of its group")
    return frozenset(members)


def lease_bundles(signer: str, members: Collection[str], leases: Mapping[str, bytes]) -> Iterator[bytes]:
    """A mailbox's leases, with each that is alike written once."""
    holders = defaultdict(list)
    for name, lease in leases.items():
        holders[lease].append(name)
    for batch in batches(holders, len(holders)):
        bundle = Bundle(VERSION, [], [], leases=[(Raw(lease), holders[lease]) for lease in batch])
        yield _signed(bundle, signer, members)


def load_bundle(signer: str, members: Collection[str], load: Load) -> bytes:
    return _signed(Bundle(VERSION, [], [], load=load), signer, members)


def _signed(bundle: Bundle, signer: str, members: Collection[str]) -> bytes:
    if is_group_address(signer):
        bundle.members = Raw(encode_bundle(sorted(members)))
    return encode_bundle(bundle)


def receipt_for(part: Part, was_taken: bool) -> Receipt:
    if was_taken:
        return Receipt(part.sender, part.receiver, part.stream, part.first + part.count - 1)
    return Receipt(part.sender, part.receiver, part.stream, 0, part.attempt)


_decode_note = json.Decoder(tuple[tuple[_Tag, _Number] | None, _Number]).decode


def read_note(note: bytes) -> tuple[tuple[str, int] | None, int]:
    """The `after` and the `attempt` of a plain body. Raises WireError."""
    try:
        return _decode_note(note)
    except DecodeError as error:
        raise WireError(f"its note is malformed: {error}") from None
