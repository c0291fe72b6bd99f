"""`RUN/run.json`: what made a run, so that it can be made again. It never holds a secret."""

import hashlib
import os
import sys
from collections.abc import Collection, Mapping
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

from msgspec import json
from pydantic import BaseModel, ConfigDict, ValidationError

from parlons.declare.showing import PLAIN, holds_free_text, shown_settings, without_secrets
from parlons.errors import ScenarioError, UsageError, explain_invalid
from parlons.trace.folders import RECORD
from parlons_protocols.encoding import WireError, decode, encode

from .faults import Noise
from .plan import Plan
from .portable import check_portable
from .secrets import is_from_the_environment, spells_out_a_secret
from .sources import changes, file_of, sources_of
from .text import Text

VERSION = 1
IS_SECRET, _IS_NOT_JSON = "it is a secret", "JSON cannot hold it"
_IS_TEXT = "free text may be a secret"


class Stored(BaseModel):
    """A JSON file with a version."""

    model_config = ConfigDict(defer_build=True)

    version: int = VERSION

    @classmethod
    def read(cls, path: Path) -> Self:
        """Raises UsageError."""
        try:
            fields = decode(path.read_bytes().removeprefix(b"\xef\xbb\xbf"))
            if isinstance(fields, dict) and fields.get("version") != VERSION:
                raise ValueError(f"it is of version {fields.get('version')}, and this Parlons reads version {VERSION}")
            return cls.model_validate(fields)
        except OSError as error:
            raise UsageError(f"cannot read {path}: {error.strerror}") from None
        except ValueError as error:
            problem = explain_invalid(error) if isinstance(error, ValidationError) else error
            raise UsageError(f"cannot read {path}: {problem}") from None

    def write(self, path: Path) -> None:
        """Whole or not at all, and for its owner alone. Raises UsageError."""
        draft = path.with_suffix(".new")
        try:
            draft.touch(0o600)
            draft.write_bytes(json.format(encode(dict(self), nan_as_null=True)) + b"\n")
            draft.replace(path)
        except OSError as error:
            raise UsageError(f"cannot write {path}: {error.strerror}. Is it read-only, or its disk full?") from None


class Table(BaseModel):
    """The agents of one table of the scenario."""

    model_config = ConfigDict(defer_build=True)

    class_path: str
    agents: list[str]
    settings: dict[str, Any]
    """Those that all of them share."""
    each: dict[str, list[Any]]
    """The other settings, with a value for each agent."""


