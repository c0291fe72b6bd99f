"""The message: FIPA's parameters, a unique id and JSON content."""

from contextlib import suppress
from typing import Annotated, Any, Literal, get_args

from pydantic import BaseModel, ConfigDict, Field

Performative = Literal[
    "accept-proposal", "agree", "cancel", "cfp", "confirm", "disconfirm", "failure", "inform", "inform-if",
    "inform-ref", "not-understood", "propagate", "propose", "proxy", "query-if", "query-ref", "refuse",
    "reject-proposal", "request", "request-when", "request-whenever", "subscribe",
    # Hoet and Sabouret's five.
    "query", "what-order", "assert-order", "impossible", "unknown",
]  # fmt: skip
PERFORMATIVES: tuple[Performative, ...] = get_args(Performative)

PLATFORM = "platform"
"""The sender of the failure that comes back for a message that could not be delivered."""
DIRECTORY = "directory"
FIPA = "fipa"
"""The gateway, which carries the mail of other platforms' agents. Their names have the form `agent@platform`."""
VISITOR_PREFIX = "visitor_"
"""How the temporary names of the command line and the console begin."""
MAX_NAME_BYTES = 80
"""Two names make a routing key, which holds 255 bytes."""
MAX_TEXT = 1000
"""An answer repeats several fields of its question. With this limit on each, an answer can always be sent."""
MAX_TIME = 1e15

_Text = Annotated[str, Field(max_length=MAX_TEXT)]
_Time = Annotated[float, Field(gt=-MAX_TIME, lt=MAX_TIME)]


class Message(BaseModel):
    """One speech act. When an agent sends it, the platform fills in `id`, `at`, `sender` and `conversation_id`."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    id: _Text = ""
    """Unique among all messages."""
    at: _Time = 0.0
    """When it was sent, on the sender's clock."""
    performative: Performative
    """The kind of speech act, such as "inform" or "request"."""
    sender: _Text = ""
    """The name of the agent that sent it."""
    receiver: _Text
    """The name of the agent that it is for."""
    content: Any = None
    """Any JSON data, up to 4 MiB and 64 levels deep."""
    protocol: _Text | None = None
    """The name of the protocol that its conversation follows."""
    conversation_id: _Text = ""
    """Shared by the messages of one conversation."""
    in_reply_to: _Text | None = None
    """Names the message that it answers."""
    reply_by: float | None = None
    """The time after which a request is no longer started."""
    reply_with: _Text | None = None
    """FIPA's parameter: what the answer's `in_reply_to` should be."""
    reply_to: _Text | None = None
    """FIPA's parameter: where the answer should go."""
    language: _Text | None = None
    """FIPA's parameter. For a model or a dataclass, the platform lists its class and its bases here."""
    encoding: _Text | None = None
    """FIPA's parameter: the encoding of the content."""
    ontology: _Text | None = None
    """What the content means. For a model or a dataclass, the platform names its class here."""
    topic: _Text | None = None
    """The topic of a broadcast."""
    caused_by: _Text | None = None
    """The id of the message that its sender was handling."""
    tags: dict[str, Any] | None = None
    """The sender's labels, for the trace. They hold up to 64 KiB."""


def home(name: str) -> str:
    """The admitted agent under whose name this one's mail travels: `shop` for `shop` and for `shop/order_7`."""
    return FIPA if "@" in name else name.partition("/")[0]


def is_name(text: str) -> bool:
    with suppress(ValueError):
        return bool(check_name(text))
    return False


def check_name(name: str) -> str:
    """Return `name` if an agent may bear it, else raise ValueError."""
    if not name.isidentifier() or name.startswith("_"):
        raise ValueError(f"{name!r} is not an agent's name: start with a letter, then use letters, digits and _")
    if len(name.encode()) > MAX_NAME_BYTES:
        raise ValueError(f"the name {name[:20]!r}... is longer than {MAX_NAME_BYTES} bytes")
    if name == PLATFORM:
        raise ValueError(f"the name {name!r} is reserved")
    return name
