"""A small recurrent network, as a list of nodes that each compute one vector from earlier ones.

A `Circuit` is wired in plain Python, once for each scene. `forward` runs it for one step, and `backward` carries a
gradient back through that step, so whoever wires one never writes a derivative.
"""

import math
from typing import NamedTuple, TypeAlias

import numpy as np

from .compiled import kernel
from .vectors import WIDTH, Vector, Vectors, full, read, root, total, where_positive, write
from .worlds import Ints

Node: TypeAlias = int
ZERO: Node = 0  # the first node of every circuit
FIXED = 0  # the first input of every circuit, which stays 0

_ZERO, _RECALL, _LOOKUP, _LINEAR, _DOT, _ADD, _MAXIMUM, _RECTIFY, _SQUASH, _EXP, _MULTIPLY, _DIVIDE, _MIX = range(13)
_MAX_EXPONENT = 30.0


class Weights(NamedTuple):
    vectors: Vectors  # [index, place]
    matrices: Vectors  # [index, place in, place out]


class Circuit:
    """Each method adds a node. `weight` is an index into the weights, to which the input numbered `by` is added."""

    def __init__(self) -> None:
        self._nodes = [[_ZERO, ZERO, ZERO, ZERO, 0, FIXED]]

    def nodes(self) -> Ints:
        return np.array(self._nodes, np.int64)

    def _add(self, kind: int, a: Node = ZERO, b: Node = ZERO, c: Node = ZERO, weight: int = 0, by: int = FIXED) -> Node:
        self._nodes.append([kind, a, b, c, weight, by])
        return len(self._nodes) - 1

    def recall(self) -> Node:
        """What `keep` kept for it at the step before."""
        return self._add(_RECALL)

    def keep(self, recall: Node, later: Node) -> None:
        self._nodes[recall][1] = later

    def lookup(self, weight: int, by: int = FIXED) -> Node:
        """A vector of the weights."""
        return self._add(_LOOKUP, weight=weight, by=by)

    def linear(self, a: Node, weight: int, plus: Node = ZERO, by: int = FIXED) -> Node:
        """`a` times a matrix of the weights."""
        return self._add(_LINEAR, a, plus, weight=weight, by=by)

    def dot(self, a: Node, weight: int) -> Node:
        """The product of `a` with a vector of the weights: one number, in every place."""
        return self._add(_DOT, a, weight=weight)

    def add(self, a: Node, b: Node) -> Node:
        return b if a == ZERO else self._add(_ADD, a, b)

    def maximum(self, a: Node, b: Node) -> Node:
        return self._add(_MAXIMUM, a, b)

    def rectify(self, a: Node, plus: Node = ZERO) -> Node:
        """The sum where it is positive, and else 0."""
        return self._add(_RECTIFY, a, plus)

    def squash(self, a: Node) -> Node:
        """a / sqrt(1 + a²), which runs from -1 to 1 as tanh does, and costs less."""
        return self._add(_SQUASH, a)

    def exp(self, number: Node) -> Node:
        """The exponential of a `dot`."""
        return self._add(_EXP, number)

    def multiply(self, a: Node, b: Node, plus: Node = ZERO) -> Node:
        return self._add(_MULTIPLY, a, b, plus)

    def divide(self, a: Node, b: Node) -> Node:
        return self._add(_DIVIDE, a, b)

    def mix(self, a: Node, b: Node, gate: Node) -> Node:
        """From `a` where the gate is -1, to `b` where it is 1."""
        return self._add(_MIX, a, b, gate)


@kernel
def _product(values: Vectors, node: Node, matrices: Vectors, matrix: int) -> Vector:
    # Four sums, so that no addition waits for the one before it. Most of the time of training goes here.
    first = second = third = fourth = full(0.0)
    row, top = np.uint64(node), matrix * WIDTH
    for place in range(0, WIDTH, 4):
        first = first + full(values[row, place]) * read(matrices, top + place)
        second = second + full(values[row, place + 1]) * read(matrices, top + place + 1)
        third = third + full(values[row, place + 2]) * read(matrices, top + place + 2)
        fourth = fourth + full(values[row, place + 3]) * read(matrices, top + place + 3)
    return (first + second) + (third + fourth)


@kernel
def _positive(vector: Vector) -> Vector:
    return where_positive(vector, vector)


@kernel
def _increase(array: Vectors, index: int, amount: Vector) -> None:
    write(array, index, read(array, index) + amount)


