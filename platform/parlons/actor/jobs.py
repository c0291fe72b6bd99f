"""Work that a message asked for: an action, a bid or a handler. It finishes, or its sender hears that it did not."""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import nullcontext
from contextvars import ContextVar
from inspect import isawaitable
from typing import Any

from parlons.declare.actions import Action, unmet
from parlons.declare.handlers import Handler
from parlons.declare.showing import values_in
from parlons.errors import Failed, Refused
from parlons.ports import Saved
from parlons_protocols import FailedCondition
from parlons_protocols.encoding import WireError, decode, encode_field
from parlons_protocols.envelope import Envelope, from_bytes

from .conversations import Conversation
from .turn import Output
from .work import Work, Worker, is_deliberate

MAX_RUNNING = 10_000
"""Actions that may await at once in one agent, and handlers likewise."""
CONVERSATION: ContextVar[Conversation | None] = ContextVar("conversation", default=None)
NOT_ANSWERED = ("failure", "not-understood")
"""Or two agents could complain to each other for ever."""


class Job(Work):
    message: Envelope
    jobs: "Jobs | None" = None
    """Once it has a task."""
    note: str = ""
    task: asyncio.Task[Any] | None = None
    is_over: bool = False
    cancel_was_asked: bool = False

    async def perform_later(self) -> Any:
        result = self.perform()
        return await result if isawaitable(result) else result

    def settle(self) -> None:
        """What the sender is told now is its last answer, and is saved in the same commit."""
        self.is_over = True
        if self.jobs:
            self.jobs.remove(self)

    def succeed(self, result: Any) -> None:
        variables = self.worker.output.variables
        if variables.unchecked:
            variables.check()
        if not self.is_over:
            self.answer(result)
            self.settle()

    def answer(self, result: Any) -> None: ...

    def hint(self, error: BaseException) -> str:
        return ""

    def wants_news(self) -> bool:
        return not self.is_over and self.message.performative not in NOT_ANSWERED

    def fail(self, error: BaseException) -> None:
        output = self.worker.output
        reason = self.worker.note_error(error, self.name, self.message) + self.hint(error)
        if not is_deliberate(error):
            output.log.error("%s raised %s", self.name, reason[:10_000])
        if self.wants_news():
            code = error.code if isinstance(error, Failed) and not error.peer else "error"
            output.complain(self.message, "failure", code, reason)
        self.settle()

    def was_cancelled(self) -> None:
        if self.cancel_was_asked and not self.is_over:
            self.worker.output.reply(self.message, "confirm")
            self.settle()
        elif not self.is_over:  # something inside it was cancelled
            self.fail(Failed("it was cancelled", code="interrupted"))


class Handling(Job, kw_only=True):
    handler: Handler
    arguments: tuple[Any, ...]
    talk: Conversation | None

    def perform(self) -> Any:
        if self.talk:
            CONVERSATION.set(self.talk)
        return self.handler.method(self.worker.output.agent, *self.arguments)

    def wants_news(self) -> bool:
        return super().wants_news() and not (self.talk and self.talk.ended)

    def settle(self) -> None:
        super().settle()
        if self.talk:
            self.talk.close()


class _Conditional(Job):
    """A job that is refused while its action's conditions do not hold."""

    action: Action = None  # type: ignore[assignment]
    args: dict[str, Any] = None  # type: ignore[assignment]
    first_turn: int = 0

    def begin(self) -> None:
        output, action = self.worker.output, self.action
        self.first_turn = output.turn.number
        if action.requires and (failed := unmet(action.requires, values := output.variables.values, self.args)):
            public = output.variables.blueprint.public
            told = [FailedCondition(text=it.text, variables=[n for n in it.names if n in public]) for it in failed]
            output.event("unmet", self.message, values=values_in(failed, output.variables.blueprint, values, self.args))
            raise Refused(f"{action.name} requires {' and '.join(it.text for it in failed)}", conditions=told)

    def is_refusal(self, error: BaseException) -> bool:
        """Whether it raised Refused before its first await, and so has done nothing."""
        is_first_turn = self.first_turn == self.worker.output.turn.number
        return is_first_turn and isinstance(error, Refused) and not error.peer and not self.is_over

    def refuse(self, error: Any, performative: str, code: str) -> None:
        self.worker.output.complain(self.message, performative, code, error.reason, conditions=error.conditions)
        self.settle()


