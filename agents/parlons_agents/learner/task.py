"""The task as a scenario declares it: what to observe, what pays, how to start again, and what may be tried."""

import ast
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from itertools import product
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    FiniteFloat,
    field_validator,
    model_validator,
)

from parlons import Description, Expression, Order, suggest

from .acts import Act
from .methods.objective import Objective

ANY_PEER = "*"


def _over_variables(text: str) -> str:
    names = Expression(text, dotted=True).names
    if not names:
        raise ValueError(f"{text!r} uses no variable. Write one as AGENT.VARIABLE")
    for name in names:
        if "." not in name:
            raise ValueError(f"{name!r} in {text!r} names no agent. Write AGENT.{name}, or '{name}' if it is text")
    return text.strip()


def _an_amount(text: str) -> str:
    return _over_variables(text) if Expression(text, dotted=True).names else text.strip()


Formula = Annotated[str, AfterValidator(_over_variables)]
Amount = Annotated[
    str,
    AfterValidator(_an_amount),
    BeforeValidator(lambda given: repr(given) if type(given) in (int, float) else given),
]
Candidates = Annotated[
    list[Any], Field(min_length=1), BeforeValidator(lambda given: given if isinstance(given, list | tuple) else [given])
]


class Part(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _has_known_keys(cls, given: Any) -> Any:
        for key in given if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"there is no key {key!r}. {suggest(key, cls.model_fields, 'keys')}")
        return given


class Reward(Part):
    """Pays `reward`, or the value of `amount`, each time that `when` turns true or that `each` changes."""

    when: Formula | None = None
    """A condition, such as "robot.cell == 'hole'"."""
    each: Formula | None = None
    """An expression that changes at each step, such as "env.steps"."""
    reward: FiniteFloat | None = None
    """A number to pay, of either sign."""
    amount: Amount | None = None
    """An expression to pay, such as "env.reward"."""
    ends: bool = False
    """Whether this ends the episode. Then it need not pay."""

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if (self.when is None) == (self.each is None):
            raise ValueError("give either `when`, a condition, or `each`, an expression that changes at each step")
        if self.reward is not None and self.amount is not None:
            raise ValueError("give either `reward`, a number, or `amount`, an expression, but not both")
        if self.reward is None and self.amount is None and not self.ends:
            raise ValueError(
                f"{self.trigger!r} neither pays nor ends. Give it a `reward`, an `amount` or `ends = true`"
            )
        return self

    @property
    def trigger(self) -> str:
        """`when` or `each`, whichever is given."""
        return self.when or self.each or ""

    @property
    def is_goal(self) -> bool:
        """Whether it pays a positive number for a condition."""
        return self.when is not None and (self.reward or 0) > 0


class Target(Part):
    """An action of an agent: "pump.start", or { action = "pump.start", args = {...} }."""

    action: str
    args: dict[str, Any] = {}

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, given: Any) -> Any:
        return {"action": given} if isinstance(given, str) else given

    @field_validator("action")
    @classmethod
    def _names_an_agent(cls, action: str) -> str:
        peer, _, name = action.strip().partition(".")
        if not ((peer.isidentifier() or (peer == ANY_PEER and cls is Allowed)) and name.isidentifier()):
            raise ValueError(f"write {action!r} as AGENT.ACTION, or as {{ action = 'AGENT.ACTION', args = {{...}} }}")
        return action.strip()

    @property
    def peer(self) -> str:
        return self.action.partition(".")[0]

    @property
    def name(self) -> str:
        return self.action.partition(".")[2]


class Allowed(Target):
    """An action that may be tried, with the values that its arguments may take. `*` stands for any peer."""

    args: dict[str, Candidates] = {}


