"""FIPA's string encoding of a message, as JADE reads and writes it."""

import json
import re
from base64 import b64decode, b64encode
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any

from .encoding import decode, encode
from .message import PERFORMATIVES
from .terms import AclError, Term, Word, frame, head, members, quoted, read, slots, write

JSON = "json"
"""The `language` of a content that is JSON."""
BASE64 = "Base64"
"""The encoding in which bytes travel as text."""
IN_FIPA = {
    "query": "query-ref",
    "what-order": "query-ref",
    "assert-order": "inform",
    "impossible": "refuse",
    "unknown": "not-understood",
}
"""The performatives that FIPA lacks, and what stands for each."""

_TEXTS = ("language", "encoding", "ontology", "protocol", "conversation-id", "reply-with", "in-reply-to")
_JADE_ENCODING = "JADE-Encoding"
_DATE = re.compile(r"([+-]?)(\d{4})(\d\d)(\d\d)T(\d\d)(\d\d)(\d\d)(\d{3})(Z?)", re.IGNORECASE | re.ASCII)
_NOT_ASCII = re.compile(r"[^\x00-\x7f]+")
_LAST_DATE = datetime(9999, 12, 31, tzinfo=UTC).timestamp()


@dataclass(frozen=True)
class AgentId:
    """An agent's name, such as `buyer@market`, and where it says that it can be reached."""

    name: str
    addresses: tuple[str, ...] = ()
    resolvers: tuple["AgentId", ...] = ()
    extensions: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Acl:
    """A message with FIPA's parameters. `reply_by` is Unix time, and `extensions` have lost their `X-`."""

    performative: str
    sender: AgentId | None = None
    receivers: tuple[AgentId, ...] = ()
    content: str | None = None
    reply_to: tuple[AgentId, ...] = ()
    language: str | None = None
    encoding: str | None = None
    ontology: str | None = None
    protocol: str | None = None
    conversation_id: str | None = None
    reply_with: str | None = None
    in_reply_to: str | None = None
    reply_by: float | None = None
    extensions: Mapping[str, str] = field(default_factory=dict)
    binary: bytes | None = None
    """A content of bytes, in place of `content`."""


def parse(text: str, now: float = 0.0) -> Acl:
    """The message with which `text` begins. A relative date counts from `now`. Raises AclError."""
    message = read(text)
    if head(message) not in PERFORMATIVES or head(message) in IN_FIPA:
        raise AclError(f"{head(message):.80} is not one of FIPA's performatives")
    known, extensions = _parameters(message, None, "sender", "receiver", "reply-to", "content", "reply-by", *_TEXTS)
    content = known.get("content")
    if not isinstance(content, str | None) or (isinstance(content, Word) and content[0] in "#0123456789-@"):
        raise AclError("the content must stand in quotes")
    binary = None
    if content and extensions.get(_JADE_ENCODING, "").lower() == BASE64.lower():
        del extensions[_JADE_ENCODING]
        binary = bytes_in(content)
        content = None
    texts: dict[str, Any] = {name.replace("-", "_"): _text(known[name]) for name in _TEXTS if name in known}
    return Acl(
        performative=head(message),
        sender=read_agent(known["sender"]) if "sender" in known else None,
        receivers=tuple(map(read_agent, members(known.get("receiver", ["set"])))),
        reply_to=tuple(map(read_agent, members(known.get("reply-to", ["set"])))),
        content=None if content is None else str(content),
        reply_by=_read_date(_text(known["reply-by"]), now) if "reply-by" in known else None,
        extensions=extensions,
        binary=binary,
        **texts,
    )


def to_text(message: Acl) -> str:
    """The message on one line, but for the line breaks in its own text."""
    content, extensions = message.content, message.extensions
    if message.binary is not None:
        content, extensions = b64encode(message.binary).decode(), {**extensions, _JADE_ENCODING: BASE64}
    terms = frame(
        Word(message.performative),
        sender=agent_term(message.sender) if message.sender else None,
        receiver=["set", *map(agent_term, message.receivers)] if message.receivers else None,
        reply_to=["set", *map(agent_term, message.reply_to)] if message.reply_to else None,
        content=None if content is None else quoted(content),
        reply_by=None if message.reply_by is None else date_term(message.reply_by),
        **{name: getattr(message, name.replace("-", "_")) for name in _TEXTS},
    )
    return write(terms + _extension_terms(extensions))


