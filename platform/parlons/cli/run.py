"""`parlons run`."""

import json
import shutil
import sys
from contextlib import AbstractContextManager, nullcontext, redirect_stdout
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from parlons.errors import AgentFailed, UsageError

from .like import Earlier, was_typed
from .options import JsonOption, SeedOption, SetOption
from .quoting import quoted

if TYPE_CHECKING:
    from parlons.scenario.plan import Ending
    from parlons.trace.reader import Trace

_SHOWN_RESULTS, _SHOWN_PICTURES, _WIDTH = 20, 3, 100


class Clock(StrEnum):
    virtual = "virtual"
    real = "real"


class Detail(StrEnum):
    full = "full"
    light = "light"


def run(
    context: typer.Context,
    scenario: Annotated[
        str | None,
        typer.Argument(metavar="SCENARIO", help="A scenario file, or the name of a bundled one.", show_default=False),
    ] = None,
    like: Annotated[
        str | None,
        typer.Option(
            metavar="RUN",
            help="Repeat that run, with a full trace, and say what has changed since. Other options override its own.",
        ),
    ] = None,
    seed: SeedOption = 0,
    set_: SetOption = None,
    broker: Annotated[
        str | None, typer.Option(metavar="URL|local", help="One process per agent, over this RabbitMQ.")
    ] = None,
    duration: Annotated[str | None, typer.Option("--for", metavar="TIME", help="Stop after 90, 15m or 7d.")] = None,
    clock: Annotated[Clock, typer.Option(help="The simulation's clock.")] = Clock.virtual,
    loss: Annotated[float, typer.Option(metavar="P", help="Lose this share of the messages.")] = 0.0,
    duplicate: Annotated[float, typer.Option(metavar="P", help="Deliver this share twice.")] = 0.0,
    delay: Annotated[str, typer.Option(metavar="MIN..MAX", help="Delay each message, in seconds.")] = "0",
    chaos: Annotated[
        float, typer.Option(metavar="P", help="The chance of a crash, a stop or a cut at each write and each send.")
    ] = 0.0,
    mailbox_limit: Annotated[int, typer.Option(metavar="N", help="What a mailbox holds.")] = 100_000,
    detail: Annotated[Detail, typer.Option("--trace", help="A light trace keeps all but the messages.")] = Detail.full,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Default: a new folder in runs/.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Run a scenario: in the simulation, or over a broker.

    A value of --set is TOML, or else plain text. --broker local needs rabbitmq-server or Docker. On a broker, a process
    that crashes is restarted up to 10 times a minute. Runs go to runs/, or to PARLONS_RUNS. --json prints only {"run":
    DIR, "messages": N, "results": {AGENT: result}}.

    The exit status is 1 if an agent failed or called sys.exit, and 2 for a wrong call or file, or for a trace or an
    output that cannot be written.
    """
    from parlons.output import escaped, log_to_stderr
    from parlons.running import carry_out
    from parlons.scenario.file import parse_overrides
    from parlons.scenario.plan import make_plan
    from parlons.scenario.record import noise_in, record_of
    from parlons.trace.folders import RECORD, make_folder, new_run
    from parlons.trace.reader import Trace

    log_to_stderr()
    how: dict[str, Any] = {"scenario": scenario, "seed": seed, "duration": duration, "clock": clock.value}
    how |= {"loss": loss, "duplicate": duplicate, "delay": read_delay(delay), "chaos": chaos}
    how |= {"mailbox_limit": mailbox_limit, "broker": broker}
    overrides = parse_overrides(set_ or [])
    earlier = Earlier(like) if like else None
    if earlier:
        typed = {name: it for name, it in how.items() if was_typed(context, name)}
        how |= earlier.options(typed)
        overrides = earlier.overrides(overrides)
    elif scenario is None:
        raise UsageError("name a scenario, as in `parlons run maze`, or an earlier run with --like")
    noise = noise_in(how)
    plan = make_plan(noise, set=overrides, **how | {"trace": detail.value})
    shown = out or new_run(plan.scenario.name, plan.home)
    make_folder(folder := plan.home / shown)
    try:
        record = record_of(plan, folder)
        if earlier:
            earlier.say_what_changed(record)
        with redirect_stdout(sys.stderr if as_json else sys.stdout), _progress(folder):
            ending = carry_out(plan, folder, record, ends_at_ctrl_c=True)
    finally:
        if not out and all(file.name == RECORD for file in folder.iterdir()):
            shutil.rmtree(folder)
    if ending.late:
        print(f"parlons: did not stop in time: {', '.join(ending.late)}", file=sys.stderr)
    with Trace(folder) as trace:
        if as_json:
            from parlons_protocols.encoding import encode

            print(encode({"run": shown, "messages": trace.total(), "results": ending.results}).decode())
        elif not ending.failure:
            print(escaped(_summary(trace, ending, shown)))
    if earlier:
        earlier.compare_results(folder)
    if ending.failure:
        raise AgentFailed(f"{ending.failure}\nSee what led to it: parlons trace {quoted(shown)}")


def _progress(folder: Path) -> AbstractContextManager[None]:
    if not sys.stderr.isatty():
        return nullcontext()
    from .progress import progress_bars

    return progress_bars(folder)


def read_delay(text: str) -> tuple[float, float]:
    from parlons.times.durations import seconds

    low, _, high = text.partition("..")
    try:
        return seconds(low), seconds(high or low)
    except ValueError:
        raise UsageError(f"--delay takes MIN..MAX in seconds, such as 0.01..0.05 or 10ms..1s, not {text!r}") from None


def _result(name: str, result: object) -> str:
    line = f"{name}: {json.dumps(result, ensure_ascii=False)}"
    if len(line) <= _WIDTH or not isinstance(result, dict):
        return line
    lines = [f"{name}:"]
    for key, value in result.items():
        is_text = isinstance(value, list) and value and all(isinstance(item, str) for item in value)
        shown = "".join(f"\n    {item}" for item in value) if is_text else f" {json.dumps(value, ensure_ascii=False)}"
        lines.append(f"  {key}:{shown}")
    return "\n".join(lines)


def _summary(trace: "Trace", ending: "Ending", folder: Path) -> str:
    from parlons.trace.dialogue import opening_lines

    pictures = {name: status["picture"]["text"] for name, status in trace.statuses().items() if status.get("picture")}
    parts = [f"{name}:\n{text.rstrip()}" for name, text in list(pictures.items())[:_SHOWN_PICTURES] if text]
    if opening := opening_lines(trace, 8):
        parts.append("\n".join([f"The first of {trace.count():,} messages:", *opening]))
    results = [_result(name, result) for name, result in ending.results.items()]
    if len(results) > _SHOWN_RESULTS:
        results[_SHOWN_RESULTS:] = [f"... and {len(results) - _SHOWN_RESULTS:,} more results, which --json prints"]
    where = quoted(folder)
    parts += ["\n".join(results), f"Read the trace:  parlons trace {where}\nOr browse it:    parlons console {where}"]
    return "\n\n".join(part for part in parts if part)
