"""Which agents share a mailbox. AMQP cannot list queues or bindings, so a body in the queue SYSTEM.groups says it.

A change is noted there before it is made, and whoever comes next finishes one that was cut short.
"""

import json
import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from operator import itemgetter
from typing import Any

import pika
from pika.spec import RESOURCE_LOCKED

from parlons.errors import UsageError
from parlons_protocols.groups import LARGEST_APART, group_address

from .queues import Queues

VERSION = 1
_WAIT_FOR_ANOTHER = 120

Groups = dict[str, list[str]]
"""Members by address."""


class Layout:
    def __init__(self, queues: Queues) -> None:
        self._queues = queues
        self._queue = queues.topology.groups
        note = self._read() if queues.load(self._queue) else {}
        if note.get("version", VERSION) != VERSION:
            raise UsageError(f"{self._queue} is of version {note['version']}, and this Parlons reads {VERSION}")
        self._number: int = note.get("number", 0)
        self.groups: Groups = note.get("groups", {})
        self.unfinished: Groups = note.get("unfinished", {})
        """Their mailboxes are yet to be made if they are among `groups`, or else to be given up."""

    def _read(self) -> dict[str, Any]:
        for _ in range(20):  # its last reader may not quite have given it back
            if fetched := self._queues.fetch(self._queue, 100):
                self._queues.channel.basic_nack(0, multiple=True)
                notes: list[dict[str, Any]] = [json.loads(body) for *_, body in fetched]
                return max(notes, key=itemgetter("number"))
            time.sleep(0.1)
        return {}

    def note(self, groups: Groups, unfinished: Groups) -> None:
        queues = self._queues
        if (groups, unfinished) == (self.groups, self.unfinished):
            return
        self._number += 1
        self.groups = groups
        self.unfinished = unfinished
        body = json.dumps({"version": VERSION, "number": self._number, "groups": groups, "unfinished": unfinished})
        queues.declare(self._queue, {})
        queues.send([("", self._queue, body.encode(), pika.BasicProperties(delivery_mode=2))], "the broker is full")
        for method, _, other in queues.fetch(self._queue, 100):
            is_this_one = other == body.encode()
            (queues.channel.basic_nack if is_this_one else queues.channel.basic_ack)(method.delivery_tag)


@contextmanager
def layout_of(queues: Queues) -> Iterator[Layout]:
    """One process at a time has it. Another waits."""
    lock, until = f"{queues.topology.groups}.lock", time.monotonic() + _WAIT_FOR_ANOTHER
    while not queues.attempt(RESOURCE_LOCKED, "queue_declare", lock, exclusive=True):
        if time.monotonic() > until:
            raise UsageError(f"another `parlons admit` is at work on the system {queues.topology.system}")
        time.sleep(0.2)
    yield Layout(queues)
    queues.delete(lock)  # after an error it goes with the connection


def regrouped(groups: Groups, sharing: Iterable[Collection[str]], leaving: Collection[str]) -> Groups:
    """Those in `sharing` form new groups. What is left of an old one stays together, if it is still large."""
    new = [sorted(members) for members in sharing]
    gone = {*leaving, *(name for members in new for name in members)}
    rests = [[name for name in members if name not in gone] for members in groups.values()]
    return {group_address(members): members for members in (*rests, *new) if len(members) > LARGEST_APART}


def addresses(groups: Mapping[str, Collection[str]]) -> dict[str, str]:
    """Each member's address."""
    return {name: address for address, members in groups.items() for name in members}
