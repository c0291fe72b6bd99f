"""Algorithm 2 of the paper: from an observation to its (behaviour, configuration) pairs.

The tables of all behaviours are stacked, so a pair comes down to a row. Which objects make up each pair is worked
out once per scene; a step only turns their percepts into rows.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from .compiled import kernel
from .worlds import Body, Ints

ConfigurationType: TypeAlias = tuple[str, ...]
"""The types of the objects that a behaviour looks at, such as `("tile", "hole")`."""

MAX_PAIRS = 100_000
MAX_ROWS = 5_000_000
MAX_BATCH_PAIRS = 30_000_000  # 16 bytes each


def configurations(types: Sequence[str], objects: Sequence[str]) -> Iterator[tuple[int, ...]]:
    """Every ordered choice of distinct objects that have these types, as indices into `objects`."""
    if not types:
        yield ()
        return
    candidates = [index for index, name in enumerate(objects) if name == types[-1]]
    for chosen in configurations(types[:-1], objects):
        yield from ((*chosen, index) for index in candidates if index not in chosen)


def count_pairs(types: Sequence[ConfigurationType], objects: Sequence[str]) -> int:
    """How many pairs the scene has. Raises ValueError past MAX_PAIRS."""
    present = Counter(objects)
    count = sum(math.prod(math.perm(present[name], n) for name, n in Counter(each).items()) for each in types)
    if count > MAX_PAIRS:
        raise ValueError(
            f"{len(objects)} objects make {count:,} configurations at each step; the limit is {MAX_PAIRS:,}"
        )
    return count


def count_rows(body: Body, types: ConfigurationType) -> int:
    """How many different things a configuration of this type can look like."""
    rows = math.prod(body.sizes(types))
    if rows > MAX_ROWS:
        raise ValueError(f"a table over {types} would have {rows:,} rows; the limit is {MAX_ROWS:,}")
    return rows


def check_types(body: Body, types: Sequence[ConfigurationType]) -> None:
    if not types or any(isinstance(each, str) for each in types):
        raise ValueError(
            f'give competing="auto", or at least one configuration type, each a tuple such as ("prey",), '
            f"not {list(types)}"
        )
    for each in types:
        body.sizes(each)


def check_batch(types: Sequence[ConfigurationType], scenes: Sequence[Sequence[str]], batch: int) -> None:
    """Raise ValueError unless a batch can be spread over these lists of objects, within MAX_BATCH_PAIRS."""
    if not scenes or batch < len(scenes):
        raise ValueError("training needs at least one world, and a step for each in a batch")
    pairs = batch // len(scenes) * sum(count_pairs(types, objects) for objects in scenes)
    if pairs > MAX_BATCH_PAIRS:
        raise ValueError(
            f"a batch would hold {pairs:,} configurations; the limit is {MAX_BATCH_PAIRS:,}. Train on smaller scenes: "
            f"the policy plays larger ones too"
        )


class Pairs(NamedTuple):
    bounds: Ints  # the pairs of behaviour b are those from bounds[b] to bounds[b + 1]
    first_row: Ints  # by pair: where its behaviour's table starts
    members: Ints  # by pair and role: the object
    strides: Ints  # by pair and role: what one unit of that object's percept adds to the row; 0 pads


def decompose(body: Body, types: Sequence[ConfigurationType], objects: Sequence[str]) -> Pairs:
    body.sizes(objects)
    count, width = count_pairs(types, objects), max(map(len, types), default=0) if objects else 0
    pairs = Pairs(
        np.zeros(len(types) + 1, np.int64),
        np.zeros(count, np.int64),
        np.zeros((count, width), np.int64),
        np.zeros((count, width), np.int64),
    )
    start = first_row = 0
    for behaviour, each in enumerate(types):
        sizes = body.sizes(each)
        if found := list(configurations(each, objects)):
            span = slice(start, start + len(found))
            pairs.first_row[span] = first_row
            pairs.members[span, : len(each)] = found
            pairs.strides[span, : len(each)] = [math.prod(sizes[role + 1 :]) for role in range(len(each))]
        pairs.bounds[behaviour + 1] = start = start + len(found)
        first_row += count_rows(body, each)
    return pairs


@kernel
def row_of(pairs: Pairs, pair: int, percepts: Ints) -> int:
    """The pair's row in the stacked tables; negative if one of its objects is unseen."""
    row: int = pairs.first_row[pair]
    for role in range(pairs.members.shape[1]):
        row += pairs.strides[pair, role] * percepts[np.uint64(pairs.members[pair, role])]
    return row
