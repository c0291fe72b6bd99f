"""The settings and seeds that a sweep asks for, checked before anything runs, and `sweep.json`, which keeps them."""

import hashlib
import itertools
import math
import pickle
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple

from parlons.errors import ScenarioError, UsageError
from parlons.scenario.modules import modules_of
from parlons.scenario.plan import Plan, make_plan
from parlons.scenario.record import IS_SECRET, RunRecord, Stored, kept_overrides, noise_in, record_of
from parlons.scenario.sources import changes, changes_to, sources_of
from parlons.scenario.text import Text
from parlons.trace.folders import SWEEP, shortened
from parlons_protocols.encoding import WireError, decode, encode

MOST_RUNS = 100_000


class Place(NamedTuple):
    """One run among the others."""

    name: str
    labels: dict[str, str]
    seed: int

    def columns(self) -> dict[str, Any]:
        return {"run": self.name, **self.labels, "seed": self.seed}


class SweepRecord(Stored):
    scenario: str
    set: dict[str, dict[str, Any]]
    options: dict[str, Any]
    files: dict[str, str]
    versions: dict[str, str]
    cells: list[dict[str, str]]
    """Each combination of values that was ever asked for. A run's folder is named by its number here and its seed."""
    asked: list[int]
    seeds: list[int]
    populations: dict[str, list[str]]

    def places(self) -> list[Place]:
        return [Place(f"{at + 1}-seed{seed}", self.cells[at], seed) for at in self.asked for seed in self.seeds]


@dataclass
class Grid:
    """A cell is one combination of the varied values."""

    cells: list[dict[str, Any]]
    seeds: list[int]
    plan: Plan
    """That of the first cell that has one."""
    record: RunRecord
    paths: dict[str, Path] = field(default_factory=dict)
    digests: dict[str, str] = field(default_factory=dict)
    versions: dict[str, str] = field(default_factory=dict)
    populations: dict[str, dict[str, None]] = field(default_factory=dict)


def label(value: Any) -> str:
    """A value as people would type it."""
    if isinstance(value, Text):
        return value.text
    data = encode(value)
    return decode(data) if data.startswith(b'"') else data.decode()


def checked_grid(scenario: str | Path, vary: Mapping[str, Iterable[Any]], seeds: Any, options: dict[str, Any]) -> Grid:
    """Raises UsageError. A combination that the scenario refuses is left to fail if each of its values fits another."""
    seeds = _listed("seeds", seeds, "range(20)")
    if wrong := [seed for seed in seeds if not isinstance(seed, Integral)]:
        raise UsageError(f"a seed is a whole number, not {wrong[0]!r}")
    if not isinstance(vary, Mapping):
        raise UsageError('vary gives each setting its values, as in {"home.tariff": [0.1, 0.2]}')
    values = {key: _listed(key, given, "[0.1, 0.2]") for key, given in vary.items()}
    if (size := math.prod(map(len, values.values())) * len(seeds)) > MOST_RUNS:
        raise UsageError(f"that makes {size:,} runs, and a sweep has at most {MOST_RUNS:,}")
    for key in values.keys() & (options["set"] or {}).keys():
        raise UsageError(f"{key} is both set and varied")
    cells = [dict(zip(values, chosen, strict=True)) for chosen in itertools.product(*values.values())]
    grid: Grid | None = None
    refusals: dict[tuple[str, str], ScenarioError | None] = {}
    for cell in cells:
        own = options_for(cell, options)
        try:
            plan = make_plan(noise_in(own), scenario=scenario, seed=0, **own)
        except ScenarioError as error:
            refusals = dict.fromkeys(labels_of(cell).items() or [("", "")], error) | refusals
            continue
        refusals |= dict.fromkeys(labels_of(cell).items())
        with modules_of(plan.scenario, plan.home).in_use():
            grid = grid or Grid(cells, list(map(int, seeds)), plan, record_of(plan, plan.home))
            _take_in(grid, plan, cell)
    for refusal in filter(None, refusals.values()):
        raise refusal
    assert grid
    return grid


def options_for(cell: Mapping[str, Any], options: dict[str, Any]) -> dict[str, Any]:
    return options | {"set": {**(options["set"] or {}), **cell}, "clock": "virtual", "broker": None, "trace": "light"}


