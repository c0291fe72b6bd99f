"""The `parlons` command. Each command imports what it needs when it runs, so that `--help` is quick."""

import os
import sys

import typer

from parlons.errors import AgentFailed, UsageError

from . import admit, agent, agents, aside, ask, compose, console, new, record, run, scenarios, trace
from .reproduce import Experiments

app = typer.Typer(
    help="Parlons: agents that explain what they can do. Try `parlons run maze`.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (run, scenarios, trace, console, agents, ask, new, compose, admit, agent, record, aside):
    app.command()(getattr(command, command.__name__.rpartition(".")[2]))
app.add_typer(typer.Typer(cls=Experiments, no_args_is_help=True), name="reproduce", help="Redraw a paper's results.")


def main() -> None:
    if sys.argv[1:2] == ["run"] and "PYTHONHASHSEED" not in os.environ and os.name == "posix":
        # The order of a set of strings must not differ between two runs of one seed.
        os.execve(sys.executable, sys.orig_argv, {**os.environ, "PYTHONHASHSEED": "0"})
    try:
        app(prog_name="parlons")
    except (UsageError, AgentFailed) as error:
        from parlons.output import printable

        print(f"parlons: {printable(str(error))}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UsageError) else 1)
