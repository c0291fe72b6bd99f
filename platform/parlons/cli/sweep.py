"""`parlons sweep`."""

import gc
import re
import sys
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from parlons.errors import AgentFailed, UsageError

from .options import ScenarioArgument, SetOption
from .quoting import quoted
from .run import read_delay

if TYPE_CHECKING:
    from parlons.studies.sweeping import Sweep

_RANGE = re.compile(r"(-?\d{1,30})\s*\.\.\s*(-?\d{1,30})")
_PIECE = re.compile(r"""(?<![^\s,=\[{:])(?:"(?:[^"\\]|\\.)*"|'[^']*')|.""", re.DOTALL)
_SHOWN_ROWS = 36


def sweep(
    scenario: ScenarioArgument,
    vary: Annotated[
        list[str] | None,
        typer.Option(
            metavar="AGENT.KEY=A,B,...",
            help="A setting's values, with commas between. 1..5 stands for those whole numbers. "
            "Repeated: every combination.",
        ),
    ] = None,
    seeds: Annotated[str, typer.Option(metavar="FIRST..LAST", help="Both are included. Or a list: 1,5,7.")] = "0..9",
    set_: SetOption = None,
    duration: Annotated[
        str | None, typer.Option("--for", metavar="TIME", help="Stop each run after this long.")
    ] = None,
    loss: Annotated[float, typer.Option(metavar="P", help="As for `parlons run`.")] = 0.0,
    duplicate: Annotated[float, typer.Option(metavar="P", help="As for `parlons run`.")] = 0.0,
    delay: Annotated[str, typer.Option(metavar="MIN..MAX", help="As for `parlons run`.")] = "0",
    chaos: Annotated[float, typer.Option(metavar="P", help="As for `parlons run`.")] = 0.0,
    mailbox_limit: Annotated[int, typer.Option(metavar="N", help="As for `parlons run`.")] = 100_000,
    workers: Annotated[int | None, typer.Option(metavar="N", help="Runs at once. Default: one for each core.")] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Default: a new folder in runs/. A sweep that is there goes on.")
    ] = None,
) -> None:
    """Simulate a scenario for many settings and seeds.

    It writes results.csv with a row for each run, summary.csv with the means and their 95% intervals, metrics.csv and
    plot.png. A run that fails is a row that says why, and the command then exits with 1.
    """
    gc.set_threshold(100_000)  # this process mostly imports
    from parlons.output import log_to_stderr, printable
    from parlons.scenario.file import parse_overrides
    from parlons.scenario.text import Text
    from parlons.studies.sweeping import sweep as run_all
    from parlons.trace.folders import shortened

    log_to_stderr()
    varied: dict[str, Any] = {}
    for text in vary or []:
        key, equals, values = (part.strip() for part in text.partition("="))
        if not equals or key in varied:
            raise UsageError(f"--vary takes AGENT.KEY=A,B,..., once for each setting, not {text!r}")
        varied[key] = (Text(value, "--set") for value in _values(values, f"--vary {key}"))
    try:
        done = run_all(
            scenario,
            vary=varied,
            seeds=(_seed(text) for text in _values(seeds, "--seeds")),
            set=parse_overrides(set_ or []),
            duration=duration,
            loss=loss,
            duplicate=duplicate,
            delay=read_delay(delay),
            chaos=chaos,
            mailbox_limit=mailbox_limit,
            out=out,
            workers=workers,
        )
    except KeyboardInterrupt as interrupt:
        print(*getattr(interrupt, "__notes__", ()), file=sys.stderr)
        raise typer.Exit(130) from None
    gc.freeze()  # so that it ends at once
    where = quoted(shortened(done.folder))
    print(printable("\n".join(_table(done, list(varied)))))
    print(f"\n{len(done.results):,} runs are in {where}: results.csv, summary.csv, metrics.csv and plot.png")
    print(f"Browse them:  parlons console {where}")
    if failed := [row for row in done.results if row["error"]]:
        first = quoted(shortened(done.folder / "runs" / failed[0]["run"]))
        raise AgentFailed(
            f"{len(failed):,} of {len(done.results):,} runs failed, and results.csv says why. "
            f"The first is {first}: {failed[0]['error']}"
        )


def _values(text: str, option: str) -> Iterator[str]:
    """What stands between the commas that are outside brackets and quotes."""
    parts, depth = [""], 0
    for piece in _PIECE.findall(text):
        depth += (piece in ("[", "{")) - (piece in ("]", "}"))
        if piece == "," and not depth:
            parts.append("")
        else:
            parts[-1] += piece
    if not all(part.strip() for part in parts):
        raise UsageError(f'{option} has an empty value in {text!r}. For empty text, write ""')
    return chain.from_iterable(_spelt_out(part.strip(), option) for part in parts)


def _spelt_out(part: str, option: str) -> Iterator[str]:
    if not (ends := _RANGE.fullmatch(part)):
        return iter([part])
    if int(ends[1]) > int(ends[2]):
        raise UsageError(f"{option}: {part} runs backwards")
    return map(str, range(int(ends[1]), int(ends[2]) + 1))


def _seed(text: str) -> int:
    try:
        return int(text)
    except ValueError:
        raise UsageError(f"--seeds takes whole numbers, such as 0..19 or 1,5,7, not {text!r}") from None


def _rounded(number: float) -> str:
    """To four digits, but a whole part keeps all of its own: the ends of an interval often differ only there."""
    return f"{number:.0f}" if 1000 <= abs(number) < 1e15 else f"{number:.4g}"


def _table(done: "Sweep", varied: list[str]) -> list[str]:
    from parlons.trace.wording import shorten

    lines = [["measure", *varied, "mean", "95% interval"]]
    for row in done.summary[:_SHOWN_ROWS]:
        interval = "" if row["low"] is None else f"{_rounded(row['low'])} to {_rounded(row['high'])}"
        texts = row["measure"], *(row[key].text for key in varied), _rounded(row["mean"]), interval
        lines.append([shorten(text, 40) for text in texts])
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    table = ["  ".join(map(str.ljust, line, widths)).rstrip() for line in lines]
    more = [f"... and {len(done.summary) - _SHOWN_ROWS:,} more"] if len(done.summary) > _SHOWN_ROWS else []
    return table + more if done.summary else ["No run returned a number."]
