"""An actor: one life of one agent, from what it had saved to its stop or its crash."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Collection, Mapping
from contextvars import Context
from dataclasses import dataclass, field
from functools import partial
from inspect import isawaitable
from itertools import zip_longest
from pathlib import Path
from threading import get_ident
from typing import Any, Protocol, TypeVar

from msgspec import Raw

from parlons.errors import Failed
from parlons.ports import Clock, Saved
from parlons.state.variables import Owner
from parlons.times.calendar import Calendar
from parlons.values.masking import mask_result
from parlons_protocols import PLATFORM
from parlons_protocols.encoding import WireError, encode, encode_field
from parlons_protocols.envelope import Envelope

from . import running, timers
from .answers import Answers
from .conversations import Conversations
from .inbox import Inbox
from .jobs import Job
from .lasting import Lasting
from .lifecycle import Life
from .subscriptions import Publisher
from .turn import Output, Turn
from .work import CURRENT, Work, Worker, cause

T = TypeVar("T")
MAX_RECORD_BYTES = 12 * 2**20
"""The largest trace record, such as a result, that fits through a broker."""


@dataclass(frozen=True)
class Surroundings:
    """What the actors of one host have in common."""

    clock: Clock
    seed: int
    simulated: bool
    folder: Path | None
    """Holds a folder for each agent that asks for one."""
    tag: str
    """Differs from that of every host in which one of these agents has lived before."""
    before_first_run: Callable[[Any], Awaitable[None]] | None = None
    """Gets the agent."""
    calendar: Calendar = field(default_factory=Calendar)
    networks: Mapping[str, Mapping[str, Mapping[str, Mapping[str, Any]]]] = field(default_factory=dict)
    """For each network and each of its agents: the neighbours, and the attributes of the edges to them."""


class Family(Protocol):
    """The part of its host through which it creates and retires agents."""

    async def create(self, creator: "Actor", kind: Any, name: str, settings: dict[str, Any]) -> str: ...
    def retire(self, asker: "Actor", name: str) -> str | None: ...
    async def until_gone(self, name: str) -> None: ...


def folder_of(shared: Path, name: str) -> Path:
    """That of a created agent lies in its creator's, and so goes wherever that goes."""
    return shared / name.replace("/", "/.created/")


