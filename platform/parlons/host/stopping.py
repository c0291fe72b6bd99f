"""An orderly stop, in stages. Whoever stops several hosts lets the mail settle between two stages."""

import asyncio
from collections.abc import Collection, Mapping
from typing import Any

from parlons.actor.actor import Actor
from parlons.actor.lifecycle import Life

from .status import status

STOP_DEADLINE = 5.0
STAGES = 3


class Stop:
    def __init__(self, actors: Collection[Actor]) -> None:
        """`actors` may be a live view. Two stops of one actor share its `on_stop`."""
        self._given = actors
        self._time_left = STOP_DEADLINE
        self.late: set[str] = set()
        self._stages = [self._end_own_work, self._run_hooks, self._interrupt]
        self._one_at_a_time = asyncio.Lock()
        self.stages_done = 0

    @property
    def _actors(self) -> list[Actor]:
        return [actor for actor in self._given if actor.output.life is not Life.OVER]

    async def go_on_to(self, stage: int) -> None:
        """Returns when that many of the STAGES are done."""
        async with self._one_at_a_time:
            while self.stages_done < stage:
                await self._stages[self.stages_done]()
                self.stages_done += 1

    async def _end_own_work(self) -> None:
        for actor in self._actors:
            actor.output.life = actor.output.life.after("stop")
        cancelled = {task: actor for actor in self._actors for task in actor.own_work if task.cancel()}
        await self._wait(cancelled, STOP_DEADLINE / 2)

    async def _run_hooks(self) -> None:
        hooks = {}
        for actor in self._actors:
            if actor.output.life.takes_mail and "on_stop" in actor.output.agent._hooks:
                hooks[actor.run_on_stop()] = actor
        await self._wait(hooks, self._time_left)
        for actor in self._actors:
            if actor.output.life.takes_mail and actor.output.variables.unchecked:
                actor.worker.check_all_variables()

    async def _interrupt(self) -> None:
        for actor in self._actors:
            actor.jobs.interrupt()

    async def finish(self, is_for_good: bool) -> None:
        """Leaves the last records for the hosts' next commit. `is_for_good` if no later life will get the mail."""
        await self.go_on_to(STAGES)
        await self._interrupt()
        actors = self._actors
        for actor in actors:
            actor.output.life = actor.output.life.after("end")
            actor.conversations.open.clear()
            if is_for_good:
                actor.lasting.report_unfinished()
            actor.lasting.suspend()
        the_rest = {task: actor for actor in actors for task in actor.worker.tasks.values() if task.cancel()}
        await self._wait(the_rest, max(self._time_left, 0.1))
        for actor in actors:
            output = actor.output
            output.turn.events.append(status(actor))
            output.event("stop", late=output.name in self.late)
            if not is_for_good:
                output.save("stopped", 1)

    async def _wait(self, tasks: Mapping[asyncio.Task[Any], Actor], seconds: float) -> None:
        if tasks:
            clock = asyncio.get_running_loop().time
            began = clock()
            _, late = await asyncio.wait(tasks, timeout=seconds)
            self.late.update(tasks[task].output.name for task in late)
            self._time_left -= clock() - began


def report_unhandled(actor: Actor, elsewhere: int = 0) -> None:
    """At the end of a run, after a commit. `elsewhere` counts the messages that did not reach its inbox."""
    # No one waits for an answer to a call any more.
    questions = [it for it in actor.inbox.waiting.values() if not (it.in_reply_to and it.protocol)]
    if count := len(questions) + elsewhere:
        actor.output.event("unhandled", questions[0] if questions else None, count=count, reason=unhandled(count))


def unhandled(count: int) -> str:
    return f"the run ended with {count:,} of its messages not handled"
