"""What the library asks of a world: typed objects, one percept for each, and numbered actions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias, cast

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.int64]

# So far below zero that any table row computed from it is negative.
UNSEEN = -(2**32)


class World(Protocol):
    """A world that goes on for ever. Any class with these three members will do.

    To have it compiled into the learning loops, make it a NamedTuple of arrays and numbers, in one module, whose `step`
    numba can compile without allocating, and which keeps its field `percepts` (an int64 array) up to date. Those are
    then checked only at the start. Compiled code is cached beside the package, in the user's cache folder or in
    NUMBA_CACHE_DIR.

    A scene may have 100,000 configurations, a batch of training 30 million, and a table 5 million rows.
    """

    @property
    def objects(self) -> Sequence[str]:
        """The type of each object. The list never changes."""

    def observe(self) -> Sequence[int | None]:
        """One percept per object, or None for an object that is out of sight or gone."""

    def step(self, action: int) -> float:
        """Act, and return the reward."""


class Driven(Protocol):
    """A world as the loops see it."""

    @property
    def percepts(self) -> Ints: ...

    def step(self, action: int) -> float: ...


@dataclass(frozen=True)
class Body:
    """How many percepts the agent tells apart for each type of object, and how many actions it has."""

    percepts: Mapping[str, int]
    """For each type of object, how many percepts there are. They are numbered from 0."""
    actions: int
    """How many actions there are. They are numbered from 0."""

    def __post_init__(self) -> None:
        if self.actions < 1 or any(count < 1 for count in self.percepts.values()):
            raise ValueError(f"a body needs at least one action, and one percept per type of object: {self}")

    def sizes(self, types: Sequence[str]) -> list[int]:
        """The number of percepts of each of these types."""
        for name in types:
            if name not in self.percepts:
                raise ValueError(f"{name!r} is not a type of object: the body perceives {list(self.percepts)}")
        return [self.percepts[name] for name in types]

    def encode(self, objects: Sequence[str], percepts: Sequence[int | None]) -> Ints:
        """Check an observation, since compiled code does not check its indices."""
        if len(percepts) != len(objects):
            raise ValueError(f"the world has {len(objects)} objects but gave {len(percepts)} percepts")
        for name, size, percept in zip(objects, self.sizes(objects), percepts, strict=True):
            if percept is not None and not (0 <= percept < size and percept == int(percept)):
                raise ValueError(f"the percept of a {name} is a whole number from 0 to {size - 1}, not {percept!r}")
        return np.array([UNSEEN if percept is None else percept for percept in percepts], np.int64)

    def drive(self, world: World) -> Driven:
        """The world as the loops see it. Raises ValueError for a wrong percept."""
        plain = _PlainWorld(self, world)
        return cast(Driven, world) if isinstance(world, tuple) and hasattr(world, "percepts") else plain


class _PlainWorld:
    def __init__(self, body: Body, world: World) -> None:
        self._body, self._world, self._objects = body, world, tuple(world.objects)
        self.percepts = body.encode(self._objects, world.observe())

    def step(self, action: int) -> float:
        reward = float(self._world.step(action))
        self.percepts = self._body.encode(self._objects, self._world.observe())
        return reward


class Diverged(ValueError):
    """Weights or rewards are no longer finite numbers."""


def require_finite(values: Any, what: str) -> None:
    if not np.isfinite(values).all():
        raise Diverged(f"{what} turned NaN or infinite: check the world's rewards, or learn with a smaller step")
