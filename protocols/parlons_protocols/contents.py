"""The contents of the built-in protocols' messages."""

import json
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

JsonSchema = dict[str, Any]
GONE, AFRESH = "parlons.gone", "parlons.afresh"
"""The ontologies of the directory's notices: these agents' leases have lapsed, or they have lost their subscribers."""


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
