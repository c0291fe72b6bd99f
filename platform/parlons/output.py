"""Text for a terminal: no secrets, and no control characters from users' data."""

import io
import logging
import re
import sys

from parlons.values.masking import mask

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), mask(text))


class _Lines(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        who = record.name.rpartition(".")[2] if record.name.startswith("parlons") else record.name
        level = "" if record.levelno <= logging.INFO else f"{record.levelname.lower()}: "
        # sys.stderr is looked up each time: a progress bar replaces it while it shows.
        sys.stderr.write(printable(f"{who}: {level}{self.format(record)}\n"))


def log_to_stderr() -> None:
    # One write for each line, as soon as it ends: processes share these streams, and may be killed.
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(line_buffering=True, write_through=False)
    logging.getLogger().addHandler(_Lines())
    logging.getLogger("parlons").setLevel(logging.INFO)
