"""Open conversations: each message is checked against its protocol's table, and every wait has an end."""

import asyncio
import math
from collections import deque
from collections.abc import Awaitable
from functools import partial
from typing import Any, Self, TypeVar

from msgspec import Struct
from pydantic import ValidationError

from parlons.declare.handlers import label
from parlons.errors import Failed, Refused, TimedOut, explain_invalid
from parlons.times.durations import Duration, seconds
from parlons_protocols import BUILT_IN, FIPA, Message, Performative, Protocol, ProtocolError
from parlons_protocols.contents import Content, Problem
from parlons_protocols.encoding import WireError, decode, encode_field
from parlons_protocols.envelope import Envelope, encode_tags, opened
from parlons_protocols.message import MAX_TEXT, MAX_TIME
from parlons_protocols.tables import START, Role

from .lifecycle import Life
from .turn import MOST_LOAD, Output
from .work import CAUSE, CURRENT, cause

C = TypeVar("C", bound=Content)
DEFAULT_TIMEOUT = 30.0
MAX_UNREAD = 100_000
REFUSALS = frozenset({"impossible", "unknown", "not-understood", "refuse"})
NEGATIVE = REFUSALS | {"failure"}
STOPPING = {"code": "stopping"}
"""The content of a cancel that is sent only because its sender stops. A durable action goes on."""
_USUAL_FIELDS = frozenset({"performative", "receiver", "content"})
_RARER_FIELDS = frozenset({"reply_by", "reply_with", "reply_to", "language", "encoding", "ontology", "topic"})


