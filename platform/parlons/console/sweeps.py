"""A sweep's results side by side, also while it goes on."""

import threading
from contextlib import suppress
from pathlib import Path

from parlons.errors import UsageError
from parlons.studies.grid import Place, SweepRecord
from parlons.studies.outcome import OUTCOME, Outcome, outcome_in
from parlons.studies.summary import curve_charts, measures, shared_calendar, summary_rows, title_of
from parlons.trace.folders import SWEEP
from parlons.trace.reader import Record

_MEASURES, _METRICS, _LINES, _RUNS = 24, 12, 8, 500


class SweepView:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._outcomes: dict[str, tuple[int, Outcome]] = {}
        """Each with the time of its file."""
        self._reading = threading.Lock()

    def folder_of(self, run: str) -> Path:
        if run not in (place.name for place in SweepRecord.read(self._folder / SWEEP).places()):
            raise UsageError("The sweep has no such run.")
        return self._folder / "runs" / run

    def heading(self) -> Record:
        record = SweepRecord.read(self._folder / SWEEP)
        times = self._times(record)
        return {
            "id": "sweep",
            "is_sweep": True,
            "scenario": record.scenario,
            "name": self._folder.resolve().name,
            "done": len(times),
            "runs": len(record.places()),
            "version": f"{len(times)} {sum(times.values())} {record.asked} {len(record.seeds)}",
        }

    def results(self) -> Record:
        record = SweepRecord.read(self._folder / SWEEP)
        finished = self._finished(record)
        rows = [place.columns() | measures(record, outcome) for place, outcome in finished]
        by_measure: dict[str, list[Record]] = {}
        for row in summary_rows(record, rows):
            by_measure.setdefault(row["measure"], []).append(row)
        charts = curve_charts(finished)[:_METRICS]
        failed_first = sorted(finished, key=lambda it: not it[1].error)
        return {
            "varied": list(record.cells[0]),
            "cells": [record.cells[at] for at in record.asked],
            "measures": list(by_measure.values())[:_MEASURES],
            "charts": [it | {"lines": it["lines"][:_LINES], "more": len(it["lines"]) > _LINES} for it in charts],
            "calendar": shared_calendar(finished),
            "finished": len(finished),
            "runs": [
                {"name": place.name, "title": title_of(place.labels), "seed": str(place.seed), "error": outcome.error}
                for place, outcome in failed_first[:_RUNS]
            ],
        }

    def _times(self, record: SweepRecord) -> dict[str, int]:
        times = {}
        for place in record.places():
            with suppress(OSError):
                times[place.name] = (self._folder / "runs" / place.name / OUTCOME).stat().st_mtime_ns
        return times

    def _finished(self, record: SweepRecord) -> list[tuple[Place, Outcome]]:
        with self._reading:
            known, self._outcomes = self._outcomes, {}
            for name, written in self._times(record).items():
                is_known = name in known and known[name][0] == written
                if outcome := known[name][1] if is_known else outcome_in(self._folder / "runs" / name):
                    self._outcomes[name] = written, outcome
            return [(it, self._outcomes[it.name][1]) for it in record.places() if it.name in self._outcomes]
