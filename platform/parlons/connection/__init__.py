"""`parlons.connect` and `parlons.aconnect`: a live system, for a program that is not an agent."""

from .asynchronous import AsyncConnection, aconnect
from .blocking import Connection, connect

__all__ = ["AsyncConnection", "Connection", "aconnect", "connect"]
