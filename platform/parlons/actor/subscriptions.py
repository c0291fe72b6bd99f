"""Both sides of a subscription: reading the updates, and sending one for each turn that changes a variable."""

import math
from collections import deque
from collections.abc import AsyncIterator, Collection
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Self

from parlons.errors import Failed
from parlons.ports import Saved
from parlons_protocols.contents import Change
from parlons_protocols.encoding import WireError, decode, encode, encode_field
from parlons_protocols.envelope import NO_TAGS, Envelope, from_bytes
from parlons_protocols.tables import SUBSCRIBE

from .conversations import NEGATIVE, Conversation, Conversations, checked_timeout, error_from, read
from .turn import Output
from .work import CAUSE


class Update(dict[str, Any]):
    """Every subscribed variable's value. Versions are consecutive, so a jump means that an inform was lost."""

    __slots__ = ("version",)
    version: int
    """Its number in the subscription."""


class Subscription:
    """The current values, then one `Update` for each change. Leaving an `async for` or an `async with` cancels it.

    Changes between two awaits come as one update. Reading raises Refused for a variable that is not public,
    TimeoutError if the first values do not come, and Failed with the code "gone" about 10 s after the peer has died, or
    "unread" once 100,000 updates wait.
    """

    def __init__(self, conversations: Conversations, peer: str, names: tuple[str, ...], timeout: Any) -> None:
        if not names or not all(type(name) is str for name in names):
            raise TypeError("name the variables one by one: subscribe('kettle', 'litres', 'hot')")
        timeout = checked_timeout(timeout)
        self._unread: deque[Envelope] = deque()
        self._talk = Conversation(conversations, peer, SUBSCRIBE, self._unread)
        self._timeout = timeout
        self._is_cancelled = False
        turn = conversations.output.turn
        self._talk.say("subscribe", {"names": names}, reply_by=turn.now() + timeout)
        turn.new_leases[conversations.output.name] = None

    async def __anext__(self) -> Update:
        """Raises TimeoutError if the first values do not come, Refused, or Failed if the publisher is gone."""
        if self._must_wait():
            try:
                await self._talk._wait(self._timeout)
            except TimeoutError:
                self.cancel()
                raise
        return self._take()

    async def __aiter__(self) -> AsyncIterator[Update]:
        with suppress(StopAsyncIteration):
            try:
                while True:
                    if self._must_wait():
                        await self._talk._wait(self._timeout)
                    yield self._take()
            finally:
                self.cancel()

    def _must_wait(self) -> bool:
        if self._unread:
            output = self._talk._all.output
            if output.variables.unchecked:
                output.variables.check_turn()
            output.turn.next()
            return False
        if self._is_cancelled or self._talk.state not in SUBSCRIBE.open_states:
            raise StopAsyncIteration
        return True

    def _take(self) -> Update:
        if self._is_cancelled:
            raise StopAsyncIteration
        self._timeout = math.inf
        CAUSE.set(message := self._unread.popleft())
        if message.performative in NEGATIVE:
            raise error_from(message, self._talk.peer)
        content = decode(message.content)
        try:  # the model costs as much as all the rest of an update
            update = Update(content["values"])
            update.version = content["version"]
        except (KeyError, TypeError, ValueError):
            read(message, Change)
            raise
        return update

    def cancel(self) -> None:
        """End the subscription, and any `async for` that reads it. It does not wait."""
        self._is_cancelled = True
        self._talk.cancel()
        self._talk._end_with(StopAsyncIteration())

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.cancel()


def subscriptions(conversations: Conversations, peers: Collection[str] | None = None) -> list[Conversation]:
    """The actor's subscriptions to these other agents, or to all."""
    return [
        talk
        for talk in conversations.open.values()
        if talk.protocol is SUBSCRIBE and talk.state != "cancelling" and talk.peer != conversations.output.name
        if peers is None or talk.peer in peers
    ]


def subscribe_again(conversations: Conversations, peers: Collection[str] | None = None) -> None:
    for talk in subscriptions(conversations, peers):
        assert talk._opening
        talk._say("subscribe", decode(talk._opening.content))


