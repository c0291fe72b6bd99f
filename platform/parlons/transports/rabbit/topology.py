"""The names of a system's exchange and queues.

Mail is published to one topic exchange under the key `{sender}.{receiver}`, and each queue is bound
to `*.{receiver}`. The sender is in the key so that the broker can tie it to an account.
"""

import re

from parlons.errors import UsageError
from parlons_protocols import VISITOR_PREFIX, check_name

VISITOR_DIGITS = 8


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
        self.mailbox_prefix = f"{system}.agent."

    def mailbox(self, name: str) -> str:
        """The queue of the agent `name`."""
        try:
            check_name(name)
        except ValueError as error:
            raise UsageError(str(error)) from None
        return self.mailbox_prefix + name

    def visitor_stem(self, user: str) -> str:
        """What comes before the random hex digits in the names of a login's visitors. Each account has its own."""
        account = re.fullmatch(rf"{self.system}\._([^@]+)(@.*)?", user)
        return f"{VISITOR_PREFIX}{account[1]}_" if account else VISITOR_PREFIX

    @staticmethod
    def binding(receiver: str) -> str:
        """The binding key that catches everything sent to `receiver`."""
        return f"*.{receiver}"
