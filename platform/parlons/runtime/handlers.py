"""Messages that open no built-in protocol: those for the user's own handlers, late replies and notices."""

from collections.abc import Collection, Sequence
from contextlib import nullcontext
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from parlons.declaring.blueprint import Handler
from parlons.errors import Failed, explain_invalid
from parlons_protocols import BUILT_IN, DIRECTORY, PLATFORM, Message, Protocol
from parlons_protocols.tables import SUBSCRIBE

from .calls import converse
from .conversations import Conversation, error_from
from .seam import MAX_RUNNING

if TYPE_CHECKING:
    from .endpoint import Endpoint

GONE, AFRESH = "parlons.gone", "parlons.afresh"
"""The ontology of the directory's notice that some agents' leases have lapsed."""
CONVERSATION: ContextVar[Conversation | None] = ContextVar("conversation", default=None)


class NotUnderstood(Exception):
    pass


class Handlers:
    __slots__ = ("_blueprint", "_endpoint", "_running", "protocols")

    def __init__(self, endpoint: "Endpoint") -> None:
        self._endpoint, self._blueprint = endpoint, endpoint.variables.blueprint
        self._running = 0
        self.protocols: dict[str, Protocol] = {}

    def handle(self, message: Message) -> bool:
        endpoint = self._endpoint
        if message.ontology == GONE and message.sender == DIRECTORY:
            self._take_leave(message.content["names"], message.at)
        elif message.ontology == AFRESH and message.sender == DIRECTORY:
            self.subscribe_again(message.content["names"])
        elif message.in_reply_to and (message.protocol in BUILT_IN or message.protocol in self.protocols):
            self._late(message)
        elif message.protocol in BUILT_IN:
            reason = f"{message.protocol} does not open with {message.performative}"
            endpoint.event("violation", message, reason=reason)
            if message.performative not in ("not-understood", "failure"):
                endpoint.reply(message, "not-understood", {"code": "violation", "reason": reason})
        elif not endpoint.responder.has_expired(message):
            return self.hand_to_user(message)
        return False

    def _late(self, message: Message) -> None:
        self._endpoint.event("late", message)
        if message.protocol == "contract-net" and message.performative == "propose":
            self._endpoint.reply(message, "reject-proposal", {"code": "late", "reason": "the bid came too late"})
        elif message.protocol == "subscribe" and message.performative == "inform":
            # An earlier life subscribed, or our cancel was lost.
            talk = Conversation(self._endpoint, message.sender, SUBSCRIBE)
            talk.id, talk.state = message.conversation_id, "subscribed"
            self._endpoint.conversations.open[talk.peer, talk.id] = talk
            talk.cancel()

    def _take_leave(self, gone: list[str], when: float) -> None:
        """The notice may have waited in our mailbox: it says nothing of subscriptions made after it."""
        endpoint = self._endpoint
        for name in gone:
            if name != endpoint.name:
                endpoint.publisher.drop(name, when)
        if endpoint.name in gone:  # we were cut off, and our publishers have dropped us
            self.subscribe_again()
            return
        for talk in self._subscriptions(gone):
            if talk.began <= when:
                talk.close()
                talk.end_with(Failed("it is gone: its lease in the directory lapsed", talk.peer, "gone"))

    def subscribe_again(self, peers: Collection[str] | None = None) -> None:
        for talk in self._subscriptions(peers):
            talk.say("subscribe", talk.opening[1])

    def _subscriptions(self, peers: Collection[str] | None) -> list[Conversation]:
        return [
            talk
            for talk in self._endpoint.conversations.open.values()
            if talk.protocol is SUBSCRIBE and talk.state != "cancelling" and talk.peer != self._endpoint.name
            if peers is None or talk.peer in peers
        ]

    def hand_to_user(self, message: Message) -> bool:
        endpoint = self._endpoint
        try:
            handler, arguments = self._choose_handler(message)
        except NotUnderstood as error:
            if message.performative in ("failure", "not-understood") or message.sender == PLATFORM:
                endpoint.log.warning("%s", error_from(message, message.sender))
            elif message.in_reply_to:
                endpoint.event("late", message)
            else:
                endpoint.reply(message, "not-understood", {"code": "not-understood", "reason": str(error)})
            return False
        talk = converse(endpoint, message.sender, handler.protocol, message) if handler.protocol else None
        if talk or handler.awaits:
            endpoint.spawn(self._run_handler(message, handler, arguments, talk)).add_done_callback(self._ended)
            self._running += 1
            if self._running >= MAX_RUNNING and endpoint.open:
                endpoint.pause()
            return True
        try:
            handler.method(endpoint.agent, *arguments)
            endpoint.publisher.publish()
        except Exception as error:
            self._endpoint.responder.fail(message, handler.method.__name__, error, message.performative == "failure")
        return False

    def _ended(self, _task: object) -> None:
        self._running -= 1
        if self._endpoint.paused and self._running <= MAX_RUNNING // 2:
            self._endpoint.resume()

    def _choose_handler(self, message: Message) -> tuple[Handler, tuple[Any, ...]]:
        handlers: Sequence[Handler] = self._blueprint.handlers.get((message.performative, message.topic), ())
        complaint = f"it has no handler for {message.performative}: add a method marked @on({message.performative!r})"
        if len(handlers) > 1:
            handlers = sorted(handlers, key=lambda h: (not h.protocol, h.ontology != message.ontology))
        for handler in handlers:
            if handler.protocol and (handler.protocol.name != message.protocol or message.in_reply_to):
                continue
            try:
                return handler, handler.arguments(message)
            except ValidationError as error:
                complaint = f"the content does not fit {handler.method.__name__}: {explain_invalid(error)}"
        raise NotUnderstood(complaint)

    async def _run_handler(
        self, message: Message, handler: Handler, arguments: tuple[Any, ...], talk: Conversation | None
    ) -> None:
        CONVERSATION.set(talk)
        with talk or nullcontext():
            try:
                result = handler.method(self._endpoint.agent, *arguments)
                if handler.awaits:
                    await result
            except Exception as error:
                silently = message.performative == "failure" or bool(talk and talk.ended)
                self._endpoint.responder.fail(message, handler.method.__name__, error, silently)
