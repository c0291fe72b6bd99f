"""Periodic work. The time of its last beat is saved, under "b:METHOD", so a restart does not move the next."""

import asyncio
import math
from collections.abc import Iterator
from datetime import timedelta
from inspect import isawaitable

from parlons.declare.markers import PeriodicMark
from parlons.errors import Failed, Refused
from parlons.times.calendar import Calendar
from parlons.times.durations import seconds

from .turn import Turn
from .work import Worker

_MICROSECOND = 1e-6


async def repeat(worker: Worker, name: str, mark: PeriodicMark, saved: bytes | None, calendar: Calendar) -> None:
    """Beats stay on one grid. Those that a slow call overran are skipped, and those missed while down make one."""
    output, turn = worker.output, worker.output.turn
    given = getattr(output.agent, mark.setting) if mark.setting else mark.period
    if not _MICROSECOND <= (period := seconds(given)) < math.inf:
        raise Failed(f"the period of {name} must be above 0, not {given}")
    began = turn.now() - _MICROSECOND if mark.align else turn.now()  # an aligned beat may be due at once
    last = min(float(saved), turn.now()) if saved else began
    output.save(f"b:{name}", repr(last).encode())
    for due, wait in _aligned(turn, period, last, calendar) if mark.align else _even(turn, period, last):
        await asyncio.sleep(wait)
        while mark.align and (early := due - turn.now()) > 0:  # the loop's time and the date can drift apart
            await asyncio.sleep(early)
        output.save(f"b:{name}", repr(due).encode())
        try:
            if isawaitable(result := getattr(output.agent, name)()):
                await result
        except* (Refused, Failed, TimeoutError) as errors:
            output.log.warning("%s ended early: %s", name, worker.note_error(errors.exceptions[0], name))


def _even(turn: Turn, period: float, origin: float) -> Iterator[tuple[float, float]]:
    """When each beat is due, and how long that is from now."""
    origin_in_loop = origin + (turn.loop.time() - turn.now())  # the loop's time never jumps
    beat = max(1, math.floor((turn.now() - origin) / period))
    while True:
        yield origin + beat * period, origin_in_loop + beat * period - turn.loop.time()
        beat = max(beat + 1, math.ceil((turn.loop.time() - origin_in_loop) / period))


def _aligned(turn: Turn, period: float, last: float, calendar: Calendar) -> Iterator[tuple[float, float]]:
    length = timedelta(seconds=period)
    due = max(calendar.next_beat(length, last + _MICROSECOND), turn.now())
    while True:
        yield due, due - turn.now()
        due = calendar.next_beat(length, max(due + _MICROSECOND, turn.now()))
