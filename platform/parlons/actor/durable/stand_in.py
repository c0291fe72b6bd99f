"""What an agent's methods find in place of its actor while a durable action runs.

It offers only what can be journalled, and refuses the rest. Inside a step, they find the actor again.
"""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from contextvars import Context
from copy import deepcopy
from functools import partial
from random import Random
from types import CoroutineType
from typing import Any, NoReturn, Protocol

from parlons.declare.reading import awaits
from parlons.errors import Failed
from parlons.values.records import SCALARS
from parlons_protocols import Message
from parlons_protocols import Protocol as Table
from parlons_protocols.envelope import Envelope

from ..conversations import DEFAULT_TIMEOUT, NEGATIVE, Conversation, checked_timeout, error_from
from ..work import CAUSE, Worker
from . import outcomes
from .journal import Journal
from .outcomes import Outcome
from .replay import Mismatch, Replay
from .waits import Awaited, Errand, Sleep, Waiting, listen

CALL = "a call to"


class Running(Waiting, Protocol):
    worker: Worker
    message: Envelope

    def agree(self) -> None: ...
    def wake(self) -> None: ...
    def wait_for(self, number: int, awaited: Conversation | asyncio.Task[Any]) -> None: ...
    def drop(self, number: int, is_news: bool) -> None: ...


