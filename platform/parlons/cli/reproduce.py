"""`parlons reproduce`: its subcommands come from the entry points in the group `parlons.reproduce`."""

from typing import Any

import typer
from typer.core import TyperGroup

from parlons.errors import UsageError


class Experiments(TyperGroup):
    def list_commands(self, ctx: Any) -> list[str]:
        from importlib.metadata import entry_points

        return sorted(entry_points(group="parlons.reproduce").names)

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        from importlib.metadata import entry_points

        for entry in entry_points(group="parlons.reproduce", name=cmd_name):
            command = typer.Typer(add_completion=False, rich_markup_mode=None)
            try:
                command.command(cmd_name)(entry.load())
            except ImportError as error:
                command.command(cmd_name, help=f"Not available: {error}")(_unavailable(error))
            return typer.main.get_command(command)
        return None


def _unavailable(error: ImportError) -> Any:
    def refuse() -> None:
        raise UsageError(str(error))

    return refuse
