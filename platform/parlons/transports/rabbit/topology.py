"""The names of a system's exchange and queues.

Mail is published to one topic exchange under the key `{sender}.{receiver}`, and each queue is bound
to `*.{receiver}`. The sender is in the key so that the broker can tie it to an account.

A large group has one mailbox, under its address, with a binding for each member. Beside each mailbox is a queue that
holds the latest mark of its reader's life.
"""

import re
from collections.abc import Collection

from parlons.errors import UsageError
from parlons.ports import MAILBOX_BYTES
from parlons_protocols import VISITOR_PREFIX, check_name
from parlons_protocols.groups import group_address, is_group_address

VISITOR_DIGITS = 8
LONGEST_PATTERN = 1024
"""The bytes that RabbitMQ takes in the pattern of a permission."""
_NAMES_BYTES = LONGEST_PATTERN - 24


class Topology:
    """The broker objects of one system. Raises UsageError for a name that cannot be used."""

    def __init__(self, system: str) -> None:
        # A dot would let one system's names run into another's, and the broker keeps `amq.` for itself.
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", system) or system == "amq":
            raise UsageError(f"{system!r} cannot name a system: use up to 64 letters, digits, - and _, and not 'amq'")
        self.system = system
        self.exchange = f"{system}.mail"
        self.trace = f"{system}.trace"
        self.aside = f"{system}.aside"
        self.groups = f"{system}.groups"
        self.mailbox_prefix = f"{system}.agent."
        self.life_prefix = f"{system}.life."
        self.from_prefix = f"{system}.from."

    def mailbox(self, name: str) -> str:
        """The queue of an agent, or of a group's address."""
        try:
            return self.mailbox_prefix + (name if is_group_address(name) else check_name(name))
        except ValueError as error:
            raise UsageError(str(error)) from None

    def life(self, name: str) -> str:
        """The queue that is bound to `{name}._life`."""
        return self.life_prefix + name

    def lock(self, name: str) -> str:
        """On a cluster, the queue that is bound to `{name}._lock`."""
        return f"{self.system}.lock.{name}"

    def exchanges_of(self, members: Collection[str]) -> dict[str, str]:
        """Where each member of a large group publishes under its own name. All pass it on to the system's exchange.

        An account has one pattern of routing keys for each exchange, so one serves as many names as a pattern holds.
        """
        stem, number, size, exchanges = self.from_prefix + group_address(members), 1, 0, {}
        for name in sorted(members):
            length = len(name.encode()) + 1
            if size + length > _NAMES_BYTES:
                number += 1
                size = 0
            size += length
            exchanges[name] = f"{stem}.{number}"
        return exchanges

    def visitor_stem(self, user: str) -> str:
        """What comes before the random hex digits in the names of a login's visitors. Each account has its own."""
        account = re.fullmatch(rf"{self.system}\._([^@]+)(@.*)?", user)
        return f"{VISITOR_PREFIX}{account[1]}_" if account else VISITOR_PREFIX

    @staticmethod
    def binding(receiver: str) -> str:
        """The binding key that catches everything sent to `receiver`."""
        return f"*.{receiver}"


def queue_kind(replicated: bool) -> dict[str, object]:
    """The arguments that make a queue outlive a node of a cluster, or else quick whatever the broker's default."""
    if not replicated:
        return {"x-queue-type": "classic"}
    # By default mail is dropped at its 21st delivery, and RabbitMQ 4.3 holds a dead node's deliveries for a minute.
    return {"x-queue-type": "quorum", "x-delivery-limit": -1, "x-consumer-disconnected-timeout": 1000}


def visitors_arguments(replicated: bool) -> dict[str, object]:
    """A mailbox that keeps a visitor's answers through a lost connection, and goes five minutes after a killed one."""
    bounds = {"x-max-length-bytes": MAILBOX_BYTES, "x-overflow": "reject-publish"}
    return queue_kind(replicated) | bounds | {"x-expires": 300_000}
