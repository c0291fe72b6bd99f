"""The speech acts that the learner has built, each under the words that the methods know it by."""

from dataclasses import dataclass, field
from typing import Any, Literal

from parlons import Order

from .methods.history import START
from .methods.policy import Rule
from .methods.steps import WAIT


@dataclass(frozen=True)
class Act:
    performative: Literal["what-order", "query", "request"]
    peer: str
    name: str = ""
    args: dict[str, Any] = field(default_factory=dict)

    def __str__(self) -> str:
        if self.performative == "what-order":
            return f"ask {self.peer} what it can do"
        if self.performative == "query":
            return f"ask {self.peer} for {self.name}"
        return f"ask {self.peer} to {Order(action=self.name, args=self.args)}"


def label(query: Act, acts: dict[str, Act]) -> str:
    """What a queried variable is called in a state: its own name, unless another peer's took that first."""
    first = next(act for act in acts.values() if act.performative == "query" and act.name == query.name)
    return query.name if first.peer == query.peer else f"{query.peer}.{query.name}"


def in_words(rule: Rule, acts: dict[str, Act]) -> str:
    """Such as "at x=0, y=0 with safe unknown: ask guard for safe"."""
    situation = f"at {rule.when[0]}"
    if rule.act != WAIT and (act := acts[rule.act]).performative == "query":
        _, has_answers, answers = situation.partition(" with ")
        if f" {label(act, acts)}=" not in f" {answers}":
            situation += f"{',' if has_answers else ' with'} {label(act, acts)} unknown"
    for depth, memory in enumerate(rule.when[1:]):
        if memory == START:
            return f"{situation}, at the start: {rule.act}"
        situation += f" at {memory}" if depth % 2 else f", after [{memory}]"
    return f"{situation}: {rule.act}"
