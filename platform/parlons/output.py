"""Text for a terminal: no secrets, and no control characters from users' data."""

import logging
import re
import sys

from parlons.masking import mask

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), mask(text))


class _Lines(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        who = record.name.rpartition(".")[2] if record.name.startswith("parlons") else record.name
        level = "" if record.levelno <= logging.INFO else f"{record.levelname.lower()}: "
        # sys.stderr is looked up each time: a progress bar replaces it while it shows.
        print(printable(f"{who}: {level}{self.format(record)}"), file=sys.stderr, flush=True)


def log_to_stderr() -> None:
    logging.getLogger().addHandler(_Lines())
    logging.getLogger("parlons").setLevel(logging.INFO)
