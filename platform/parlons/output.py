"""What a process writes. Text for a terminal has no secrets, and no control characters from users' data."""

import gc
import io
import logging
import re
import sys
from collections.abc import Sequence
from contextlib import suppress

from parlons.values.masking import mask

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    return escaped(mask(text))


def escaped(text: str) -> str:
    """For what comes from a trace, which has been masked already."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def listed(names: Sequence[str], most: int = 8) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


class _Lines(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        who = record.name.rpartition(".")[2] if record.name.startswith("parlons") else record.name
        level = "" if record.levelno <= logging.INFO else f"{record.levelname.lower()}: "
        try:
            # sys.stderr is looked up each time: a progress bar replaces it while it shows.
            sys.stderr.write(printable(f"{who}: {level}{self.format(record)}\n"))
        except Exception:
            self.handleError(record)


def flush_open_files() -> None:
    """An agent is part of a cycle, and Python may close the files in a cycle without writing their buffers."""
    buffered = {io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom}
    for file in [it for it in gc.get_objects() if type(it) in buffered]:
        with suppress(OSError, ValueError):  # it may be closed
            file.flush()


def log_to_stderr() -> None:
    # One write for each line, as soon as it ends: processes share these streams, and may be killed.
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(line_buffering=True, write_through=False)
    logging.lastResort = _Lines()  # a handler on the root would make the user's `basicConfig` do nothing
    logging.getLogger("parlons").setLevel(logging.INFO)