def end_subscriptions(conversations: Conversations, gone: Collection[str], when: float) -> None:
    for talk in subscriptions(conversations, gone):
        if talk._opening and talk._opening.at <= when:
            talk._end_with(Failed("it is gone: its lease in the directory lapsed", talk.peer, "gone"))


def cancel_stray(conversations: Conversations, inform: Envelope) -> None:
    """An earlier life subscribed, or our cancel was lost."""
    talk = Conversation(conversations, inform.sender, SUBSCRIBE)
    talk._take_up(inform.conversation_id, "subscribed")
    talk.cancel()


@dataclass(slots=True)
class _Feed:
    """All who subscribed to the same variables."""

    names: tuple[str, ...]
    version: int = 1
    last_sent: bytes = b""
    subscribers: dict[str, Envelope] = field(default_factory=dict)

    @property
    def key(self) -> str:
        return "n:" + ",".join(self.names)


class Publisher:
    __slots__ = ("_output", "cause", "feeds")

    def __init__(self, output: Output) -> None:
        self._output = output
        self.feeds: dict[tuple[str, ...], _Feed] = {}
        self.cause: Envelope | None = None
        """Of the changes that it will publish next."""

    def restore(self, saved: Saved) -> None:
        blueprint = self._output.variables.blueprint
        for key in [key for key in saved if key.startswith("s:")]:
            request = from_bytes(saved[key])
            names = tuple(decode(request.content)["names"])
            if set(names) <= set(blueprint.public):
                feed = self.feeds.setdefault(names, _Feed(names))
                feed.version = saved.get(feed.key, 1)
                feed.subscribers[key] = request
            else:
                self._output.save(key, None)
                self._output.complain(request, "failure", "error", "it no longer has these variables")
        self.publish(blueprint.variables.keys() - blueprint.persistent)  # these are back at their initial values

    def add(self, request: Envelope, names: list[str]) -> None:
        self._output.turn.next()
        feed = self.feeds.setdefault(tuple(names), _Feed(tuple(names)))
        key = _key(request)
        feed.subscribers[key] = request.__replace__(tags=NO_TAGS)
        self._output.save(key, feed.subscribers[key])
        self._output.turn.new_leases[self._output.name] = None
        self._inform(feed, {key: request}, request)

    def remove(self, cancel: Envelope) -> bool:
        feeds = [feed for feed in self.feeds.values() if _key(cancel) in feed.subscribers]
        for feed in feeds:
            self._forget(feed, _key(cancel))
        return bool(feeds)

    def drop(self, gone: Collection[str], before: float = math.inf) -> None:
        for feed in list(self.feeds.values()):
            for key in [key for key, it in feed.subscribers.items() if it.sender in gone and it.at <= before]:
                self._forget(feed, key)

    def subscribers(self) -> list[str]:
        return [request.sender for feed in self.feeds.values() for request in feed.subscribers.values()]

    def publish(self, changed: Collection[str]) -> None:
        for feed in list(self.feeds.values()):
            if any(name in changed for name in feed.names):
                self._inform(feed, feed.subscribers, self.cause, only_if_changed=True)

    def _inform(
        self, feed: _Feed, subscribers: dict[str, Envelope], cause: Envelope | None, only_if_changed: bool = False
    ) -> None:
        output = self._output
        values = {name: output.variables.values[name] for name in feed.names}
        try:
            if only_if_changed:
                if (current := encode(values)) == feed.last_sent:
                    return
                feed.last_sent = current
                feed.version += 1
                output.save(feed.key, feed.version)
            content = encode_field({"values": values, "version": feed.version})
        except WireError as error:
            for key, request in list(subscribers.items()):
                output.complain(request, "failure", "error", f"cannot send {', '.join(feed.names)}: {error}")
                self._forget(feed, key)
            return
        for it in subscribers.values():
            receiver, answered = it.reply_to or it.sender, it.reply_with or it.id
            output.post("inform", receiver, content, it.protocol, it.conversation_id, answered, cause or it)

    def _forget(self, feed: _Feed, key: str) -> None:
        del feed.subscribers[key]
        self._output.save(key, None)
        if not feed.subscribers:
            self._output.save(feed.key, None)
            del self.feeds[feed.names]


def _key(message: Envelope) -> str:
    return f"s:{message.sender}:{message.conversation_id}"
