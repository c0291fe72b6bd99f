"""From a scenario's entries to agents: import their classes, and check their settings before anything runs."""

import os
from collections.abc import Collection, Iterator, Mapping
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any

from parlons.agent import Agent
from parlons.declare.blueprint import REQUIRED, Field, WrongSetting
from parlons.errors import ScenarioError, exit_failure, suggest
from parlons.values.masking import hide, mask
from parlons_protocols import DIRECTORY, Description, check_name

from .file import AgentEntry, Scenario
from .meaning import alternatives, meant
from .modules import import_class, modules_of
from .rows import MISSING
from .secrets import hide_validated, resolved, secrets_in
from .text import Text


def build(scenario: Scenario, names: Collection[str] | None = None) -> dict[str, Agent]:
    """Every agent, or only `names` for a system that others may join. Raises ScenarioError."""
    for secret in scenario.secrets(list(scenario.agents)):  # other agents' too: they may send them here
        hide(os.environ.get(secret, ""))
    closed = {*scenario.agents, DIRECTORY} if names is None else None
    modules = modules_of(scenario)
    modules.forget_if_edited()
    classes: dict[str, type[Agent]] = {}
    agents: dict[str, Agent] = {}
    entry = None
    try:
        for entry in (scenario.agents[name] for name in (scenario.agents if names is None else names)):
            if entry.class_path not in classes:
                classes[entry.class_path] = import_class(entry.class_path, modules)
            agents[entry.name] = _make(classes[entry.class_path], entry, closed)
        peers = _Descriptions(agents) if closed else None
        for name, agent in agents.items():
            entry = scenario.agents[name]
            agent.check_settings(peers)
    except (ValueError, SystemExit) as error:
        where = f"agents.{entry.table}" if entry else "agents"
        problem = exit_failure(error) if isinstance(error, SystemExit) else error
        raise ScenarioError(
            mask(f"{scenario.label}: {where}{'.' if isinstance(error, WrongSetting) else ': '}{problem}")
        ) from None
    return agents


def named(agents: Mapping[str, Agent]) -> Mapping[str, Agent]:
    """Agents that a program has made itself, with their names and settings checked."""
    for name, agent in agents.items():
        if not isinstance(agent, Agent):
            raise TypeError(f"{name} must be an agent, such as Kettle(), with the parentheses")
        agent.name = check_name(name)
        agent.check_settings(None)
    return agents


class _Descriptions(Mapping[str, Description]):
    def __init__(self, agents: dict[str, Agent]) -> None:
        self._agents = agents

    def __getitem__(self, name: str) -> Description:
        return self._agents[name]._blueprint.description

    def __iter__(self) -> Iterator[str]:
        return iter(self._agents)

    def __len__(self) -> int:
        return len(self._agents)


def _make(kind: type[Agent], entry: AgentEntry, names: Collection[str] | None) -> Agent:
    fields = kind._blueprint.fields
    for key in filter(fields.__contains__, entry.own_keys):
        raise WrongSetting(
            key, f"this key is the scenario's, but {kind.__name__} has a {key} too. Set that with settings.{key} = ..."
        )
    given = {
        key: meant(value, fields[key].kind, entry.folder) if key in fields else value
        for key, value in entry.written.items()
    }
    columns = entry.source.settings(fields) if entry.source else {}
    for column, cell in entry.row.items():
        if column in columns and not _is_missing(cell, fields[columns[column]], names):
            given[columns[column]] = cell
    settings = {}
    written = entry.overridden(given)
    for key, value in written.items():
        if key not in fields:
            raise WrongSetting(key, f"{kind.__name__} has no such setting. {suggest(key, fields, 'settings')}")
        settings[key] = accepted_reading(value, fields[key], names)
        fields[key].is_secret |= any(secrets_in(value if value is given.get(key) else [value, given.get(key)]))
    for column, key in columns.items():
        if (
            key in fields
            and key not in settings
            and fields[key].default is REQUIRED
            and entry.row
            and kind.__init__ is Agent.__init__
        ):
            where = next(iter(entry.row.values())).origin
            raise WrongSetting(key, f"it has no default, and the column {column!r} gives it no value ({where})")
    try:
        agent = kind(**settings)
        agent.name = entry.name
        agent._variables  # noqa: B018
    except (TypeError, AttributeError) as error:
        hint = "An __init__ of your own takes **settings and passes them to super().__init__"
        raise ValueError(f"{error}. {hint}" if kind.__init__ is not Agent.__init__ else str(error)) from None
    for key, value in written.items():  # validation may have made the agent other objects than it made above
        if fields[key].is_secret:
            _hide_secrets(value, fields[key], getattr(agent, key))
    return agent


def _hide_secrets(written: Any, field: Field, valid: Any) -> None:
    if isinstance(written, dict | list | Text) and any(secrets_in(written)):
        hide_validated(written, field.codec.adapter.dump_python(valid, by_alias=True, warnings=False))


def annotations_of(scenario: Scenario, entry: AgentEntry) -> dict[str, Any]:
    """Those of an agent's settings, without making the agent. Raises ScenarioError."""
    kind = import_class(entry.class_path, modules_of(scenario))
    return {name: field.kind for name, field in kind._blueprint.fields.items()}


def _is_missing(cell: Text, field: Field, names: Collection[str] | None) -> bool:
    """NA stands for no value, unless the setting takes it: it is also Namibia."""
    if cell.text.upper() not in MISSING:
        return False
    try:
        field.validate(cell.text, names)
    except WrongSetting:
        return True
    return False


def accepted_reading(value: Any, field: Field, names: Collection[str] | None) -> Any:
    """The first meaning of `value` that the setting accepts."""
    errors = []
    readings = [value]
    if isinstance(value, Text):
        readings = [meant(reading, field.kind, value.folder) for reading in value.readings(Decimal)]
    for reading in readings:
        try:
            valid = field.validate(filled_in := resolved(reading), names)
        except WrongSetting as error:
            errors.append(error.problem)
            continue
        if isinstance(value, Text) and value.doubt and not isinstance(valid, str):
            errors.append(value.doubt)
            continue
        if isinstance(value, Text) and value.number and isinstance(valid, date | time):
            errors.append(f"{value.text} is a number")
            continue
        _hide_secrets(reading, field, valid)
        return filled_in
    if not isinstance(value, Text):
        raise WrongSetting(field.name, errors[0])
    is_moment = any(kind in (date, datetime, time) for kind in alternatives(field.kind))
    advice = ". Write a date as 2024-01-05, and a time as 07:30" if is_moment else ""
    raise WrongSetting(field.name, f"{value.doubt or errors[0]} ({value.origin}){advice}")
