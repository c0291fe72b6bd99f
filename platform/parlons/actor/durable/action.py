"""One durable action, from its request to its answer, through any number of lives."""

import asyncio
from contextlib import suppress
from contextvars import Context
from typing import Any

from parlons.errors import Failed
from parlons_protocols.encoding import decode

from ..conversations import Conversation, Conversations
from ..jobs import Acting
from ..lifecycle import Life
from ..work import CURRENT, Work
from . import outcomes
from .journal import CANCEL, START, Entry, Journal
from .loop import Spinning
from .outcomes import Outcome
from .replay import ANSWER, Mismatch
from .stand_in import CALL, StandIn
from .waits import Awaited, Sleep, listen, must_rest

_NO_ARGS: dict[str, Any] = {}


class Durable(Acting, kw_only=True):
    """It has answered once `is_over`, and has ended once its last task has too."""

    journal: Journal
    holder: dict[tuple[str, str], "Durable"]
    outside: dict[int, Any] | None = None
    """The conversations and the tasks that it waits for, by operation."""
    code: StandIn | None = None
    root: Any = None
    """The task of its method, until that has answered."""
    obstacle: str = ""
    """Why it cannot go on with this code."""
    is_due: bool = False
    ended: asyncio.Event | None = None

    # From the request to the code

    def start(self) -> None:
        """Or go on, in a later life."""
        if not self._is_held():  # it was cancelled before its turn came
            return
        if self.obstacle:
            self._halt(self.obstacle)
        elif self.action.exclusive:
            self.task = self.worker.start(_Queueing(self.worker, self.name, self.message), self._take_turns())
        elif self.journal.entries or not self.waited_in_vain():
            self._begin()

    async def _take_turns(self) -> None:
        assert self.jobs
        async with self.jobs.exclusive:
            if self.journal.entries or not self.waited_in_vain():
                self.task = None
                self._begin()
                await self.until_ended()

    def _begin(self) -> None:
        self.code = StandIn(self, self.journal)
        self._advance()

    def wake(self) -> None:
        if self.code and not self.is_due:
            self.is_due = True
            self.worker.output.turn.loop.call_soon(self._advance, context=Context())

    def _advance(self) -> None:
        self.is_due = False
        if self.code is None or must_rest(self.worker.output):
            return
        self.worker.output.turn.next()
        try:
            self._play(self.code)
        except (Mismatch, Spinning) as error:
            self._halt(str(error))
        except Exception as error:
            if self.code and self.code.replay.loop.is_replaying:
                self._halt(str(error))
            else:
                self.worker.end_badly(self, error)
                self._end()

    def _play(self, code: StandIn) -> None:
        replay, is_catching_up = code.replay, False
        replay.check()
        start = None
        if not self.journal.entries:
            self.begin()
            start = outcomes.of_arguments(self.args, self._sent_args())
        for index, entry in self.journal.take_unplayed(start):
            is_catching_up |= entry.begun is not None
            replay.play(index, entry, self._pass_on)
            if replay.has_ended():
                return self._end()
        code.has_acted = True
        self.agree()
        for number, wait in list(replay.resumes.items()) if is_catching_up else ():
            if isinstance(wait, Awaited) and wait.after_restart:
                wait.after_restart(number)
        return None

    def _pass_on(self, entry: Entry) -> None:
        assert self.code
        replay = self.code.replay
        if entry.ended == START:
            self.root = Context().run(self._call_method, entry)
        elif entry.ended == CANCEL:
            self.cancelled_by = entry.outcome.unwrap()
            for task in [self.root] if self.root else replay.loop.tasks:  # or those that it left running
                task.cancel()
        elif wait := replay.resumes.pop(entry.ended, None):
            wait.resume(entry.outcome)
        replay.loop.run_ready()
        if (root := self.root) and root.done():
            self.root = None
            if not root.cancelled():
                root.exception()  # or asyncio would report it again after each replay
            replay.once(ANSWER, "", "", lambda _: self._conclude(root))

    def _call_method(self, start: Entry) -> asyncio.Future[Any]:
        CURRENT.set(self)
        args: dict[str, Any] = self.args
        if args is None:  # in a later life, when a validator or a default might give other values
            sent = self._sent_args()
            args = sent if start.outcome == outcomes.AS_SENT else start.outcome.unwrap() or self.action.validate(sent)
        self.args = args if self.action.effects else _NO_ARGS
        root: asyncio.Future[Any] = asyncio.ensure_future(self.action.method(self.worker.output.agent, **args))
        return root

    def _sent_args(self) -> dict[str, Any]:
        return dict(decode(self.message.content).get("args", {}))

    def _conclude(self, root: asyncio.Future[Any]) -> Outcome:
        self.worker.output.turn.next()
        try:
            self.succeed(root.result())
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            self.worker.end_badly(self, error)
        return Outcome()

    def answer(self, result: Any) -> None:
        if self.message.protocol == "delegate":
            self.agree()
        super().answer(result)

    def has_done_nothing(self) -> bool:
        return not (self.has_agreed or (self.code and self.code.has_acted))

    # What happens to it

    def wait_for(self, number: int, awaited: Conversation | asyncio.Task[Any]) -> None:
        self.outside = self.outside or {}
        self.outside[number] = awaited

    def end(self, number: int, outcome: Outcome, cause: BaseException | None = None) -> None:
        """That operation has ended."""
        wait = self.code.replay.resumes.get(number) if self.code else None
        awaited = self.outside and self.outside.pop(number, None)
        if isinstance(awaited, Conversation):
            awaited.close()
        if isinstance(wait, Awaited):
            wait.cause = cause
        if (awaited or wait or number == CANCEL) and self.worker.output.life is not Life.OVER:
            self.journal.add(number, outcome)
            self.wake()

    def drop(self, number: int, is_news: bool) -> None:
        """The code no longer waits for that operation."""
        awaited = self.outside and self.outside.pop(number, None)
        if isinstance(awaited, Conversation):
            awaited._waiter = None
            (awaited._give_up if is_news else awaited.close)()
        elif awaited:
            awaited.cancel()

    def cancel(self, by: str) -> None:
        if self.journal.entries and not self.obstacle:
            self.end(CANCEL, outcomes.of_value(by))
        else:
            self.cancelled_by = by
            self.was_cancelled()
            self._end()

    def take_up(self, conversations: Conversations) -> None:
        """In a later life, before any mail comes: answers are journalled even while the code cannot run."""
        for number, operation in self.journal.unended().items():
            if operation.kind == CALL and not operation.outcome.is_error:
                self.wait_for(number, listen(self, number, conversations, operation.outcome.message()))
            elif operation.kind == ANSWER:
                self.is_over = True
        self.has_agreed = bool(self.journal.entries)

    # Its end

    def settle(self) -> None:
        self.is_over = True
        if self.code is None:
            self._end()

    def _halt(self, cause: str) -> None:
        self.obstacle = cause
        self.suspend()
        error = Failed(
            f"{self.name} cannot go on from its journal, which is kept: {cause}. "
            "Restart the agent with the code that began it, or cancel this work"
        )
        self.worker.output.log.error("%s", self.worker.note_error(error, self.name, self.message))

    def suspend(self) -> None:
        code, self.code, self.root = self.code, None, None
        if code:
            with suppress(Spinning):
                code.replay.stop()
            for wait in list(code.replay.resumes.values()):
                wait.cancel()

    def _end(self) -> None:
        if self._is_held():
            del self.holder[self.message.sender, self.message.conversation_id]
            self.suspend()
            for number in list(self.outside or ()):
                self.drop(number, is_news=True)
            self.journal.delete()
            if self.task:
                self.task.cancel()
            if self.ended:
                self.ended.set()

    async def until_ended(self) -> None:
        self.ended = self.ended or asyncio.Event()
        if self._is_held():
            await self.ended.wait()

    def _is_held(self) -> bool:
        return self.holder.get((self.message.sender, self.message.conversation_id)) is self

    def waits(self) -> tuple[list[str], float | None]:
        """What it waits for, in words, and when the first of its sleeps ends."""
        if self.obstacle:
            return [f"the code that began it: {self.obstacle}"], None
        waits = self.code.replay.resumes.values() if self.code else ()
        wakes_at = min((wait.due for wait in waits if isinstance(wait, Sleep)), default=None)
        return [wait.subject for wait in waits if isinstance(wait, Awaited)], wakes_at


class _Queueing(Work):
    """Holds an exclusive action's place."""

    def was_cancelled(self) -> None:
        """The action has ended, or goes on in a later life."""
