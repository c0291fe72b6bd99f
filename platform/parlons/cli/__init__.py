"""The `parlons` command. Each command imports what it needs when it runs, so that `--help` is quick."""

import codecs
import errno
import io
import json
import os
import sys
from pathlib import Path
from typing import NoReturn

import typer

from parlons.errors import AgentFailed, UsageError

from . import (
    admit,
    agent,
    agents,
    aside,
    ask,
    backup,
    compose,
    console,
    gateways,
    health,
    metrics,
    new,
    record,
    reset,
    restore,
    run,
    scenarios,
    sweep,
    trace,
)
from .reproduce import Experiments

_WRITE_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO, errno.EPIPE)

app = typer.Typer(
    help="Parlons: agents that explain what they can do. Try `parlons run maze`.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    run,
    sweep,
    scenarios,
    trace,
    metrics,
    console,
    agents,
    ask,
    new,
    compose,
    admit,
    agent,
    record,
    aside,
    health,
    backup,
    restore,
    reset,
):
    app.command()(getattr(command, command.__name__.rpartition(".")[2]))
for gateway in (gateways.mcp, gateways.a2a, gateways.fipa):
    app.command(cls=gateways.Command)(gateway)
app.add_typer(typer.Typer(cls=Experiments, no_args_is_help=True), name="reproduce", help="Redraw a paper's results.")


def main() -> None:
    if sys.argv[1:2] == ["run"] and os.environ.get("PYTHONHASHSEED") != "0" and os.name == "posix":
        # The order of a set of strings must not differ between two runs of one seed.
        os.execve(sys.executable, sys.orig_argv, {**os.environ, "PYTHONHASHSEED": "0"})
    _escape_what_stdout_cannot_encode()
    try:
        try:
            app(prog_name="parlons")
        finally:
            print(end="", flush=True)  # at exit it would be too late to explain a failure
            if sys.argv[1:2] in (["run"], ["agent"]):
                from parlons.output import flush_open_files

                flush_open_files()
    except (UsageError, AgentFailed) as error:
        _exit(str(error), 2 if isinstance(error, UsageError) else 1)
    except OSError as error:
        from parlons.trace.folders import shortened

        if isinstance(error.filename, str | Path):
            _exit(f"cannot use {shortened(Path(error.filename))}: {error.strerror}", 2)
        if error.errno not in _WRITE_ERRORS:
            raise
        # Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        if error.errno == errno.EPIPE:  # the reader, such as `head`, has had enough
            sys.exit(1)
        _exit(f"cannot write the output: {error.strerror}", 2)


def _escape_what_stdout_cannot_encode() -> None:
    """With JSON's escapes, so that `--json` stays whole. A pipe on Windows has no arrows, for one."""

    def escape(error: UnicodeError) -> tuple[str, int]:
        assert isinstance(error, UnicodeEncodeError)
        return json.dumps(error.object[error.start : error.end])[1:-1], error.end

    codecs.register_error("parlons.escape", escape)
    if isinstance(sys.stdout, io.TextIOWrapper) and codecs.lookup(sys.stdout.encoding).name != "utf-8":
        sys.stdout.reconfigure(errors="parlons.escape")


def _exit(message: str, status: int) -> NoReturn:
    from parlons.output import printable

    print(f"parlons: {printable(message)}", file=sys.stderr)
    sys.exit(status)
