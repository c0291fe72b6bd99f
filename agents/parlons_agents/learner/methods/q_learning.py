"""The learner of Hoet and Sabouret: semi-Markov Q-learning on a tree of memories.

See "Utiliser des protocoles d'interaction et de la mémoire pour l'apprentissage par renforcement d'actes de
communication". Each leaf of the tree is a situation: an observation, then perhaps the last act, the observation before
it, and so on. A leaf starts with `wait` alone, and builds its other acts from what peers tell it.
"""

import math
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from random import Random
from statistics import fmean

from .history import Trail
from .objective import Objective, Tally
from .policy import Policy, Rule
from .steps import WAIT, Choice, Step


@dataclass(frozen=True)
class Settings:
    memory: int = 1
    """The tree's depth limit."""
    alpha: float = 0.8
    gamma: float = 0.98
    """The discount per tick."""
    temperature: float = 0.4
    final_temperature: float = 0.4
    cooling_episodes: int = 1000
    """The temperature falls geometrically over this many episodes."""
    initial_q: float = 30
    children_copy_q: bool = False
    """Whether a new leaf starts from its parent's values, or from `initial_q`."""
    positive_cost: float = 1
    negative_cost: float = 5
    stage_episodes: int = 3
    splits: int = 32
    """How many leaves are split after each stage: the paper's N."""
    epsilon: float = 1
    stable_stages: int = 5
    """Training stops once this many stages in a row are within `epsilon` of the best."""
    charges_idling: bool = False
    """Whether a step that is no decision costs the worst reward so far. Where acting loses, idling would else pay."""


def defaults(memory: int, objective: Objective) -> Settings:
    """What suits this depth of memory. The figures are for a best reward of 100, and scale with it."""
    best_reward = objective.greatest or -objective.least or 1
    settings = Settings(memory, charges_idling=objective.paid_by_step or not objective.has_goal)
    if memory == 0:
        settings = replace(settings, alpha=0.2, gamma=0.95, temperature=5, final_temperature=2)
        settings = replace(settings, positive_cost=0.1, negative_cost=0.5)
    if objective.discount < 1:
        settings = replace(settings, gamma=objective.discount)
    amounts = ("temperature", "final_temperature", "initial_q", "positive_cost", "negative_cost", "epsilon")
    return replace(settings, **{name: getattr(settings, name) * best_reward / 100 for name in amounts})


@dataclass
class Node:
    q: dict[str, float]
    delta: float = 1.0
    """The probability of sending what-order."""
    updates: int = 0
    changes: dict[str, float] = field(default_factory=dict)
    """The size of the last change of each act's value."""
    children: "dict[str, Node] | None" = None

    @property
    def best(self) -> str:
        return max(self.q, key=self.q.__getitem__)


@dataclass
class Tree:
    """All that is learned, and saved."""

    observations: dict[str, Node] = field(default_factory=dict)
    what_orders: list[str] = field(default_factory=list)
    episodes: int = 0
    stage: list[float] = field(default_factory=list)
    """The returns of the stage under way."""
    performances: list[float] = field(default_factory=list)
    """The mean return of each finished stage."""
    on_trial: bool = False
    """The stage under way is played greedily, to see whether training can stop."""
    finished: bool = False
    worst_reward: float = 0


def by_ambiguity(leaves: Sequence[Node]) -> list[Node]:
    """Most ambiguous first: leaves whose best act is `wait`, then by the mean of three ranks."""

    def ranks(scores: list[float]) -> list[int]:
        ordered = sorted(scores)
        return [bisect_left(ordered, score) for score in scores]

    def gap(leaf: Node) -> float:
        values = sorted(leaf.q.values(), reverse=True)
        return values[0] - values[1] if len(values) > 1 else math.inf

    most_updated = ranks([-leaf.updates for leaf in leaves])
    least_settled = ranks([-sum(leaf.changes.values()) / len(leaf.q) for leaf in leaves])
    least_decided = ranks([gap(leaf) for leaf in leaves])
    order = sorted(
        range(len(leaves)),
        key=lambda i: (leaves[i].best != WAIT, most_updated[i] + least_settled[i] + least_decided[i]),
    )
    return [leaves[i] for i in order]


