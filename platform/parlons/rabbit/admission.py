"""Making and removing mailboxes. Agents declare nothing themselves, so their accounts can be narrow."""

from collections.abc import Iterable

from pika.adapters.thread_safe_connection import Channel
from pika.exceptions import ChannelClosedByBroker
from pika.spec import PRECONDITION_FAILED

from parlons.errors import UsageError
from parlons.rabbit.address import Broker
from parlons.rabbit.topology import ASIDE, TRACE, Topology
from parlons.runtime.seam import MAILBOX_LIMIT
from parlons_protocols import DIRECTORY, VISITOR_PREFIX

MAILBOX_BYTES = 256 * 2**20


def admit(broker: Broker, system: str, names: Iterable[str], mailbox_limit: int = MAILBOX_LIMIT) -> None:
    """Give each name a durable mailbox, and make what the system shares. Blocks.

    A mailbox refuses mail beyond `mailbox_limit` bodies or 256 MiB. Admitting a name again keeps its mail.
    """
    topology = Topology(system)
    mailboxes = {name: topology.mailbox(name) for name in names if name != DIRECTORY}
    for name in mailboxes:
        if name.startswith(VISITOR_PREFIX):
            raise UsageError(f"{name} cannot be admitted: names of that form belong to the command line and console")

    with broker.channel() as channel:
        channel.exchange_declare(topology.exchange, "topic", durable=True)
        # No bound: a trace that waits for its recorder must not lose records.
        _declare(channel, topology, topology.trace, TRACE, {})
        # Setting a message aside must always succeed, so here the oldest gives way. The trace still names it.
        _declare(channel, topology, topology.aside, ASIDE, _bounds(MAILBOX_LIMIT, "drop-head"))
        _declare(channel, topology, topology.mailbox(DIRECTORY), DIRECTORY, _bounds(MAILBOX_LIMIT))
        for name, queue in mailboxes.items():
            _declare(channel, topology, queue, name, _bounds(mailbox_limit))


def remove(broker: Broker, system: str, names: Iterable[str]) -> None:
    """Delete a whole system, whose agents are `names`, with any mail that still waits. Blocks."""
    topology = Topology(system)
    queues = [topology.trace, topology.aside, *map(topology.mailbox, {DIRECTORY, *names})]
    with broker.channel() as channel:
        channel.exchange_delete(topology.exchange)
        for queue in queues:
            channel.queue_delete(queue)


def dismiss(broker: Broker, system: str, names: Iterable[str]) -> None:
    """Delete these agents' mailboxes, with any mail that still waits, and leave the rest of the system. Blocks."""
    queues = [Topology(system).mailbox(name) for name in names if name != DIRECTORY]
    with broker.channel() as channel:
        for queue in queues:
            channel.queue_delete(queue)


def _bounds(bodies: int, overflow: str = "reject-publish") -> dict[str, object]:
    return {"x-max-length": bodies, "x-max-length-bytes": MAILBOX_BYTES, "x-overflow": overflow}


def _declare(channel: Channel, topology: Topology, queue: str, receiver: str, bounds: dict[str, object]) -> None:
    try:
        # Classic whatever the broker's default: quorum queues ignore a consumer's claim to be the only one.
        channel.queue_declare(queue, durable=True, arguments={"x-queue-type": "classic", **bounds})
    except ChannelClosedByBroker as error:
        if error.reply_code != PRECONDITION_FAILED:
            raise
        raise UsageError(
            f"{receiver} already has a mailbox with another limit, which cannot be changed: {error.reply_text}"
        ) from None
    channel.queue_bind(queue, topology.exchange, topology.binding(receiver))
