"""The recorder's side of the shared clock. It saves the calendar and the time with the directory, under "clock"."""

import asyncio
import json
import logging
import math
import secrets
from collections.abc import Callable
from contextvars import Context
from dataclasses import dataclass
from typing import Any

from parlons.host.host import Host
from parlons.host.stopping import STOP_DEADLINE
from parlons.ports import Arrival, Store, Transport
from parlons.times.calendar import Calendar
from parlons_protocols import DIRECTORY, VISITOR_PREFIX

from .notes import BEGINNING, REPEAT, Hello, Report, Word, another_clock, note, read_note

_REST = 0.2
"""Seconds between two waves while the clock has nowhere to go."""
_SILENT_AFTER = 2.5 * REPEAT
_COMPLAIN_AFTER, _COMPLAIN_EVERY = 4.0, 30.0
log = logging.getLogger("parlons.platform")


@dataclass
class _Process:
    hello: Hello
    report: Report
    heard_at: float


class Keeper:
    """It is also the directory's clock."""

    virtual = False

    def __init__(self, transport: Transport, wall: Callable[[], float]) -> None:
        self._loop = asyncio.get_running_loop()
        self._transport = transport
        self._wall = wall
        self.clock = self
        self.calendar: Calendar | None = None
        self.until = math.inf
        """The end of the run."""
        self._is_resting = False
        self.stuck: list[str] = []
        """Some whose `run` waits though no timer is set."""
        self._now = 0.0
        self._origin: float | None = None
        self._host: Host | None = None
        self._processes: dict[str, _Process] = {}
        self.cast: set[str] = set()
        self._absent: set[str] = set()
        self._wave = secrets.randbits(48)  # no answer to an earlier keeper passes for one to this
        self._is_open = True
        """Whether the wave is still being answered."""
        self._was_quiet = self._lets_hooks_end = self._has_ended = False
        self._timer: asyncio.TimerHandle | None = None

    def now(self) -> float:
        if not self.calendar:
            return self._wall()
        if self._origin:
            return (self._wall() - self._origin) * float(self.calendar.speed or 1)
        return self._now

    @property
    def in_lockstep(self) -> bool:
        return bool(self.calendar and self.calendar.speed == "lockstep")

    @property
    def has_stopped(self) -> bool:
        """Whether a run is over: its time is up or, in lockstep, every `run` has returned or nothing can happen."""
        return self.now() >= self.until if self._origin else self._is_resting

    async def join(self, store: Store) -> None:
        if saved := store.load(DIRECTORY).get("clock"):
            written, self._now, self._origin = json.loads(saved)
            self.calendar = Calendar.read(written)

    def attend(self, host: Host) -> None:
        self._host = host
        host.intake.on_mail = lambda _: host.turn.hurry() if self.in_lockstep else None  # others wait for its receipts

    def close(self) -> None:
        self._host = None
        if self._timer:
            self._timer.cancel()

    def let_hooks_end(self) -> None:
        """At the end of a run: move on for as long as an `on_stop` waits."""
        if self.in_lockstep and not self._lets_hooks_end:
            self._lets_hooks_end = True
            self._has_ended = False
            self.until = self._now + STOP_DEADLINE
            self._begin_wave()

    def _save(self) -> None:
        assert self._host and self.calendar
        state = json.dumps([self.calendar.written(), self._now, self._origin])
        self._host.actors[DIRECTORY].output.save("clock", state.encode())
        self._host.commit()

    # Reports

    def takes(self, arrival: Arrival) -> bool:
        """Deal with the body if it is a follower's."""
        if arrival.sender.startswith(VISITOR_PREFIX) or not arrival.body.startswith(BEGINNING):
            return False
        if (report := read_note(arrival.body, Report)) and self._host and self._host.is_alive:
            self._hear(arrival.sender, report)
        return True

    def _hear(self, name: str, report: Report) -> None:
        process = self._processes.get(name)
        if not process or process.report.life != report.life:
            return self._admit(name, report)
        if report.wave == process.report.wave:  # it may have missed the last word
            self._tell(name, report)
        process.report = report
        process.heard_at = self._loop.time()
        return self._judge()

    def _admit(self, name: str, report: Report) -> None:
        if not report.hello:
            return self._tell(name, report, wants_hello=True)
        if refusal := self._adopt(report.hello):
            return self._tell(name, report, refusal=refusal)
        hosted = set(report.hello.hosted)
        self._processes = {key: it for key, it in self._processes.items() if hosted.isdisjoint(it.hello.hosted)}
        self._processes[name] = _Process(report.hello, report, self._loop.time())
        hellos = [process.hello for process in self._processes.values()]
        self.cast = {name for hello in hellos for name in hello.cast}
        self._absent = self.cast.difference(*(hello.hosted for hello in hellos))
        return self._begin_wave()

    def _adopt(self, hello: Hello) -> str:
        """Take the first calendar that comes. Returns why this one is refused, if it is."""
        try:
            calendar = Calendar.read(hello.calendar)
        except ValueError as error:
            return str(error)
        if self.calendar and calendar != self.calendar:
            return another_clock(self.calendar.written())
        self.calendar = calendar
        self._origin = self._origin or hello.origin
        self._save()
        return ""

    def _tell(self, name: str, report: Report, **more: Any) -> None:
        word = Word(report.life, self._now, self._wave, self._origin, self._has_ended, self._lets_hooks_end, **more)
        self._transport.publish([note(DIRECTORY, name, word)])

    # Waves

    def _begin_wave(self) -> None:
        self._was_quiet &= not self._is_open  # only a whole wave counts
        self._wave += 1
        self._is_open = True
        self._later(_COMPLAIN_AFTER, self._complain)
        for name, process in self._processes.items():
            self._tell(name, process.report)

    def _later(self, seconds: float, callback: Callable[[], None]) -> None:
        """In place of what it had meant to do."""
        if self._timer:
            self._timer.cancel()
        self._timer = self._loop.call_later(seconds, callback, context=Context())

    def _judge(self) -> None:
        reports = [process.report for process in self._processes.values()]
        if self._origin or not self._is_open or self._absent or any(it.wave != self._wave for it in reports):
            return
        assert self._host
        self._is_open = False
        was_quiet = self._was_quiet
        self._was_quiet = not self._host.turn.mail and self.cast.isdisjoint(self._host.outbox.awaited())
        is_quiet = was_quiet and self._was_quiet and not any(it.has_changed for it in reports)
        self._is_resting = is_quiet and not self._move_on(reports)
        if self._is_resting:
            self._later(_REST, self._begin_wave)
        else:
            self._begin_wave()

    def _move_on(self, reports: list[Report]) -> bool:
        """Says whether it did."""
        runs = [it.unfinished for it in reports if it.unfinished is not None]
        next_timer = min((it.next_timer for it in reports if it.next_timer is not None), default=math.inf)
        if not self.in_lockstep:
            self._origin = self._wall()
        elif self._has_ended or (runs and not any(runs)):
            return False
        elif min(next_timer, self.until) == math.inf:
            self.stuck = sorted(name for names in runs for name in names)
            return False
        else:
            self._now = max(self._now, min(next_timer, self.until))
            self._has_ended = next_timer >= self.until
        self._save()
        return True

    def _complain(self) -> None:
        now = self._loop.time()
        if self._origin or not (self.calendar and self._host):
            return
        self._later(_COMPLAIN_EVERY, self._complain)
        late = [it for it in self._processes.values() if it.report.wave != self._wave]
        silent = [name for it in late if now - it.heard_at > _SILENT_AFTER for name in it.hello.hosted]
        busy = [name for it in late if not it.report.awaited for name in it.hello.hosted]
        receivers = [name for it in late for name in it.report.awaited]
        causes = {
            "not started": self._absent,
            "down or blocked": silent,
            "busy": busy,
            "has mail to take": receivers,
        }
        for cause, names in causes.items():
            if names := sorted(set(names)):
                who = ", ".join(names[:5]) + (f" and {len(names) - 5:,} more" if len(names) > 5 else "")
                reason = f"the clock waits at {self.calendar.date(self._now)} for {who} ({cause})"
                self._host.actors[DIRECTORY].output.event("waiting", names=names[:100], reason=reason)
                log.warning("%s", reason)
                return
