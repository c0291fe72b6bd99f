"""The messages that agents have set aside: listing them, and sending them again."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from typing import Any

import pika
from pika.adapters.thread_safe_connection import Channel
from pika.exceptions import AMQPChannelError

from parlons.errors import UsageError
from parlons.ports import full_mailbox, no_mailbox
from parlons_protocols import check_name
from parlons_protocols.wire import VERSION

from .address import Broker
from .topology import Topology


@dataclass(frozen=True)
class Entry:
    id: str
    """A digest of the entry, so it means the same message whatever else comes or goes."""
    at: float
    sender: str
    receiver: str
    reason: str
    body: bytes


@dataclass(frozen=True)
class Fate:
    text: str
    failed: bool = False


def review(
    broker: Broker, system: str, resend: set[str], discard: set[str], resend_rest: bool
) -> Iterator[tuple[Entry, Fate | None]]:
    """Every entry, oldest first, as soon as it has been dealt with. Those sent again or discarded leave the queue."""
    if both := resend & discard:
        raise UsageError(f"{min(both)} cannot be both sent again and discarded")
    topology = Topology(system)
    with broker.channel() as channel, ExitStack() as connection:
        entries: dict[Entry, list[int]] = {}  # an agent that dies just after setting one aside publishes it again
        while (fetched := channel.basic_get(topology.aside))[0]:
            entries.setdefault(_read(fetched[0].routing_key, fetched[2]), []).append(fetched[0].delivery_tag)
        if missing := (resend | discard) - {entry.id for entry in entries}:
            raise UsageError(f"no message with the id {min(missing)} is set aside. `parlons aside` lists the ids")
        courier = _Courier(broker, topology, connection)
        for entry, tags in entries.items():
            fate = None
            if entry.id in discard:
                fate = Fate("discarded")
            elif resend_rest or entry.id in resend:
                obstacle = courier.send(entry)
                fate = Fate(f"stays aside: {obstacle}", failed=True) if obstacle else Fate("sent again")
            if fate and not fate.failed:
                for tag in tags:
                    channel.basic_ack(tag)
                channel.basic_qos()  # its answer shows that the broker has had the acknowledgement
            yield entry, fate


class _Courier:
    """Sends on a connection of its own, because the broker's answer to a forbidden key is to close the channel."""

    def __init__(self, broker: Broker, topology: Topology, connection: ExitStack) -> None:
        self._broker, self._topology, self._connection = broker, topology, connection
        self._line: tuple[Channel, SimpleQueue[Any]] | None = None
        self._stalled = False

    def send(self, entry: Entry) -> str | None:
        """Returns why the broker did not take it, if so."""
        if self._stalled:
            return "it was not tried, as the broker has stopped confirming"
        self._line = self._line or self._connect()
        if obstacle := self._publish(entry, *self._line):
            # The channel is closed, or may still owe an answer that would be taken for the next message's.
            self._connection.close()
            self._line = None
        return obstacle

    def _connect(self) -> tuple[Channel, SimpleQueue[Any]]:
        channel = self._connection.enter_context(self._broker.channel())
        answers: SimpleQueue[Any] = SimpleQueue()
        channel.confirm_delivery(lambda frame: answers.put(frame.method))
        channel.add_on_return_callback(lambda _channel, method, *_: answers.put(method))
        return channel, answers

    def _publish(self, entry: Entry, channel: Channel, answers: SimpleQueue[Any]) -> str | None:
        key, persistent = f"{entry.sender}.{entry.receiver}", pika.BasicProperties(delivery_mode=2)
        channel.basic_publish(self._topology.exchange, key, entry.body, persistent, mandatory=True)
        try:
            channel.basic_qos()  # fails if the key was forbidden
            answer = answers.get(timeout=30)
        except AMQPChannelError:
            return f"this account may not send as {entry.sender}. Use the broker's administrator"
        except (TimeoutError, Empty):
            self._stalled = True
            return "the broker has not confirmed it, though it may yet arrive"
        if isinstance(answer, pika.spec.Basic.Return):
            return no_mailbox(entry.receiver, ())
        return full_mailbox(entry.receiver) if isinstance(answer, pika.spec.Basic.Nack) else None


def _read(key: str, data: bytes) -> Entry:
    digest = hashlib.sha256(key.encode() + b"\n" + data).hexdigest()[:12]
    # The receiver comes from the key, which the broker checked: an agent cannot plant mail for another.
    receiver, (label, _, body) = key.partition(".")[0], data.partition(b"\n")
    try:
        fields = json.loads(label)
        if fields["version"] == VERSION and 0 <= fields["at"] < 2**36:
            return Entry(digest, float(fields["at"]), check_name(fields["sender"]), receiver, fields["reason"], body)
    except (ValueError, KeyError, TypeError, AttributeError):
        pass
    return Entry(digest, 0.0, receiver, receiver, "its label cannot be read", data)
