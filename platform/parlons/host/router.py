"""Whether mail between two actors of one host may stay in it.

It may, unless it would overtake mail that went through the transport while the two lived apart. So a sender saves,
under "f:RECEIVER", that it has sent there the far way, and goes on doing so until its latest such message has come
back to this host. "f:*" stands for the receivers that are not listed.
"""

from parlons.actor.turn import Output
from parlons.ports import Saved
from parlons_protocols import VISITOR_PREFIX, home
from parlons_protocols.envelope import Envelope


class Router:
    def __init__(self, keeps_mail: bool) -> None:
        self._keeps_mail = keeps_mail
        self.far: dict[str, dict[str, int]] = {}
        """By sender, then by receiver: 1 or 0."""
        self._latest: dict[tuple[str, str], tuple[str, Output]] = {}

    def restore(self, sender: str, saved: Saved) -> None:
        if far := {key[2:]: value for key, value in saved.items() if key.startswith("f:")}:
            self.far[sender] = far
        if not self._keeps_mail:
            self.far[sender] = {"*": 1}

    def doubt(self, senders: list[str]) -> None:
        """Send their mail the far way again, until the transport has shown that it gets through."""
        self.far.update((sender, {"*": 1}) for sender in senders)
        self._latest.clear()

    def goes_far(self, message: Envelope) -> bool:
        far = self.far.get(home(message.sender))
        return bool(far and far.get(home(message.receiver), far.get("*")))

    def went_far(self, sender: Output, receiver: str, message: Envelope, is_for_this_host: bool) -> None:
        if is_for_this_host and self._keeps_mail:
            self._latest[sender.name, receiver] = message.id, sender
        far = self.far.setdefault(sender.name, {})
        if not far.get(receiver) and not receiver.startswith(VISITOR_PREFIX):  # no one shares a visitor's host
            far[receiver] = 1
            sender.save(f"f:{receiver}", 1)

    def arrived(self, sender: str, receiver: str, message: Envelope) -> None:
        latest = self._latest and self._latest.get((sender, receiver))
        if latest and latest[0] == message.id:
            del self._latest[sender, receiver]
            self.far[sender][receiver] = 0
            latest[1].save(f"f:{receiver}", 0)
