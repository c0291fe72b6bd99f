"""The message: FIPA's parameters, a unique id and JSON content."""

from typing import Any, Literal, get_args

from pydantic import BaseModel, ConfigDict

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
VISITOR_PREFIX = "visitor_"
"""How the temporary names of the command line and the console begin."""
MAX_NAME_BYTES = 80
"""Two names make a routing key, which holds 255 bytes."""


class Message(BaseModel):
    """One speech act. When an agent sends it, the platform fills in `id`, `at`, `sender` and `conversation_id`."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    id: str = ""
    at: float = 0.0
    performative: Performative
    sender: str = ""
    receiver: str
    content: Any = None
    protocol: str | None = None
    conversation_id: str = ""
    in_reply_to: str | None = None
    reply_by: float | None = None
    reply_with: str | None = None
    reply_to: str | None = None
    language: str | None = None
    encoding: str | None = None
    ontology: str | None = None
    topic: str | None = None
    caused_by: str | None = None
    tags: dict[str, Any] | None = None


def check_name(name: str) -> str:
    """Return `name` if an agent may bear it, else raise ValueError."""
    if not name.isidentifier() or name.startswith("_"):
        raise ValueError(f"{name!r} is not an agent's name: start with a letter, then use letters, digits and _")
    if len(name.encode()) > MAX_NAME_BYTES:
        raise ValueError(f"the name {name[:20]!r}... is longer than {MAX_NAME_BYTES} bytes")
    if name == PLATFORM:
        raise ValueError(f"the name {name!r} is reserved")
    return name