class StandIn:
    __slots__ = ("_action", "_random", "has_acted", "replay")

    def __init__(self, action: Running, journal: Journal) -> None:
        self._action = action
        self.replay = Replay(journal, self, action.message.id)
        self.has_acted = False
        self._random: Random | None = None

    @property
    def _actor(self) -> Any:
        return vars(self._action.worker.output.agent)["_parlons"]

    def __getattr__(self, name: str) -> NoReturn:
        raise RuntimeError(
            "a durable action cannot do that itself, since it could not be replayed. "
            "Do it in a method, and call that with `await self.step(self.METHOD)`"
        )

    # What it reads

    @property
    def surroundings(self) -> Any:
        return self._actor.surroundings

    @property
    def log(self) -> logging.Logger:
        return self._action.worker.output.log

    def now(self) -> float:
        return self.replay.loop.now

    @property
    def random(self) -> Random:
        """One journalled seed gives all its draws."""
        if self._random is None:
            seed = f"{self.surroundings.seed}/{self._action.message.receiver}/{self._action.message.id}"
            self._random = Random(self.replay.once("random", "", "", lambda _: outcomes.of_value(seed))[1].unwrap())
        return self._random

    # What it does at once

    def show(self, metrics: dict[str, Any] | None = None, progress: dict[str, Any] | None = None) -> None:
        if progress or not self.replay.loop.is_replaying:
            self._actor.show(metrics, progress)

    def once(self, kind: str, subject: str, given: Any, function: Callable[[], Any]) -> Any:
        """Do it in a turn of its own, unless an earlier life has. `given` is all that it depends on."""
        worker = self._action.worker
        cause: BaseException | None = None

        def do(_: int) -> Outcome:
            nonlocal cause
            worker.output.turn.next()
            try:
                result = function()
                worker.output.variables.check()
                outcome = outcomes.of_result(result, subject)
                self.has_acted = True
            except (Exception, SystemExit, asyncio.CancelledError) as error:
                cause = worker.undo_for(error)
                self.has_acted |= isinstance(cause, Failed)
                outcome = outcomes.of_error(cause)
            worker.output.turn.next()
            return outcome

        return self.replay.once(kind, subject, outcomes.fingerprint(given), do)[1].unwrap(cause)

    @property
    def conversations(self) -> "StandIn":
        return self

    def is_held_up(self) -> bool:
        return False

    def send(self, message: Message) -> Any:
        subject = f"{message.performative} to {message.receiver}"
        return self.once("a message", subject, message.content, partial(self._actor.conversations.send, message))

    # What it waits for

    def woken_from_outside(self) -> None:
        cause = "it waited for an Event, a Lock, a Queue or a Future that it shares with other code, which no replay"
        self.replay.refuse(Mismatch(f"{cause} could repeat. Read a variable in a step instead, and sleep in between"))
        self._action.wake()

    def set_timer(self, when: float, callback: Callable[..., object], args: tuple[Any, ...]) -> Sleep:
        number, due = self.replay.once("a sleep", "", "", lambda _: outcomes.of_value(float(when)))
        sleep = Sleep(self._action, self.replay, number, due.unwrap(), callback, args)
        sleep.arm()
        return sleep

    async def call(self, peer: str, table: Table, performative: str, content: Any, timeout: Any) -> Envelope:
        patience = None if timeout is DEFAULT_TIMEOUT else checked_timeout(timeout)
        about = (content.get("action") or content.get("name")) if content else None
        subject = f"{peer} ({performative} {about})" if about else f"{peer} ({performative})"
        ask = partial(self._ask, Conversation(self._actor.conversations, peer, table), performative, content, patience)
        number, sent = self.replay.once(CALL, subject, outcomes.fingerprint(content), ask)
        ended = sent if sent.is_error else await self._wait(number, subject)
        CAUSE.set(answer := ended.message())
        if answer.performative in NEGATIVE:
            raise error_from(answer, peer)
        return answer

    def _ask(self, talk: Conversation, performative: str, content: Any, timeout: float | None, number: int) -> Outcome:
        self._action.agree()
        reply_by = None if timeout is None else talk._all.output.turn.now() + timeout
        try:
            question = talk._say(performative, content, reply_by)
        except (TypeError, ValueError) as error:
            return outcomes.of_error(error)
        question.must_arrive = timeout is None
        self._action.wait_for(number, listen(self._action, number, talk._all, question))
        talk._all.output.turn.next()
        return outcomes.of_message(question)

    async def step(self, method: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        name, run = _name(method), _with_copies(method, args, kwargs)
        given = (args, kwargs) if args or kwargs else None
        if not awaits(method):
            return self.once("the step", name, given, partial(_without_awaiting, name, run))
        reason = f"the step {name} was interrupted by a restart, and is not run again"
        interrupted = partial(self._action.end, outcome=outcomes.of_error(Failed(reason, code="interrupted")))
        return await self._beside("the step", name, given, partial(self._once_saved, run), interrupted)

    def offload(self, function: Callable[..., Any], args: tuple[Any, ...]) -> asyncio.Future[Any]:
        kwargs = {}
        if isinstance(function, partial) and isinstance(getattr(function.func, "__self__", None), Context):
            function, args, kwargs = function.args[0], function.args[1:], function.keywords  # from `to_thread`
        name, run = _name(function), _with_copies(function, args, kwargs)
        in_a_thread = partial(self._once_saved, partial(asyncio.to_thread, run))
        again = partial(self._start_errand, name, in_a_thread)
        return self.replay.loop.create_task(self._beside("offloading", name, (args, kwargs), in_a_thread, again))

    async def _once_saved(self, work: Callable[[], Any]) -> Any:
        """What it does outside the agent cannot be undone, so a later life must know that it began, and with what."""
        await self._actor.saved()
        return await work()

    async def surely(self, kind: str, subject: str, given: Any, work: Callable[[], Any]) -> Any:
        """For work that may be begun again if a restart cuts it short."""
        return await self._beside(kind, subject, given, work, partial(self._start_errand, subject, work))

    async def saved(self) -> None:
        await self._beside("a save", "", (), self._actor.saved, partial(self._action.end, outcome=Outcome()))

    async def _beside(
        self, kind: str, name: str, given: Any, work: Callable[[], Any], after_restart: Callable[[int], object]
    ) -> Any:
        is_new = not self.replay.loop.is_replaying
        number, _ = self.replay.once(kind, name, outcomes.fingerprint(given), partial(self._start_errand, name, work))
        awaited = Awaited(self.replay.loop.create_future(), name, None if is_new else after_restart)
        return (await self._wait_for(number, awaited)).unwrap(awaited.cause)

    def _start_errand(self, name: str, work: Callable[[], Coroutine[Any, Any, Any]], number: int) -> Outcome:
        action = self._action
        action.agree()

        async def do() -> Any:
            return await work()

        errand = Errand(action.worker, name, action.message, action=action, number=number)
        action.wait_for(number, action.worker.start(errand, do()))
        return Outcome()

    async def _wait(self, number: int, subject: str) -> Outcome:
        return await self._wait_for(number, Awaited(self.replay.loop.create_future(), subject, None))

    async def _wait_for(self, number: int, awaited: Awaited) -> Outcome:
        self.replay.resumes[number] = awaited
        try:
            return await awaited.future
        except asyncio.CancelledError:
            self.replay.resumes.pop(number, None)
            if not self.replay.is_stopped:
                self._action.drop(number, is_news=not self.replay.loop.is_replaying)
            raise


def _name(function: Callable[..., Any]) -> str:
    if not callable(function):
        if isinstance(function, Coroutine):
            function.close()
        raise TypeError("give the method and then its arguments, without calling it: `await self.step(self.add, 1)`")
    return getattr(function, "__name__", type(function).__name__)


def _without_awaiting(name: str, run: Callable[[], Any]) -> Any:
    if type(result := run()) is CoroutineType:
        result.close()
        raise TypeError(f"the step {name} gave something to await. Put that in an `async def`, and make that the step")
    return result


def _with_copies(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Callable[[], Any]:
    """What it does to its arguments would not happen in a replay, so it must not reach the action."""
    if not (args or kwargs):
        return function
    return partial(function, *map(_copied, args), **{name: _copied(value) for name, value in kwargs.items()})


def _copied(value: Any) -> Any:
    return deepcopy(value) if type(value) not in SCALARS and outcomes.fingerprint(value) else value