class Task(Part):
    peers: list[str] | None
    observe: list[str]
    rewards: list[Reward]
    reset: list[Target]
    allow: list[Allowed] | None
    discount: float

    @cached_property
    def observed(self) -> dict[str, Expression]:
        """Each observed expression under its label: the variable's own name, where that is clear."""
        short = [text.rpartition(".")[2] for text in self.observe]
        labelled = {}
        for text, name in zip(self.observe, short, strict=True):
            expression = Expression(text, dotted=True)
            plain = expression.names == (text,)
            labelled[f"({text})" if not plain else name if short.count(name) == 1 else text] = expression
        return labelled

    @cached_property
    def triggers(self) -> list[Expression]:
        return [Expression(reward.trigger, dotted=True) for reward in self.rewards]

    @cached_property
    def amounts(self) -> dict[str, Expression]:
        return {reward.amount: Expression(reward.amount, dotted=True) for reward in self.rewards if reward.amount}

    @property
    def _rewarding(self) -> list[Expression]:
        return [*self.triggers, *self.amounts.values()]

    @cached_property
    def watched(self) -> dict[str, list[str]]:
        """The variables to subscribe to, by agent."""
        watched: dict[str, list[str]] = {}
        for name in dict.fromkeys(name for part in (*self.observed.values(), *self._rewarding) for name in part.names):
            peer, _, variable = name.partition(".")
            watched.setdefault(peer, []).append(variable)
        return watched

    @cached_property
    def objective(self) -> Objective:
        declared = [0.0, *(reward.reward or 0.0 for reward in self.rewards)]
        has_end = any(reward.ends for reward in self.rewards)
        return Objective(
            discount=self.discount,
            has_end=has_end,
            continuing=not has_end and not self.reset,
            paid_by_step=any(reward.each for reward in self.rewards),
            open_amounts=bool(self.amounts),
            least=min(declared),
            greatest=max(declared),
            ceiling=None if self.amounts or not (has_end or self.reset) else self._ceiling(),
        )

    def _ceiling(self) -> float | None:
        """The most that an episode can earn, or None if a reward can be earned again and again."""
        # Endings can be paid together, unless they ask for different values of the same thing.
        amounts: dict[str, dict[object, float]] = defaultdict(lambda: defaultdict(float))
        for reward in self.rewards:
            if reward.reward is None or reward.reward <= 0:
                continue
            if not reward.ends:
                return None
            match ast.parse(reward.trigger, mode="eval").body:
                case ast.Compare(subject, [ast.Eq()], [ast.Constant(value)]):
                    amounts[ast.unparse(subject)][value] += reward.reward
                case _:
                    amounts[reward.trigger][True] += reward.reward
        return sum(max(by_value.values()) for by_value in amounts.values())

    def calls(self, peer: str, order: Order) -> Iterator[dict[str, Any]]:
        """The arguments with which this order may be tried."""
        candidates = [{}] if self.allow is None else self._allowed(peer, order)
        resets = [reset.args for reset in self.reset if (reset.peer, reset.name) == (peer, order.action)]
        for chosen in candidates:
            args = {**order.args, **chosen}
            is_reset = any(all(args.get(name) == value for name, value in reset.items()) for reset in resets)
            if not is_reset and all(name in args for name in order.required):
                yield args

    def _allowed(self, peer: str, order: Order) -> list[dict[str, Any]]:
        candidates = []
        for entry in self.allow or ():
            applies = entry.peer in (peer, ANY_PEER) and entry.name == order.action
            if applies and all(value in entry.args.get(name, [value]) for name, value in order.args.items()):
                names = [name for name in entry.args if name in order.open]
                candidates += [
                    dict(zip(names, row, strict=True)) for row in product(*map(entry.args.__getitem__, names))
                ]
        return candidates

    def check(self, agents: Mapping[str, Description] | None, complete: bool = True) -> None:
        """Raise ValueError for a name that these agents do not have. If `complete`, there are no other agents."""
        if not any(reward.reward or reward.amount for reward in self.rewards):
            raise ValueError("rewards: none pays or costs anything, so there is nothing to learn")
        if self.objective.continuing and self.discount < 1:
            raise ValueError(
                "discount: a task with no reset and no end is judged by its reward per decision. "
                "Leave the discount out, or give a reset"
            )
        for entry in self.allow or ():
            if self.peers is not None and entry.peer not in (*self.peers, ANY_PEER):
                raise ValueError(f"allow: {entry.action} can never be tried, because peers leaves out {entry.peer!r}")
        if agents is None:
            return

        def described(key: str, peer: str) -> Description | None:
            if complete and peer not in agents and peer != ANY_PEER:
                raise ValueError(f"{key}: there is no agent named {peer!r}. {suggest(peer, agents, 'agents')}")
            return agents.get(peer)

        for peer in self.peers or ():
            described("peers", peer)
        for key, expressions in (("observe", self.observed.values()), ("rewards", self._rewarding)):
            for name in (name for expression in expressions for name in expression.names):
                peer, _, variable = name.partition(".")
                if (agent := described(key, peer)) and variable not in agent.variables:
                    hint = suggest(variable, agent.variables, "public variables")
                    raise ValueError(f"{key}: {peer} has no variable {variable!r}. {hint}")
        for reward, trigger in zip(self.rewards, self.triggers, strict=True):
            if reward.when:
                _check_can_hold(trigger, agents)
        for key, targets in (("reset", self.reset), ("allow", self.allow or ())):
            for target in targets:
                if agent := described(key, target.peer):
                    _check_target(key, target, agent)
        for entry in self.allow or ():
            for peer, agent in agents.items():
                if entry.peer == ANY_PEER and entry.name in agent.actions and peer in (self.peers or [peer]):
                    _check_target("allow", entry, agent)

    def untried(self, acts: Iterable[Act]) -> list[str]:
        """The entries of `allow` that none of these acts came from."""
        tried = {f"{peer}.{act.name}" for act in acts if act.performative == "request" for peer in (act.peer, ANY_PEER)}
        return [entry.action for entry in self.allow or () if entry.action not in tried]


