"""`parlons new`: a small working project."""

import re
from pathlib import Path
from typing import Annotated

import typer

from parlons.errors import UsageError

from .quoting import quoted

_FILES = ("agents.py", "scenario.toml", "test_agents.py", ".gitignore")


def new(folder: Annotated[Path, typer.Argument(metavar="NAME", help="The project's folder and first agent.")]) -> None:
    """Start a project: an agent, a scenario, a test, and what docker compose needs."""
    from importlib.resources import files
    from string import Template

    from parlons.deploy.compose.writer import write_compose_file

    name = _agent_name(folder)
    words = {"name": name, "quote": "" if name.isascii() else '"'}  # TOML's bare keys are ASCII
    try:
        if folder.exists() and any(path.name not in (".git", ".venv") for path in folder.iterdir()):
            raise UsageError(f"{folder} is not empty. Choose another name")
        folder.mkdir(parents=True, exist_ok=True)
        for file in _FILES:
            template = files("parlons") / "templates" / "project" / f"{file.lstrip('.')}.in"
            (folder / file).write_text(Template(template.read_text("utf-8")).substitute(words), "utf-8")
    except OSError as error:
        raise UsageError(f"cannot make {folder}: {error.strerror}") from None
    write_compose_file(folder / "scenario.toml", folder / "docker-compose.yml")
    print(f"Made {folder}, with the agent {name} in agents.py. Try it:\n")
    print(f"  cd {quoted(folder)}\n  parlons run scenario.toml\n  pytest\n  docker compose up")


def _agent_name(folder: Path) -> str:
    from parlons_protocols import DIRECTORY, VISITOR_PREFIX, check_name

    name = re.sub("[-. ]", "_", folder.resolve().name)
    try:
        if name == DIRECTORY or f"{name}_guest".startswith(VISITOR_PREFIX):
            raise ValueError(f"the name {name!r} is the platform's")
        check_name(f"{check_name(name)}_guest")
    except ValueError as error:
        raise UsageError(f"the folder's name is also the agent's, and {error}") from None
    return name
