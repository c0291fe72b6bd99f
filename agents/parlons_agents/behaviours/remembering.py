"""`remembering`: behaviours that look at what the agent remembers of each object, and not only at its percept.

At each step:

1. Each object's memory, a vector, is moved by the last action and corrected by the object's percept. It is a
   recurrent unit with one gate, whose weights all objects of a type share.
2. Each configuration turns the memories of its objects into a vector of features.
3. The configurations of an additive behaviour are all heard: each feature is as strong as its strongest. Those of a
   competing behaviour see what has been heard so far, and divide one voice by a softmax over learned gates.
4. The sum of the behaviours' voices gives each action's logit, and the critic's value.

No weight belongs to one object or one configuration, so one policy plays any scene.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np

from .circuit import ZERO, Circuit, Node, Weights, forward
from .compiled import kernel
from .decomposition import ConfigurationType, check_types, configurations, count_pairs
from .policy import Policy, softmax
from .search import Finding
from .vectors import WIDTH, Vectors, copied, zeros
from .worlds import Body, Floats, Ints, require_finite

# The circuit's inputs, after the one that is fixed: the last action, then what was seen of each object after it.
_ACTION, _FIRST_OBJECT = 1, 2


class _MemoryWeights(NamedTuple):
    seen: int  # a vector for each percept, or none, and each action
    moved: int  # a matrix for each action
    gate_seen: int
    gate_recalled: int


class _BehaviourWeights(NamedTuple):
    bias: int
    heard: int
    roles: int  # a matrix for each object of a configuration
    gate: int
    voice: int


class Layout:
    """Where each weight is, and how widely it is drawn at first. Saved policies depend on this order."""

    def __init__(self, body: Body, types: Sequence[ConfigurationType]) -> None:
        check_types(body, types)
        self._vector_spreads: list[float] = []
        self._matrix_spreads: list[float] = []
        names = sorted({name for each in types for name in each})
        self.memories = {name: self._memory(body.percepts[name], body.actions) for name in names}
        self.behaviours = [self._behaviour(len(each)) for each in types]
        self.bias = self._vectors(1, spread=0)
        self.outputs = self._vectors(body.actions + 1, spread=0.01)

    def _memory(self, percepts: int, actions: int) -> _MemoryWeights:
        return _MemoryWeights(
            seen=self._vectors((percepts + 1) * actions, spread=0.5),
            moved=self._matrices(actions, spread=0.5),
            gate_seen=self._vectors((percepts + 1) * actions, spread=0.5),
            gate_recalled=self._matrices(1, spread=0.5),
        )

    def _behaviour(self, roles: int) -> _BehaviourWeights:
        return _BehaviourWeights(
            bias=self._vectors(1, spread=0.05),
            heard=self._matrices(1, spread=0.3),
            roles=self._matrices(roles, spread=1),
            gate=self._vectors(1, spread=0.05),
            voice=self._matrices(1, spread=0.5),
        )

    def _vectors(self, count: int, spread: float) -> int:
        self._vector_spreads += [spread] * count
        return len(self._vector_spreads) - count

    def _matrices(self, count: int, spread: float) -> int:
        self._matrix_spreads += [spread / math.sqrt(WIDTH)] * count
        return len(self._matrix_spreads) - count

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        return [(len(self._vector_spreads), WIDTH), (len(self._matrix_spreads), WIDTH, WIDTH)]

    def draw(self, random: np.random.Generator) -> Weights:
        vectors, matrices = (random.normal(size=shape) for shape in self.shapes)
        vectors *= np.reshape(self._vector_spreads, (-1, 1))
        matrices *= np.reshape(self._matrix_spreads, (-1, 1, 1))
        return Weights(copied(vectors), copied(matrices))


class RememberingEngine(NamedTuple):
    nodes: Ints
    outputs: Ints  # the node of each action's logit, then that of the value
    weights: Weights
    unseen: Ints  # by object: the percept that stands for none
    inputs: Ints
    values: Vectors  # by node, at the latest decision; the memories are among them

    def decide(self, percepts: Ints, last_action: int, odds: Floats) -> None:
        think(self, percepts, last_action, self.inputs, self.values, self.values, odds)


@kernel
def think(
    engine: RememberingEngine,
    percepts: Ints,
    last_action: int,
    inputs: Ints,
    before: Vectors,
    values: Vectors,
    odds: Floats,
) -> float:
    """Fill in the inputs, the nodes' values and each action's probability, and return the critic's value."""
    actions = len(odds)
    inputs[_ACTION] = last_action
    for thing in range(len(percepts)):
        percept = percepts[thing] if percepts[thing] >= 0 else engine.unseen[thing]
        inputs[_FIRST_OBJECT + thing] = percept * actions + last_action
    forward(engine.nodes, engine.weights, inputs, before, values)
    for action in range(actions):
        odds[action] = values[engine.outputs[action], 0]
    softmax(odds)
    return float(values[engine.outputs[actions], 0])


