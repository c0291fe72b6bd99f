"""What actors leave for their host: mail, trace events and changes to save.

A turn is the code between two awaits. Turns never overlap, so the actors of a host share one `Turn`, which keeps or
undoes each as a whole. Nothing that a turn leaves gets out of the host before the host has committed it.
"""

import asyncio
import itertools
import logging
from collections import OrderedDict, deque
from collections.abc import Callable
from contextvars import Context
from threading import get_ident
from typing import Any, Protocol

from msgspec import Raw

from parlons.errors import AgentFailed
from parlons.ports import Event
from parlons.state.variables import Variables
from parlons_protocols.encoding import WireError, encode, encode_field
from parlons_protocols.envelope import NO_TAGS, Envelope, encode_tags, to_bytes

from .deadlines import Deadlines
from .lifecycle import Life
from .logs import AgentLog

OVERHEAD = 1000
"""What a message or an event counts for, in bytes, beyond its content."""
MOST_LOAD = 2**20
"""Senders wait while more than this is not committed."""
_MORE_SENDERS = 32
_CALLS = frozenset({"request", "delegate", "query", "describe", "what-order"})


def problem(code: str, reason: str, **more: Any) -> dict[str, Any]:
    """The content of a negative reply."""
    return {"code": code, "reason": reason[:10_000].encode(errors="backslashreplace").decode(), **more}


class Changer(Protocol):
    def keep_turn(self) -> None: ...
    def undo_turn(self) -> None: ...


