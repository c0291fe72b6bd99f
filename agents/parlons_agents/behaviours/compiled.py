"""How one piece of Python serves both compiled and plain worlds.

A *kernel* is always compiled. A *loop* is written against `act(world, ...)` and `decide(engine, ...)`. It is
compiled, once per class of world and engine, when the world is a NamedTuple; otherwise it runs as it is written,
and calls the kernels.
"""

import hashlib
import inspect
from collections.abc import Callable, Sequence
from functools import cache, partial, wraps
from pathlib import Path
from types import FunctionType
from typing import Any, TypeVar, cast

try:
    from numba import njit
    from numba.extending import overload
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "combining behaviours needs the extra `tiles`: pip install numba gymnasium", name=error.name
    ) from error

F = TypeVar("F", bound=Callable[..., Any])

# Nothing compiled here allocates, so reference counting (_nrt) would only cost time. A call that is not inlined
# copies every field of its NamedTuples, which halves the speed.
_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "forceinline": True}
_LIBRARY = sorted(Path(__file__).parent.glob("*.py"))


@cache
def _source(path: Path) -> bytes:
    return path.read_bytes()


def _compile(function: Callable[..., Any], classes: Sequence[type] = ()) -> Any:
    if any(cls.__module__ == "__main__" for cls in classes):  # the cache would never recognise these classes again
        return njit(nogil=True, **_OPTIONS)(function)
    # numba's cache watches only the function's own file, and would serve old code after a change to one that it
    # calls. It names its files after the function, so the name carries a digest of every source involved.
    try:
        digest = hashlib.sha256(b"".join(map(_source, _LIBRARY)))
        for cls in classes:
            digest.update(cls.__qualname__.encode() + _source(Path(inspect.getfile(cls))))
        renamed = FunctionType(function.__code__, function.__globals__)
        renamed.__qualname__ = f"{function.__name__}_{digest.hexdigest()[:12]}"
        return njit(cache=True, nogil=True, **_OPTIONS)(renamed)
    except (OSError, RuntimeError):  # no source to read, or no folder to write to
        return njit(nogil=True, **_OPTIONS)(function)


def kernel(function: F) -> F:
    """Compile and cache a function that allocates nothing. It releases the GIL."""
    return cast(F, _compile(function))


def loop(function: F) -> F:
    """Compile a function whose first argument is a world, whenever that world can be compiled."""

    @cache
    def specialised(classes: tuple[type, ...]) -> Any:
        return _compile(function, classes)

    @wraps(function)
    def call(world: Any, *args: Any) -> Any:
        if not isinstance(world, tuple):
            return function(world, *args)
        classes: Any = tuple(type(arg) for arg in (world, *args) if hasattr(arg, "_fields"))
        return specialised(classes)(world, *args)

    return cast(F, call)


def act(world: Any, action: int) -> float:
    """`world.step(action)`, in a form that numba can follow."""
    reward: float = world.step(action)
    return reward


def decide(engine: Any, percepts: Any, last_action: int, odds: Any) -> None:
    """`engine.decide(...)`, in a form that numba can follow."""
    engine.decide(percepts, last_action, odds)


_overload = partial(cast(Any, overload), jit_options=_OPTIONS, strict=False)
_overload(act)(lambda self, action: self.instance_class.step)
_overload(decide)(lambda self, percepts, last_action, odds: self.instance_class.decide)
