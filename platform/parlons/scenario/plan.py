"""A run that has been checked and has not started, and how one has ended."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from parlons.agent import Agent
from parlons.errors import UsageError, explain_invalid
from parlons.times.durations import seconds

from .build import build
from .faults import Noise
from .file import Scenario, load
from .portable import check_portable


class Choices(BaseModel):
    """What a caller says about a run, beside its scenario and its noise."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    scenario: Path
    seed: int
    set: Mapping[str, Any] | None
    duration: Annotated[float, BeforeValidator(seconds)] | None
    clock: Literal["virtual", "real"]
    broker: str | None
    trace: Literal["full", "light"]
    out: Path | None = None


@dataclass(frozen=True)
class Plan:
    choices: Choices
    noise: Noise
    scenario: Scenario
    agents: Mapping[str, Agent]
    home: Path
    """Where relative paths begin. An agent's code may change directory, even while it is imported."""


@dataclass(frozen=True)
class Ending:
    results: dict[str, Any]
    failure: str | None
    late: list[str]


def make_plan(noise: Noise, **given: Any) -> Plan:
    """`given` are the fields of `Choices`. Raises UsageError."""
    try:
        choices = Choices.model_validate(given)
        home = Path.cwd()
    except ValidationError as error:
        raise UsageError(explain_invalid(error)) from None
    except FileNotFoundError:
        raise UsageError("the current folder has been removed. Change to another") from None
    if choices.duration is not None and not choices.duration >= 0:
        raise UsageError(f"a run lasts 0 seconds or more, not {choices.duration}")
    scenario = load(given["scenario"], choices.set or {})
    if choices.broker and (noise or scenario.faults):
        raise UsageError(
            "loss, duplication, delay, chaos and [[faults]] belong to the simulation, and do not go with a broker"
        )
    agents = build(scenario)
    if choices.broker:
        check_portable(scenario, home / scenario.path, choices.set or {}, agents)
    return Plan(choices, noise, scenario, agents, home)
