"""Reads a scenario file into a list of agents, without importing their classes."""

import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal
from fnmatch import fnmatchcase
from functools import cache
from importlib import resources
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from parlons.errors import ScenarioError, explain_invalid, suggest
from parlons.times.calendar import Calendar
from parlons_protocols import DIRECTORY, VISITOR_PREFIX, check_name

from .faults import Fault
from .networks import NetworkEntry, read_networks
from .rows import WORKBOOKS, Table, name_for
from .secrets import secrets_in
from .text import Text

MAX_AGENTS = 1_000_000
_OWN_KEYS = ("class", "count", "each", "group")
_TOP_KEYS = ("description", "agents", "faults", "clock", "networks")


@dataclass(frozen=True)
class AgentEntry:
    name: str
    table: str
    class_path: str
    group: str
    """Agents of one group share a process. By default each is a group of its own."""
    written: dict[str, Any]
    """The settings in the scenario, with fractions as Decimals."""
    source: Table | None
    row: dict[str, Text]
    overrides: dict[str, Any]
    own_keys: tuple[str, ...]
    """The keys that were read as the scenario's, though they could have been meant as settings."""
    folder: Path

    @property
    def settings(self) -> dict[str, Any]:
        return self.overridden(self.written | self.row)

    def overridden(self, settings: dict[str, Any]) -> dict[str, Any]:
        for key, value in self.overrides.items():
            _put(settings, key, value)
        return settings


@dataclass(frozen=True)
class Scenario:
    path: Path
    bundled: bool
    description: str
    agents: dict[str, AgentEntry]
    faults: list[Fault]
    tables: list[Path]
    """The files that `each` and `edges` name."""
    calendar: Calendar | None
    networks: dict[str, NetworkEntry]

    @property
    def name(self) -> str:
        return self.path.stem

    @property
    def label(self) -> str:
        return self.path.name if self.bundled else str(self.path)

    @property
    def about(self) -> dict[str, Any]:
        """What a trace says of it."""
        return {"scenario": self.name} | ({"calendar": self.calendar.written()} if self.calendar else {})

    @property
    def groups(self) -> dict[str, list[str]]:
        groups: dict[str, list[str]] = {}
        for entry in self.agents.values():
            groups.setdefault(entry.group, []).append(entry.name)
        return groups

    def secrets(self, names: list[str]) -> list[str]:
        """The environment variables that these agents read."""
        values = (value for name in names for value in self.agents[name].settings.values())
        return sorted({secret for value in values for secret in secrets_in(value)})

    def select(self, wanted: list[str]) -> list[str]:
        """The agents meant by names of agents, groups or tables."""
        names: dict[str, None] = {}
        for word in wanted:
            found = [entry.name for entry in self.agents.values() if word in (entry.name, entry.group, entry.table)]
            if not found:
                raise ScenarioError(f"{self.label} has no agent named {word!r}. {suggest(word, self.agents, 'agents')}")
            names.update(dict.fromkeys(found))
        return list(names)


@cache
def bundled_scenarios() -> dict[str, Path]:
    folders = [Path(str(resources.files(entry.value))) for entry in entry_points(group="parlons.scenarios")]
    return {path.stem: path for folder in folders for path in sorted(folder.glob("*.toml"))}


def parse_overrides(texts: list[str]) -> dict[str, Text]:
    """`--set AGENT.KEY=VALUE`, as `load` takes them."""
    overrides: dict[str, Text] = {}
    for text in texts:
        key, equals, value = text.partition("=")
        if not equals:
            raise ScenarioError(f"--set takes AGENT.KEY=VALUE, and {text!r} has no =")
        overrides.pop(key.strip(), None)
        overrides[key.strip()] = Text(value, "--set")
    return overrides


