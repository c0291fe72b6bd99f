"""Checkpoints of format version 1, turned into version 2. The policy, the counts and the tree all carry over."""

from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, ConfigDict

from .acts import Act
from .methods.history import Memory, split_name
from .methods.knowledge import Knowledge, Summary
from .methods.policy import Policy, Rule
from .methods.steps import WAIT, Kind, Step
from .methods.table import END
from .task import Reward


@dataclass
class _Record:
    outcomes: dict[str, int]
    reward: float
    unnoticed: int
    episodes: int
    free: bool


@dataclass
class _State:
    observation: str
    depth: int
    acts: dict[str, _Record]


@dataclass
class _Offer:
    requests: list[str]
    asked: dict[str, _Record]


@dataclass
class _Model:
    states: dict[str, _State]
    offers: dict[str, _Offer]
    queries: list[str]
    starts: dict[str, int]
    longest: dict[str, float]
    reach: int


@dataclass
class _Policy:
    rules: list[Rule]
    keeps_answers: bool


@dataclass
class _Task:
    rewards: list[Reward]
    method: str


class _Checkpoint(BaseModel):
    """The parts whose form has changed."""

    model_config = ConfigDict(defer_build=True)

    task: _Task
    converged: bool
    policy: _Policy | None
    speech_acts: dict[str, Act]
    planner: _Model


def from_version_1(saved: dict[str, Any]) -> dict[str, Any]:
    """Raises ValidationError for a damaged file."""
    old = _Checkpoint.model_validate(saved)
    rewards = [reward.model_dump(mode="json") for reward in old.task.rewards]
    policy = None
    if old.policy and old.policy.keeps_answers:
        for rule in old.policy.rules:
            rule.when = (_renamed(rule.when[0]),)
        policy = Policy(old.policy.rules, _memory(old.planner))
    elif old.policy:
        policy = Policy(old.policy.rules)
    summaries = {_renamed(name): _summary(name, old) for name in old.planner.states}
    return saved | {
        "version": 2,
        "task": saved["task"] | {"rewards": rewards, "discount": 1.0},
        # The planner's word for it rested on weaker evidence than is asked now, so more training may follow.
        "finished": old.converged and old.task.method == "q-learning",
        "policy": policy,
        "policy_at": saved.get("steps") if saved.get("result") else None,
        "rewarded": policy is not None,
        "planner": Knowledge(summaries=summaries, memory=_memory(old.planner), reach=old.planner.reach),
    }


def _facts(name: str) -> tuple[str, list[str]]:
    """A state's name ended with the requests that were agreed to no visible effect, as in ", after [a] and [b]"."""
    base, found, requests = name.partition(", after [")
    return base, [f"after [{request}]" for request in requests[:-1].split("] and [")] if found else []


def _renamed(name: str) -> str:
    name, facts = _facts(name)
    for fact in facts:
        name = split_name(name, fact)
    return name


def _memory(model: _Model) -> Memory:
    splits: dict[str, set[str]] = {}
    for name, facts in map(_facts, model.states):
        for fact in facts:
            splits.setdefault(name, set()).add(fact)
            name = split_name(name, fact)
    return Memory(splits={name: sorted(facts) for name, facts in splits.items()})


def _summary(name: str, old: _Checkpoint) -> Summary:
    model = old.planner
    state = model.states[name]
    outcomes: dict[str, list[tuple[str, Step, int]]] = {}
    for act, record in state.acts.items():
        outcomes[act] = [
            (_renamed(outcome), _step(name, act, outcome, old), count) for outcome, count in record.outcomes.items()
        ]
    offer = model.offers[state.observation]
    if name == state.observation:
        for act, record in offer.asked.items():
            requests = tuple(it for it in offer.requests if old.speech_acts[it].peer == old.speech_acts[act].peer)
            step = Step(
                act, name, "what-order", changed=False, decision=False, requests=requests, queries=tuple(model.queries)
            )
            outcomes[act] = [(name, step, record.episodes)]
    return Summary(state.observation, state.depth, model.starts.get(name, 0), outcomes)


def _step(name: str, act: str, outcome: str, old: _Checkpoint) -> Step:
    """A typical step to this outcome. Only the sum of an act's rewards was kept, so each gets their mean."""
    model = old.planner
    state = model.states[name]
    record = state.acts[act]
    kind: Kind = "wait" if act == WAIT else old.speech_acts[act].performative
    observation = state.observation if outcome == END else model.states[outcome].observation
    changed = outcome == END or observation != state.observation
    refused = kind == "request" and outcome == name and not record.unnoticed
    return Step(
        act=act,
        observation=observation,
        kind=kind,
        reply="refused" if refused else "positive",
        rewards=((0, record.reward / sum(record.outcomes.values())),),
        ended=outcome == END,
        changed=changed,
        decision=changed or (kind == "request" and not refused),
        effect_ticks=model.longest.get(act) if changed else None,
        free=record.free,
    )