def read_agent(term: Term) -> AgentId:
    """Raises AclError."""
    known, extensions = _parameters(term, "agent-identifier", "name", "addresses", "resolvers")
    if "name" not in known:
        raise AclError("an agent-identifier has no :name")
    addresses = tuple(map(_text, members(known.get("addresses", ["set"]))))
    resolvers = tuple(map(read_agent, members(known.get("resolvers", ["set"]))))
    return AgentId(_text(known["name"]), addresses, resolvers, extensions)


def agent_term(agent: AgentId) -> list[Term]:
    addresses = ["sequence", *agent.addresses] if agent.addresses else None
    resolvers = ["sequence", *map(agent_term, agent.resolvers)] if agent.resolvers else None
    terms = frame("agent-identifier", name=agent.name, addresses=addresses, resolvers=resolvers)
    return terms + _extension_terms(agent.extensions)


def date_term(seconds: float) -> Word:
    moment = datetime.fromtimestamp(round(min(max(seconds, 0), _LAST_DATE), 3), UTC)
    return Word(f"{moment:%Y%m%dT%H%M%S}{round(moment.microsecond / 1000):03}Z")


def bytes_in(text: str) -> bytes:
    """What Base64 text stands for. Raises AclError."""
    try:
        return b64decode("".join(text.split()), validate=True)
    except ValueError:
        raise AclError("the content is said to be Base64, and is not") from None


def content_text(content: Any) -> str | None:
    """Text stays as it is. Any other value becomes JSON in ASCII, which passes through every character set."""
    if content is None or isinstance(content, str):
        return content
    return _NOT_ASCII.sub(lambda match: json.dumps(match[0])[1:-1], encode(content, nan_as_null=True).decode())


def content_value(text: str | None, is_json: bool = False) -> Any:
    """A JSON object or array as its value. The title `1984` stays text, unless the content is known to be JSON."""
    if text is not None and (is_json or text.lstrip().startswith(("{", "["))):
        with suppress(ValueError, RecursionError):
            return decode(text.encode())
    return text


def _parameters(term: Term, kind: str | None, *names: str) -> tuple[dict[str, Term], dict[str, str]]:
    known, extensions = {}, {}
    for name, value in slots(term, kind).items():
        if name.lower() in names:
            known[name.lower()] = value
        elif name.lower().startswith("x-"):
            extensions[name[2:]] = _text(value)
        else:
            raise AclError(f"{head(term):.80} has no parameter :{name:.80}. Those of your own begin with :X-")
    return known, extensions


def _extension_terms(extensions: Mapping[str, str]) -> list[Term]:
    return [term for name, value in extensions.items() for term in (Word(f":X-{name}"), value)]


def _text(term: Term) -> str:
    """A bracket is spaced as JADE spaces it, since an id must come back as JADE remembers it."""
    return str(term) if isinstance(term, str) else f"({''.join(f'{_text(part)} ' for part in term)})"


def _read_date(text: str, now: float) -> float:
    if not (match := _DATE.fullmatch(text)):
        raise AclError(f"{text:.80} is not a date such as 20300102T030405006Z")
    years, months, days, hours, minutes, seconds, milliseconds = map(int, match.groups()[1:-1])
    time = timedelta(days, seconds, milliseconds=milliseconds, minutes=minutes, hours=hours)
    if match[1]:
        return now + int(f"{match[1]}1") * (time + timedelta(365 * years + 30 * months)).total_seconds()
    try:
        # As in JADE, a thirteenth month runs over into the next year, and a date without Z is local.
        month = datetime(years + (months - 1) // 12, (months - 1) % 12 + 1, 1, tzinfo=UTC if match[9] else None)
        return (month + time - timedelta(1)).timestamp()
    except (ValueError, OverflowError, OSError):
        raise AclError(f"the date {text} is out of range") from None
