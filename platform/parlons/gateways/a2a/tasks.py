"""A task's life: it waits to be told a skill, works, and ends. Every change is saved before anyone hears of it."""

import asyncio
import time
import uuid
from collections.abc import AsyncGenerator, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from a2a.helpers import new_message
from a2a.server.events import Event
from a2a.types import (
    Artifact,
    Message,
    Part,
    Task,
    TaskArtifactUpdateEvent,
    TaskState,
    TaskStatus,
    TaskStatusUpdateEvent,
)
from a2a.utils.constants import TERMINAL_TASK_STATES
from a2a.utils.errors import InvalidParamsError, TaskNotCancelableError, TaskNotFoundError, UnsupportedOperationError

from parlons import Failed, Refused
from parlons.gateways.limits import MAX_CALLS
from parlons.gateways.offer import Offer, Problem, Use
from parlons.gateways.running import log
from parlons.gateways.tools import WATCH_VARIABLES
from parlons_protocols.contents import KEYS_KEPT_FOR

from .parts import parts_of, request_in
from .store import Store

WORKING, WAITING = TaskState.TASK_STATE_WORKING, TaskState.TASK_STATE_INPUT_REQUIRED
_MOST_HISTORY = 20
_MOST_UNREAD = 1000
_LONGEST_ID = 500
_PATIENCE = 10.0


@dataclass(eq=False)
class _Running:
    task: Task
    use: Use
    work: asyncio.Task[None] = field(init=False)
    is_cancelled: bool = False


