"""The contents of the built-in protocols' messages."""

import json
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

JsonSchema = dict[str, Any]
GONE, AFRESH = "parlons.gone", "parlons.afresh"
"""The ontologies of the directory's notices: these agents' leases have lapsed, or they have lost their subscribers."""
KEYS_KEPT_FOR = 24 * 3600
"""Seconds after its answer for which a call's key is remembered."""
ACTIVITY = "parlons.activity"
"""Every Parlons agent answers a query of this name with its `Activity`."""


class Content(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class Call(Content):
    """request, cfp and accept-proposal: an action and its arguments."""

    action: str
    args: dict[str, Any] = Field(default_factory=dict)

    def __str__(self) -> str:
        return f"{self.action}({', '.join(self._arguments())})"

    def _arguments(self) -> list[str]:
        return [f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in self.args.items()]


class Order(Call):
    """An action that is possible now. `args` fixes its finite arguments, and `open` describes the others."""

    open: dict[str, JsonSchema] = Field(default_factory=dict)
    """The JSON Schema of each argument that `args` does not fix."""
    required: list[str] = Field(default_factory=list)
    """Those of them that have no default."""

    def _arguments(self) -> list[str]:
        return super()._arguments() + [f"{name}=..." for name in self.open]


class Orders(Content):
    """assert-order."""

    orders: list[Order]


class Result(Content):
    """inform, at the end of an action."""

    result: Any = None


class Question(Content):
    """query."""

    name: str


class Answer(Content):
    """inform, in reply to a query."""

    name: str
    value: Any


class Interest(Content):
    """subscribe."""

    names: list[str]


class Change(Content):
    """inform, to a subscriber. Versions are consecutive."""

    values: dict[str, Any]
    version: int


class Proposal(Content):
    """propose, in a contract net."""

    bid: Any


class FailedCondition(Content):
    text: str
    variables: list[str] = []
    """Those of its variables that can be queried."""


class Problem(Content):
    """impossible, unknown, refuse, not-understood, reject-proposal and failure."""

    reason: str = ""
    code: str = "error"
    conditions: list[FailedCondition] = []


class ActionDescription(Content):
    doc: str = ""
    parameters: JsonSchema = {}
    result: JsonSchema = {}
    """Empty where the action does not say what it returns."""
    requires: list[str] = []
    effects: list[str] = []


class Description(Content):
    """What an agent can do and tell: inform, in reply to query-ref, and an entry of the directory."""

    doc: str = ""
    """Its class's docstring."""
    actions: dict[str, ActionDescription] = {}
    """Each action's `doc`, the JSON Schemas of its `parameters` and `result`, its `requires` and its `effects`."""
    variables: dict[str, JsonSchema] = {}
    """The JSON Schema of each public variable."""
    topics: list[str] = []
    """The topics that it handles."""
    bids: list[str] = []
    """The actions for which it bids."""


class Running(Content):
    """A piece of work that has begun and now waits."""

    id: str | None = None
    """By which it can be cancelled. An agent's own work, such as `run`, has none."""
    name: str
    """Of the action, handler or hook."""
    sender: str | None = None
    """Who asked for it."""
    since: float | None = None
    """When it was asked for, on the agent's clock."""
    waits_for: str = ""
    """In words, such as "kettle (request boil)" or "sleep"."""
    until: float | None = None
    """When the sleep of a durable action ends."""
    where: str = ""
    """The file and line at which it waits."""
    key: str | None = None
    """Under which it was asked for."""
    progress: dict[str, Any] | None = None
    """The `done`, `total` and `note` of this work's own latest `report_progress`, if it was asked for."""


class Pending(Content):
    """A timer that has yet to fire."""

    key: str
    """By which it can be unscheduled."""
    action: str
    """What it will do."""
    at: float
    """When, on the agent's clock."""


class Activity(Content):
    """What an agent is doing now. Of long lists it has the first 100."""

    now: float = 0.0
    """The time on its clock."""
    progress: dict[str, Any] | None = None
    """The `done`, `total` and `note` of its latest `report_progress`."""
    work: list[Running] = []
    """The oldest first."""
    more_work: int = 0
    """How much is not listed."""
    timers: list[Pending] = []
    """The soonest first."""
    more_timers: int = 0
    """How many are not listed."""


class Cancellation(Content):
    """request, in cancel-work: the id of running work, or the key under which it was asked for."""

    id: str | None = None
    key: str | None = None
