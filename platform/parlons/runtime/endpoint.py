"""The heart of a running agent: it takes mail in order and once each, and saves before it sends.

Everything that leaves the agent (messages, trace records, acknowledgements) waits for the commit at the end of
the turn, which also holds the variables that changed. A crash can only undo what no one has heard of.
"""

import asyncio
import contextvars
import logging
import os
import traceback
from collections import deque
from collections.abc import Callable, Coroutine, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from parlons.declaring.variables import Changes
from parlons.errors import AgentFailed, Failed, Refused, UsageError
from parlons.masking import mask, mask_record
from parlons_protocols import PLATFORM, Message
from parlons_protocols.wire import MESSAGES_PER_BODY, encode, encode_message

from .conversations import Conversations
from .handlers import Handlers
from .publisher import Publisher
from .responder import Responder
from .seam import CAUSE, HANDLING, OWNER, Delivery, Host, Mail, Mailbox

if TYPE_CHECKING:
    from parlons.agent import Agent

T = TypeVar("T")
MAX_TRIES = 3
"""How often a message may kill its receiver before it is set aside."""
_MOST_PER_TURN = 500
_PLATFORM_CODE = (f"{Path(__file__).parents[1]}{os.sep}", f"{Path(asyncio.__file__).parent}{os.sep}")


