"""Open conversations: each message is checked against its protocol's table, and every wait has an end."""

import asyncio
import math
from collections import deque
from typing import TYPE_CHECKING, Any, Self

from pydantic import BaseModel, ValidationError

from parlons.errors import Failed, Refused, explain_invalid
from parlons_protocols import BUILT_IN, Message, Performative, Protocol, ProtocolError
from parlons_protocols.contents import Problem
from parlons_protocols.tables import START, Role
from parlons_protocols.wire import WireError

from .seam import CAUSE, DEFAULT_TIMEOUT

if TYPE_CHECKING:
    from .endpoint import Endpoint

MAX_UNREAD = 100_000
REFUSALS = frozenset({"impossible", "unknown", "not-understood", "refuse"})


class Conversation:
    """One side of a conversation with one peer. Use it in a `with` block, which stops listening at its end."""

    __slots__ = (
        "_endpoint",
        "_error",
        "_heard",
        "_last",
        "_waiter",
        "began",
        "deadline",
        "id",
        "opening",
        "peer",
        "protocol",
        "role",
        "state",
    )

    def __init__(self, endpoint: "Endpoint", peer: str, protocol: Protocol, opening: Message | None = None) -> None:
        if type(peer) is not str:
            raise TypeError(f"an agent is addressed by its name, such as 'kettle', not by {peer!r}")
        self._endpoint, self.peer, self.protocol, self._last = endpoint, peer, protocol, opening
        self.role: Role = "initiator"
        self.id, self.state, self.began, self.deadline = "", START, 0.0, math.inf
        self.opening: tuple[str, Any] = ("", None)
        self._heard: deque[Message] = deque()
        self._waiter: asyncio.Future[None] | None = None
        self._error: Exception | None = None
        if opening:
            self.role, self.id = "participant", opening.conversation_id
            self.state = protocol.step(START, "initiator", opening.performative)
            endpoint.conversations.open[peer, self.id] = self

    @property
    def ended(self) -> bool:
        """Whether `state` is an outcome."""
        return self.state not in self.protocol.open_states

    def say(self, performative: Performative, content: Any = None, *, reply_by: float | None = None) -> None:
        """Send the next message. Raises ProtocolError if the table does not allow it."""
        state = self.protocol.step(self.state, self.role, performative)
        fields = {
            "performative": performative,
            "receiver": self.peer,
            "content": content,
            "protocol": self.protocol.name,
        }
        if reply_by is not None:
            fields["reply_by"] = reply_by
        if type(content) is not dict and isinstance(content, BaseModel):
            fields["ontology"] = type(content).__name__
        if self.id:
            fields["conversation_id"] = self.id
        if self._last:
            fields["in_reply_to"] = self._last.reply_with or self._last.id
        try:
            sent = self._endpoint.post(fields)
        except WireError as error:
            raise WireError(f"cannot send {performative} to {self.peer}: {error}") from None
        if not self.id:
            self.id, self.opening, self.began = sent, (performative, content), fields["at"]
            self._endpoint.conversations.open[self.peer, sent] = self
        self.state = state
        if state not in self.protocol.open_states:
            self.close()

    async def hear(self, timeout: float = DEFAULT_TIMEOUT) -> Message:
        """The peer's next message. Raises TimeoutError, or Failed if the peer is gone."""
        if not self._heard and not self._error and self.ended:
            raise ProtocolError(f"there is nothing to hear: this {self.protocol.name} has ended as {self.state!r}")
        while not self._heard:
            await self.wait(timeout)
        return self.take()

    def wait(self, timeout: float) -> asyncio.Future[None]:
        """Ends when there is something to `take`. Cancelling it loses nothing."""
        if self._error:
            raise self._error
        if self._waiter and not self._waiter.done():
            raise RuntimeError(f"another task already waits for {self.peer} in this conversation")
        self._waiter = asyncio.Future(loop=self._endpoint.loop)
        self._endpoint.conversations.set_deadline(self, timeout)
        return self._waiter

    def take(self) -> Message:
        message = self._heard.popleft()
        CAUSE.set(message)
        return message

    @property
    def unread(self) -> int:
        return len(self._heard)

    def receive(self, message: Message) -> None:
        """Raises ProtocolError."""
        other: Role = "participant" if self.role == "initiator" else "initiator"
        self.state = self.protocol.step(self.state, other, message.performative)
        self._last = message
        if self.state not in self.protocol.open_states:
            self.close()
        elif self.state == "cancelling" or (message.performative == "agree" and self.protocol.name in BUILT_IN):
            return  # no one waits for these
        self._heard.append(message)
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)
        elif len(self._heard) > MAX_UNREAD:
            self.cancel()
            self.end_with(Failed(f"{MAX_UNREAD:,} of its messages went unread", self.peer, "unread"))

    def end_with(self, error: Exception) -> None:
        self._error = error
        if self._waiter and not self._waiter.done():
            self._waiter.set_exception(error)

    def expire(self) -> None:
        self.deadline = math.inf
        if self.state == "cancelling":
            self.close()
        elif self._waiter and not self._waiter.done():
            subject = self.subject()
            self._endpoint.event("timeout", conversation_id=self.id, peer=self.peer, subject=subject)
            did = "agreed to, but did not finish," if self.state == "agreed" else "did not answer"
            self._waiter.set_exception(
                TimeoutError(f"{self.peer} {did} {subject} in time (see the `timeout` argument)")
            )

    def subject(self) -> str:
        performative, content = self.opening
        fields = content if type(content) is dict and self.protocol.name in BUILT_IN else {}
        about = fields.get("action") or fields.get("name") or ", ".join(fields.get("names", ()))
        return f"{performative} {about}".strip() or self.protocol.name

    @property
    def awaited(self) -> bool:
        return bool(self._waiter and not self._waiter.done())

    def cancel(self) -> None:
        """Tell the peer to stop, if the protocol lets us, and wait for nothing more."""
        if self.state == "cancelling":
            return
        if self._endpoint.ending or self.ended or "cancel" not in self.protocol.allowed(self.state, self.role):
            self.close()
        else:
            self.say("cancel")
            self._endpoint.conversations.set_deadline(self, DEFAULT_TIMEOUT)

    def close(self) -> None:
        """Stop listening. What the peer still says is traced as late."""
        self._endpoint.conversations.open.pop((self.peer, self.id), None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Conversations:
    """An agent's open conversations. One timer serves them all: it is set for the earliest deadline."""

    __slots__ = ("_due", "_endpoint", "_timer", "open")

    def __init__(self, endpoint: "Endpoint") -> None:
        self._endpoint = endpoint
        self.open: dict[tuple[str, str], Conversation] = {}
        self._due = math.inf
        self._timer: asyncio.TimerHandle | None = None

    def receive(self, message: Message, peer: str | None = None) -> bool:
        """Pass the message to its conversation, if it belongs to an open one."""
        conversation = self.open.get((message.sender if peer is None else peer, message.conversation_id))
        if conversation is None:
            return False
        if message.sender == self._endpoint.name and message.performative in conversation.protocol.initiator_says:
            return False  # the agent talks to itself, and this is for its other side
        try:
            conversation.receive(message)
        except ProtocolError as error:
            self._endpoint.event("violation", message, reason=str(error))
            self._endpoint.reply(message, "not-understood", {"code": "violation", "reason": str(error)})
            conversation.close()
            conversation.end_with(Failed(str(error), conversation.peer, "violation"))
        return True

    def set_deadline(self, conversation: Conversation, timeout: float) -> None:
        conversation.deadline = deadline = self._endpoint.loop.time() + timeout
        if deadline < self._due:
            self._arm(deadline)

    def _arm(self, deadline: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._due = deadline
        self._timer = self._endpoint.loop.call_at(deadline, self._expire, context=self._endpoint.context)

    def _expire(self) -> None:
        now, self._due, self._timer = max(self._due, self._endpoint.loop.time()), math.inf, None
        for conversation in [conversation for conversation in self.open.values() if conversation.deadline <= now]:
            conversation.expire()
        earliest = min((conversation.deadline for conversation in self.open.values()), default=math.inf)
        if earliest < math.inf:
            self._arm(earliest)


def error_from(message: Message, peer: str) -> Refused | Failed:
    """The exception for a negative reply."""
    try:
        problem = Problem.model_validate(message.content or {})
    except ValidationError:
        problem = Problem(reason=str(message.content))
    if message.performative in REFUSALS:
        return Refused(problem.reason or message.performative, peer, message.performative, problem.conditions)
    return Failed(problem.reason or "it gave no reason", peer, problem.code)


def malformed(message: Message, error: ValidationError) -> Failed:
    return Failed(f"its {message.performative} is malformed: {explain_invalid(error)}", message.sender, "violation")
