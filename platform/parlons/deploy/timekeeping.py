"""Sets a service's clock by the directory's, and remembers the difference for a start at which no answer comes."""

import asyncio
import logging
import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress
from functools import partial
from pathlib import Path

from parlons.clocks.shared import SharedClock
from parlons.transports.rabbit.transport import RabbitTransport

log = logging.getLogger("parlons.platform")


@asynccontextmanager
async def shared_clock(transport: RabbitTransport, folder: Path | None, patience: float) -> AsyncIterator[SharedClock]:
    """Waits `patience` seconds for the directory's first answer. The transport must be connected."""
    name = next(iter(transport.mailboxes.members))
    file = folder / f"{name}.clock" if folder else None  # several machines may share a folder
    with closing(SharedClock(transport.publish, _remembered(file))) as clock:
        clock.on_offset = partial(_remember, file)
        clock.start(name)
        transport.intercept(clock.takes)
        with suppress(TimeoutError):
            await asyncio.wait_for(clock.is_set.wait(), patience)
        yield clock


def _remembered(file: Path | None) -> float:
    with suppress(OSError, ValueError):
        if file and math.isfinite(offset := float(file.read_text())):
            return offset
    return 0.0


def _remember(file: Path | None, offset: float) -> None:
    if abs(offset) > 1:
        side = "behind" if offset > 0 else "ahead of"
        log.warning("this machine's clock is %.0f s %s the recorder's, by which the agents go", abs(offset), side)
    with suppress(OSError):
        if file:
            draft = file.with_suffix(".clock-new")
            draft.write_text(repr(offset))
            draft.replace(file)
