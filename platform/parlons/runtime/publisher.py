"""The publisher's side of subscriptions: one inform for the changes between two awaits."""

import asyncio
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from pydantic_core import to_json

from parlons_protocols import Message
from parlons_protocols.wire import WireError

from .seam import CAUSE, HANDLING

if TYPE_CHECKING:
    from .endpoint import Endpoint


@dataclass
class _Feed:
    """All who subscribed to the same variables."""

    names: tuple[str, ...]
    version: int = 1
    last_sent: bytes = b""
    subscribers: dict[str, Message] = field(default_factory=dict)

    @property
    def key(self) -> str:
        return "n:" + ",".join(self.names)


class Publisher:
    __slots__ = ("_cause", "_changed", "_changer", "_endpoint", "_feeds", "_mail_before")

    def __init__(self, endpoint: "Endpoint") -> None:
        self._endpoint = endpoint
        self._feeds: dict[tuple[str, ...], _Feed] = {}
        self._changed: dict[str, None] = {}
        self._mail_before = 0
        self._changer: asyncio.Task[Any] | None = None
        self._cause: Message | None = None

    def restore(self, saved: Mapping[str, Any]) -> None:
        for key in sorted(key for key in saved if key.startswith("s:")):
            request = Message.model_validate_json(saved[key])
            names = tuple(request.content["names"])
            if set(names) <= set(self._endpoint.variables.blueprint.public):
                feed = self._feeds.setdefault(names, _Feed(names))
                feed.version, feed.subscribers[key] = saved.get(feed.key, 1), request
            else:
                self._endpoint.changes[key] = None
                self._endpoint.reply(request, "failure", {"reason": "it no longer has these variables"})
        # What was not saved is back at its initial value.
        blueprint = self._endpoint.variables.blueprint
        self._changed = dict.fromkeys(blueprint.variables.keys() - blueprint.persistent)

    def add(self, request: Message, names: list[str]) -> None:
        self.publish()
        feed = self._feeds.setdefault(tuple(names), _Feed(tuple(names)))
        key = _key(request)
        feed.subscribers[key] = request = request.model_copy(update={"tags": None})
        self._endpoint.changes[key] = request.model_dump_json(exclude_none=True).encode()
        self._inform(feed, {key: request}, HANDLING.get())

    def remove(self, cancel: Message) -> bool:
        return any([self._forget(feed, _key(cancel)) for feed in list(self._feeds.values())])  # noqa: C419

    def drop(self, subscriber: str, before: float = math.inf) -> None:
        for feed in list(self._feeds.values()):
            for key in [key for key, it in feed.subscribers.items() if it.sender == subscriber and it.at <= before]:
                self._forget(feed, key)

    def _forget(self, feed: _Feed, key: str) -> bool:
        if feed.subscribers.pop(key, None) is None:
            return False
        self._endpoint.changes[key] = None
        self._endpoint.wake()
        if not feed.subscribers:
            self._endpoint.changes[feed.key] = None
            del self._feeds[feed.names]
        return True

    def changing(self, name: str) -> None:
        """Called just before a variable changes."""
        endpoint = self._endpoint
        if not endpoint.is_here:
            raise RuntimeError(
                f"the variable {name} was changed outside the agent, such as in offloaded code. "
                "Return the value from there, and assign it after the await"
            )
        if self._feeds:
            changer = asyncio.current_task(endpoint.loop)
            if changer is not self._changer and self._changed:
                self._send_changes()
            if not self._changed:
                self._mail_before = len(endpoint.mail)
            self._changer, self._cause = changer, CAUSE.get() or HANDLING.get()
            self._changed[name] = None
        endpoint.wake()

    def publish(self) -> None:
        variables = self._endpoint.variables
        if variables.were_read or variables.originals or variables.lent:
            variables.look_for_hidden_changes()
        if self._changed:
            self._send_changes()

    def _send_changes(self) -> None:
        changed, self._changed = self._changed.keys(), {}
        # What was sent after the change follows the news of it.
        mail = self._endpoint.mail
        later, mail[self._mail_before :] = mail[self._mail_before :], []
        values = self._endpoint.variables.values
        for feed in list(self._feeds.values()):
            if not changed.isdisjoint(feed.names):
                current = to_json([values[name] for name in feed.names], serialize_unknown=True)
                if current != feed.last_sent:
                    feed.last_sent = current
                    self._endpoint.changes[feed.key] = feed.version = feed.version + 1
                    self._inform(feed, feed.subscribers, self._cause)
        mail += later

    def _inform(self, feed: _Feed, subscribers: dict[str, Message], cause: Message | None) -> None:
        values = self._endpoint.variables.values
        content = {"values": {name: values[name] for name in feed.names}, "version": feed.version}
        for key, request in list(subscribers.items()):
            try:
                self._endpoint.reply(request, "inform", content, cause)
            except WireError as error:
                self._endpoint.reply(request, "failure", {"reason": f"cannot send {', '.join(feed.names)}: {error}"})
                self._forget(feed, key)


def _key(message: Message) -> str:
    return f"s:{message.sender}:{message.conversation_id}"