def load(reference: str | Path, overrides: Mapping[str, Any] | None = None) -> Scenario:
    """Read a file, or the bundled scenario of that name. Raises ScenarioError."""
    path, bundled = _locate(reference)
    label = path.name if bundled else str(path)
    try:
        text = path.read_text("utf-8-sig")
        document = tomllib.loads(text, parse_float=Decimal)
    except UnicodeDecodeError:
        raise ScenarioError(f"{label} is not UTF-8 text. Save it with that encoding") from None
    except (tomllib.TOMLDecodeError, RecursionError, ArithmeticError) as error:
        is_pasted = any(mark in text for mark in "\u00a0\u201c\u201d")
        hint = ". It has no-break spaces or curly quotes, as pasted text does: type plain ones" if is_pasted else ""
        raise ScenarioError(f"{label} is not valid TOML: {error}{hint}") from None
    except OSError as error:
        raise ScenarioError(f"cannot read {label}: {error.strerror}") from None
    try:
        for key in document:
            if key not in _TOP_KEYS:
                raise ValueError(f"unknown key {key!r}. {suggest(key, _TOP_KEYS, 'keys')}")
        for_agents = _set_clock_and_networks(document, overrides or {})
        calendar = _read_clock(document["clock"]) if "clock" in document else None
        agents, tables = _read_agents(document.get("agents"), path.parent, for_agents)
        faults = _read_faults(document.get("faults", []), agents, calendar)
        tables_of_agents = {name: entry.table for name, entry in agents.items()}
        networks = read_networks(document.get("networks", {}), tables_of_agents, path.parent)
    except ValueError as error:
        raise ScenarioError(f"{label}: {error}") from None
    tables += [path.parent / entry.written.edges for entry in networks.values() if entry.written.edges]
    return Scenario(path, bundled, str(document.get("description", "")), agents, faults, tables, calendar, networks)