class Turn:
    def __init__(self, now: Callable[[], float], run_round: Callable[[], None]) -> None:
        self.loop = asyncio.get_running_loop()
        self.thread = get_ident()
        self.now = now
        self._run_round = run_round
        self._context = Context()
        self._void: Turn | None = None
        self.mail: deque[Envelope] = deque()
        self.events: list[Event] = []
        self.unsaved: dict[Output, None] = {}
        self.new_leases: dict[str, None] = {}
        self.load: float = 0
        self.held_back: OrderedDict[object, asyncio.Future[None]] = OrderedDict()
        self._let_through: asyncio.Task[Any] | None = None
        self._got_through = MOST_LOAD // OVERHEAD
        self.deadlines = Deadlines(self.loop)
        self.with_mail: dict[str, None] = {}
        """The actors whose inboxes are worth a look."""
        self.round = 0
        self.busy_since: float | None = None
        """The time of the first round since the host's last tick."""
        self.is_due = False
        self.is_urgent = False
        """Whether someone waits for the next commit."""
        self.committed = asyncio.Event()
        # The turn under way:
        self.number = 0
        self.changer: Changer | None = None
        """The actor whose variables it has touched."""
        self.said_before = self.said_before_change = 0
        self.on_undo: list[Callable[[], object]] = []

    def wake(self) -> None:
        if not self.is_due:
            self.is_due = True
            self.loop.call_soon(self._run_round, context=self._context)

    def void(self) -> "Turn":
        """One that no host attends to, for an actor that has been killed."""
        self._void = self._void or Turn(self.now, lambda: None)
        self._void.is_due = True
        return self._void

    def hurry(self) -> None:
        self.is_urgent = True
        self.wake()

    def next(self) -> None:
        """Keep the turn under way, and begin another."""
        if self.changer:
            self.changer.keep_turn()
            self.changer = None
        if self.on_undo:
            self.on_undo.clear()
        self.number += 1
        self.said_before = len(self.mail)

    def undo(self) -> None:
        if self.changer:
            self.changer.undo_turn()
            self.changer = None
        while len(self.mail) > self.said_before:
            self.mail.pop()
        while self.on_undo:
            self.on_undo.pop()()

    async def room(self) -> None:
        """Back-pressure. Senders go on in the order in which they came, each until it waits or there is no room."""
        task = asyncio.current_task(self.loop)
        if self._let_through is task and self.load <= MOST_LOAD:
            return
        place = object()
        try:
            while place not in self.held_back or self.load > MOST_LOAD:
                self.held_back[place] = self.loop.create_future()
                self.wake()
                await self.held_back[place]
            self._let_through = task
            self._got_through += 1
        finally:
            del self.held_back[place]
            self.wake()

    def let_senders_go(self) -> None:
        """A few more than there was room for last time. The others would only wake to wait again."""
        if not self.held_back:
            return
        count = min(MOST_LOAD // OVERHEAD, self._got_through + _MORE_SENDERS)
        self._got_through = 0
        for waiter in itertools.islice(self.held_back.values(), count):
            if not waiter.done():
                waiter.set_result(None)


class Output:
    """One actor's way to say, trace and save."""

    __slots__ = ("_changes", "_events", "_prefix", "_sent", "agent", "busy_in", "life", "name", "turn", "variables")

    def __init__(self, name: str, agent: Any, turn: Turn, tag: str) -> None:
        self.name = name
        self.agent = agent
        self.variables: Variables = agent._variables
        self.turn = turn
        self.life = Life.STARTING
        self.busy_in = -1
        """The last round in which one of its tasks was started or woken."""
        # Ids must differ from life to life, or an old reply could answer a new question.
        self._prefix = f"{name}-{tag}-" if tag else f"{name}-"
        self._sent = self._events = 0
        self._changes: dict[str, Any] = {}

    @property
    def log(self) -> logging.Logger:
        return AgentLog(self.name, self._trace_line)

    def _trace_line(self, level: str, text: str) -> None:
        if get_ident() == self.turn.thread:
            self.event("log", level=level, text=text)
        else:
            self.turn.loop.call_soon_threadsafe(self._trace_line, level, text, context=Context())

    def post(
        self,
        performative: str,
        receiver: str,
        content: Raw,
        protocol: str | None = None,
        conversation_id: str = "",
        in_reply_to: str | None = None,
        cause: Envelope | None = None,
        reply_by: float | None = None,
        work: str | None = None,
    ) -> Envelope:
        """Queue a message. The caller may fill in its rarer fields. Raises WireError for tags that cannot travel."""
        turn = self.turn
        self._sent = number = self._sent + 1
        own_id = f"{self._prefix}{number}"
        tags = encode_tags(self.agent.tags) if self.agent.tags else cause.tags if cause else NO_TAGS
        message = Envelope(
            own_id, turn.now(), performative, self.name, receiver, content, protocol, conversation_id or own_id,
            in_reply_to, cause.id if cause else None, tags, reply_by, work,
        )  # fmt: skip
        turn.mail.append(message)
        turn.load += len(content) + OVERHEAD
        if not turn.is_due:
            turn.wake()
        return message

    def reply(self, to: Envelope, performative: str, content: Any = None) -> Envelope:
        """Raises WireError."""
        data = encode_field(content)
        reply = self.post(
            performative, to.reply_to or to.sender, data, to.protocol, to.conversation_id, to.reply_with or to.id, to
        )
        if to.reply_by is None and to.protocol in _CALLS and not to.in_reply_to:  # its sender waits for ever
            reply.must_arrive = True
        return reply

    def complain(self, to: Envelope, performative: str, code: str, reason: str) -> None:
        self.insist(to, performative, problem(code, reason))

    def insist(self, to: Envelope, performative: str, content: Any) -> None:
        """Reply with the platform's own words, if need be without the agent's tags."""
        tags = self.agent.tags
        try:
            self.reply(to, performative, content)
        except WireError:  # its tags are what cannot be sent
            self.agent.tags = {}
            self.reply(to, performative, content)
            self.agent.tags = tags

    def new_id(self) -> str:
        self._events += 1
        return f"{self._prefix}e{self._events}"

    def event(
        self,
        kind: str,
        about: Envelope | None = None,
        conversation_id: str | None = None,
        agent: str = "",
        **detail: Any,
    ) -> None:
        """Queue a trace record that is not a message. An undo leaves it in place."""
        turn, data = self.turn, encode(detail, nan_as_null=True)
        event_id, message_id = self.new_id(), about.id if about else None
        thread = about.conversation_id if about else conversation_id
        turn.events.append(Event(event_id, kind, turn.now(), agent or self.name, message_id, thread, Raw(data)))
        turn.load += len(data) + OVERHEAD
        turn.wake()

    def save(self, key: str, value: Envelope | bytes | int | None) -> None:
        """As part of the next commit. None deletes the key."""
        self._changes[key] = value
        self.turn.unsaved[self] = None
        self.turn.wake()

    def look_at_inbox(self) -> None:
        self.turn.with_mail[self.name] = None
        self.turn.wake()

    def discard(self, key: str) -> None:
        """Delete a key that was saved just once. If that was since the last commit, the store never sees it."""
        if self._changes.pop(key, None) is None:
            self.save(key, None)

    def take_changes(self) -> dict[str, Any]:
        """Raises AgentFailed for a variable that cannot be saved."""
        changes = {key: to_bytes(it) if type(it) is Envelope else it for key, it in self._changes.items()}
        self._changes = {}
        try:
            self.variables.save(changes)
        except TypeError as error:
            raise AgentFailed(f"{self.name} failed: {error}") from None
        return changes
