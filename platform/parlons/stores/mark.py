"""The small file beside a state file that says what should be there: whose state, and how many commits of it.

The count is written only after the state file has synced that commit, so it may lag but is never ahead.
"""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

SUFFIX = ".mark"
COUNT = b"%020d\n"
"""The first line, which is overwritten in place. Each further line is a name."""


class Mark(NamedTuple):
    commits: int = 0
    agents: tuple[str, ...] = ()


def mark_of(state_file: Path) -> Path:
    return state_file.with_name(state_file.name + SUFFIX)


def read_mark(state_file: Path) -> Mark:
    """One that is missing or garbled claims nothing."""
    with suppress(FileNotFoundError, ValueError):
        commits, *agents = mark_of(state_file).read_text("utf-8").split()
        return Mark(int(commits), tuple(agents))
    return Mark()


def write_mark(state_file: Path, commits: int, agents: Iterable[str], durable: bool = True) -> None:
    draft = state_file.with_name(f"{state_file.name}{SUFFIX}.new")
    draft.touch(0o600)
    with draft.open("wb") as file:
        file.write(COUNT % commits + "".join(f"{agent}\n" for agent in agents).encode())
        file.flush()
        if durable:
            os.fsync(file.fileno())
    draft.replace(mark_of(state_file))