@kernel
def forward(nodes: Ints, weights: Weights, inputs: Ints, before: Vectors, values: Vectors) -> None:
    """Fill in `values`, by node. `before` holds those of the step before, and may be the same array."""
    one, half = full(1.0), full(0.5)
    for node in range(len(nodes)):
        kind, a, b, c = nodes[node, 0], nodes[node, 1], nodes[node, 2], nodes[node, 3]
        weight = nodes[node, 4] + inputs[nodes[node, 5]]
        if kind == _RECALL:
            value = read(before, a)
        elif kind == _LOOKUP:
            value = read(weights.vectors, weight)
        elif kind == _LINEAR:
            value = _product(values, a, weights.matrices, weight) + read(values, b)
        elif kind == _DOT:
            value = full(total(read(values, a) * read(weights.vectors, weight)))
        elif kind == _ADD:
            value = read(values, a) + read(values, b)
        elif kind == _MAXIMUM:
            value = read(values, a) + _positive(read(values, b) - read(values, a))
        elif kind == _RECTIFY:
            value = _positive(read(values, a) + read(values, b))
        elif kind == _SQUASH:
            value = read(values, a) / root(one + read(values, a) * read(values, a))
        elif kind == _EXP:
            value = full(math.exp(min(max(values[a, 0], -_MAX_EXPONENT), _MAX_EXPONENT)))
        elif kind == _MULTIPLY:
            value = read(values, a) * read(values, b) + read(values, c)
        elif kind == _DIVIDE:
            value = read(values, a) / read(values, b)
        elif kind == _MIX:
            value = read(values, a) + (half + half * read(values, c)) * (read(values, b) - read(values, a))
        else:
            value = full(0.0)
        write(values, node, value)


@kernel
def backward(
    nodes: Ints, transposed: Weights, inputs: Ints, values: Vectors, slopes: Vectors, gradient: Weights
) -> None:
    """Add one step's part to the gradient. `transposed` is the weights, with each matrix transposed.

    `slopes` is the objective's slope at each node. It is used up, and left holding what the step before is owed.
    """
    zero, one, half = full(0.0), full(1.0), full(0.5)
    for node in range(len(nodes) - 1, -1, -1):
        kind, a, b, c = nodes[node, 0], nodes[node, 1], nodes[node, 2], nodes[node, 3]
        weight = nodes[node, 4] + inputs[nodes[node, 5]]
        slope = read(slopes, node)
        if kind == _RECALL:
            _increase(slopes, a, slope)
        elif kind == _LOOKUP:
            _increase(gradient.vectors, weight, slope)
        elif kind == _LINEAR:
            _increase(slopes, a, _product(slopes, node, transposed.matrices, weight))
            _increase(slopes, b, slope)
            for place in range(WIDTH):
                _increase(gradient.matrices, weight * WIDTH + place, full(values[np.uint64(a), place]) * slope)
        elif kind == _DOT:
            slope = full(total(slope))
            _increase(slopes, a, slope * read(transposed.vectors, weight))
            _increase(gradient.vectors, weight, slope * read(values, a))
        elif kind == _ADD:
            _increase(slopes, a, slope)
            _increase(slopes, b, slope)
        elif kind == _MAXIMUM:
            to_b = where_positive(read(values, b) - read(values, a), slope)
            _increase(slopes, a, slope - to_b)
            _increase(slopes, b, to_b)
        elif kind == _RECTIFY:
            slope = where_positive(read(values, node), slope)
            _increase(slopes, a, slope)
            _increase(slopes, b, slope)
        elif kind == _SQUASH:
            room = _positive(one - read(values, node) * read(values, node))
            _increase(slopes, a, slope * room * root(room))
        elif kind == _EXP:
            _increase(slopes, a, slope * read(values, node))
        elif kind == _MULTIPLY:
            _increase(slopes, a, slope * read(values, b))
            _increase(slopes, b, slope * read(values, a))
            _increase(slopes, c, slope)
        elif kind == _DIVIDE:
            slope = slope / read(values, b)
            _increase(slopes, a, slope)
            _increase(slopes, b, zero - slope * read(values, node))
        elif kind == _MIX:
            to_b = slope * (half + half * read(values, c))
            _increase(slopes, a, slope - to_b)
            _increase(slopes, b, to_b)
            _increase(slopes, c, slope * half * (read(values, b) - read(values, a)))
        write(slopes, node, zero)