class QLearning:
    on_trial = False
    """Its greedy stages go on learning, so they measure no one policy."""

    def __init__(self, settings: Settings, random: Random, tree: Tree) -> None:
        self.settings = settings
        self.tree = tree
        self._random = random

    def meet(self, what_orders: Sequence[str]) -> None:
        if list(what_orders) != self.tree.what_orders:
            # A newcomer may offer something anywhere, and the old returns say nothing of what is possible now.
            self.tree.performances.clear()
            self.tree.on_trial = self.tree.finished = False
            for _, leaf in self._leaves():
                leaf.delta = 1.0
        self.tree.what_orders = list(what_orders)

    def begin(self, observation: str) -> None:
        self._history = Trail(observation, self.settings.memory)
        self._node = self._leaf()
        self._return = 0.0

    def choose(self) -> Choice:
        if self.tree.on_trial:
            return Choice(self._node.best)
        if self.tree.what_orders and self._random.random() < self._node.delta:
            return Choice(self._random.choice(self.tree.what_orders))
        q = self._node.q
        temperature = self.temperature
        top = max(q.values())
        weights = [math.exp((value - top) / temperature) for value in q.values()]
        return Choice(self._random.choices(list(q), weights)[0])

    @property
    def temperature(self) -> float:
        settings = self.settings
        cooled = min(1.0, self.tree.episodes / settings.cooling_episodes)
        return settings.temperature * math.pow(settings.final_temperature / settings.temperature, cooled)

    def learn(self, step: Step) -> None:
        node = self._node
        settings = self.settings
        asked_what_order = step.act in self.tree.what_orders
        new_acts = [act for act in (*step.requests, *step.queries) if act not in node.q]
        node.q.update(dict.fromkeys(new_acts, settings.initial_q))

        self._return += step.reward
        self._history.add(replace(step, act=WAIT) if asked_what_order else step)
        if not step.ended:
            self._node = self._leaf()

        if step.reply == "timeout":
            return
        if asked_what_order:
            node.delta = min(1.0, node.delta * 2) if new_acts else node.delta * 0.8
            return

        target = sum(settings.gamma**tick * amount for tick, amount in step.rewards)
        self.tree.worst_reward = min(self.tree.worst_reward, step.reward)
        if settings.charges_idling and not step.decision:
            target += self.tree.worst_reward - settings.negative_cost
        if not step.free:
            target -= settings.positive_cost if step.reply == "positive" else settings.negative_cost
        if not step.ended:
            target += settings.gamma**step.ticks * max(self._node.q.values())
        change = settings.alpha * (target - node.q[step.act])
        node.q[step.act] += change
        node.changes[step.act] = abs(change)
        node.updates += 1
        self.tree.on_trial &= node.best == step.act

    def end(self) -> None:
        tree = self.tree
        settings = self.settings
        tree.episodes += 1
        tree.stage.append(self._return)
        if len(tree.stage) < settings.stage_episodes:
            return
        tree.performances.append(fmean(tree.stage))
        tree.stage.clear()
        tree.finished = tree.on_trial and self._has_stopped_gaining()
        tree.on_trial = self._has_stopped_gaining()
        if tree.on_trial:
            return
        shallow = [leaf for _, leaf in self._leaves(settings.memory) if leaf.updates]
        for leaf in by_ambiguity(shallow)[: settings.splits]:
            leaf.children = {}

    @property
    def finished(self) -> bool:
        return self.tree.finished

    def _has_stopped_gaining(self) -> bool:
        # The paper stops as soon as two trees in a row do equally well, which two equally bad ones also do.
        performances = self.tree.performances
        settings = self.settings
        if len(performances) < settings.stable_stages:
            return False
        lately = min(performances[-settings.stable_stages :])
        return lately > 0 and max(performances) - lately < settings.epsilon

    def policy(self) -> tuple[Policy, Sequence[Tally]]:
        return Policy([Rule(path, leaf.best) for path, leaf in self._leaves() if leaf.updates]), []

    def _leaf(self) -> Node:
        """The leaf for the present history. It is made when first reached, with its parent's acts and delta."""
        settings, recent = self.settings, iter(self._history.recent)
        state = next(recent)
        node = self.tree.observations.get(state)
        if node is None:
            node = self.tree.observations[state] = Node({WAIT: settings.initial_q})
        while node.children is not None:
            distinction = next(recent)
            if distinction not in node.children:
                q = dict(node.q) if settings.children_copy_q else dict.fromkeys(node.q, settings.initial_q)
                node.children[distinction] = Node(q, node.delta)
            node = node.children[distinction]
        return node

    def _nodes(self, levels: float) -> Iterator[tuple[tuple[str, ...], Node]]:
        """The nodes of the first levels, each with the history that leads to it."""
        nodes: list[tuple[tuple[str, ...], Node]] = [((state,), node) for state, node in self.tree.observations.items()]
        for path, node in nodes:
            if len(path) <= levels:
                yield path, node
            if node.children and len(path) < levels:
                nodes.extend(((*path, distinction), child) for distinction, child in node.children.items())

    def _leaves(self, levels: float = math.inf) -> Iterator[tuple[tuple[str, ...], Node]]:
        return ((path, node) for path, node in self._nodes(levels) if node.children is None)