class RunRecord(Stored):
    began: str
    scenario: str
    """A bundled one's name, or a file's whole path."""
    from_here: str | None
    """The same file from the run's folder, for a project that has moved."""
    seed: int
    set: dict[str, dict[str, Any]]
    """For each override: the `text` that was typed, the `value` given in Python, or why it is `withheld`."""
    options: dict[str, Any]
    """The other arguments of `parlons.run`."""
    on_a_broker: bool
    hash_seed: str | None
    versions: dict[str, str]
    digest: str
    """Of all the files together."""
    files: dict[str, str]
    tables: dict[str, Table]
    clock: dict[str, Any] | None
    networks: dict[str, dict[str, Any]]
    faults: list[dict[str, Any]]

    def overrides(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Its own, and then those `given` now. Raises UsageError for one that was withheld and is not given."""
        kept = {target: it for target, it in self.set.items() if target not in given}
        for target, it in kept.items():
            if "withheld" in it:
                raise UsageError(f"{RECORD} does not keep {target}, since {it['withheld']}. Add --set {target}=...")
        own = {target: Text(it["text"], "--set") if "text" in it else it.get("value") for target, it in kept.items()}
        return own | dict(given)

    def scenario_from(self, folder: Path) -> str:
        moved = self.from_here and Path(os.path.normpath(folder.resolve() / self.from_here))
        return str(moved) if moved and moved.is_file() else self.scenario

    def changes_since(self, earlier: "RunRecord") -> list[str]:
        found = changes(earlier.files, self.files) + changes(earlier.versions, self.versions, with_values=True)
        found += changes(earlier._settings(), self._settings(), with_values=True)
        if earlier.hash_seed is None or earlier.hash_seed != self.hash_seed:
            found.append("sets of strings may come in another order, since PYTHONHASHSEED is not known to be the same")
        return found

    def _settings(self) -> dict[str, str]:
        found = {"the seed": str(self.seed)}
        parts = {"clock": self.clock or {}} | {f"networks.{name}": it for name, it in self.networks.items()}
        found |= {
            f"{name}.{key}": encode(value).decode() for name, part in parts.items() for key, value in part.items()
        }
        for name, table in self.tables.items():
            found[f"the number of agents in {name}"] = str(len(table.agents))
            found |= {f"{name}.{key}": _brief(value) for key, value in table.settings.items()}
            found |= {f"{name}.{key}": f"a column ({_digest(values)[:8]})" for key, values in table.each.items()}
        return found


def record_of(plan: Plan, folder: Path, varied: Collection[str] = ()) -> RunRecord:
    """For a run in `folder` that has not started. Text that a sweep has `varied` is kept, as in its tables."""
    choices, scenario, sources = plan.choices, plan.scenario, sources_of(plan)
    file = file_of(plan)
    options = choices.model_dump(exclude={"scenario", "seed", "set", "out", "broker"}) | asdict(plan.noise)
    return RunRecord(
        began=datetime.now(UTC).isoformat(timespec="seconds"),
        scenario=scenario.name if scenario.bundled else str(file),
        from_here=None if scenario.bundled else os.path.relpath(file, folder.resolve()),
        seed=choices.seed,
        set=kept_overrides(plan, varied),
        options=options | ({"broker": "local"} if choices.broker == "local" else {}),
        on_a_broker=bool(choices.broker),
        hash_seed=None if sys.flags.hash_randomization and not _hash_seed().isdigit() else _hash_seed(),
        versions=sources.versions,
        digest=_digest(sources.digests),
        files=sources.digests,
        tables=_tables(plan),
        clock=scenario.calendar.written() if scenario.calendar else None,
        networks={name: network.written.model_dump(mode="json") for name, network in scenario.networks.items()},
        faults=[fault.model_dump() for fault in scenario.faults],
    )


def noise_in(options: dict[str, Any]) -> Noise:
    """Takes its fields out of `options`."""
    return Noise.checked(**{name: options.pop(name, default) for name, default in asdict(Noise()).items()})


def kept_overrides(plan: Plan, varied: Collection[str] = ()) -> dict[str, dict[str, Any]]:
    overrides = plan.choices.set or {}
    secrets, texts = _settings_with_secrets(plan)
    try:
        check_portable(plan.scenario, plan.home / plan.scenario.path, overrides, plan.agents)
        json_restores_all = True
    except ScenarioError:
        json_restores_all = False
    kept: dict[str, dict[str, Any]] = {}
    for target, value in overrides.items():
        form, written = ("text", value.text) if isinstance(value, Text) else ("value", value)
        setting = target.partition(".")[2].removeprefix("settings.").partition(".")[0]
        try:
            written = decode(encode(written))
        except WireError:
            kept[target] = {"withheld": _IS_NOT_JSON}
            continue
        if setting in secrets or without_secrets(written) != written:
            kept[target] = {"withheld": IS_SECRET}
        elif setting in texts and target not in varied and not is_from_the_environment(value):
            kept[target] = {"withheld": _IS_TEXT}
        elif json_restores_all or type(value) in (Text, str, *PLAIN):
            kept[target] = {form: written}
        else:
            kept[target] = {"withheld": _IS_NOT_JSON}
    return kept


def _settings_with_secrets(plan: Plan) -> tuple[set[str], set[str]]:
    """Those for which an override spells one out, and those that are overridden and hold free text."""
    secrets, texts, seen = set(), set(), set()
    for name, entry in plan.scenario.agents.items():
        agent = plan.agents[name]
        for key, value in entry.overridden({}).items():
            case = entry.table, key, *map(id, entry.overrides.values()), key in entry.row and entry.row[key].text
            if case in seen:
                continue
            seen.add(case)
            replaced = entry.row.get(key, entry.written.get(key))
            if spells_out_a_secret(value, replaced, agent._blueprint.fields[key].kind):
                secrets.add(key)
            if holds_free_text(agent._blueprint, key, vars(agent).get(key)):
                texts.add(key)
    return secrets, texts


def _tables(plan: Plan) -> dict[str, Table]:
    members: dict[str, list[str]] = {}
    for entry in plan.scenario.agents.values():
        members.setdefault(entry.table, []).append(entry.name)
    tables = {}
    for table, names in members.items():
        blueprint = plan.agents[names[0]]._blueprint
        rows = [shown_settings(blueprint, vars(plan.agents[name]), blueprint.fields) for name in names]
        by_key = {key: [row[key] for row in rows] for key in rows[0]}
        shared = {key: values[0] for key, values in by_key.items() if values.count(values[0]) == len(values)}
        each = {key: values for key, values in by_key.items() if key not in shared}
        class_path = plan.scenario.agents[names[0]].class_path
        tables[table] = Table(class_path=class_path, agents=names, settings=shared, each=each)
    return tables


def _brief(value: Any) -> str:
    text = encode(value, nan_as_null=True).decode()
    return text if len(text) <= 60 else f"{text[:40]}... ({_digest(value)[:8]})"


def _hash_seed() -> str:
    return os.environ.get("PYTHONHASHSEED", "")


def _digest(value: Any) -> str:
    return hashlib.sha256(encode(value, nan_as_null=True)).hexdigest()