class Acting(_Conditional):
    def perform(self) -> Any:
        self.begin()
        if self.message.protocol == "delegate":
            self.worker.output.reply(self.message, "agree")
        return self.action.method(self.worker.output.agent, **self.args)

    async def perform_later(self) -> Any:
        assert self.jobs
        output = self.worker.output
        async with self.jobs.exclusive if self.action.exclusive else nullcontext():
            if has_expired(output, self.message):
                return self.settle()
            if self.message.protocol != "delegate":
                output.turn.loop.call_soon(self._agree)
            return await super().perform_later()

    def hint(self, error: BaseException) -> str:
        waited_in_vain = isinstance(error, TimeoutError | Failed) and not is_deliberate(error)
        others = self.jobs.actions.values() if self.jobs and self.action.exclusive and waited_in_vain else ()
        for job in others:
            if job is not self and isinstance(job, Acting) and job.action.exclusive:
                return f". Meanwhile it held up {job.name}: exclusive actions that call each other wait in a cycle"
        return ""

    def _agree(self) -> None:
        if not self.is_over:
            self.worker.output.reply(self.message, "agree")

    def answer(self, result: Any) -> None:
        output, effects = self.worker.output, self.action.effects
        result = self.action.check_result(result)
        if effects and (broken := unmet(effects, output.variables.values, self.args)):
            raise AssertionError(f"{self.name} declares the effect {broken[0].text!r}, which does not hold after it")
        if self.message.protocol != "delegate":
            try:
                output.reply(self.message, "inform", {"result": result})
            except WireError as error:
                raise WireError(f"cannot send the result of {self.name}: {error}") from None

    def fail(self, error: BaseException) -> None:
        output = self.worker.output
        if self.is_refusal(error):
            return self.refuse(error, "impossible", "impossible")
        agree_was_undone = self.first_turn == output.turn.number and len(output.turn.mail) == output.turn.said_before
        if self.message.protocol == "delegate" and agree_was_undone:
            output.reply(self.message, "agree")
        return super().fail(error)


class Bidding(_Conditional, kw_only=True):
    quote: Callable[..., Any]

    def perform(self) -> Any:
        self.begin()
        return self.quote(self.worker.output.agent, **self.args)

    def answer(self, result: Any) -> None:
        if result is None:
            self.worker.output.complain(self.message, "refuse", "declined", "it makes no bid")
        else:
            self.worker.output.reply(self.message, "propose", {"bid": result})

    def fail(self, error: BaseException) -> None:
        return self.refuse(error, "refuse", "declined") if self.is_refusal(error) else super().fail(error)


class Jobs:
    """An actor's jobs that await. Each is noted in its state, so that a later life can say that it was interrupted."""

    __slots__ = ("_exclusive", "_notes", "_worker", "actions", "handlers")

    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self.actions: dict[tuple[str, str], Job] = {}
        """With the bids, by sender and conversation."""
        self.handlers: dict[str, Job] = {}
        self._exclusive: asyncio.Lock | None = None
        self._notes = 0

    @property
    def exclusive(self) -> asyncio.Lock:
        self._exclusive = self._exclusive or asyncio.Lock()
        return self._exclusive

    def start(self, job: Job) -> None:
        if obstacle := self._obstacle(job):
            self._worker.output.complain(job.message, "failure", *obstacle)
            return
        self._notes += 1
        job.jobs = self
        job.note = f"r:{self._notes}"
        self._worker.output.save(job.note, job.message.__replace__(content=encode_field(job.name)))
        if isinstance(job, Handling):
            self.handlers[job.note] = job
        else:
            self.actions[job.message.sender, job.message.conversation_id] = job
        coroutine: Coroutine[Any, Any, Any] = job.perform_later()
        job.task = self._worker.start(job, coroutine)

    def _obstacle(self, job: Job) -> tuple[str, str] | None:
        message = job.message
        if isinstance(job, Handling):
            return None
        if (message.sender, message.conversation_id) in self.actions:
            return "busy", "that conversation is under way"
        if len(self.actions) >= MAX_RUNNING:
            return "busy", f"it already runs {MAX_RUNNING:,} actions"
        return None

    def remove(self, job: Job) -> None:
        job.jobs = None
        self._worker.output.discard(job.note)
        if self.handlers.pop(job.note, None):
            self._worker.output.look_at_inbox()  # mail may have waited for a place
        else:
            del self.actions[job.message.sender, job.message.conversation_id]

    def cancel(self, cancel: Envelope) -> None:
        """Its sender hears `confirm` only once the job has given way, so that it knows that the job is not done."""
        job = self.actions.get((cancel.sender, cancel.conversation_id))
        if job and job.task:
            job.cancel_was_asked = True
            job.task.cancel()

    def interrupt(self) -> None:
        output = self._worker.output
        for job in [*self.actions.values(), *self.handlers.values()]:
            if job.message.protocol == "delegate":
                output.log.warning("%s, which %s delegated, is cut short by the stop", job.name, job.message.sender)
            _report_interruption(output, job.message, job.name, "the stop", job.wants_news())
            job.settle()
            if job.task:
                job.task.cancel()

    def restore(self, saved: Saved) -> None:
        for key in [key for key in saved if key.startswith("r:")]:
            message = from_bytes(saved[key])
            self._worker.output.save(key, None)
            self._notes = max(self._notes, int(key[2:]) if key[2:].isdigit() else 0)
            wants_news = message.performative not in NOT_ANSWERED
            _report_interruption(self._worker.output, message, decode(message.content), "a crash", wants_news)


def _report_interruption(output: Output, message: Envelope, name: str, by: str, wants_news: bool) -> None:
    reason = f"{name} was interrupted by {by} of {output.name}, and is not run again"
    output.event("interrupted", message, work=name, reason=reason)
    if wants_news:
        output.complain(message, "failure", "interrupted", reason)


def has_expired(output: Output, message: Envelope) -> bool:
    if message.reply_by is None or (late := output.turn.now() - message.reply_by) < 0:
        return False
    output.event("expired", message, late_by=late)
    if message.performative == "accept-proposal" and message.protocol == "contract-net":
        output.complain(message, "refuse", "expired", "the award came too late")  # so that another bidder can get it
    return True
