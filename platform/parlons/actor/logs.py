"""An agent's logger. Its lines go into the trace from INFO up, whatever the program lets `logging` print."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from parlons.values.masking import mask, mask_record

_MOST_CHARACTERS = 10_000
_FORMATTER = logging.Formatter()


class AgentLog(logging.Logger):
    """It is not registered, since one process may hold several runs whose agents have the same names."""

    def __init__(self, agent: str, trace: Callable[[str, str], None]) -> None:
        """`trace` gets a level's name and a text, from any thread."""
        super().__init__(f"parlons.agents.{agent}")
        self.parent = self._registered = logging.getLogger(self.name)
        self._trace = trace

    def isEnabledFor(self, level: int) -> bool:
        return level >= min(logging.INFO, self.getEffectiveLevel())

    def handle(self, record: logging.LogRecord) -> None:
        if getattr(asyncio._get_running_loop(), "is_replaying", False):  # an earlier life has logged it
            return
        with suppress(Exception):  # wrong arguments are for `logging` to complain of
            text = mask(_FORMATTER.format(record))[:_MOST_CHARACTERS]
            self._trace(record.levelname.lower(), text.encode(errors="backslashreplace").decode())
        is_wanted = record.levelno >= self.getEffectiveLevel() and record.levelno > self.manager.disable
        if is_wanted and mask_record(record) and self._registered.filter(record):
            super().handle(record)

    def __reduce__(self) -> tuple[Any, ...]:
        return logging.getLogger, (self.name,)
