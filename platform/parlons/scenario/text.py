"""Values that people type, which have no type until the setting that takes them is known."""

import json
import tomllib
from contextlib import suppress
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Text:
    """From `--set`, a spreadsheet's cell or the environment."""

    text: str
    origin: str
    number: str | None = None
    """The cell with its digits spelt as Python does."""
    doubt: str | None = None
    """Why the cell cannot be taken for a number."""

    def readings(self) -> list[Any]:
        """What it may mean, the likeliest first."""
        if self.doubt:
            return [self.text]
        readings = [read_value(self.number or self.text), self.text]
        return readings if readings[0] != self.text else [self.text]


def read_value(text: str) -> Any:
    """TOML or JSON, or else the text itself."""
    # "#" would begin a comment, and the rest of the text would be lost.
    if "#" not in text or text.lstrip().startswith(("[", "{", '"', "'")):
        with suppress(tomllib.TOMLDecodeError, RecursionError, ValueError):
            [value] = tomllib.loads(f"value = {text}").values()
            return value
        with suppress(ValueError, RecursionError):
            return json.loads(text)
    return text
