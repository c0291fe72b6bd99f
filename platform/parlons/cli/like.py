"""`parlons run --like`: an earlier run's choices, and how the new run differs from it."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from parlons.errors import UsageError

from .options import broker_url

if TYPE_CHECKING:
    from parlons.scenario.record import RunRecord

_SHOWN = 12


def was_typed(context: typer.Context, parameter: str) -> bool:
    source = context.get_parameter_source(parameter)
    return source is not None and source.name == "COMMANDLINE"


class Earlier:
    def __init__(self, run: str) -> None:
        from parlons.scenario.record import RunRecord
        from parlons.trace.folders import RECORD, find_run

        path = Path(run).parent if Path(run).name == RECORD else Path(run)
        self.folder = path if (path / RECORD).is_file() else find_run(run)
        if not (self.folder / RECORD).is_file():
            raise UsageError(f"{self.folder} has no {RECORD}, so it does not say what made it")
        self.record = RunRecord.read(self.folder / RECORD)
        self._results = _results_in(self.folder)
        self._typed: list[str] = []

    def overrides(self, typed: dict[str, Any]) -> dict[str, Any]:
        self._typed = list(typed)
        return self.record.overrides(typed)

    def options(self, typed: dict[str, Any]) -> dict[str, Any]:
        record = self.record
        options = record.options | {"scenario": record.scenario_from(self.folder), "seed": record.seed} | typed
        if record.on_a_broker and not options.setdefault("broker", broker_url(None)):
            raise UsageError(f"{self.folder} ran on a broker, whose URL is not kept. Add --broker URL")
        return options

    def say_what_changed(self, record: "RunRecord") -> None:
        unkept = [target for target in self._typed if "withheld" in record.set.get(target, {})]
        changes = [f"{target} may differ, since its value is not kept" for target in unkept]
        changes += record.changes_since(self.record)
        if len(changes) > _SHOWN:
            changes[_SHOWN:] = [f"and {len(changes) - _SHOWN:,} more"]
        heading = f"Changed since {self.folder}:" if changes else f"Nothing has changed since {self.folder}."
        _say("\n  ".join([heading, *changes]))

    def compare_results(self, folder: Path) -> None:
        if not self._results:
            return
        results = _results_in(folder)
        others = [name for name in {**self._results, **results} if results.get(name) != self._results.get(name)]
        names = ", ".join(others[:_SHOWN]) + (f" and {len(others) - _SHOWN:,} more" if len(others) > _SHOWN else "")
        _say(
            f"The results differ from that run's for {names}." if others else "The results are the same as that run's."
        )


def _results_in(folder: Path) -> dict[str, str]:
    from parlons.trace.reader import Trace
    from parlons.trace.schema import FILE_NAME

    if not (folder / FILE_NAME).is_file():
        return {}
    with Trace(folder) as trace:
        return dict(trace.rows("SELECT agent, detail FROM events WHERE kind = 'result' ORDER BY n"))


def _say(text: str) -> None:
    from parlons.output import printable

    print(printable(text), file=sys.stderr)