@dataclass(frozen=True, eq=False)
class Remembering(Policy):
    """A policy for any number of objects. The memories belong to each `Player`, and start blank."""

    body: Body
    additive: Sequence[ConfigurationType]
    """The behaviours whose configurations are all heard."""
    competing: Sequence[ConfigurationType]
    """The behaviours whose configurations share one voice."""
    weights: Weights
    """Those of the memories and of the behaviours."""
    noise: float = 0.0
    findings: Sequence[Finding] = ()
    """What `competing="auto"` found."""

    def __post_init__(self) -> None:
        for array in self.weights:
            require_finite(array, "the weights")
        if [array.shape for array in self.weights] != Layout(self.body, [*self.additive, *self.competing]).shapes:
            raise ValueError("the weights were not made for these configuration types")
        if not 0 <= self.noise <= 1:
            raise ValueError(f"noise is a chance from 0 to 1, not {self.noise}")

    def engine(self, objects: Sequence[str]) -> RememberingEngine:
        unseen = np.array(self.body.sizes(objects), np.int64)
        count_pairs([*self.additive, *self.competing], objects)
        circuit = Circuit()
        outputs = self._wire(circuit, objects)
        nodes = circuit.nodes()
        return RememberingEngine(
            nodes=nodes,
            outputs=np.array(outputs, np.int64),
            weights=Weights(*map(copied, self.weights)),
            unseen=unseen,
            inputs=np.zeros(_FIRST_OBJECT + len(objects), np.int64),
            values=zeros(len(nodes)),
        )

    def _wire(self, circuit: Circuit, objects: Sequence[str]) -> list[Node]:
        types = [*self.additive, *self.competing]
        layout = Layout(self.body, types)
        memories = {
            thing: _remember(circuit, layout.memories[name], _FIRST_OBJECT + thing)
            for thing, name in enumerate(objects)
            if name in layout.memories
        }
        heard = ZERO
        for index, weights in enumerate(layout.behaviours):
            found = list(configurations(types[index], objects))
            if not found:
                continue
            bias = circuit.lookup(weights.bias)
            if index < len(self.additive):
                voice = reduce(circuit.maximum, _features(circuit, weights, found, memories, bias))
            else:
                context = circuit.linear(heard, weights.heard, plus=bias)
                voice = _compete(circuit, weights, _features(circuit, weights, found, memories, context))
            heard = circuit.linear(voice, weights.voice, plus=heard)
        situation = circuit.rectify(heard, plus=circuit.lookup(layout.bias))
        return [circuit.dot(situation, layout.outputs + output) for output in range(self.body.actions + 1)]


def _remember(circuit: Circuit, weights: _MemoryWeights, seen: int) -> Node:
    before = circuit.recall()
    news = circuit.linear(before, weights.moved, by=_ACTION, plus=circuit.lookup(weights.seen, by=seen))
    gate = circuit.linear(before, weights.gate_recalled, plus=circuit.lookup(weights.gate_seen, by=seen))
    memory = circuit.mix(before, circuit.squash(news), circuit.squash(gate))
    circuit.keep(before, memory)
    return memory


def _features(
    circuit: Circuit,
    weights: _BehaviourWeights,
    found: Sequence[tuple[int, ...]],
    memories: dict[int, Node],
    context: Node,
) -> Iterator[Node]:
    """Of each configuration. The matrices are applied once for each object, so a configuration costs only sums."""
    parts = sorted({part for configuration in found for part in enumerate(configuration)})
    terms = {(role, thing): circuit.linear(memories[thing], weights.roles + role) for role, thing in parts}
    for configuration in found:
        together = reduce(circuit.add, [terms[part] for part in enumerate(configuration)], ZERO)
        yield circuit.rectify(together, plus=context)


def _compete(circuit: Circuit, weights: _BehaviourWeights, rivals: Iterator[Node]) -> Node:
    weighted = pulls = ZERO
    for features in rivals:
        pull = circuit.exp(circuit.dot(features, weights.gate))
        weighted = circuit.multiply(pull, features, plus=weighted)
        pulls = circuit.add(pulls, pull)
    return circuit.divide(weighted, pulls)
