"""Making and removing mailboxes. Agents declare nothing themselves, so their accounts can be narrow."""

from collections import deque
from collections.abc import Iterable

from pika.adapters.thread_safe_connection import Channel
from pika.exceptions import ChannelClosedByBroker
from pika.spec import NOT_FOUND, PRECONDITION_FAILED

from parlons.errors import UsageError
from parlons.ports import ASIDE, MAILBOX_BYTES, MAILBOX_LIMIT, TRACE
from parlons.transports.rabbit.address import Broker
from parlons.transports.rabbit.topology import Topology
from parlons_protocols import DIRECTORY, VISITOR_PREFIX


def admissible(name: str) -> str:
    """Return `name` if an agent may be admitted under it, else raise UsageError."""
    if name.startswith(VISITOR_PREFIX):
        raise UsageError(f"{name} cannot be admitted: names of that form belong to the command line and console")
    return name


def admit(broker: Broker, system: str, names: Iterable[str], mailbox_limit: int = MAILBOX_LIMIT) -> None:
    """Give each name a durable mailbox, and make what the system shares. Blocks.

    A mailbox refuses mail beyond `mailbox_limit` bodies or 256 MiB. Admitting a name again keeps its mail.
    """
    topology = Topology(system)
    mailboxes = {name: topology.mailbox(admissible(name)) for name in names if name != DIRECTORY}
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


def admitted(broker: Broker, system: str, names: Iterable[str]) -> list[str]:
    """Those of `names` that have a mailbox. Blocks. Raises UsageError if there is no such system."""
    topology = Topology(system)
    with broker.channel() as channel:
        if not _exists(channel, topology.trace):
            raise UsageError(f"there is no system named {system} on {broker}. Check --system")
    found, unchecked = [], deque(names)
    while unchecked:
        with broker.channel() as channel:
            while unchecked and _exists(channel, topology.mailbox(name := unchecked.popleft())):
                found.append(name)
    return found


def waiting(broker: Broker, queues: Iterable[str]) -> list[int]:
    """How many bodies each queue holds that no one has in hand. Blocks."""
    with broker.channel() as channel:
        return [channel.queue_declare(queue, passive=True).method.message_count or 0 for queue in queues]


def dismiss(broker: Broker, system: str, names: Iterable[str]) -> list[str]:
    """Delete these agents' mailboxes, and leave the rest of the system. Returns those whose mail waited. Blocks."""
    queues = {name: Topology(system).mailbox(name) for name in names if name != DIRECTORY}
    with broker.channel() as channel:
        return [name for name, queue in queues.items() if channel.queue_delete(queue).method.message_count]


def _exists(channel: Channel, queue: str) -> bool:
    """The broker says no by closing the channel."""
    try:
        channel.queue_declare(queue, passive=True)
    except ChannelClosedByBroker as error:
        if error.reply_code != NOT_FOUND:
            raise
        return False
    return True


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
