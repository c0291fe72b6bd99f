"""Being the only reader of a cluster's mailbox.

A quorum queue ignores a reader's claim to be exclusive, and still counts the readers on a dead node. So beside each
mailbox is a queue that serves a single active consumer. Whoever hears a knock on it holds the name. Hearing one's own
knocks also shows that the node is still part of its cluster.
"""

import asyncio
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any

import pika

from .calls import call
from .topology import Topology

_PATIENCE = 1.0
_KNOCK = pika.BasicProperties(expiration="5000")
_LONGEST_SILENCE = 4
"""In calls of `keep`."""


class Locks:
    """They last as long as the channel `reader`. Its methods run in the link's side loop."""

    def __init__(
        self, topology: Topology, reader: Any, knocker: Any, is_blocked: Callable[[], bool], had_them: bool
    ) -> None:
        """One that `had_them` waits longer, for the cluster to give up on the node that it has left."""
        self._tries = 9 if had_them else 3
        self._topology = topology
        self._reader = reader
        self._knocker = knocker
        self._is_blocked = is_blocked
        self._held: set[str] = set()
        self._heard = asyncio.Event()
        self._silence = 0

    async def take(self, names: Collection[str]) -> set[str]:
        """Returns those that another process holds."""
        for name in names:
            queue = self._topology.lock(name)
            await call(self._reader.basic_consume, queue, self._hear, auto_ack=True, consumer_tag=f"{name}._lock")
        for _ in range(self._tries):
            for name in set(names) - self._held:
                self._knock(name)
            with suppress(TimeoutError):
                while not self._held.issuperset(names):
                    self._heard.clear()
                    await asyncio.wait_for(self._heard.wait(), _PATIENCE)
        if self._is_blocked() and not self._held.issuperset(names):
            raise ConnectionError(0, "the broker is short of memory or disk")
        return set(names) - self._held

    def keep(self) -> None:
        """Call it at each renewal. Raises ConnectionError once the knocks have stopped coming."""
        if self._held and not self._is_blocked():
            self._silence += 1
            if self._silence > _LONGEST_SILENCE:
                raise ConnectionError(0, "its node passes no mail on")
            self._knock(min(self._held))

    def _knock(self, name: str) -> None:
        self._knocker.basic_publish(self._topology.exchange, f"{name}._lock", b"", _KNOCK)

    def _hear(self, _channel: Any, method: Any, *_: Any) -> None:
        self._held.add(method.consumer_tag.partition(".")[0])
        self._silence = 0
        self._heard.set()
