"""`gated` in a crowd: configurations that look alike read the same row, so only one of them is visited.

A *look* is a percept for each role of a behaviour. Counting how many configurations have each look gives the very
same sum as visiting them all, at a cost that stops growing once the objects outnumber their percepts.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .compiled import kernel
from .decomposition import ConfigurationType, count_pairs, count_rows
from .policy import softmax
from .worlds import Body, Floats, Ints

_BLOCK = 4  # actions whose sums stay in registers together


class _Census(NamedTuple):
    """How many objects of each type show each percept.

    One more kind comes last, whose one object always shows 0. A behaviour that looks at no object looks at that one.
    """

    kinds: Ints  # by object: a number for its type
    counts: Ints  # by kind and percept
    shown: Ints  # by kind: the percepts that some object shows, in no order
    variety: Ints  # by kind: how many those are


class _Behaviours(NamedTuple):
    """Those that have a configuration in the scene."""

    competes: Ints
    first_row: Ints
    roles: Ints  # how many objects it looks at; at least 1
    kinds: Ints  # by behaviour and role
    strides: Ints  # by behaviour and role: what one unit of that percept adds to the row


class _Looks(NamedTuple):
    """The looks of one behaviour, as a tree that grows by one role at each level, up to the last but one."""

    rows: Ints
    ways: Ints  # how many choices of distinct objects look like this
    percepts: Ints  # of the latest role
    parents: Ints


class CrowdEngine(NamedTuple):
    census: _Census
    behaviours: _Behaviours
    looks: _Looks
    pull: Floats  # by last action and row: exp(gate), or 1 where the behaviour adds up
    pulled: Floats  # by last action, block, row and action of the block: the logit times the pull
    logits: Floats  # by block and action of the block

    def decide(self, percepts: Ints, last_action: int, odds: Floats) -> None:
        _decide(self, percepts, last_action, odds)


@kernel
def _count(census: _Census, percepts: Ints) -> None:
    for kind in range(len(census.variety) - 1):
        for index in range(census.variety[kind]):
            census.counts[kind, census.shown[kind, index]] = 0
        census.variety[kind] = 0
    for thing in range(len(percepts)):
        kind, percept = census.kinds[thing], percepts[thing]
        if percept < 0:  # unseen
            continue
        if census.counts[kind, percept] == 0:
            census.shown[kind, census.variety[kind]] = percept
            census.variety[kind] += 1
        census.counts[kind, percept] += 1


@kernel
def _recount(census: _Census, kinds: Ints, looks: _Looks, look: int, roles: int, change: int) -> None:
    """Change the count of each object that fills one of the look's first roles."""
    for role in range(roles - 1, -1, -1):
        census.counts[kinds[role], looks.percepts[look]] += change
        look = looks.parents[look]


@kernel
def _grow(census: _Census, behaviours: _Behaviours, behaviour: int, looks: _Looks) -> tuple[int, int]:
    """Fill in the behaviour's tree, and return where its last level starts and stops."""
    kinds = behaviours.kinds[behaviour]
    looks.rows[0] = behaviours.first_row[behaviour]
    looks.ways[0] = 1
    start, stop = 0, 1
    for role in range(behaviours.roles[behaviour] - 1):
        kind, end = kinds[role], stop
        for parent in range(start, stop):
            _recount(census, kinds, looks, parent, role, -1)  # an object fills only one role
            for index in range(census.variety[kind]):
                percept = census.shown[kind, index]
                if census.counts[kind, percept]:
                    looks.rows[end] = looks.rows[parent] + behaviours.strides[behaviour, role] * percept
                    looks.ways[end] = looks.ways[parent] * census.counts[kind, percept]
                    looks.percepts[end] = percept
                    looks.parents[end] = parent
                    end += 1
            _recount(census, kinds, looks, parent, role, 1)
        start, stop = stop, end
    return start, stop


