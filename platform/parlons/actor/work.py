"""Work: an action, a handler, a bid, a beat, a hook or `run`. All of it starts, fails and is cancelled here."""

import asyncio
import os
import re
import traceback
import warnings
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager
from contextvars import Context, ContextVar
from operator import attrgetter
from pathlib import Path
from typing import Any

from msgspec import Struct

from parlons.errors import AgentFailed, Failed, Refused, TimedOut, UsageError, ends_the_program, exit_failure
from parlons.values.masking import mask
from parlons_protocols.envelope import Envelope

from .lifecycle import Life
from .turn import Output

CURRENT: ContextVar["Work | None"] = ContextVar("work", default=None)
CAUSE: ContextVar[Envelope | None] = ContextVar("cause", default=None)
"""The last message that this task heard, if that is not the one that led to its work."""

_NEVER_AWAITED = re.compile(r"coroutine '(?:.*\.)?(\w+)' was never awaited")
PLATFORM_CODE = (f"{Path(__file__).parents[1]}{os.sep}", f"{Path(asyncio.__file__).parent}{os.sep}")


class Work(Struct, eq=False):
    """As it stands, this is an agent's own work, whose failure is the agent's. Subclasses answer someone instead."""

    worker: "Worker"
    name: str
    message: Envelope | None = None
    """The one that led to it."""

    def label(self) -> str:
        return f"{self.name}:{self.message.id}" if self.message else self.name

    def perform(self) -> Any:
        """The user's code, for `Worker.do`."""

    def succeed(self, result: Any) -> None:
        """Still within the turn: if this raises, the work fails."""
        self.worker.output.variables.check()

    def fail(self, error: BaseException) -> None:
        self.worker.fail_agent(error)

    def was_cancelled(self) -> None:
        if not self.worker.output.life.is_ending:
            self.fail(AgentFailed("a CancelledError ended its work. After `task.cancel()`, `await task` raises that"))


class Spawned(Work):
    def was_cancelled(self) -> None:
        """That is its holder's right."""


class Worker:
    """Runs one actor's work."""

    __slots__ = ("has_failed", "output", "tasks")

    def __init__(self, output: Output) -> None:
        self.output = output
        self.tasks: dict[_Steps, asyncio.Task[Any]] = {}
        """Those that it started, and those that they made with plain asyncio."""
        self.has_failed = False

    def do(self, work: Work) -> None:
        """Work that does not await is one turn, and needs no task."""
        turn = self.output.turn
        turn.next()
        CURRENT.set(work)
        try:
            work.succeed(work.perform())
        except BaseException as error:
            self.end_badly(work, error)

    def start(
        self, work: Work, coroutine: Coroutine[Any, Any, Any], context: Context | None = None
    ) -> asyncio.Task[Any]:
        """Its first turn comes before the actor's next message."""
        context = Context() if context is None else context
        context.run(CURRENT.set, work)
        self.output.busy_in = self.output.turn.round
        return _Steps(coroutine, work, is_whole_work=True).start(context=context)

    def check_all_variables(self) -> None:
        """Before the agent stops. Large ones are not compared with their shadows in every turn."""
        self.output.variables.check_all_next()
        Context().run(self.do, Work(self, "on_stop"))

    def end_badly(self, work: Work, error: BaseException) -> None:
        error = self.undo_for(error)
        try:
            if isinstance(error, asyncio.CancelledError):
                work.was_cancelled()
            else:
                work.fail(error)
        except Exception as second_error:  # such as tags that cannot be sent
            self.fail_agent(second_error)

    def undo_for(self, error: BaseException) -> BaseException:
        """Undo the turn unless the error is deliberate, or is how a wait ended. Returns the error to report."""
        if ends_the_program(error):
            raise error
        if not _leaves_the_turn_whole(error):
            self.output.variables.catch_up()
            self.output.turn.undo()
        if isinstance(error, SystemExit):
            self.fail_agent(exit_failure(error))
            return Failed(str(exit_failure(error)))
        return error

    def note_error(self, error: BaseException, where: str, about: Envelope | None = None) -> str:
        """Trace an exception from the user's code, and return a line about it."""
        cause = error
        while isinstance(cause, BaseExceptionGroup):
            cause = cause.exceptions[0]
        if isinstance(cause, Failed | Refused | TimeoutError | AgentFailed | UsageError) and str(cause):
            reason = _shown(str(cause))
        else:
            reason = _shown(traceback.format_exception_only(cause)[0].strip())
        frames = None if is_deliberate(error) else _users_traceback(error)
        self.output.event("error", about, where=where, reason=reason, traceback=frames)
        return reason

    def fail_agent(self, error: BaseException) -> None:
        if self.has_failed:
            return
        self.has_failed = True
        report = self.note_error(error, "run")
        if not (isinstance(error, AgentFailed) or is_deliberate(error)):
            report += f"\n{_users_traceback(error).rstrip()}"
        self.output.event("failed", reason=report)
        self.output.turn.hurry()