class Actor(Owner):
    family: Family
    _last_hook: asyncio.Task[Any] | None = None

    def __init__(self, name: str, agent: Any, turn: Turn, saved: Saved, surroundings: Surroundings) -> None:
        """Raises ScenarioError if `saved` does not fit the agent's code."""
        self.surroundings = surroundings
        self.output = output = Output(name, agent, turn, surroundings.tag)
        self.worker = Worker(output)
        self.conversations = Conversations(output)
        self.jobs = running.Jobs(self.worker)
        self.publisher = Publisher(output)
        self.inbox = Inbox(output, saved)
        self.lasting = Lasting(self.worker, self.jobs, self.conversations)
        self._answers = Answers(self.worker, self.jobs, self.conversations, self.publisher, self.lasting)
        self._context = Context()
        """For its work that has no task. Context variables, such as decimal's, must not pass to other agents."""
        self.own_work: tuple[asyncio.Task[Any], ...] = ()
        self.progress: dict[str, Any] | None = None
        self.lives: int = saved.get("life", 0) + 1
        self.may_have_crashed = bool(saved) and "stopped" not in saved
        self.tries: dict[str, int] = {saved["suspect"].decode(): saved["tries"]} if "suspect" in saved else {}
        """How often a message was in hand when the agent died."""
        self.memory: str = saved.get("memory", b"").decode() or surroundings.tag
        """Changes when the agent has lost its state."""
        output.variables.keep()  # what its __init__ did
        output.variables.restore(saved, name)

    def start(self, saved: Saved) -> None:
        output, agent = self.output, self.output.agent
        output.save("life", self.lives)
        if not self.surroundings.simulated:
            output.save("memory", self.memory.encode())
            for key, annotation in output.variables.new_annotations(saved).items():
                output.save(key, annotation)
        output.variables.owner = self
        output.event("start", life=self.lives, type=agent._blueprint.name, runs="run" in agent._hooks)
        for network, neighbours in self.surroundings.networks.items():
            if output.name in neighbours:
                output.event("neighbours", name=network, neighbours=neighbours[output.name])
        if saved:
            output.save("stopped", None)
            self.jobs.restore(saved)
            self.lasting.restore(saved)
            self.publisher.restore(saved)
        if self.may_have_crashed:
            self.inbox.suspect_all()
        self._last_beats = [saved.get(f"b:{name}") for name, _ in agent._blueprint.periodic] if saved else ()
        if not ("on_start" in agent._hooks or "run" in agent._hooks or agent._blueprint.periodic):
            self._open()

    def begin_own_work(self) -> None:
        if self.output.life is Life.STARTING:
            work = Work(self.worker, "on_start")
            self.own_work += (self.worker.start(work, self._live(work)),)

    def _open(self) -> None:
        self.output.life = self.output.life.after("started")
        self.lasting.resume()
        if self.inbox.waiting:
            self.output.look_at_inbox()

    async def _live(self, work: Work) -> None:
        output, agent = self.output, self.output.agent
        await call_hook(agent.on_start)
        output.turn.next()
        self._open()
        has_work = "run" in agent._hooks or agent._blueprint.periodic
        if has_work and self.lives == 1 and self.surroundings.before_first_run:
            await self.surroundings.before_first_run(agent)
        for (name, mark), last_beat in zip_longest(agent._blueprint.periodic, self._last_beats):
            beats = timers.repeat(self.worker, name, mark, last_beat, self.surroundings.calendar)
            self.own_work += (self.worker.start(Work(self.worker, name), beats),)
        if "run" in agent._hooks:
            work.name = "run"
            self._report(await call_hook(agent.run))
        self.own_work = self.own_work[1:]

    def _report(self, result: Any) -> None:
        try:
            size = len(data := encode(mask_result(result)))
            if size > MAX_RECORD_BYTES and not self.surroundings.simulated:
                raise WireError(f"it has {size:,} bytes, and the limit is {MAX_RECORD_BYTES:,}. Write a file")
        except WireError as error:
            raise Failed(f"cannot report the result of run: {error}") from None
        self.output.event("result", result=Raw(data))
        self.output.turn.hurry()

    def run_on_stop(self) -> asyncio.Task[Any]:
        if self._last_hook is None:
            self._last_hook = self.worker.start(Work(self.worker, "on_stop"), call_hook(self.output.agent.on_stop))
        return self._last_hook

    def kill(self) -> None:
        """From now on nothing that it does is heard or saved."""
        output = self.output
        output.life = output.life.after("end")
        self.lasting.suspend()
        output.turn = output.turn.void()
        self.conversations.open.clear()
        for task in self.worker.tasks.values():
            task.cancel()

    # Mail

    @property
    def is_open(self) -> bool:
        return self.output.life.takes_mail and len(self.jobs.handlers) < running.MAX_RUNNING

    def take(self, message: Envelope) -> bool:
        """Handle the message, unless it must wait: for the actor to open, or for a task that is due to go first."""
        if self.conversations.open and self.conversations.receive(message, message.sender):
            return True
        output = self.output
        if output.busy_in == output.turn.round or not self.is_open:
            return False
        self._context.run(self._answers.handle, message)
        return True

    def take_replies(self) -> None:
        """Other mail waits while it is not open, but the answers to its own calls cannot."""
        for number in self.inbox.newcomers():
            message = self.inbox.waiting[number]
            if self.conversations.receive(message, message.sender):
                self.inbox.remove(number)

    def bounce(self, sent: Envelope, reason: str) -> Envelope:
        """A message of its own was not delivered. Returns the failure that it gets instead."""
        failure = Envelope(
            id=f"{sent.id}-failure",
            at=self.output.turn.now(),
            performative="failure",
            sender=PLATFORM,
            receiver=sent.sender,
            content=encode_field({"code": "undeliverable", "reason": reason}),
            protocol=sent.protocol,
            conversation_id=sent.conversation_id,
            in_reply_to=sent.id,
            caused_by=sent.id,
            tags=sent.tags,
        )
        self.output.event("undeliverable", sent, reason=reason)
        if not self.conversations.receive(failure, sent.receiver) and not sent.in_reply_to:
            self.inbox.add(failure)
        return failure

    # What its agent does through it. In a durable action, a `StandIn` does these instead.

    def now(self) -> float:
        return self.output.turn.now()

    @property
    def log(self) -> logging.Logger:
        return self.output.log

    async def saved(self) -> None:
        self.output.turn.hurry()
        await self.output.turn.committed.wait()

    def once(self, kind: str, subject: str, given: Any, function: Callable[[], T]) -> T:
        return function()

    async def surely(self, kind: str, subject: str, given: Any, work: Callable[[], Awaitable[T]]) -> T:
        return await work()

    async def step(self, method: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return await call_hook(partial(method, *args, **kwargs))

    def show(self, metrics: dict[str, Any] | None = None, progress: dict[str, Any] | None = None) -> None:
        """From any thread: trace these metrics, or else its progress."""
        turn = self.output.turn
        self.progress = progress or self.progress
        if progress and isinstance(job := CURRENT.get(), Job):
            job.progress = progress
        if get_ident() != turn.thread:
            turn.loop.call_soon_threadsafe(self.show, metrics, context=Context())
            return
        if metrics:
            self.output.event("metrics", **metrics)
        turn.unsaved[self.output] = None
        # A virtual clock may stand still for long, and then it brings no commit.
        (turn.hurry if self.surroundings.clock.virtual else turn.wake)()

    # Its variables' turns

    def begin_changes(self) -> bool:
        turn = self.output.turn
        if get_ident() != turn.thread:
            return False
        if turn.changer is not self:
            if turn.changer:
                turn.next()
            turn.changer = self
            turn.said_before_change = len(turn.mail)
            if not turn.is_due:
                turn.wake()
        if self.publisher.feeds:
            self.publisher.cause = cause()
        return True

    def keep_turn(self) -> None:
        output, turn = self.output, self.output.turn
        try:
            changed = output.variables.keep()
            if changed:
                turn.unsaved[output] = None
            if changed and self.publisher.feeds:
                # What the turn said after a change follows the news of it.
                later = [turn.mail.pop() for _ in range(len(turn.mail) - turn.said_before_change)]
                try:
                    self.publisher.publish(changed)
                finally:
                    turn.mail.extend(reversed(later))
        except (TypeError, ValueError) as error:
            self.worker.fail_agent(error)

    def undo_turn(self) -> None:
        self.output.variables.undo()

    def watches(self) -> Collection[str]:
        """The agents with which it has a subscription, either way."""
        publishers = [talk.peer for talk in self.conversations.open.values() if talk.protocol.name == "subscribe"]
        return {*publishers, *self.publisher.subscribers()}


async def call_hook(hook: Callable[[], Any]) -> Any:
    value = hook()
    return await value if isawaitable(value) else value
