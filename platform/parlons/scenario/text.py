"""Values that people type, which have no type until the setting that takes them is known."""

import json
import re
import tomllib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

_SHORT_HOUR = re.compile(r"\b(?<![:.])(?=\d:\d\d)")


@dataclass(frozen=True)
class Text:
    """From `--set`, or a table's cell."""

    text: str
    origin: str
    number: str | None = None
    """The cell with its digits spelt as Python does."""
    date: str | None = None
    """The cell as an ISO date."""
    doubt: str | None = None
    """Why the cell cannot be taken for a number."""
    folder: Path | None = None
    """Where a relative path in a cell begins."""

    def readings(self, parse_float: Callable[[str], Any] = float) -> list[Any]:
        """What it may mean, the likeliest first."""
        # A cell's quotes are part of its text.
        if self.doubt or (self.origin != "--set" and self.text.startswith(('"', "'"))):
            return [self.text]
        as_a_time = _SHORT_HOUR.sub("0", self.date or self.text)
        return [read_value(self.number or self.text, parse_float), self.text, as_a_time]


def read_value(text: str, parse_float: Callable[[str], Any] = float) -> Any:
    """TOML or JSON, or else the text itself."""
    # "#" would begin a comment, and the rest of the text would be lost.
    if "#" not in text or text.lstrip().startswith(("[", "{", '"', "'")):
        with suppress(tomllib.TOMLDecodeError, RecursionError, ValueError, ArithmeticError):
            [value] = tomllib.loads(f"value = {text}", parse_float=parse_float).values()
            return value
        with suppress(ValueError, RecursionError, ArithmeticError):
            return json.loads(text, parse_float=parse_float)
    return text
