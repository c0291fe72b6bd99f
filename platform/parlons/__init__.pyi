from .actor.contracts import Award, Bid
from .actor.conversations import Conversation
from .actor.subscriptions import Subscription, Update
from .agent import Agent, Picture
from .connection import AsyncConnection, Connection, aconnect, connect
from .declare.markers import Peer, action, bid, every, on, variable
from .errors import AgentFailed, Failed, Refused, ScenarioError, UsageError, suggest
from .protocols import Description, Expression, Message, Order, Protocol, ProtocolError
from .running import Run, run
from .studies.sweeping import Sweep, sweep

__all__ = [
    "Agent", "AgentFailed", "AsyncConnection", "Award", "Bid", "Connection", "Conversation", "Description",
    "Expression", "Failed", "Message", "Order", "Peer", "Picture", "Protocol", "ProtocolError", "Refused", "Run",
    "ScenarioError", "Subscription", "Sweep", "Update", "UsageError", "aconnect", "action", "bid", "connect", "every",
    "on", "run", "suggest", "sweep", "variable",
]  # fmt: skip
