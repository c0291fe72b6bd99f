"""Makes `heapq` use the methods of a variable's list.

Its functions are written in C, and unlike `bisect` or `random.shuffle` they write straight into any subclass of list.
A shadow would show that late in a large variable, and the whole list would be saved. So each is replaced by a function
that calls it for an ordinary list, and makes the same moves as edits on a variable's.
"""

import gc
import heapq
from collections.abc import Callable
from functools import partial, wraps
from types import BuiltinFunctionType, CellType, FunctionType
from typing import Any

from .sequences import TrackedList


def _push(heap: TrackedList, item: Any) -> None:
    heap.append(item)
    _rise(heap, len(heap) - 1)


def _pop(heap: TrackedList) -> Any:
    if len(heap) < 2:
        return heap.pop()
    heap._swap(0, len(heap) - 1)
    least = heap.pop()
    _sink(heap)
    return least


def _replace(heap: TrackedList, item: Any) -> Any:
    least = heap[0]
    heap[0] = item
    _sink(heap)
    return least


def _push_then_pop(heap: TrackedList, item: Any) -> Any:
    return _replace(heap, item) if heap and heap[0] < item else item


def _rise(heap: TrackedList, at: int) -> None:
    while at and heap[at] < heap[parent := (at - 1) // 2]:
        heap._swap(at, parent)
        at = parent


def _sink(heap: TrackedList) -> None:
    """The first item goes all the way down, and then up to its place."""
    at = 0
    while (child := 2 * at + 1) < len(heap):
        if child + 1 < len(heap) and not heap[child] < heap[child + 1]:
            child += 1
        heap._swap(at, child)
        at = child
    _rise(heap, at)


def _on_a_copy(function: Callable[..., Any], heap: TrackedList, *items: Any) -> Any:
    places = heap._begin()
    contents = list(heap)
    result = function(contents, *[heap._admitted(places, item) for item in items])
    heap._refill(contents)
    return result


_AS_EDITS: dict[str, Callable[..., Any]] = {
    "heappush": _push,
    "heappop": _pop,
    "heapreplace": _replace,
    "heappushpop": _push_then_pop,
}


class _Unbound(staticmethod):  # type: ignore[type-arg]
    """Like a function written in C, it does not become a method in a class, and is pickled by its name."""

    def __reduce__(self) -> str:
        return self.__name__


def _replacement(function: Callable[..., Any]) -> Callable[..., Any]:
    as_edits = _AS_EDITS.get(function.__name__) or partial(_on_a_copy, function)

    def with_an_item(heap: Any, item: Any, /) -> Any:
        return as_edits(heap, item) if type(heap) is TrackedList else function(heap, item)

    def alone(heap: Any, /) -> Any:
        return as_edits(heap) if type(heap) is TrackedList else function(heap)

    takes_an_item = "push" in function.__name__ or "replace" in function.__name__
    return _Unbound(wraps(function)(with_an_item if takes_an_item else alone))


def watch_heapq() -> None:
    """Replace its functions, also where they have been imported by name or made a default already."""
    originals = [it for it in vars(heapq).values() if isinstance(it, BuiltinFunctionType)]
    holders = gc.get_referrers(*originals)
    if tuples := [holder for holder in holders if type(holder) is tuple]:
        holders += gc.get_referrers(*tuples)
    new = {id(function): _replacement(function) for function in originals}
    for holder in holders:
        if type(holder) is dict:
            holder.update({key: new[id(it)] for key, it in holder.items() if id(it) in new})
        elif type(holder) is CellType and id(holder.cell_contents) in new:
            holder.cell_contents = new[id(holder.cell_contents)]
        elif type(holder) is FunctionType and holder.__defaults__:
            holder.__defaults__ = tuple(new.get(id(it), it) for it in holder.__defaults__)
