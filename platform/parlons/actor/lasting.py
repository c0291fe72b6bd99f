"""What outlasts an actor's life besides its variables and its mail: keys, timers and durable actions."""

from collections import deque
from contextvars import Context
from functools import cached_property
from sys import intern
from typing import Any

from parlons.ports import Saved
from parlons_protocols.encoding import decode
from parlons_protocols.envelope import Envelope

from .conversations import Conversations
from .durable.action import Durable
from .durable.journal import PREFIX, Journal, compact, read_all
from .jobs import Job
from .keys import Claim, Keys, saved_name
from .lifecycle import Life
from .running import Jobs
from .schedule import Schedule
from .work import Worker

MOST_DURABLE = 1_000_000
_AT_ONCE = 200


class Lasting:
    """Most agents use none of it, so each part is made when it is first needed."""

    def __init__(self, worker: Worker, jobs: Jobs, conversations: Conversations) -> None:
        self._worker = worker
        self._jobs = jobs
        self._conversations = conversations
        self.actions: dict[tuple[str, str], Durable] = {}
        """By sender and conversation, the oldest first."""
        self._last_number = 0

    @cached_property
    def keys(self) -> Keys:
        return Keys(self._worker.output)

    @cached_property
    def timers(self) -> Schedule:
        return Schedule(self._worker.output)

    def obstacle(self, request: Envelope) -> str | None:
        """Why it cannot start one more durable action for this request."""
        if (request.sender, request.conversation_id) in self.actions:
            return "that conversation is under way"
        return f"it already runs {MOST_DURABLE:,} durable actions" if len(self.actions) >= MOST_DURABLE else None

    def start(self, asked: Job) -> None:
        self._last_number += 1
        journal = Journal(self._worker.output, f"{PREFIX}{self._last_number}")
        self._worker.output.save(journal.key, asked.message)
        job = self._add(asked.message, asked.name, journal, asked.claim)
        job.action, job.args = asked.action, asked.args
        job.start()

    def _add(self, request: Envelope, name: str, journal: Journal, claim: Claim | None) -> Durable:
        request = compact(request)
        job = Durable(
            self._worker, intern(name), request, jobs=self._jobs, claim=claim, journal=journal, holder=self.actions
        )
        self.actions[request.sender, request.conversation_id] = job
        return job

    def restore(self, saved: Saved) -> None:
        for request, journal in read_all(self._worker.output, saved):
            self._last_number = int(journal.key.removeprefix(PREFIX))
            call = decode(request.content)
            claim = Claim(self.keys, saved_name(request.sender, call["key"])) if call.get("key") else None
            job = self._add(request, call["action"], journal, claim)
            job.take_up(self._conversations)
            self._find_code(job, call.get("args", {}))
        going_on = {job.claim.name for job in self.actions.values() if job.claim and not job.is_over}
        self.keys.restore(saved, going_on)
        self.timers.restore(saved)

    def _find_code(self, job: Durable, args: dict[str, Any]) -> None:
        action = self._worker.output.variables.blueprint.actions.get(job.name)
        if action is None or not action.durable:
            job.obstacle = f"the code has no durable action {job.name}"
            return
        job.action = action
        try:
            if not job.journal.entries:
                job.args = action.validate(args)
        except Exception as error:  # a validator of the user's may raise anything
            job.obstacle = str(error)

    def resume(self) -> None:
        """Once `on_start` has returned, since steps may need what it sets up."""
        others: deque[Durable] = deque()
        for job in list(self.actions.values()):
            if job.action and job.action.exclusive:  # it takes its place before new mail can
                job.start()
            else:
                others.append(job)
        if others:
            self._worker.output.turn.loop.call_soon(self._resume_some, others, context=Context())

    def _resume_some(self, jobs: deque[Durable]) -> None:
        output = self._worker.output
        if output.life is Life.OVER:
            return
        for _ in range(min(len(jobs), _AT_ONCE)):
            jobs.popleft().start()
        if jobs:
            output.turn.loop.call_soon(self._resume_some, jobs, context=Context())

    def suspend(self) -> None:
        """At the end of its life, however that came."""
        for job in self.actions.values():
            job.suspend()
        if "timers" in vars(self):
            self.timers.arm()

    def abandon(self, news: dict[str, Any]) -> None:
        """Its agent retires."""
        for job in list(self.actions.values()):
            if not job.is_over:
                self._worker.output.event("interrupted", job.message, work=job.name, reason=news["reason"])
            job.give_up("failure", news)
            job._end()

    def report_unfinished(self) -> None:
        """At the end of a run, which no later life follows."""
        for job in self.actions.values():
            if not job.is_over:
                reason = f"{job.name} had not finished when the run ended"
                self._worker.output.event("interrupted", job.message, work=job.name, reason=reason)