class Endpoint:
    __slots__ = (
        "_answered_early", "_early", "_events", "_events_sent", "_handled", "_held_back", "_inbox", "_messages_sent",
        "_next_commit", "_prefix", "_scheduled", "_senders", "_suspect", "_taken", "agent", "changes", "context",
        "conversations", "dead", "ending", "handlers", "host", "life", "loop", "mail", "mailbox", "main", "name",
        "open", "paused", "periodic", "publisher", "responder", "stopping", "tasks", "variables",
    )  # fmt: skip

    def __init__(self, name: str, agent: "Agent", host: Host, mailbox: Mailbox, life_tag: str = "") -> None:
        self.name, self.agent, self.host, self.mailbox = name, agent, host, mailbox
        self.loop = asyncio.get_running_loop()
        self.context = contextvars.Context()
        self.context.run(OWNER.set, self)
        self.variables = agent._variables
        self.changes: Changes = {}
        self.tasks: dict[asyncio.Task[Any], None] = {}
        self.main: asyncio.Task[None] | None = None
        self.periodic: tuple[asyncio.Task[None], ...] = ()
        self.open = self.paused = self.stopping = self.ending = self.dead = False
        self.conversations = Conversations(self)
        self.publisher = Publisher(self)
        self.responder = Responder(self)
        self.handlers = Handlers(self)
        self._inbox: deque[Delivery] = deque()
        self._early: dict[int, None] = {}
        self._answered_early: dict[str, int] = {}
        self.mail: Mail = []
        self._events: list[bytes] = []
        self._handled: dict[str, int] = {}
        self._suspect = ("", 0)
        self._next_commit: asyncio.Event | None = None
        self._senders: asyncio.Lock | None = None
        self._taken = self._held_back = self._messages_sent = self._events_sent = 0
        self._scheduled = False
        # Ids must differ from life to life, or an old reply could answer a new question.
        self._prefix = f"{name}-{life_tag}-" if life_tag else f"{name}-"
        self.life = 1

    def restore(self, saved: Mapping[str, Any]) -> None:
        self.life = self.changes["life"] = saved.get("life", 0) + 1
        if saved:
            self.variables.restore(saved, self.name)
            self.publisher.restore(saved)
            self._handled = {key: number for key, number in saved.items() if key.startswith("h:")}
            self._suspect = (saved.get("suspect", b"").decode(), saved.get("tries", 0))
        if not self.host.simulated:
            self.variables.note_annotations(saved, self.changes)
        self.variables.on_change, self.variables.on_read = self.publisher.changing, self._review_later

    @property
    def is_here(self) -> bool:
        """Whether the caller runs in the agent's loop, and not in an offloaded thread."""
        return asyncio._get_running_loop() is self.loop

    def _review_later(self) -> bool:
        if here := self.is_here:
            self.wake()
        return here

    def from_any_thread(self, work: Callable[[], None]) -> None:
        if self.is_here:
            work()
        else:
            self.loop.call_soon_threadsafe(work, context=self.context)

    def last_handled(self, stream: str) -> int | None:
        return self._handled.get(stream)

    def forget_stream(self, stream: str) -> None:
        self._answered_early.pop(stream, None)
        if self._handled.pop(stream, None):
            self.changes[stream] = None
            self.wake()

    @property
    def backlog(self) -> int:
        return len(self._inbox)

    # Going out

    def post(self, fields: dict[str, Any], cause: Message | None = None) -> str:
        """Queue a message for the next commit and return its id. Raises WireError."""
        self._messages_sent += 1
        fields["id"] = message_id = f"{self._prefix}{self._messages_sent}"
        fields["at"] = self.host.now()
        fields["sender"] = self.name
        if "conversation_id" not in fields:
            fields["conversation_id"] = message_id
        cause = cause or CAUSE.get() or HANDLING.get()
        if cause:
            fields["caused_by"] = cause.id
        if tags := self.agent.tags or (cause and cause.tags):
            fields["tags"] = {**tags, **fields["tags"]} if "tags" in fields else tags
        self.mail.append((fields["receiver"], encode_message(fields)))
        if not self._scheduled:
            self.wake()
        return message_id

    def reply(
        self, to: Message, performative: str, content: Any = None, cause: Message | None = None, **more: Any
    ) -> None:
        fields = {
            "performative": performative,
            "receiver": to.reply_to or to.sender,
            "content": content,
            "protocol": to.protocol,
            "conversation_id": to.conversation_id,
            "in_reply_to": to.reply_with or to.id,
        }
        self.post(fields | more if more else fields, cause or to)

    def event(self, kind: str, about: Message | None = None, conversation_id: str | None = None, **detail: Any) -> None:
        """Queue a trace record that is not a message."""
        self._events_sent += 1
        record = {"id": f"{self._prefix}e{self._events_sent}", "kind": kind, "at": self.host.now(), "agent": self.name}
        if about:
            record["message_id"], conversation_id = about.id, about.conversation_id
        self.trace(encode({**record, "conversation_id": conversation_id, "detail": detail}, nan_as_null=True))

    def trace(self, record: bytes) -> None:
        self._events.append(record)
        self.wake()

    def must_wait(self) -> bool:
        return self.mailbox.full or self._held_back > 0 or len(self.mail) >= _MOST_PER_TURN

    async def room(self) -> None:
        """Back-pressure. Waiting senders go on in the order in which they came."""
        self._senders = self._senders or asyncio.Lock()
        self._held_back += 1
        try:
            async with self._senders:
                while len(self.mail) >= _MOST_PER_TURN and not self.dead:
                    await asyncio.sleep(0)
                while self.mailbox.full:
                    await self.mailbox.room()
        finally:
            self._held_back -= 1

    @property
    def log(self) -> logging.Logger:
        log = logging.getLogger(f"parlons.agents.{self.name}")
        log.addFilter(mask_record)
        return log

    def wake(self) -> None:
        if not self._scheduled:
            self._scheduled = True
            self.loop.call_soon(self._turn, context=self.context)

    def commit(self) -> None:
        if self.dead:
            return
        self.publisher.publish()
        if self.variables.unsaved:
            self.variables.save(self.changes)
        if self.mail or self.changes or self._events or self._taken:
            done = self.changes, self.mail, self._events, self._taken
            self.changes, self.mail, self._events, self._taken = {}, [], [], 0
            self.mailbox.commit(*done)
        if self._next_commit:
            self._next_commit.set()
            self._next_commit = None

    async def committed(self) -> None:
        self._next_commit = self._next_commit or asyncio.Event()
        self.wake()
        await self._next_commit.wait()

    # Coming in

    def deliver(self, delivery: Delivery) -> None:
        self._inbox.append(delivery)
        if not self.open:
            self.loop.call_soon(self._answer_early, *delivery[:3], context=self.context)
        elif not self._scheduled:
            self.wake()

    def pause(self) -> None:
        """Leave new mail in the mailbox for now, as before `on_start` returned."""
        self.open, self.paused = False, True
        for delivery in self._inbox:
            self.loop.call_soon(self._answer_early, *delivery[:3], context=self.context)

    def resume(self) -> None:
        self.open, self.paused = not self.ending, False
        self.wake()

    def _answer_early(self, message: Message, stream: str | None, number: int) -> None:
        """Other mail waits while the agent is not open, but the answers to its own calls cannot."""
        is_repeat = stream and number <= max(self._handled.get(stream, 0), self._answered_early.get(stream, 0))
        if self.open or self.dead or is_repeat or id(message) in self._early:
            return
        if self.conversations.receive(message):
            self._early[id(message)] = None
            self._answered_early[stream or ""] = number

    def bounce(self, sent: Message, reason: str, permanent: bool) -> None:
        """A message of ours was not delivered: fail it as its receiver would have."""
        self.loop.call_soon(self._bounce, sent, reason, permanent, context=self.context)

    def _bounce(self, sent: Message, reason: str, permanent: bool) -> None:
        failure = Message(
            id=f"{sent.id}-failure",
            at=self.host.now(),
            performative="failure",
            sender=PLATFORM,
            receiver=self.name,
            content={"code": "undeliverable", "reason": reason},
            protocol=sent.protocol,
            conversation_id=sent.conversation_id,
            in_reply_to=sent.id,
            caused_by=sent.id,
            tags=sent.tags,
        )
        self._trace_heard(failure)
        self.event("undeliverable", sent, reason=reason)
        if permanent:
            self.publisher.drop(sent.receiver)
        if not self.dead and not self.conversations.receive(failure, sent.receiver) and not sent.in_reply_to:
            HANDLING.set(failure)
            self.handlers.hand_to_user(failure)

    def _turn(self) -> None:
        try:
            if self._take_mail():
                # The commit waits one more turn, so that it holds what the tasks that were woken do next.
                self.loop.call_soon(self._turn, context=self.context)
                return
            self.commit()
        except Exception as error:
            self.abort(error)
        self._scheduled = False
        if self._inbox and self.open:
            self.wake()

    def _take_mail(self) -> bool:
        """Handle messages until one starts a task, which must begin before the next. Says whether a task is due."""
        inbox, due = self._inbox, False
        while inbox and self.open and self._taken < MESSAGES_PER_BODY:
            message, stream, number, again = inbox[0]
            if due and (message.sender, message.conversation_id) not in self.conversations.open:
                break  # those who got their replies go first
            inbox.popleft()
            if stream and number <= self._handled.get(stream, 0):
                self._taken += 1
                self.event("duplicate", message)
                continue
            deadly = again and self.life > 1 and self._has_killed_too_often(message)
            self._taken += 1
            if stream:
                self._handled[stream] = self.changes[stream] = number
            else:
                self._trace_heard(message)
            if self._early and id(message) in self._early:
                del self._early[id(message)]
            elif deadly:
                reason = f"{self.name} died {MAX_TRIES} times while it handled this message, which was set aside"
                self.mailbox.set_aside(message, reason)
                self.event("set-aside", message, reason=reason, sender=message.sender)
                self.reply(message, "failure", {"code": "set-aside", "reason": reason})
            elif self.conversations.receive(message):
                due = True
            else:
                HANDLING.set(message)
                if self.responder.handle(message):
                    return True
        return due

    def _has_killed_too_often(self, message: Message) -> bool:
        """A message that comes again after a restart is noted first, so that a crash counts against it."""
        suspect, tries = self._suspect
        tries = tries if suspect == message.id else 0
        if tries < MAX_TRIES:
            self.changes["suspect"], self.changes["tries"] = message.id.encode(), tries + 1
            self.commit()
        self.changes["suspect"] = self.changes["tries"] = None
        return tries >= MAX_TRIES

    def _trace_heard(self, message: Message) -> None:
        """Parlons agents trace what they send. This is for what others send."""
        record = {"kind": "heard", "agent": self.name, "detail": message.model_dump(exclude_none=True)}
        self.trace(encode(record, nan_as_null=True))

    # Tasks and their errors

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """A task that ends with the agent. If it raises, the agent fails."""
        context = (contextvars.copy_context() if OWNER.get() is self else self.context).copy()
        task = self.loop.create_task(work, context=context)
        self.tasks[task] = None
        task.add_done_callback(self._task_ended)
        return task

    def forget_task(self, task: asyncio.Task[Any]) -> None:
        self.tasks.pop(task, None)

    def _task_ended(self, task: asyncio.Task[Any]) -> None:
        self.forget_task(task)
        if not task.cancelled():
            if error := task.exception():
                self.fail(error)
        elif not self.stopping and (task is self.main or task in self.periodic):
            self.fail(AgentFailed("a CancelledError ended its work. After `task.cancel()`, `await task` raises that"))

    def note_error(self, error: BaseException, where: str, about: Message | None = None) -> str:
        """Trace an exception from the user's code, and return a line about it."""
        cause = error
        while isinstance(cause, BaseExceptionGroup):
            cause = cause.exceptions[0]
        if isinstance(cause, Failed | Refused | TimeoutError | AgentFailed | UsageError) and str(cause):
            reason = str(cause)
        else:
            reason = traceback.format_exception_only(cause)[0].strip()
        if isinstance(error, Failed | Refused) and not error.peer:
            self.event("error", about, where=where, reason=mask(reason), traceback=None)
        else:
            self.event("error", about, where=where, reason=mask(reason), traceback=users_traceback(error))
        return str(mask(reason))

    def fail(self, error: BaseException) -> None:
        if self.dead:
            return
        reason = self.note_error(error, "run")
        is_deliberate = isinstance(error, AgentFailed) or (isinstance(error, Failed) and not error.peer)
        report = reason if is_deliberate else f"{reason}\n{users_traceback(error).rstrip()}"
        self.event("failed", reason=report)
        self.host.failed(self.name, report)

    def kill(self) -> None:
        """As a crash would: what was not committed never happened, and no hook runs."""
        self.open, self.ending, self.dead = False, True, True
        for task in list(self.tasks):
            task.cancel()

    def abort(self, error: Exception) -> None:
        """A commit failed. What was not saved must not be sent, so only the news of it leaves."""
        self.changes, self.mail, self._events, self._taken = {}, [], [], 0
        self.fail(error)
        events, was_dead = self._events, self.dead
        self.kill()
        if not was_dead:
            with suppress(AgentFailed):  # a full disk takes no news either
                self.mailbox.commit({}, [], events, 0)


def users_traceback(error: BaseException) -> str:
    """The traceback without the platform's own frames, unless there are no others."""
    report = traceback.TracebackException.from_exception(error)
    if frames := [frame for frame in report.stack if not frame.filename.startswith(_PLATFORM_CODE)]:
        report.stack = traceback.StackSummary.from_list(frames)
    return str(mask("".join(report.format())))
