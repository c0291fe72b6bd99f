"""The project's files that a run's own code opens, such as a table that it gives to pandas."""

import os
import sys
from contextlib import suppress
from importlib.util import source_from_cache
from pathlib import Path
from typing import Any

from parlons.scenario.sources import digest_of


class Reads:
    """It listens for the rest of the process's life."""

    def __init__(self) -> None:
        self._read: set[str] = set()
        self._written: set[str] = set()
        opened = self._opened

        def hear(event: str, arguments: tuple[Any, ...]) -> None:
            if event == "open":
                opened(*arguments)

        sys.addaudithook(hear)

    def _opened(self, path: Any, _mode: object, flags: int) -> None:
        with suppress(TypeError, OSError):  # it may be a descriptor
            name = os.path.abspath(os.fsdecode(path))  # noqa: PTH100
            (self._written if flags & (os.O_WRONLY | os.O_RDWR) else self._read).add(name)

    def digests(self, project: Path, inside: tuple[Path, ...], outside: tuple[str, ...]) -> dict[str, str]:
        """By their paths from `project`. What the run also wrote is no input."""
        found = {}
        for name in self._read - self._written:
            with suppress(ValueError):
                name = source_from_cache(name) if name.endswith(".pyc") else name
            path = Path(name)
            if not name.startswith(outside) and any(_is_input(path, folder) for folder in inside):
                found[Path(os.path.relpath(path, project)).as_posix()] = digest_of(path)
        return found


def _is_input(file: Path, folder: Path) -> bool:
    """Not a library's cache, nor one of the system's files for a program that runs in the root folder."""
    if not (folder.name and file.is_relative_to(folder) and file.is_file()):
        return False
    return not any(part.startswith((".", "__pycache__")) for part in file.relative_to(folder).parts[:-1])