class Conversation(Struct, eq=False):
    """One side of a conversation with one peer. Use it in a `with` block, which stops listening at its end."""

    _all: "Conversations"
    peer: str
    """The other party."""
    protocol: Protocol
    """The table that it follows."""
    # A call has none: its one answer goes straight to the task that waits.
    _heard: deque[Envelope] | None = None
    state: str = START
    """Where in that table it stands."""
    role: Role = "initiator"
    """This side's role."""
    id: str = ""
    """The `conversation_id` of its messages."""
    _opening: Envelope | None = None
    _last: Envelope | None = None
    _waiter: asyncio.Future[Any] | None = None
    _error: Exception | None = None

    @property
    def ended(self) -> bool:
        """Whether `state` is an outcome."""
        return self.state not in self.protocol.open_states

    def say(self, performative: Performative, content: Any = None, *, reply_by: float | None = None) -> None:
        """Send the next message. Raises ProtocolError if the table does not allow it."""
        if reply_by is not None and not abs(reply_by) < MAX_TIME:
            raise ValueError(f"reply_by is a time in seconds, such as self.now + 10, not {reply_by!r}")
        before = self.state
        message = self._say(performative, content, reply_by and float(reply_by))
        label(message, content)
        self._all.output.turn.on_undo.append(partial(self._unsay, before))

    async def hear(self, timeout: Duration = DEFAULT_TIMEOUT) -> Message:
        """Wait for the peer's next message, which may be a `failure`, and return it.

        Raises TimeoutError, Failed if the peer is gone, and ProtocolError if the conversation has not begun or is over.
        """
        if not self._heard and not self._error and self.ended:
            raise ProtocolError(f"there is nothing to hear: this {self.protocol.name} has ended as {self.state!r}")
        if not self.id:
            raise ProtocolError(f"there is nothing to hear: this {self.protocol.name} begins with what you say")
        self._all.output.variables.check_turn()
        self._all.output.turn.next()
        while not self._heard:
            await self._wait(seconds(timeout))
        CAUSE.set(message := self._heard.popleft())
        return opened(message)

    def cancel(self) -> None:
        """Tell the peer to stop, if the protocol lets us, and wait for nothing more."""
        if self.state == "cancelling":
            return
        may_cancel = not self.ended and "cancel" in self.protocol.allowed(self.state, self.role)
        if may_cancel and self._all.output.life is not Life.OVER:
            self._say("cancel", STOPPING if self._all.output.life.is_ending else None)
            self._all.output.turn.deadlines.set(self, DEFAULT_TIMEOUT)
        else:
            self.close()

    def _give_up(self) -> None:
        """No one waits for the call any more. An action with a key goes on, since its answer can be asked for again."""
        is_request = self._opening and self._opening.performative == "request"
        if self._opening and is_request and "key" in decode(self._opening.content):
            self.close()
        else:
            self.cancel()

    def close(self) -> None:
        """Stop listening. What the peer still says is traced as late."""
        self._all.open.pop((self.peer, self.id), None)
        if not self._is_awaited():
            self._all.output.turn.deadlines.of.pop(self, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<{self.protocol.name} with {self.peer}: {self.state}>"

    async def _call(self, performative: Performative, content: Any, timeout: Any) -> Envelope:
        """Say something, and return the answer. Raises Refused, Failed or TimeoutError."""
        if timeout is not DEFAULT_TIMEOUT:
            timeout = checked_timeout(timeout)
        turn = self._all.output.turn
        if turn.load > MOST_LOAD or turn.held_back:
            timeout = await self._wait_for_room(performative, timeout)
        self._say(performative, content, turn.now() + timeout)
        try:
            answer: Envelope = await self._wait(timeout)
        except asyncio.CancelledError:
            self._give_up()
            turn.next()  # the peer hears that, whatever is raised next
            raise
        except TimeoutError:
            if performative != "accept-proposal":  # a contract net has yet to learn whether the job was done
                self.close()
            raise
        CAUSE.set(answer)
        if answer.performative in NEGATIVE:
            raise error_from(answer, self.peer)
        return answer

    async def _wait_for_room(self, performative: str, timeout: float) -> float:
        """Returns the time that is left."""
        turn = self._all.output.turn
        began = turn.loop.time()
        try:
            async with asyncio.timeout(timeout):
                await turn.room()
        except TimeoutError:
            raise TimedOut(f"the {performative} to {self.peer} was not sent: the outbox stayed full") from None
        return timeout - (turn.loop.time() - began)

    def _say(self, performative: str, content: Any, reply_by: float | None = None) -> Envelope:
        peer, protocol, last = self.peer, self.protocol, self._last
        if type(peer) is not str or len(peer) > MAX_TEXT:
            raise TypeError(f"an agent is addressed by its name, such as 'kettle', not by {peer!r:.100}")
        state = protocol.step(self.state, self.role, performative)
        answered = (last.reply_with or last.id) if last else None
        work = CURRENT.get()
        because = CAUSE.get() or (work.message if work else None)
        opener = work.label() if work and not self.id else None
        try:
            data = encode_field(content)
            message = self._all.output.post(
                performative, peer, data, protocol.name, self.id, answered, because, reply_by, opener
            )
        except WireError as error:
            raise WireError(f"cannot send {performative} to {peer}: {error}") from None
        if not self.id:
            self.id = message.id
            self._opening = message
            self._all.open[peer, self.id] = self
        self.state = state
        if state not in protocol.open_states:
            self.close()
        return message

    def _take_up(self, conversation_id: str, state: str) -> None:
        self.id = conversation_id
        self.state = state
        self._all.open[self.peer, conversation_id] = self

    def _unsay(self, state: str) -> None:
        self.state = state
        if state == START:
            self._end_with(Failed(f"{self._subject()} was undone with the turn that said it"))

    def _wait(self, timeout: float) -> asyncio.Future[Any]:
        """Ends with the peer's next message."""
        if self._error:
            raise self._error
        if self._waiter and not self._waiter.done():
            raise RuntimeError(f"another task already waits for {self.peer} in this conversation")
        turn = self._all.output.turn
        self._waiter = asyncio.Future(loop=turn.loop)
        if timeout < math.inf:
            turn.deadlines.set(self, timeout)
        else:
            turn.deadlines.of.pop(self, None)
        return self._waiter

    def _receive(self, message: Envelope) -> None:
        """Raises ProtocolError."""
        protocol, heard, waiter = self.protocol, self._heard, self._waiter
        other: Role = "participant" if self.role == "initiator" else "initiator"
        self.state = state = protocol.step(self.state, other, message.performative)
        self._last = message
        if state not in protocol.open_states:
            del self._all.open[self.peer, self.id]
            self._all.output.turn.deadlines.of.pop(self, None)
        elif (state == "cancelling" or message.performative == "agree") and protocol.name in BUILT_IN:
            return  # no one waits for these
        if heard is not None:
            heard.append(message)
        if waiter and not waiter.done():
            waiter.set_result(message)
        elif heard and len(heard) > MAX_UNREAD:
            self.cancel()
            self._end_with(Failed(f"{MAX_UNREAD:,} of its messages went unread", self.peer, "unread"))

    def _end_with(self, error: Exception) -> None:
        if self.state != "cancelling":
            self.close()
        self._error = error
        if self._waiter and self._is_awaited():
            self._waiter.set_exception(error)

    def _expire(self) -> None:
        if self.state == "cancelling":
            self.close()
        if self._waiter and self._is_awaited():
            self._all.output.event("timeout", conversation_id=self.id, peer=self.peer, subject=self._subject())
            did = "agreed to, but did not finish," if self.state == "agreed" else "did not answer"
            reason = f"{self.peer} {did} {self._subject()} in time (see the `timeout` argument)"
            self._waiter.set_exception(TimedOut(reason))

    def _is_awaited(self) -> bool:
        return bool(self._waiter and not self._waiter.done())

    def _subject(self) -> str:
        if self._opening is None:
            return self.protocol.name
        fields = (decode(self._opening.content) or {}) if self.protocol.name in BUILT_IN else {}
        about = fields.get("action") or fields.get("name") or ", ".join(fields.get("names", ()))
        return f"{self._opening.performative} {about}".strip()


class Conversations:
    """An actor's open conversations."""

    __slots__ = ("open", "output", "protocols")

    def __init__(self, output: Output) -> None:
        self.output = output
        self.open: dict[tuple[str, str], Conversation] = {}
        self.protocols: dict[str, Protocol] = {}
        """The user's own that it has used."""

    def call(self, peer: str, protocol: Protocol, performative: Any, content: Any, timeout: Any) -> Awaitable[Envelope]:
        """Open a conversation, and give its answer. Raises Refused, Failed or TimeoutError."""
        return Conversation(self, peer, protocol)._call(performative, content, timeout)

    def is_held_up(self) -> bool:
        """Whether a sender must first wait for `Turn.room`."""
        turn = self.output.turn
        return turn.load > MOST_LOAD or bool(turn.held_back)

    def send(self, message: Message) -> str:
        """A message of the user's own. Raises ValueError."""
        output, work, given = self.output, CURRENT.get(), message.__pydantic_fields_set__
        if is_unusual := not given <= _USUAL_FIELDS:
            message = Message.model_validate(vars(message))  # a copy with changes has not been validated
        if output.variables.unchecked:
            output.variables.check_turn()
        performative, receiver, content = message.performative, message.receiver, message.content
        try:
            data, own_tags = encode_field(content), message.tags and encode_tags(message.tags)
            opener = work.label() if work else None
            protocol, thread, answered = message.protocol, message.conversation_id, message.in_reply_to
            sent = output.post(performative, receiver, data, protocol, thread, answered, cause(), None, opener)
            if own_tags:
                sent.tags = encode_tags(decode(sent.tags) | decode(own_tags)) if sent.tags else own_tags
        except WireError as error:
            raise WireError(f"cannot send {performative} to {receiver}: {error}") from None
        if is_unusual:
            for field in given & _RARER_FIELDS:
                setattr(sent, field, getattr(message, field))
            if "@" in message.sender and output.name == FIPA:
                sent.sender = message.sender
        label(sent, content)
        output.turn.next()  # this is an await, whether or not it had to wait
        return sent.id

    def converse(self, peer: str, protocol: Protocol, opening: Envelope | None = None) -> Conversation:
        """Under a user's protocol, whose table goes into the trace so that it can give verdicts."""
        if peer == self.output.name:
            raise ValueError(f"{protocol.name} needs two agents, and {peer} is this one")
        if protocol.name not in self.protocols:
            self.protocols[protocol.name] = protocol
            self.output.event("protocol", name=protocol.name, moves=protocol.moves)
        talk = Conversation(self, peer, protocol, deque())
        if opening:
            talk.role = "participant"
            talk._last = opening
            talk._take_up(opening.conversation_id, protocol.step(START, "initiator", opening.performative))
        return talk

    def receive(self, message: Envelope, peer: str) -> bool:
        """Pass the message to its conversation, if it belongs to an open one."""
        talk, output = self.open.get((peer, message.conversation_id)), self.output
        if talk is None:
            return False
        if peer == output.name and message.performative in talk.protocol.initiator_says:
            return False  # the agent talks to itself, and this is for its other side
        output.busy_in = output.turn.round
        try:
            talk._receive(message)
        except ProtocolError as error:
            output.event("violation", message, reason=str(error))
            output.complain(message, "not-understood", "violation", str(error))
            talk._end_with(Failed(str(error), peer, "violation"))
        return True

    def waits(self) -> list[str]:
        """Whom its tasks wait for, and for what."""
        return [f"{talk.peer} ({talk._subject()})" for talk in self.open.values() if talk._is_awaited()]


def checked_timeout(timeout: Duration) -> float:
    if timeout is None or not 0 <= (length := timeout if type(timeout) is float else seconds(timeout)) < MAX_TIME / 2:
        raise ValueError(f"timeout is a finite number of seconds, not {timeout!r}")
    return length


def read(message: Envelope, kind: type[C]) -> C:
    """The content of an answer. Raises Failed."""
    content = decode(message.content)
    try:
        return kind.model_validate({} if content is None else content)
    except ValidationError as error:
        reason = f"its {message.performative} is malformed: {explain_invalid(error)}"
        raise Failed(reason, message.sender, "violation") from None


def error_from(message: Envelope, peer: str) -> Refused | Failed:
    """The exception for a negative reply."""
    try:
        problem = read(message, Problem)
    except Failed:
        problem = Problem(reason=str(decode(message.content)))
    if message.performative in REFUSALS:
        return Refused(problem.reason or message.performative, peer, message.performative, problem.conditions)
    return Failed(problem.reason or "it gave no reason", peer, problem.code)