class _Steps(Coroutine[Any, Any, Any]):
    """Stands between a task and its coroutine, and makes each step from one await to the next a turn."""

    __slots__ = ("_coroutine", "_is_whole_work", "_turn", "_variables", "_work")

    def __init__(self, coroutine: Coroutine[Any, Any, Any], work: Work, is_whole_work: bool) -> None:
        self._coroutine = coroutine
        self._work = work
        self._turn = work.worker.output.turn
        self._variables = work.worker.output.variables
        self._is_whole_work = is_whole_work

    def start(self, **options: Any) -> asyncio.Task[Any]:
        task = self._work.worker.tasks[self] = asyncio.Task(self, loop=self._turn.loop, **options)
        if not self._is_whole_work or isinstance(self._work, Spawned):
            self._turn.on_undo.append(task.cancel)
        return task

    def send(self, value: Any = None) -> Any:
        self._turn.next()
        try:
            awaited = self._coroutine.send(value)
        except BaseException as outcome:
            self._end(outcome, came_from_a_wait=False)
            raise
        return self._checked(awaited) if self._variables.unchecked else awaited

    __next__ = send

    def throw(self, error: Any, *_: Any) -> Any:
        self._turn.next()
        try:
            awaited = self._coroutine.throw(error)
        except BaseException as outcome:
            self._end(outcome, came_from_a_wait=outcome is error)
            raise
        return self._checked(awaited) if self._variables.unchecked else awaited

    def _checked(self, awaited: Any) -> Any:
        """If the turn leaves a variable invalid, it is undone, and the await raises."""
        try:
            self._variables.check_await()
        except TypeError as error:
            self._turn.undo()
            return self.throw(error)
        return awaited

    def _end(self, outcome: BaseException, came_from_a_wait: bool) -> None:
        """Returns if the task is to end as its coroutine did."""
        work, worker = self._work, self._work.worker
        del worker.tasks[self]
        if came_from_a_wait:
            self._turn.next()  # what a `finally` did stays
        if not self._is_whole_work:
            if isinstance(outcome, SystemExit):
                raise worker.undo_for(outcome) from None
            return
        if isinstance(outcome, StopIteration):
            try:
                work.succeed(outcome.value)
                return
            except Exception as error:
                outcome = error
        worker.end_badly(work, outcome)
        is_for_its_holder = isinstance(work, Spawned) and isinstance(outcome, Exception)
        if not (is_for_its_holder or isinstance(outcome, asyncio.CancelledError)):
            raise StopIteration

    def close(self) -> None:
        self._coroutine.close()

    def __await__(self) -> Any:
        return self


# For debuggers. A `__getattr__` would slow every step.
for _name in ("cr_await", "cr_code", "cr_frame", "cr_running"):
    setattr(_Steps, _name, property(attrgetter(f"_coroutine.{_name}")))


def make_task(loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> asyncio.Task[Any]:
    """A task factory. What an agent starts with plain asyncio is part of its work, and ends with the agent."""
    context = options.get("context")
    if work := CURRENT.get() if context is None else context.get(CURRENT):
        return _Steps(coroutine, work, is_whole_work=False).start(**options)
    return asyncio.Task(coroutine, loop=loop, **options)


def cause() -> Envelope | None:
    work = CURRENT.get()
    return CAUSE.get() or (work.message if work else None)


def is_deliberate(error: BaseException) -> bool:
    return isinstance(error, Failed | Refused) and not error.peer


def _leaves_the_turn_whole(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return all(_leaves_the_turn_whole(part) for part in error.exceptions)
    # What follows a call that went wrong is the work's own clean-up, such as giving back what it had set aside.
    if isinstance(error, Refused):
        return bool(error.peer)
    is_from_asyncio = isinstance(error, TimeoutError) and isinstance(error.__cause__, asyncio.CancelledError)
    return is_from_asyncio or isinstance(error, Failed | TimedOut | asyncio.CancelledError)


def _users_traceback(error: BaseException) -> str:
    """The traceback without the platform's own frames, unless there are no others."""
    report = traceback.TracebackException.from_exception(error)
    if frames := [frame for frame in report.stack if not frame.filename.startswith(PLATFORM_CODE)]:
        report.stack = traceback.StackSummary.from_list(frames)
    return _shown("".join(report.format()))


def _shown(text: str) -> str:
    return str(mask(text)).encode(errors="backslashreplace").decode()


@contextmanager
def catching_forgotten_awaits() -> Iterator[None]:
    """Python only warns of a call that was never awaited. In an agent that is a message never sent: fail it."""
    with warnings.catch_warnings():
        warnings.filterwarnings("always", _NEVER_AWAITED.pattern, RuntimeWarning)
        show = warnings.showwarning

        def show_or_fail(message: Warning | str, category: type[Warning], file: str, line: int, *more: Any) -> None:
            work, forgotten = CURRENT.get(), _NEVER_AWAITED.match(str(message))
            if not (work and forgotten):
                show(message, category, file, line, *more)
            elif work.worker.output.life is not Life.OVER:
                mistake = f"{forgotten[1]}(...) was not awaited, so it did nothing. Write `await` before it"
                work.worker.fail_agent(AgentFailed(f"{file}, near line {line}: {mistake}"))

        warnings.showwarning = show_or_fail  # type: ignore[assignment]
        yield
