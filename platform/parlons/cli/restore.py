"""`parlons restore`."""

import shutil
import sys
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from .options import DEFAULT_SYSTEM, SystemOption
from .states import StateOption, state_folder


def restore(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A backup or a state file, or - for stdin.")],
    names: Annotated[list[str] | None, typer.Argument(metavar="NAME...", help="Default: all in the backup.")] = None,
    state: StateOption = None,
    system: SystemOption = DEFAULT_SYSTEM,
) -> None:
    """Put stopped agents' state back from a backup. Each begins a new life at its next start.

    Nothing changes unless the backup is whole. What the agents had is kept in a folder named replaced-TIME.
    """
    from parlons.output import listed
    from parlons.stores import backup

    with tempfile.TemporaryDirectory() as scratch:
        if file == Path("-"):
            file = Path(scratch, "stdin")
            with file.open("wb") as copy:
                shutil.copyfileobj(sys.stdin.buffer, copy)
        agents, replaced = backup.restore(file, names or [], state_folder(state, system))
    print(f"Restored {listed(agents)}" + (f". The earlier state is kept in {replaced}" if replaced else ""))
