"""`parlons backup`."""

import os
import sys
import tempfile
import zipfile
from pathlib import Path
from typing import Annotated

import typer

from parlons.errors import UsageError

from .options import DEFAULT_SYSTEM, SystemOption
from .states import StateOption, state_folder


def backup(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The zip archive to write, or - for stdout.")],
    names: Annotated[list[str] | None, typer.Argument(metavar="NAME...", help="Default: all in the folder.")] = None,
    state: StateOption = None,
    system: SystemOption = DEFAULT_SYSTEM,
) -> None:
    """Copy agents' state and their own folders into one file, while they run.

    Each service's state is copied as of one commit, and checked. An earlier backup of that name is replaced only by
    a whole one. The file holds private variables too, and is readable by you alone.
    """
    from parlons.output import listed
    from parlons.stores.backup import back_up

    folder = state_folder(state, system)
    if file == Path("-"):
        if sys.stdout.isatty():
            raise UsageError("a backup is not text: redirect it to a file. Under compose, use `exec -T`")
        agents = back_up(folder, names or [], sys.stdout.buffer)
    else:
        if file.exists() and not zipfile.is_zipfile(file):
            raise UsageError(f"{file} exists and is not a backup. Choose another name")
        if not file.parent.is_dir():
            raise UsageError(f"there is no folder {file.parent}")
        with tempfile.TemporaryDirectory(dir=file.parent) as scratch:
            draft = Path(scratch, file.name)
            draft.touch(0o600)
            with draft.open("wb") as out:
                agents = back_up(folder, names or [], out)
                out.flush()
                os.fsync(out.fileno())
            draft.replace(file)
    print(f"Backed up {listed(agents)}", file=sys.stderr)
