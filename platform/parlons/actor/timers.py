"""Periodic work. The time of its last beat is saved, under "b:METHOD", so a restart does not move the next."""

import asyncio
import math
from datetime import timedelta
from inspect import isawaitable

from parlons.declare.markers import Period
from parlons.errors import Failed, Refused

from .work import Worker


async def repeat(worker: Worker, name: str, period: Period, saved: bytes | None) -> None:
    """Beats stay on one grid. Those that a slow call overran are skipped, and those missed while down make one."""
    output, turn = worker.output, worker.output.turn
    given = getattr(output.agent, period) if isinstance(period, str) else period
    seconds = given.total_seconds() if isinstance(given, timedelta) else float(given)
    if not seconds > 0:
        raise Failed(f"the period of {name} must be above 0, not {given}")
    origin = min(float(saved), turn.now()) if saved else turn.now()
    output.save(f"b:{name}", repr(origin).encode())
    origin_in_loop = origin + (turn.loop.time() - turn.now())  # the loop's time never jumps
    beat = max(1, math.floor((turn.now() - origin) / seconds))
    while True:
        await asyncio.sleep(origin_in_loop + beat * seconds - turn.loop.time())
        output.save(f"b:{name}", repr(origin + beat * seconds).encode())
        try:
            if isawaitable(result := getattr(output.agent, name)()):
                await result
        except* (Refused, Failed, TimeoutError) as errors:
            output.log.warning("%s: %s", name, worker.note_error(errors.exceptions[0], name))
        beat = max(beat + 1, math.ceil((turn.loop.time() - origin_in_loop) / seconds))