def _check_can_hold(condition: Expression, agents: Mapping[str, Description]) -> None:
    """Catches a misspelt value, where the condition's one variable lists its values."""
    name, *others = condition.names
    peer, _, variable = name.partition(".")
    schema = agents[peer].variables[variable] if peer in agents and not others else {}
    values = [False, True] if schema.get("type") == "boolean" else schema.get("enum")
    if values and not any(condition.holds({name: value}) for value in values):
        raise ValueError(f"rewards: {condition.text!r} can never be true, because {name} is one of {values}")


def _check_target(key: str, target: Target, agent: Description) -> None:
    if target.name not in agent.actions:
        hint = suggest(target.name, agent.actions, "actions")
        raise ValueError(f"{key}: {target.peer} has no action {target.name!r}. {hint}")
    schema = agent.actions[target.name].parameters
    parameters = schema.get("properties", {})
    for name, given in target.args.items():
        if name not in parameters:
            raise ValueError(
                f"{key}: {target.action} has no argument {name!r}. {suggest(name, parameters, 'arguments')}"
            )
        for value in given if isinstance(target, Allowed) else [given]:
            if value not in (choices := parameters[name].get("enum", [value])):
                raise ValueError(f"{key}: {name} of {target.action} is one of {choices}, not {value!r}")
    for name in schema.get("required", ()):
        needs_values = parameters[name].get("type") in ("number", "integer", "string")
        listed_by_what_order = not needs_values or "enum" in parameters[name] or "const" in parameters[name]
        if name not in target.args and not (isinstance(target, Allowed) and listed_by_what_order):
            example = "[...]" if isinstance(target, Allowed) else "..."
            raise ValueError(
                f"{key}: {target.action} needs the argument {name!r}. "
                f'Write {{ action = "{target.action}", args = {{ {name} = {example} }} }}'
            )


def spell(value: Any) -> str:
    """A value as it reads in an observation. Different values are spelt differently."""
    if type(value) is int or (type(value) is str and value.isidentifier() and value not in ("true", "false", "null")):
        return str(value)
    return json.dumps(value, sort_keys=True, ensure_ascii=False, default=sorted)
