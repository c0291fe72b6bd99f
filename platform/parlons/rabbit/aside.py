"""The messages that agents have set aside: listing them, and sending them again."""

import json
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from typing import Any

import pika
from pika.adapters.thread_safe_connection import Channel
from pika.exceptions import AMQPChannelError

from parlons.errors import UsageError
from parlons.runtime.seam import full_mailbox, no_mailbox
from parlons_protocols import check_name
from parlons_protocols.wire import VERSION

from .address import Broker
from .topology import Topology


@dataclass(frozen=True)
class Entry:
    number: int
    at: float
    sender: str
    receiver: str
    reason: str
    body: bytes


def review(broker: Broker, system: str, resend: set[int], discard: set[int], resend_all: bool) -> list[Entry]:
    """Every entry, oldest first. Those that are sent again or discarded leave the queue."""
    topology = Topology(system)
    entries: list[Entry] = []
    tags: list[int] = []
    with broker.channel() as channel:
        while (fetched := channel.basic_get(topology.aside))[0]:
            entries.append(_read(len(entries) + 1, fetched[0].routing_key, fetched[2]))
            tags.append(fetched[0].delivery_tag)
        if missing := (resend | discard) - {entry.number for entry in entries}:
            raise UsageError(f"there is no message number {min(missing)}: {len(entries)} are set aside")
        answers: SimpleQueue[Any] = SimpleQueue()
        channel.confirm_delivery(lambda frame: answers.put(frame.method))
        channel.add_on_return_callback(lambda _channel, method, *_: answers.put(method))
        for entry, tag in zip(entries, tags, strict=True):
            if (resend_all or entry.number in resend) and (why := _send(channel, topology, entry, answers)):
                raise UsageError(f"message {entry.number} stays aside: {why}")
            if resend_all or entry.number in resend | discard:
                channel.basic_ack(tag)
        channel.basic_qos()  # its answer shows that the broker has had the acknowledgements
    return entries


def _send(channel: Channel, topology: Topology, entry: Entry, answers: SimpleQueue[Any]) -> str | None:
    """Returns why the broker did not take it, if so."""
    key, persistent = f"{entry.sender}.{entry.receiver}", pika.BasicProperties(delivery_mode=2)
    channel.basic_publish(topology.exchange, key, entry.body, persistent, mandatory=True)
    try:
        channel.basic_qos()  # the broker's answer to a forbidden key is to close the channel
        answer = answers.get(timeout=30)
    except AMQPChannelError:
        return f"this account may not send as {entry.sender}. Use the broker's administrator"
    except (TimeoutError, Empty):
        return "the broker has not confirmed it, though it may yet arrive"
    if isinstance(answer, pika.spec.Basic.Return):
        return no_mailbox(entry.receiver, ())
    return full_mailbox(entry.receiver) if isinstance(answer, pika.spec.Basic.Nack) else None


def _read(number: int, key: str, data: bytes) -> Entry:
    # The receiver comes from the key, which the broker checked: an agent cannot plant mail for another.
    receiver, (label, _, body) = key.partition(".")[0], data.partition(b"\n")
    try:
        fields = json.loads(label)
        if fields["version"] == VERSION and 0 <= fields["at"] < 2**36:
            return Entry(number, float(fields["at"]), check_name(fields["sender"]), receiver, fields["reason"], body)
    except (ValueError, KeyError, TypeError, AttributeError):
        pass
    return Entry(number, 0.0, receiver, receiver, "its label cannot be read", data)
