"""What an actor is doing, for those who look on, and the cancelling of its work from outside.

Visitors are people's tools, so they see all and may cancel what they could have asked for. An agent sees and cancels
only what it asked for itself.
"""

import asyncio
import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import PurePath
from typing import Any, Protocol

from parlons.declare.actions import unmet
from parlons.errors import Refused
from parlons_protocols import VISITOR_PREFIX
from parlons_protocols.contents import Activity, Cancellation, Pending, Running

from .conversations import Conversation, Conversations
from .durable.action import Durable
from .jobs import Acting, Job
from .keys import saved_name
from .lasting import Lasting
from .running import Jobs
from .turn import Output, problem
from .work import PLATFORM_CODE, Work

MOST_LISTED = 100
_ADMINISTRATOR = re.compile(rf"{VISITOR_PREFIX}[0-9a-f]+")
"""No account can use such a name. A login that can may send as anyone, so no condition could keep it out."""
_A_TASK = "a task"


class Overseen(Protocol):
    surroundings: Any
    output: Output
    jobs: Jobs
    lasting: Lasting
    conversations: Conversations
    own_work: tuple[asyncio.Task[Any], ...]
    progress: dict[str, Any] | None


def activity(actor: Overseen, asker: str | None = None) -> Activity:
    """As `asker` may see it. It changes nothing."""
    if asker is None or _is_visitor(asker, actor):
        jobs = list(islice(_jobs(actor), MOST_LISTED))
        count = len(actor.jobs.actions) + len(actor.jobs.handlers) + len(actor.lasting.actions)
        own = [(task.get_coro()._work, task) for task in actor.own_work if not task.done()]  # type: ignore[union-attr]
        schedule = vars(actor.lasting).get("timers")
    else:
        jobs = [job for job in _jobs(actor) if job.message.sender == asker]
        count, own, schedule = len(jobs), [], None
    calls = _calls_by_work(actor.conversations) if own or actor.jobs.running() else {}
    work = [shown for it, task in own if (shown := _running(it, task, calls)).where]
    work += [_running(job, job.task, calls) for job in jobs[:MOST_LISTED]]
    soonest = schedule.soonest(MOST_LISTED) if schedule else ()
    timers = [Pending(key=key, action=action, at=at) for key, action, at in soonest]
    return Activity(
        now=actor.output.turn.now(),
        progress=actor.progress,
        work=work,
        more_work=max(0, count - MOST_LISTED),
        timers=timers,
        more_timers=max(0, len(schedule or ()) - MOST_LISTED),
    )


def _is_visitor(name: str, actor: Overseen) -> bool:
    return name.startswith(VISITOR_PREFIX) or _is_administrator(name, actor)


def _is_administrator(name: str, actor: Overseen) -> bool:
    return name == "visitor" if actor.surroundings.simulated else bool(_ADMINISTRATOR.fullmatch(name))


def _jobs(actor: Overseen) -> Iterator[Job]:
    jobs = chain(actor.jobs.running(), actor.lasting.actions.values())
    return (job for job in jobs if not isinstance(job, Cancelling))


def _calls_by_work(conversations: Conversations) -> dict[str | None, list[Conversation]]:
    calls = defaultdict(list)
    for talk in conversations.open.values():
        if talk._opening and talk._is_awaited():
            calls[talk._opening.work].append(talk)
    return calls


def _running(work: Work, task: asyncio.Task[Any] | None, calls: dict[str | None, list[Conversation]]) -> Running:
    if isinstance(work, Durable):
        where, awaited = _position(work.root)
        waits, until = work.waits()
    else:
        where, awaited = _position(task)
        waits, until = [f"{talk.peer} ({talk._subject()})" for talk in calls.get(work.label(), ())], None
    if not where and isinstance(work, Acting) and work.action and work.action.exclusive:
        awaited = "the exclusive action before it"
    more = f" and {len(waits) - 3:,} more" if len(waits) > 3 else ""
    asked = work.message
    return Running(
        id=_id(work) if isinstance(work, Job) else None,
        name=work.name,
        sender=asked.sender if asked else None,
        since=asked.at if asked else None,
        waits_for=", ".join(waits[:3]) + more or awaited,
        until=until,
        where=where,
        key=_key(work) if isinstance(work, Job) else None,
        progress=work.progress if isinstance(work, Job) else None,
    )


def _key(job: Job) -> str | None:
    return job.claim.name.removeprefix(saved_name(job.message.sender, "")) if job.claim else None


def _position(task: asyncio.Task[Any] | None) -> tuple[str, str]:
    """The line of the user's code at which a task waits, and the name of what it awaits there."""
    where = awaited = ""
    step: Any = task.get_coro() if task else None
    while frame := getattr(step, "cr_frame", None):
        code = frame.f_code
        if not code.co_filename.startswith(PLATFORM_CODE):
            where, awaited = f"{PurePath(code.co_filename).name}:{frame.f_lineno}", _A_TASK
        elif awaited == _A_TASK:
            awaited = code.co_qualname.removeprefix("Agent.")
        step = step.cr_await
    return where, awaited


def _id(job: Job) -> str:
    """An agent outside Parlons may number its messages as another does."""
    asked = job.message
    return asked.id if asked.id.startswith(f"{asked.sender}-") else f"{asked.sender}:{asked.id}"


class Cancelling(Job, kw_only=True):
    """It answers once the work has ended: whether that was through the cancel."""

    actor: Overseen
    wanted: Cancellation

    async def perform(self) -> bool:
        canceller = self.message.sender
        if (key := self.wanted.key) is not None:  # a key is its holder's, who therefore is the asker
            name = saved_name(canceller, key)
            job = next((job for job in _jobs(self.actor) if job.claim and job.claim.name == name), None)
        elif job := next((job for job in _jobs(self.actor) if _id(job) == self.wanted.id), None):
            self._check_right(job)
        if job is None:
            raise Refused("no such work is running. It may have ended")
        # A plain cancel by its asker would be confirmed, but the call that waits has asked for none.
        job.cancel(by=f"{canceller} itself" if canceller == job.message.sender else canceller)
        if isinstance(job, Durable):
            await job.until_ended()
        elif job.task:
            await asyncio.wait([job.task])
        return job.gave_way

    def _check_right(self, job: Job) -> None:
        canceller = self.message.sender
        if canceller == job.message.sender or _is_administrator(canceller, self.actor):
            return
        if not _is_visitor(canceller, self.actor):
            raise Refused(f"{canceller} may cancel only the work that it asked for")
        action = job.action or self.actor.output.variables.blueprint.actions.get(job.name)
        on_who = [it for it in action.requires if it.asks_who] if action else []
        if failed := on_who if job.args is None else unmet(on_who, self._values(), job.args, canceller):
            raise Refused(f"{canceller} may not cancel {job.name}, which requires {failed[0].text}")

    def _values(self) -> dict[str, Any]:
        return self.actor.output.variables.values

    def answer(self, result: Any) -> None:
        self.worker.output.reply(self.message, "inform", {"result": result})

    def fail(self, error: BaseException) -> None:
        if isinstance(error, Refused):
            self.give_up("refuse", problem("refused", error.reason))
        else:
            super().fail(error)