@kernel
def _add_voice(engine: CrowdEngine, behaviour: int, memory: int, block: int) -> None:
    """Add the behaviour's part to one block of the logits. The last role is the hot loop, and so is not stored."""
    census, looks, kinds = engine.census, engine.looks, engine.behaviours.kinds[behaviour]
    pull, pulled = engine.pull[memory], engine.pulled[memory, block]
    start, stop = _grow(census, engine.behaviours, behaviour, looks)
    last = engine.behaviours.roles[behaviour] - 1
    counts, shown = census.counts[kinds[last]], census.shown[kinds[last]]
    total = first = second = third = fourth = 0.0
    for look in range(start, stop):
        _recount(census, kinds, looks, look, last, -1)
        for index in range(census.variety[kinds[last]]):
            row = np.uint64(looks.rows[look] + shown[index])  # unsigned, so that it is not checked for wrapping round
            ways = looks.ways[look] * counts[np.uint64(shown[index])]
            total += ways * pull[row]
            first += ways * pulled[row, 0]
            second += ways * pulled[row, 1]
            third += ways * pulled[row, 2]
            fourth += ways * pulled[row, 3]
        _recount(census, kinds, looks, look, last, 1)
    scale = 1 / total if engine.behaviours.competes[behaviour] and total > 0 else 1.0
    for action, logit in enumerate((first, second, third, fourth)):
        engine.logits[block, action] += scale * logit


@kernel
def _decide(engine: CrowdEngine, percepts: Ints, last_action: int, odds: Floats) -> None:
    memory = last_action if len(engine.pull) > 1 else 0
    _count(engine.census, percepts)
    for block in range(len(engine.logits)):
        for action in range(_BLOCK):
            engine.logits[block, action] = 0.0
        for behaviour in range(len(engine.behaviours.roles)):
            _add_voice(engine, behaviour, memory, block)
    for action in range(len(odds)):
        odds[action] = engine.logits[action // _BLOCK, action % _BLOCK]
    softmax(odds)


def crowd_engine(
    body: Body,
    additive: Sequence[ConfigurationType],
    competing: Sequence[ConfigurationType],
    pull: Floats,
    logits: Floats,
    objects: Sequence[str],
) -> CrowdEngine:
    """`pull` is exp(gate), by row and last action. `logits` is by row, last action and action."""
    types = [*additive, *competing]
    behaviours = _behaviours(body, types, len(additive), objects)
    # No level of a tree has more looks than the scene has pairs.
    looks = _Looks(*np.zeros((len(_Looks._fields), behaviours.kinds.shape[1] * count_pairs(types, objects)), np.int64))

    pull = pull.copy()
    pull[: sum(count_rows(body, each) for each in additive)] = 1
    blocks = math.ceil(body.actions / _BLOCK)
    pulled = np.zeros((*pull.shape, blocks * _BLOCK))
    pulled[..., : body.actions] = pull[..., np.newaxis] * logits
    pulled = pulled.reshape(*pull.shape, blocks, _BLOCK).transpose(1, 2, 0, 3)
    return CrowdEngine(
        _census(body, objects), behaviours, looks, pull.T.copy(), pulled.copy(), np.zeros((blocks, _BLOCK))
    )


def _census(body: Body, objects: Sequence[str]) -> _Census:
    names = list(body.percepts)
    by_percept = (len(names) + 1, max(body.percepts.values()))
    census = _Census(
        kinds=np.array([names.index(name) for name in objects], np.int64),
        counts=np.zeros(by_percept, np.int64),
        shown=np.zeros(by_percept, np.int64),
        variety=np.zeros(len(names) + 1, np.int64),
    )
    census.counts[-1, 0] = 1
    census.variety[-1] = 1
    return census


def _behaviours(body: Body, types: Sequence[ConfigurationType], additive: int, objects: Sequence[str]) -> _Behaviours:
    names = list(body.percepts)
    first_rows = np.cumsum([0] + [count_rows(body, each) for each in types], dtype=np.int64)
    present = [index for index, each in enumerate(types) if count_pairs([each], objects)]
    by_role = (len(present), max(1, *map(len, types)))
    behaviours = _Behaviours(
        competes=np.array([index >= additive for index in present], np.int64),
        first_row=first_rows[present],
        roles=np.array([max(len(types[index]), 1) for index in present], np.int64),
        kinds=np.full(by_role, len(names), np.int64),
        strides=np.zeros(by_role, np.int64),
    )
    for behaviour, index in enumerate(present):
        sizes = body.sizes(types[index])
        for role, name in enumerate(types[index]):
            behaviours.kinds[behaviour, role] = names.index(name)
            behaviours.strides[behaviour, role] = math.prod(sizes[role + 1 :])
    return behaviours
