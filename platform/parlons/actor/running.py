"""An actor's jobs that await. Each is noted in its state, so that a later life can say that it was interrupted."""

import asyncio

from parlons.ports import Saved
from parlons_protocols.encoding import decode, encode_field
from parlons_protocols.envelope import Envelope, from_bytes

from .jobs import NOT_ANSWERED, TIMER, Handling, Job
from .schedule import Firing
from .turn import Output, problem
from .work import Worker

MAX_RUNNING = 10_000
"""Actions that may await at once in one agent, and handlers likewise."""


class Jobs:
    __slots__ = ("_exclusive", "_notes", "_worker", "actions", "handlers")

    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self.actions: dict[tuple[str, str], Job] = {}
        """With the bids, by sender and conversation."""
        self.handlers: dict[str, Job] = {}
        """With the actions of timers. These are never turned away: while there are too many, mail waits."""
        self._exclusive: asyncio.Lock | None = None
        self._notes = 0

    @property
    def exclusive(self) -> asyncio.Lock:
        self._exclusive = self._exclusive or asyncio.Lock()
        return self._exclusive

    def obstacle(self, message: Envelope) -> str | None:
        """Why it cannot start one more action for this message."""
        if (message.sender, message.conversation_id) in self.actions:
            return "that conversation is under way"
        if len(self.actions) >= MAX_RUNNING and message.protocol != TIMER:
            return f"it already runs {MAX_RUNNING:,} actions"
        return None

    def start(self, job: Job) -> None:
        self._notes += 1
        job.jobs = self
        job.note = f"r:{self._notes}"
        if type(job) is not Firing:
            self.save_note(job)
        if isinstance(job, Handling) or job.message.protocol == TIMER:
            self.handlers[job.note] = job
        else:
            self.actions[job.message.sender, job.message.conversation_id] = job
        job.task = self._worker.start(job, job.perform_later())

    def save_note(self, job: Job) -> None:
        self._worker.output.save(job.note, job.message.__replace__(content=encode_field(job.name)))

    def remove(self, job: Job) -> None:
        self._worker.output.discard(job.note)
        if self.handlers.pop(job.note, None):
            self._worker.output.look_at_inbox()  # mail may have waited for a place
        else:
            del self.actions[job.message.sender, job.message.conversation_id]

    def running(self) -> list[Job]:
        return [*self.actions.values(), *self.handlers.values()]

    def interrupt(self) -> None:
        output = self._worker.output
        for job in self.running():
            if isinstance(job, Firing) and not job.has_begun:  # its timer is left for a later life
                job.settle()
                job.cancel(by="")
                continue
            if job.message.protocol == "delegate":
                output.log.warning("%s, which %s delegated, is cut short by the stop", job.name, job.message.sender)
            job.interrupt(_interruption(output, job.message, job.name, "the stop"))

    def restore(self, saved: Saved) -> None:
        output = self._worker.output
        for key in [key for key in saved if key.startswith("r:")]:
            message = from_bytes(saved[key])
            output.save(key, None)
            self._notes = max(self._notes, int(key[2:]) if key[2:].isdigit() else 0)
            news = _interruption(output, message, decode(message.content), "a crash")
            if message.performative not in NOT_ANSWERED:
                output.insist(message, "failure", news)


def _interruption(output: Output, message: Envelope, name: str, by: str) -> dict[str, object]:
    reason = f"{name} was interrupted by {by} of {output.name}, and is not run again"
    output.event("interrupted", message, work=name, reason=reason)
    return problem("interrupted", reason)
