"""The messages that agents have set aside: listing them, and sending them again."""

import json
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Any

import pika

from parlons.errors import UsageError
from parlons.runtime.seam import full_mailbox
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
        confirms: SimpleQueue[Any] = SimpleQueue()
        channel.confirm_delivery(confirms.put)
        for entry, tag in zip(entries, tags, strict=True):
            if resend_all or entry.number in resend:
                key = f"{entry.sender}.{entry.receiver}"
                channel.basic_publish(topology.exchange, key, entry.body, pika.BasicProperties(delivery_mode=2))
                if not isinstance(confirms.get(timeout=30).method, pika.spec.Basic.Ack):
                    raise UsageError(f"message {entry.number} stays aside: {full_mailbox(entry.receiver)}")
            if resend_all or entry.number in resend | discard:
                channel.basic_ack(tag)
        channel.basic_qos()  # its answer shows that the broker has had the acknowledgements
    return entries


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
