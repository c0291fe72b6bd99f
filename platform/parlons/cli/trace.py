"""`parlons trace`."""

import os
import re
import shutil
import sqlite3
import sys
from collections.abc import Iterable, Iterator
from dataclasses import replace
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from parlons.errors import UsageError, suggest

if TYPE_CHECKING:
    from parlons.trace.dialogue import Turn
    from parlons.trace.reader import Said, Trace

RunArgument = Annotated[
    str | None, typer.Argument(metavar="[RUN]", help="A run's folder or name. Default: the latest.", show_default=False)
]
# JSON leaves these as they are, and a terminal or a reader of lines acts on them.
_UNESCAPED = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


class Format(StrEnum):
    table = "table"
    jsonl = "jsonl"
    mermaid = "mermaid"
    acl = "acl"


def trace(
    run: RunArgument = None,
    agent: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="From or to this agent. Repeated: among these agents.")
    ] = None,
    conversation: Annotated[str | None, typer.Option(metavar="ID", help="One conversation.")] = None,
    performative: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Such as impossible.")] = None,
    outcome: Annotated[str | None, typer.Option(metavar="NAME", help="Such as refused or 'timed out'.")] = None,
    episode: Annotated[str | None, typer.Option(metavar="N", help="Messages tagged with this episode.")] = None,
    tag: Annotated[list[str] | None, typer.Option(metavar="KEY=VALUE", help="Messages with this tag.")] = None,
    text: Annotated[str | None, typer.Option("--text", metavar="TEXT", help="Contents whose JSON holds this.")] = None,
    since: Annotated[str | None, typer.Option(metavar="TIME", help="From this far in, such as 2h, or a date.")] = None,
    until: Annotated[str | None, typer.Option(metavar="TIME", help="Up to this far in, or a date.")] = None,
    last: Annotated[int | None, typer.Option(metavar="N", min=0, help="Only the last N messages.")] = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until the run ends.")] = False,
    summary: Annotated[bool, typer.Option("--summary", help="What went wrong, and who talked to whom.")] = False,
    format_: Annotated[Format, typer.Option("--format", help="acl is FIPA's string encoding.")] = Format.table,
    otlp: Annotated[
        str | None, typer.Option(metavar="URL", help="Send spans and metrics to this OTLP/HTTP receiver instead.")
    ] = None,
) -> None:
    """Print what the agents of a run said, also while it goes on.

    A run is looked for in runs/, or in PARLONS_RUNS. A misspelt agent, performative or outcome is an error, not an
    empty answer. --text ignores the case of ASCII letters. With --outcome, --last keeps conversations whole.

    --summary lists problems gravest first, each with its latest conversation; after 200 reasons of one kind, the rest
    are counted together. It then lists the 40 busiest pairs, or all those of an --agent, with the times from question
    to answer.
    """
    from parlons.trace.acl import acl_texts
    from parlons.trace.dialogue import turns
    from parlons.trace.folders import find_run
    from parlons.trace.mermaid import diagram
    from parlons.trace.outcomes import Judge
    from parlons.trace.reader import Trace
    from parlons.trace.selection import Selection
    from parlons.trace.stream import stream
    from parlons.trace.summary import summary as summarise
    from parlons.trace.wording import missing_note

    agents = tuple(dict.fromkeys(agent or ()))
    wanted = Selection(agents, tuple(performative or ()), conversation, outcome, episode=episode, text=text)
    wanted = replace(wanted, tags=tuple(tag or ()))
    is_narrowed = wanted != Selection(agents) or since or until or last is not None
    if summary and (is_narrowed or follow or format_ != Format.table):
        raise UsageError("--summary covers the whole run, and goes only with --agent")
    if otlp is not None and (wanted != Selection() or summary or last is not None or format_ != Format.table):
        raise UsageError("--otlp sends the whole run, and goes only with --follow")
    folder = find_run(run)
    try:
        with Trace(folder) as source:
            wanted = replace(wanted, since=_second(source, since), until=_second(source, until))
            if otlp is not None:
                _export(source, otlp, follow)
                return
            wanted.check(Judge(source))
            if source.light and not summary:
                raise UsageError(f"{missing_note(source)} --summary tells what went wrong, and who talked to whom")
            if not follow:
                _check_names(source, agents, conversation)
            if summary:
                _print(map(_one_line, summarise(source, agents)), False)
                return
            if note := missing_note(source):
                print(f"parlons: {note}", file=sys.stderr)
            pages = stream(source, wanted, last, follow)
            said = turns(source, pages, wanted, only_new=last is not None)
            if format_ == Format.jsonl:
                _print(_jsonl(pages), follow)
            elif format_ == Format.acl:
                texts = acl_texts(source, pages)
                _print(map(_one_line, texts) if sys.stdout.isatty() else texts, follow)
            elif format_ == Format.mermaid:
                _print(diagram(said, not follow), follow)
            else:
                _print(_table(source, said, not follow), follow)
    except sqlite3.DatabaseError as error:
        raise UsageError(f"cannot read the trace in {folder}: {error}") from None