def labels_of(cell: Mapping[str, Any]) -> dict[str, str]:
    return {key: label(value) for key, value in cell.items()}


def _listed(name: str, given: Any, example: str) -> list[Any]:
    if isinstance(given, str | bytes | Mapping) or not isinstance(given, Iterable):
        raise UsageError(f"{name} takes several values, such as {example}")
    values = list(itertools.islice(given, MOST_RUNS + 1))
    if not 0 < len(values) <= MOST_RUNS:
        raise UsageError(f"{name} takes from 1 to {MOST_RUNS:,} values")
    seen = set()
    try:
        for text in map(label, values):
            if text in seen:
                raise UsageError(f"{name} has the value {text} twice")
            seen.add(text)
    except WireError as error:
        raise UsageError(f"a value of {name} cannot be written in a table: {error}") from None
    return values


def _take_in(grid: Grid, plan: Plan, cell: Mapping[str, Any]) -> None:
    for key, kept in kept_overrides(plan).items():
        if key in cell and kept.get("withheld") == IS_SECRET:
            raise UsageError(f'{key} is a secret, and a table would show its values. Vary {{env = "NAME"}} instead')
    sources = sources_of(plan)
    grid.paths |= sources.paths
    grid.digests |= sources.digests
    grid.versions |= sources.versions
    for entry in plan.scenario.agents.values():
        if entry.name != entry.table:
            grid.populations.setdefault(entry.table, {})[entry.name] = None


def recorded(grid: Grid, folder: Path) -> SweepRecord:
    """Begin the folder's record, or add to it. Raises UsageError if its runs were made in another way."""
    asked = [labels_of(cell) for cell in grid.cells]
    record = SweepRecord(
        scenario=grid.plan.scenario.name,
        set={key: _fixed(grid, key) for key in grid.record.set if key not in asked[0]},
        options=decode(encode(grid.record.options)),
        files=grid.digests,
        versions=grid.versions,
        cells=[],
        asked=[],
        seeds=grid.seeds,
        populations={table: list(names) for table, names in grid.populations.items()},
    )
    if (folder / SWEEP).exists() and any((folder / "runs").glob("*")):
        earlier = SweepRecord.read(folder / SWEEP)
        differences = changes(_question(earlier, earlier.cells[0]), _question(record, asked[0]), with_values=True)
        if differences := differences or changes_to(earlier.files | earlier.versions, record.files | record.versions):
            raise refusal_to_mix(folder, ", ".join(differences))
        record.files = earlier.files | record.files
        record.versions = earlier.versions | record.versions
        record.cells = earlier.cells
    numbers = {tuple(cell.items()): at for at, cell in enumerate(record.cells)}
    record.asked = [numbers.setdefault(tuple(cell.items()), len(numbers)) for cell in asked]
    record.cells = list(map(dict, numbers))
    record.write(folder / SWEEP)
    return record


def _fixed(grid: Grid, key: str) -> dict[str, Any]:
    """A value that run.json cannot keep must still be told from another. A secret may change.

    The digest is a slow one, since the value may be a password.
    """
    kept = grid.record.set[key]
    if kept.get("withheld", IS_SECRET) == IS_SECRET:
        return kept
    value = (grid.plan.choices.set or {})[key]
    value = value.text if isinstance(value, Text) else value
    try:
        data = encode(sorted(map(repr, value)) if isinstance(value, set | frozenset) else value)
    except WireError:
        data = pickled(value)
    return {"digest": hashlib.scrypt(data, salt=key.encode(), n=2**14, r=8, p=1).hex()[:12]}


def pickled(value: Any) -> bytes:
    try:
        return pickle.dumps(value)
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise UsageError(f"a setting's value cannot be sent to another process: {error}") from None


def _question(record: SweepRecord, cell: Mapping[str, str]) -> dict[str, str]:
    fixed = {key: label(*it.values()) for key, it in record.set.items()}
    options = {key: label(value) for key, value in record.options.items()}
    return {"the scenario": record.scenario, "what is varied": " and ".join(cell) or "nothing", **fixed, **options}


def refusal_to_mix(folder: Path, differences: str) -> UsageError:
    return UsageError(
        f"the runs in {shortened(folder)} would be mixed with others that are made differently: {differences}. "
        "Undo that, or name another folder with --out"
    )
