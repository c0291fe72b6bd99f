"""Work that a message asked for: an action, a bid or a handler. It finishes, or its sender hears that it did not."""

import asyncio
from collections.abc import Callable
from contextlib import nullcontext
from contextvars import ContextVar
from inspect import isawaitable
from typing import Any, Protocol

from parlons.declare.actions import Action, Condition, unmet
from parlons.declare.handlers import Handler
from parlons.declare.showing import values_in
from parlons.errors import Failed, Refused
from parlons_protocols import FailedCondition
from parlons_protocols.encoding import WireError
from parlons_protocols.envelope import Envelope

from .conversations import Conversation
from .keys import Claim, answer_call
from .turn import Output, problem
from .work import Work, is_deliberate

CONVERSATION: ContextVar[Conversation | None] = ContextVar("conversation", default=None)
NOT_ANSWERED = ("failure", "not-understood")
"""Or two agents could complain to each other for ever."""
TIMER = "timer"
"""The protocol of the request that an agent sends itself when a timer is due."""


class Registry(Protocol):
    """Holds the jobs that outlast a turn."""

    @property
    def exclusive(self) -> asyncio.Lock: ...
    def save_note(self, job: "Job") -> None: ...
    def remove(self, job: "Job") -> None: ...
    def running(self) -> "list[Job]": ...


class Job(Work):
    message: Envelope
    # A handler has neither. They stand here because a job is made three times quicker without keywords.
    action: Action = None  # type: ignore[assignment]
    args: dict[str, Any] = None  # type: ignore[assignment]
    jobs: Registry | None = None
    note: str = ""
    task: asyncio.Task[Any] | None = None
    claim: Claim | None = None
    is_over: bool = False
    cancelled_by: str = ""
    gave_way: bool = False
    progress: dict[str, Any] | None = None

    async def perform_later(self) -> Any:
        result = self.perform()
        return await result if isawaitable(result) else result

    def succeed(self, result: Any) -> None:
        variables = self.worker.output.variables
        if variables.unchecked:
            variables.check()
        if not self.is_over:
            self.answer(result)
            self.settle()

    def answer(self, result: Any) -> None: ...

    def settle(self) -> None:
        """What the sender was told in this turn is its last answer, and is saved in the same commit."""
        self.is_over = True
        if self.jobs:
            self.jobs.remove(self)
            self.jobs = None

    def give_up(self, performative: str, content: dict[str, Any] | None) -> None:
        """End with bad news."""
        if not self.is_over:
            self.tell(performative, content)
            self.settle()

    def tell(self, performative: str, content: dict[str, Any] | None) -> None:
        if self.message.performative not in NOT_ANSWERED:
            self.worker.output.insist(self.message, performative, content)

    def hint(self, error: BaseException) -> str:
        return ""

    def fail(self, error: BaseException) -> None:
        reason = self.worker.note_error(error, self.name, self.message) + self.hint(error)
        if not is_deliberate(error):
            self.worker.output.log.error("%s raised %s", self.name, reason[:10_000])
        self.give_up(
            "failure", problem(error.code if isinstance(error, Failed) and not error.peer else "error", reason)
        )

    def cancel(self, by: str) -> None:
        """Its sender hears of it only once the job has given way, so that it knows that the job is not done."""
        self.cancelled_by = by
        if self.task:
            self.task.cancel()

    def was_cancelled(self) -> None:
        if self.is_over:
            return
        self.gave_way = True
        if self.cancelled_by == self.message.sender:
            self.give_up("confirm", None)
        elif self.cancelled_by:
            self.fail(Failed(f"it was cancelled by {self.cancelled_by}", code="cancelled"))
        else:  # something inside it was cancelled
            self.fail(Failed("it was cancelled", code="interrupted"))

    def interrupt(self, news: dict[str, Any]) -> None:
        self.give_up("failure", news)
        if self.task:
            self.task.cancel()


class Handling(Job, kw_only=True):
    handler: Handler
    arguments: tuple[Any, ...]
    talk: Conversation | None

    def perform(self) -> Any:
        if self.talk:
            CONVERSATION.set(self.talk)
        return self.handler.method(self.worker.output.agent, *self.arguments)

    def tell(self, performative: str, content: dict[str, Any] | None) -> None:
        if not (self.talk and self.talk.ended):
            super().tell(performative, content)

    def settle(self) -> None:
        super().settle()
        if self.talk:
            self.talk.close()