def _second(source: "Trace", written: str | None) -> float | None:
    from parlons.times.calendar import second_of

    try:
        return None if written is None else second_of(written, source.calendar(), source.began())
    except ValueError as error:
        raise UsageError(str(error)) from None


def _export(source: "Trace", url: str, follow: bool) -> None:
    from parlons.gateways.extras import needing
    from parlons.trace.wording import missing_note

    with needing("otlp"):
        from parlons.gateways.otlp.export import Export

    export = Export(source, url, follow)
    if note := missing_note(source):
        print(f"parlons: {note}", file=sys.stderr)
    export.run()
    print(f"Sent {export.spans:,} spans and {export.points:,} values of metrics.")


def _check_names(source: "Trace", agents: tuple[str, ...], conversation: str | None) -> None:
    """A misspelt name must not look like an agent that said nothing."""
    known = _names(source) if agents else []
    table = "messages" if source.version == 1 else "pairs"
    for name in agents:
        if name not in known and not source.rows(
            f"SELECT 1 FROM {table} WHERE ? IN (sender, receiver) LIMIT 1", (name,)
        ):
            raise UsageError(f"no agent named {name!r} is in {source.folder}. {suggest(name, known, 'agents')}")
    if conversation and not source.said("WHERE conversation_id = ? LIMIT 1", (conversation,)):
        raise UsageError(f"there is no conversation {conversation!r} in {source.folder}")


def _names(source: "Trace") -> list[str]:
    return [name for (name,) in source.rows("SELECT DISTINCT agent FROM events WHERE kind = 'start'")]


def _jsonl(pages: Iterable[list["Said"]]) -> Iterator[str]:
    from parlons_protocols.encoding import encode

    for page in filter(None, pages):
        lines = b"\n".join([encode(said.fields(), nan_as_null=True) for said in page]).decode()
        is_plain = lines.isascii() and "\x7f" not in lines
        yield lines if is_plain else _UNESCAPED.sub(lambda match: f"\\u{ord(match[0]):04x}", lines)


def _table(source: "Trace", turns: Iterable["Turn"], settled: bool) -> Iterator[str]:
    from parlons.trace.dialogue import Table
    from parlons.trace.outcomes import BAD, NEGATIVE, OPEN

    on_screen = sys.stdout.isatty()
    coloured = on_screen and not os.environ.get("NO_COLOR")
    colours = {OPEN: "blue", **dict.fromkeys(BAD, "red"), **dict.fromkeys(NEGATIVE, "yellow")}
    width = shutil.get_terminal_size().columns if on_screen else None
    table = Table(source.began(), width, settled, source.calendar())
    table.fit(_names(source))
    yield table.heading()
    for turn in turns:
        line, outcome = map(_one_line, table.row(turn))
        if coloured and outcome and not isinstance(turn, dict):
            outcome = typer.style(outcome, fg=colours.get(turn[1].outcome or "", "green"))
        yield line + outcome


def _one_line(text: str) -> str:
    if text.isprintable():
        return text
    from parlons.output import printable

    return printable(re.sub("[\n\t\u2028\u2029]", lambda match: ascii(match[0])[1:-1], text))


def _print(lines: Iterable[str], promptly: bool) -> None:
    try:
        for line in lines:
            sys.stdout.buffer.write(f"{line}\n".encode(errors="replace"))
            if promptly:
                sys.stdout.flush()
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader, such as `head`, has had enough. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except KeyboardInterrupt:
        raise typer.Exit(130) from None