def _set_clock_and_networks(document: dict[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the other overrides. An agent that is named `clock` keeps its own."""
    agents, others = document.get("agents"), {}
    for target, value in overrides.items():
        section, _, key = target.partition(".")
        is_an_agents = isinstance(agents, dict) and section in agents
        if section in ("clock", "networks") and key and not is_an_agents:
            _put(document, target, value.readings()[0] if isinstance(value, Text) else value)
        else:
            others[target] = value
    return others


def _read_clock(table: Any) -> Calendar:
    try:
        return Calendar.read(table)
    except ValueError as error:
        raise ValueError(f"clock: {error}") from None


def _locate(reference: str | Path) -> tuple[Path, bool]:
    if Path(reference).is_file():
        return Path(reference), False
    bundled = bundled_scenarios()
    if str(reference) in bundled:
        return bundled[str(reference)], True
    if (with_suffix := Path(f"{reference}.toml")).is_file():
        return with_suffix, False
    near = [*bundled, *(str(path) for path in sorted(Path(reference).parent.glob("*.toml")))]
    raise ScenarioError(f"{reference} is no file and no bundled scenario. {suggest(str(reference), near, 'scenarios')}")


def _read_agents(tables: Any, folder: Path, overrides: Mapping[str, Any]) -> tuple[dict[str, AgentEntry], list[Path]]:
    if not tables or not isinstance(tables, dict) or not all(isinstance(table, dict) for table in tables.values()):
        raise ValueError('each agent needs a table of its own, such as [agents.kettle] with class = "kitchen:Kettle"')
    changes = [(*target.partition(".")[::2], value) for target, value in overrides.items()]
    if wrong := [pattern for pattern, key, _ in changes if not key]:
        raise ValueError(f"cannot set {wrong[0]!r}: name the agent and the key, as in AGENT.KEY")
    unused = {pattern for pattern, *_ in changes}
    agents: dict[str, AgentEntry] = {}
    files = []
    for table_name, table in tables.items():
        # `each` comes first, since it decides which other keys are the scenario's.
        for pattern, key, value in sorted(changes, key=lambda change: change[1] != "each"):
            if key in _own_keys(table) and fnmatchcase(table_name, pattern):
                table[key] = value.readings()[0] if isinstance(value, Text) else value
                unused.discard(pattern)
        try:
            for entry in _expand(table_name, table, folder):
                if agents.setdefault(entry.name, entry) is not entry:
                    raise ValueError(f"there are two agents named {entry.name!r}")
                for pattern, key, value in changes:
                    if key not in _own_keys(table) and (pattern == table_name or fnmatchcase(entry.name, pattern)):
                        entry.overrides.pop(key.removeprefix("settings."), None)
                        entry.overrides[key.removeprefix("settings.")] = value
                        unused.discard(pattern)
        except ValueError as error:
            raise ValueError(f"agents.{table_name}: {error}") from None
        files += [folder / table["each"]] if "each" in table else []
    for pattern in sorted(unused):
        raise ValueError(
            f"cannot set {pattern}: no agent has that name. {suggest(pattern, {**tables, **agents}, 'agents')}"
        )
    return agents, files


def _own_keys(table: dict[str, Any]) -> tuple[str, ...]:
    if "each" not in table:
        return _OWN_KEYS
    return (*_OWN_KEYS, "sheet" if str(table["each"]).lower().endswith(WORKBOOKS) else "encoding")


def _expand(name: str, table: dict[str, Any], folder: Path) -> Iterator[AgentEntry]:
    class_path, count, each, group = map(table.get, _OWN_KEYS)
    if not isinstance(class_path, str) or class_path.count(":") != 1:
        found = "is missing" if class_path is None else f"is {class_path!r}"
        raise ValueError(f'class {found}. Write class = "MODULE:CLASS", such as "kitchen:Kettle" for kitchen.py')
    if count is not None and (type(count) is not int or not 0 <= count <= MAX_AGENTS or each is not None):
        raise ValueError(f"count is a whole number up to {MAX_AGENTS:,}, and does not go with each")
    own = {key: table[key] for key in _own_keys(table) if key in table}
    for key, value in own.items():
        texts = value if key == "group" and value and isinstance(value, list) else [value]
        if key != "count" and value is not None and not all(isinstance(text, str) for text in texts):
            raise ValueError(f"{key} is text, in quotes")
    shared = {key: value for key, value in table.items() if key not in own}
    if shared.get("settings") and isinstance(shared["settings"], dict):
        shared.update(shared.pop("settings"))
    own_keys = tuple(key for key in own if key not in shared)
    home = folder.absolute()
    source = Table(folder / each, home, own.get("encoding"), own.get("sheet")) if each else None
    rows = source.rows if source else [{}] * (1 if count is None else count)
    groups = [group] if isinstance(group, str) else group or []
    for number, row in enumerate(rows, 1):
        given = row.pop("name", None)
        unnamed = f"{name}_{number}" if each or count is not None else name
        try:
            agent = check_name(name_for(given.text, name) if given else unnamed)
            if agent == DIRECTORY or agent.startswith(VISITOR_PREFIX):
                raise ValueError(f"the name {agent!r} is the platform's")
        except ValueError as error:
            raise ValueError(f"{given.origin}: {error}" if given else str(error)) from None
        process = check_name(groups[(number - 1) * len(groups) // len(rows)]) if group else agent
        yield AgentEntry(agent, name, class_path, process, shared, source, row, {}, own_keys, home)


def _put(settings: dict[str, Any], key: str, value: Any) -> None:
    first, _, rest = key.partition(".")
    if rest:
        inner = settings.get(first)
        settings[first] = dict(inner) if isinstance(inner, dict) else {}
        _put(settings[first], rest, value)
    else:
        settings.pop(key, None)
        settings[key] = value


def _read_faults(tables: Any, agents: Mapping[str, AgentEntry], calendar: Calendar | None) -> list[Fault]:
    if not isinstance(tables, list):
        raise ValueError("each fault needs a table of its own, headed [[faults]]")
    try:
        faults = [Fault.model_validate(table, context=calendar) for table in tables]
    except ValidationError as error:
        raise ValueError(f"faults: {explain_invalid(error)}") from None
    for name in (name for fault in faults for name in fault.partition or [fault.crash or ""]):
        if name not in agents and name != DIRECTORY:
            raise ValueError(f"faults: there is no agent named {name!r}. {suggest(name, agents, 'agents')}")
    return faults
