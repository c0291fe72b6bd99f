"""Parlons: agents that explain what they can do."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from parlons_protocols import Description, Expression, Message, Order, Protocol, ProtocolError

    from .agent import Agent, Picture
    from .declaring.markers import Peer, action, bid, every, on, variable
    from .errors import AgentFailed, Failed, Refused, ScenarioError, UsageError, suggest
    from .running import Run, run
    from .runtime.calls import Award, Bid, Subscription, Update
    from .runtime.conversations import Conversation

__all__ = [
    "Agent", "AgentFailed", "Award", "Bid", "Conversation", "Description", "Expression", "Failed", "Message", "Order",
    "Peer", "Picture", "Protocol", "ProtocolError", "Refused", "Run", "ScenarioError", "Subscription", "Update",
    "UsageError", "action", "bid", "every", "on", "run", "suggest", "variable",
]  # fmt: skip

# Names load at first use, so that `parlons --help` does not wait for pydantic.
_HOMES = ("parlons.errors", "parlons_protocols", ".declaring.markers", ".agent", ".runtime.calls", ".running")

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        for home in _HOMES if name in __all__ else ():
            if hasattr(module := import_module(home, __name__), name):
                return globals().setdefault(name, getattr(module, name))
        raise AttributeError(f"module 'parlons' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
