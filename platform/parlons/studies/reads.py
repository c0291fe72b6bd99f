"""The project's files that a run's own code opens, such as a table that it gives to pandas."""

import builtins
import io
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from parlons.scenario.sources import digest_of


class Reads:
    """It stands in for `open` for the rest of the process's life. An audit hook would slow every `id()` of the run."""

    def __init__(self) -> None:
        self._read: set[str] = set()
        self._written: set[str] = set()
        self._open = open
        builtins.open = io.open = self.open

    def open(self, file: Any, mode: str = "r", *more: Any, **named: Any) -> Any:
        with suppress(TypeError, OSError):  # it may be a descriptor
            name = os.path.abspath(os.fsdecode(file))  # noqa: PTH100
            (self._read if set(mode) <= set("rbt") else self._written).add(name)
        return self._open(file, mode, *more, **named)

    def digests(
        self, modules: Iterable[str], project: Path, inside: tuple[Path, ...], outside: tuple[str, ...]
    ) -> dict[str, str]:
        """Also of those `modules`, by their paths from `project`. What the run also wrote is no input."""
        found = {}
        for name in self._read.union(modules) - self._written:
            path = Path(name)
            if not name.startswith(outside) and any(_is_input(path, folder) for folder in inside):
                found[Path(os.path.relpath(path, project)).as_posix()] = digest_of(path)
        return found


def _is_input(file: Path, folder: Path) -> bool:
    """Not a library's cache, nor one of the system's files for a program that runs in the root folder."""
    if not (folder.name and file.is_relative_to(folder) and file.is_file()):
        return False
    return not any(part.startswith((".", "__pycache__")) for part in file.relative_to(folder).parts[:-1])