class _Conditional(Job):
    """A job that is refused while its action's conditions do not hold."""

    first_turn: int = 0

    def begin(self) -> None:
        output, requires = self.worker.output, self.action.requires
        self.first_turn = output.turn.number
        if requires and (failed := unmet(requires, output.variables.values, self.args, self.message.sender)):
            raise self._refusal(failed)

    def _refusal(self, failed: list[Condition]) -> Refused:
        output = self.worker.output
        blueprint, args = output.variables.blueprint, self.args
        if any(condition.asks_who for condition in failed):
            args = {**args, "sender": self.message.sender}
        output.event("unmet", self.message, values=values_in(failed, blueprint, output.variables.values, args))
        told = [
            FailedCondition(text=it.text, variables=[n for n in it.names if n in blueprint.public]) for it in failed
        ]
        return Refused(f"{self.action.name} requires {' and '.join(it.text for it in failed)}", conditions=told)

    def has_done_nothing(self) -> bool:
        return self.first_turn == self.worker.output.turn.number

    def refuse_or_fail(self, error: BaseException, performative: str, code: str) -> None:
        if isinstance(error, Refused) and not error.peer and self.has_done_nothing():
            self.give_up(performative, problem(code, error.reason, conditions=error.conditions))
        else:
            super().fail(error)


class Acting(_Conditional):
    has_agreed: bool = False

    def perform(self) -> Any:
        self.begin()
        if self.message.protocol == "delegate":
            self.agree_in_this_turn()
        return self.action.method(self.worker.output.agent, **self.args)

    async def perform_later(self) -> Any:
        assert self.jobs
        async with self.jobs.exclusive if self.action.exclusive else nullcontext():
            if self.waited_in_vain():
                return None
            self.worker.output.turn.loop.call_soon(self.agree)
            return await super().perform_later()

    def waited_in_vain(self) -> bool:
        """Ends it, if no one waits for it any more."""
        if (self.claim and self.claim.is_awaited()) or not has_expired(self.worker.output, self.message):
            return False
        if self.claim:
            self.claim.give_back()
        self.settle()
        return True

    def agree_in_this_turn(self) -> None:
        """What the action says follows that, and a refusal takes it back."""
        self.worker.output.reply(self.message, "agree")
        self.has_agreed = True
        self.worker.output.turn.on_undo.append(lambda: setattr(self, "has_agreed", False))

    def agree(self) -> None:
        if self.is_over:
            return
        if not self.has_agreed and self.message.protocol != TIMER:
            self.worker.output.insist(self.message, "agree", None)
        self.has_agreed = True
        if self.claim:
            self.claim.agree()

    def hint(self, error: BaseException) -> str:
        waited_in_vain = isinstance(error, TimeoutError | Failed) and not is_deliberate(error)
        for job in self.jobs.running() if self.jobs and self.action.exclusive and waited_in_vain else ():
            if job is not self and isinstance(job, Acting) and job.action.exclusive:
                return f". Meanwhile it held up {job.name}: exclusive actions that call each other wait in a cycle"
        return ""

    def answer(self, result: Any) -> None:
        output, action, message = self.worker.output, self.action, self.message
        content = {"result": action.check_result(result)}
        if action.effects and (broken := unmet(action.effects, output.variables.values, self.args, message.sender)):
            raise AssertionError(f"{self.name} declares the effect {broken[0].text!r}, which does not hold after it")
        try:
            if message.protocol != "delegate" and message.protocol != TIMER:
                output.reply(message, "inform", content)
            if self.claim:
                self.claim.conclude("inform", content)
        except WireError as error:
            raise WireError(f"cannot send the result of {self.name}: {error}") from None

    def tell(self, performative: str, content: dict[str, Any] | None) -> None:
        if self.message.protocol == TIMER:  # a failure is all that an agent hears of its own timers
            performative, content = "failure", content or problem("cancelled", f"{self.name} was cancelled")
        answer_call(self.worker.output, self.message, self.has_agreed, performative, content)
        if self.claim:
            self.claim.conclude(performative, content)

    def fail(self, error: BaseException) -> None:
        self.refuse_or_fail(error, "impossible", "impossible")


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
        self.refuse_or_fail(error, "refuse", "declined")


def has_expired(output: Output, message: Envelope) -> bool:
    if message.reply_by is None or (late := output.turn.now() - message.reply_by) < 0:
        return False
    if output.turn.now() < message.at + output.turn.deadlines.least:
        return False
    output.event("expired", message, late_by=late)
    if message.performative == "accept-proposal" and message.protocol == "contract-net":
        output.complain(message, "refuse", "expired", "the award came too late")  # so that another bidder can get it
    return True
