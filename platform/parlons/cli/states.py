"""The option that says where agents' state is kept."""

from pathlib import Path
from typing import Annotated

import typer

StateOption = Annotated[
    Path | None,
    typer.Option(envvar="PARLONS_STATE", metavar="DIR", help="For the state files. Default: runs/SYSTEM/agents."),
]


def state_folder(given: Path | None, system: str) -> Path:
    from parlons.trace.folders import runs_folder

    return (given or runs_folder() / system / "agents").absolute()  # an agent may change directory
