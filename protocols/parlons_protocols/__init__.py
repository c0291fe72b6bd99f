"""What is said: messages, contents, conditions and protocol tables. No I/O."""

from .conditions import Expression
from .contents import ActionDescription, Description, FailedCondition, Order
from .message import (
    DIRECTORY,
    FIPA,
    PERFORMATIVES,
    PLATFORM,
    VISITOR_PREFIX,
    Message,
    Performative,
    check_name,
    home,
    is_name,
)
from .tables import BUILT_IN, Protocol, ProtocolError

__all__ = [
    "BUILT_IN",
    "DIRECTORY",
    "FIPA",
    "PERFORMATIVES",
    "PLATFORM",
    "VISITOR_PREFIX",
    "ActionDescription",
    "Description",
    "Expression",
    "FailedCondition",
    "Message",
    "Order",
    "Performative",
    "Protocol",
    "ProtocolError",
    "check_name",
    "home",
    "is_name",
]
