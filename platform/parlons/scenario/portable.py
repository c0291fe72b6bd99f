"""Overrides reach other processes as JSON. One that would give a setting another value there is refused."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from parlons.agent import Agent
from parlons.errors import ScenarioError
from parlons_protocols.encoding import WireError, encode

from .build import accepted_reading
from .file import Scenario, load
from .text import Text

_ADVICE = "Use plain JSON data, or annotate the setting with a type that restores it"


def check_portable(scenario: Scenario, file: Path, overrides: Mapping[str, Any], agents: Mapping[str, Agent]) -> None:
    """Raises ScenarioError. A typed setting may take more than JSON holds, since validation restores it."""
    carried = {target: _carried(target, value) for target, value in overrides.items()}
    if _same(carried, dict(overrides)):
        return
    elsewhere = load(file, carried).agents
    for name, entry in scenario.agents.items():
        for key in (target.partition(".")[0] for target in entry.overrides):
            given = entry.settings[key]
            if _same(given, arriving := elsewhere[name].settings[key]):
                continue
            field = agents[name]._blueprint.fields[key]
            here = field.validate(accepted_reading(given, field, None))
            try:
                there = field.validate(accepted_reading(arriving, field, None))
            except ScenarioError:
                there = arriving
            if not _same(here, there):
                raise ScenarioError(f"cannot set {name}.{key} over a broker: JSON would change its value. {_ADVICE}")


def _carried(target: str, value: Any) -> Any:
    try:
        return value if isinstance(value, Text) else json.loads(encode(value))
    except WireError as error:
        raise ScenarioError(f"cannot set {target} over a broker: {error}") from None


def _same(one: Any, other: Any) -> bool:
    """Equal, and of the same types throughout."""
    if type(one) is not type(other):
        return False
    if hasattr(one, "tolist"):  # numpy's arrays compare element by element
        return bool(one.tolist() == other.tolist())
    if isinstance(one, dict):
        return _same(list(one.items()), list(other.items()))
    if isinstance(one, list | tuple):
        return len(one) == len(other) and all(map(_same, one, other))
    return repr(one) == repr(other) if isinstance(one, float) else bool(one == other)  # NaN is unequal to itself
