"""A service's side of the shared clock. It saves the calendar and the time with its first agent, under "clock"."""

import asyncio
import json
import logging
import math
import secrets
from collections.abc import Callable, Collection, Mapping
from contextvars import Context
from itertools import islice
from typing import cast

from parlons.actor.deadlines import Deadlines, Wait
from parlons.agent import Agent
from parlons.clocks.paced import PacedLoop
from parlons.errors import UsageError
from parlons.host.host import Host
from parlons.host.stopping import STAGES, Stop
from parlons.ports import PREFETCH, Arrival, Store, Transport
from parlons.times.calendar import Calendar
from parlons_protocols import DIRECTORY, VISITOR_PREFIX, home
from parlons_protocols.envelope import Envelope

from .notes import BEGINNING, REPEAT, Hello, Report, Word, another_clock, note, read_note

_PATIENCE = 5.0
_NAMED = 10
log = logging.getLogger("parlons.platform")


class _Deadlines(Deadlines):
    """Mail takes real time, so at any speed a wait for an answer has about a real second."""

    def set(self, wait: Wait, timeout: float) -> None:
        super().set(wait, max(timeout, self.least))


class Follower:
    """Make it in a PacedLoop."""

    def __init__(
        self,
        calendar: Calendar,
        hosted: Mapping[str, Agent],
        awaited: Collection[str],
        transport: Transport,
        wall: Callable[[], float],
        give_up: Callable[[Exception], None],
    ) -> None:
        """The clock does not move without the `awaited` agents. `wall` is the Unix time that the system agrees on."""
        self._loop = cast(PacedLoop, asyncio.get_running_loop())
        self.clock = self._loop.pace
        self.name = min(hosted)
        self._speed = calendar.speed if isinstance(calendar.speed, float) else 1.0
        self._hello = Hello(calendar.written(), list(hosted), list(awaited))
        self._cast = {*awaited}
        self._transport = transport
        self._wall = wall
        self._give_up = give_up
        self._report = Report(secrets.token_hex(4), self._hello)
        self._word: Word | None = None
        self._origin: float | None = None
        self._host: Host | None = None
        self._stop: Stop | None = None
        self.unfinished = {name for name, agent in hosted.items() if "run" in agent._hooks}
        self._has_runs = bool(self.unfinished)
        self._has_changed = True
        self._committed_in = -1
        self._asked_at = math.inf
        self._other_bodies = 0

    async def join(self, store: Store) -> None:
        """Learn the time, before any agent starts. Raises UsageError if the system has another calendar."""
        if saved := store.load(self.name).get("clock"):
            written, now, origin = json.loads(saved)
            if written != self._hello.calendar:
                raise UsageError(another_clock(written))
            self.clock.move_to(now)
            self._set_going(origin)
        self._send_again()
        warn_at = self._loop.time() + _PATIENCE
        # Behind a full mailbox no word gets through. That mail tells the time instead.
        while not (self._word or self._origin or self._other_bodies >= PREFETCH):
            await asyncio.sleep(0.005)
            if self._loop.time() > warn_at:
                warn_at = math.inf
                log.warning("waiting for `parlons record`, which keeps the system's clock")
        if self._word and self._word.refusal:
            raise UsageError(self._word.refusal)

    def attend(self, host: Host) -> None:
        """Call it before the host gets its agents."""
        self._host = host
        host.turn.deadlines = _Deadlines(cast(asyncio.AbstractEventLoop, self.clock))
        host.turn.deadlines.least = self._speed - 1
        host.intake.on_mail = self._got_mail
        self._loop.when_idle = self._rest

    def follow(self, stop: Stop) -> None:
        """Call it once the host has its agents."""
        self._stop = stop
        self._save()

    def close(self) -> None:
        self._loop.when_idle = self._host = None
        self._repeat.cancel()

    # The time

    def takes(self, arrival: Arrival) -> bool:
        """Deal with the body if it is the keeper's."""
        if arrival.sender != DIRECTORY or not arrival.body.startswith(BEGINNING):
            self._other_bodies += 1
            return False
        if (word := read_note(arrival.body, Word)) and word.life == self._report.life:
            self._heed(word)
        return True

    def _heed(self, word: Word) -> None:
        self._report.hello = self._hello if word.wants_hello else None
        if word.wants_hello:
            self._send()
            return
        if word.refusal and self._host:
            self._give_up(UsageError(word.refusal))
        if not self._word or word.wave != self._word.wave:
            self._asked_at = self._loop.time()
        self._word = word
        self._loop.is_ending = word.is_the_end
        self._set_going(word.origin)
        self._move_to(word.now)

    def _got_mail(self, message: Envelope) -> None:
        """Its sender may have heard of the next moment first."""
        self._has_changed = True
        if message.at > self.clock.now() and not self._origin and home(message.sender) in self._cast:
            self._move_to(message.at)

    def _move_to(self, now: float) -> None:
        if now > self.clock.now():
            self.clock.move_to(now)
            self._save()
        if not self._loop.is_ending:
            self._has_changed |= self.clock.wake_those_due()

    def _set_going(self, origin: float | None) -> None:
        if origin and origin != self._origin:
            self._origin = self._hello.origin = origin
            self.clock.set_going(lambda: (self._wall() - origin) * self._speed, self._speed)
            self._save()

    def _save(self) -> None:
        if self._host and (actor := self._host.actors.get(self.name)):
            self._host.turn.busy_since = None  # or its next changes would get the date of the last
            actor.output.save("clock", json.dumps([self._hello.calendar, self.clock.now(), self._origin]).encode())

    # Answers

    def _rest(self) -> None:
        host = self._host
        if not host or self._origin:
            return
        if self._committed_in != host.turn.round:  # others wait for its receipts
            self._committed_in = host.turn.round
            host.commit()
        if self._is_asked and self._loop.is_idle and not self._awaited():
            self._answer()

    @property
    def _is_asked(self) -> bool:
        return bool(self._host and self._host.is_alive and self._word and self._word.wave != self._report.wave)

    def _awaited(self) -> list[str]:
        receivers = self._host.outbox.awaited() if self._host else ()
        return [name for name in receivers if not name.startswith(VISITOR_PREFIX)]

    def _answer(self) -> None:
        assert self._host and self._word and self._stop
        if self._host.actors[self.name].output.life.is_ending and not self._word.lets_hooks_end:
            return  # the clock must not run on without its timers
        deadlines = self._host.turn.deadlines
        # Nearly all waits end before their deadline, and would each cost the whole system a step.
        next_timer = min([self.clock.next_timer(but=deadlines._timer), *deadlines.of.values()])
        report = self._report
        report.wave = self._word.wave
        report.has_changed, self._has_changed = self._has_changed, False
        report.next_timer = next_timer if next_timer < math.inf else None
        report.unfinished = list(islice(self.unfinished, _NAMED)) if self._has_runs else None
        if self._word.lets_hooks_end:
            report.unfinished = [self.name] if self._stop.stages_done < STAGES - 1 else []
        self._send()

    def _send(self) -> None:
        self._transport.publish([note(self.name, DIRECTORY, self._report)])

    def _send_again(self) -> None:
        self._report.awaited = self._awaited()[:_NAMED]
        if self._is_asked and not self.clock.virtual and self._loop.time() > self._asked_at + REPEAT:
            self._has_changed = False  # agents that never rest must not keep a clock with a speed from setting off
            self._answer()
        self._send()
        self._repeat = self._loop.call_later(REPEAT, self._send_again, context=Context())