class Tasks:
    def __init__(self, offer: Offer, store: Store) -> None:
        self._offer = offer
        self._store = store
        self._running: dict[str, _Running] = {}
        self._listeners: dict[str, list[asyncio.Queue[Event]]] = {}

    def get(self, task_id: str) -> Task:
        """Raises TaskNotFoundError."""
        task = self._running[task_id].task if task_id in self._running else self._store.find(task_id)
        if task is None:
            raise TaskNotFoundError
        return task

    async def take(self, message: Message, traceparent: object) -> Task:
        """The task that the message begins, goes on with or repeats. Raises one of the library's errors."""
        if len(message.message_id) > _LONGEST_ID:
            raise InvalidParamsError(message=f"A message id may have {_LONGEST_ID} characters.")
        use = refusal = None
        try:
            request = request_in(message, self._offer.tools)
            use = await self._offer.check(*request) if request else None
        except Problem as problem:
            refusal = str(problem)
        # Nothing awaits from here on, so of two copies only one can be first.
        first = self._store.begun_by(message.message_id)
        if first and message.task_id in ("", first.id) and first.history[-1].parts == message.parts:
            return self.get(first.id)
        task = self._task_for(message)
        if use and first:
            refusal = "That message id was used for another request. Give each its own."
        elif len(self._running) >= MAX_CALLS:
            refusal = f"{MAX_CALLS:,} tasks are under way already. Try again later."
        if refusal:
            return self._change(task, TaskState.TASK_STATE_REJECTED, [Part(text=refusal)])
        if use is None:
            skills = ", ".join(list(self._offer.tools)[:50])
            advice = f'Name a skill in a part such as {{"skill": ID, "args": {{...}}}}. The skills are {skills}.'
            return self._change(task, WAITING, [Part(text=advice)])
        self._change(task, WORKING, use=use)
        self._start(task, use, traceparent)
        return task

    def _task_for(self, message: Message) -> Task:
        """With the message at the end of its history."""
        if not message.task_id:
            task = Task(id=str(uuid.uuid4()), context_id=message.context_id or str(uuid.uuid4()))
        elif message.context_id not in ("", (task := self.get(message.task_id)).context_id):
            raise InvalidParamsError(message="That task belongs to another context.")
        elif task.status.state != WAITING:
            raise UnsupportedOperationError(message="That task takes no more messages. Begin another.")
        task.history.append(message)
        task.history[-1].task_id = task.id
        task.history[-1].context_id = task.context_id
        del task.history[:-_MOST_HISTORY]
        return task

    def resume(self) -> None:
        """Ask again for what was under way. The key makes the agent answer without acting twice."""
        for task, use in self._store.unfinished():
            if use and self._is_exposed(use) and _age(task) < min(self._offer.timeout, KEYS_KEPT_FOR):
                self._start(task, use, None)
            else:
                reason = "The gateway stopped meanwhile, and cannot tell whether the action was done."
                self._change(task, TaskState.TASK_STATE_FAILED, [Part(text=reason)])

    def _is_exposed(self, use: Use) -> bool:
        members = [use.action] if use.action else use.args.get("names", ())
        return all(self._offer.exposure.covers(use.agent, member) for member in members)

    async def cancel(self, task_id: str) -> Task:
        """Waits until the action has given way. Raises TaskNotCancelableError if it had ended, or ends otherwise."""
        task = self.get(task_id)
        if task.status.state == WAITING:
            return self._change(task, TaskState.TASK_STATE_CANCELED)
        if running := self._running.get(task_id):
            running.is_cancelled = True
            await asyncio.sleep(0)  # it may not have begun
            if running.use.action:
                with suppress(Refused, Failed, TimeoutError):  # the task's own state tells what came of it
                    await self._offer.system.cancel(running.use.agent, key=task.id, timeout=_PATIENCE)
            else:
                running.work.cancel()
            await asyncio.wait([running.work], timeout=_PATIENCE)
        if not running or task.status.state not in (WORKING, TaskState.TASK_STATE_CANCELED):
            raise TaskNotCancelableError
        return task

    async def events(self, task: Task, until_waiting: bool = True) -> AsyncGenerator[Event, None]:
        """The task as it is, then each change until it ends."""
        queue: asyncio.Queue[Event] = asyncio.Queue()
        ends = {*TERMINAL_TASK_STATES, *([WAITING] if until_waiting else [])}
        listeners = self._listeners.setdefault(task.id, [])
        listeners.append(queue)
        try:
            event: Event = Task.FromString(task.SerializeToString())
            yield event
            while not (isinstance(event, Task | TaskStatusUpdateEvent) and event.status.state in ends):
                yield (event := await queue.get())
        finally:
            listeners.remove(queue)
            if not listeners:
                del self._listeners[task.id]

    # Work

    def _time_left(self, task: Task) -> float:
        return max(0.0, self._offer.timeout - _age(task))

    def _start(self, task: Task, use: Use, traceparent: object) -> None:
        running = self._running[task.id] = _Running(task, use)
        running.work = asyncio.create_task(self._work(running, traceparent))

    async def _work(self, running: _Running, traceparent: object) -> None:
        task = running.task
        try:
            await self._do(task, running.use, traceparent)
        except Problem as problem:
            if problem.code == "cancelled":
                self._change(task, TaskState.TASK_STATE_CANCELED)
            elif problem.code != "closed":  # the gateway's next life takes it up
                state = TaskState.TASK_STATE_REJECTED if problem.is_refusal else TaskState.TASK_STATE_FAILED
                details = parts_of(problem.details) if problem.details else []
                self._change(task, state, [Part(text=str(problem)), *details])
        except asyncio.CancelledError:
            if not running.is_cancelled:
                raise
            self._change(task, TaskState.TASK_STATE_CANCELED)
        except Exception:
            log.exception("the task %s has failed", task.id)
            self._change(task, TaskState.TASK_STATE_FAILED, [Part(text="The gateway failed. Its log says why.")])
        finally:
            del self._running[task.id]

    async def _do(self, task: Task, use: Use, traceparent: object) -> None:
        if use.tool == WATCH_VARIABLES:
            return await self._watch(task, use)
        told: Mapping[str, Any] | None = None

        async def report(progress: Mapping[str, Any] | None) -> None:
            nonlocal told
            if progress and progress != told:
                told = progress
                words = Part(text=f"{progress['done']:g} of {progress['total']:g} {progress['note']}".strip())
                status = _status(task, WORKING, [words, *parts_of(dict(progress))[:1]])
                task.status.message.CopyFrom(status.message)  # for those who ask later; it is not worth saving
                self._tell(task, TaskStatusUpdateEvent(task_id=task.id, context_id=task.context_id, status=status))

        result = await self._offer.do(use, traceparent, report, timeout=self._time_left(task), key=task.id)
        task.artifacts.append(Artifact(artifact_id="result", name=use.tool, parts=parts_of({"result": result})))
        self._change(task, TaskState.TASK_STATE_COMPLETED)
        return None

    async def _watch(self, task: Task, use: Use) -> None:
        """Only the latest values are kept, and they are not saved: a restart reads them again."""
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(self._time_left(task)):
                    async for update in self._offer.system.subscribe(use.agent, *use.args["names"]):
                        del task.artifacts[:]
                        task.artifacts.append(Artifact(artifact_id="result", parts=parts_of({"result": dict(update)})))
                        self._tell_artifacts(task)
        except (Refused, Failed) as error:
            raise Problem(str(error), isinstance(error, Refused), getattr(error, "code", "")) from None
        self._change(task, TaskState.TASK_STATE_COMPLETED)

    # Changes

    def _change(self, task: Task, state: "TaskState", parts: Iterable[Part] = (), use: Use | None = None) -> Task:
        task.status.CopyFrom(_status(task, state, parts))
        self._store.put(task, use)
        if state == TaskState.TASK_STATE_COMPLETED:
            self._tell_artifacts(task)
        self._tell(task, TaskStatusUpdateEvent(task_id=task.id, context_id=task.context_id, status=task.status))
        return task

    def _tell_artifacts(self, task: Task) -> None:
        for it in task.artifacts:
            self._tell(task, TaskArtifactUpdateEvent(task_id=task.id, context_id=task.context_id, artifact=it))

    def _tell(self, task: Task, event: Event) -> None:
        for queue in self._listeners.get(task.id, ()):
            if queue.qsize() >= _MOST_UNREAD:  # each event outdates those before it
                queue.get_nowait()
            queue.put_nowait(event)


def _age(task: Task) -> float:
    """Seconds since it was set to work."""
    return float(time.time() - task.status.timestamp.ToNanoseconds() / 1e9)


def _status(task: Task, state: "TaskState", parts: Iterable[Part]) -> TaskStatus:
    status = TaskStatus(state=state)
    status.timestamp.GetCurrentTime()
    if parts := list(parts):
        status.message.CopyFrom(new_message(parts, task.context_id, task.id))
    return status
