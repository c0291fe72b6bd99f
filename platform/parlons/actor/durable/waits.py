"""Operations that end later: a sleep, a call, and work that is done beside the action. Each reports its end to it."""

import asyncio
from collections.abc import Callable
from typing import Any, Protocol

from msgspec import Struct

from parlons.errors import Failed
from parlons_protocols import BUILT_IN
from parlons_protocols.envelope import Envelope
from parlons_protocols.tables import START

from ..conversations import Conversation, Conversations
from ..lifecycle import Life
from ..turn import Output
from ..work import Work
from . import outcomes
from .outcomes import Outcome
from .replay import Replay


class Waiting(Protocol):
    def end(self, number: int, outcome: Outcome, cause: BaseException | None = None) -> None: ...


def must_rest(output: Output) -> bool:
    """Whether durable actions wait for a later life. They would fail for good on what `on_stop` has closed."""
    return output.life.is_ending and (output.life is Life.OVER or "on_stop" in output.agent._hooks)


class Sleep(Struct, eq=False):
    """To asyncio, this is a timer's handle."""

    action: Waiting
    replay: Replay
    number: int
    due: float
    callback: Callable[..., object] | None
    args: tuple[Any, ...]

    def arm(self) -> None:
        turn = self.replay.journal.output.turn
        self.replay.resumes[self.number] = self
        turn.deadlines.set(self, self.due - turn.now())  # those that are overdue still end in their order

    def _expire(self) -> None:
        self.action.end(self.number, Outcome())

    def resume(self, outcome: Outcome) -> None:
        self._disarm()
        self.replay.loop.now = max(self.replay.loop.now, self.due)
        self.replay.loop.call_soon(self.callback, *self.args)

    def cancel(self) -> None:
        self._disarm()
        self.callback = None

    def _disarm(self) -> None:
        self.replay.resumes.pop(self.number, None)
        self.replay.journal.output.turn.deadlines.of.pop(self, None)

    def cancelled(self) -> bool:
        return self.callback is None

    def when(self) -> float:
        return self.due


class Awaited(Struct, eq=False):
    """The code's side of any other wait."""

    future: asyncio.Future[Outcome]
    subject: str
    after_restart: Callable[[int], object] | None
    cause: BaseException | None = None

    def resume(self, outcome: Outcome) -> None:
        if not self.future.done():
            self.future.set_result(outcome)

    def cancel(self) -> None:
        self.future.cancel()


class _Listener(Struct):
    """Stands where a conversation has its future, so that an answer is journalled in the turn that takes it."""

    action: Waiting
    number: int
    has_ended: bool = False

    def done(self) -> bool:
        return self.has_ended

    def set_result(self, answer: Envelope) -> None:
        self.has_ended = True
        self.action.end(self.number, outcomes.of_message(answer))

    def set_exception(self, error: BaseException) -> None:
        self.has_ended = True
        self.action.end(self.number, outcomes.of_error(error))


def listen(action: Waiting, number: int, conversations: Conversations, question: Envelope) -> Conversation:
    """For the answer to a question that this life or an earlier one has sent."""
    assert question.protocol
    talk = Conversation(conversations, question.receiver, BUILT_IN[question.protocol], _opening=question)
    talk._take_up(question.conversation_id, talk.protocol.step(START, "initiator", question.performative))
    talk._waiter = _Listener(action, number)  # type: ignore[assignment]
    turn = conversations.output.turn
    if question.reply_by is not None:
        turn.deadlines.set(talk, question.reply_by - turn.now())
    return talk


class Errand(Work, kw_only=True):
    """A step that awaits, or offloaded code. It is the agent's ordinary work."""

    action: Waiting
    number: int

    def succeed(self, result: Any) -> None:
        super().succeed(result)
        self.action.end(self.number, outcomes.of_result(result, self.name))

    def fail(self, error: BaseException) -> None:
        if not must_rest(self.worker.output):
            self.action.end(self.number, outcomes.of_error(error), error)

    def was_cancelled(self) -> None:
        if not self.worker.output.life.is_ending:
            self.fail(Failed(f"{self.name} was cancelled", code="interrupted"))
