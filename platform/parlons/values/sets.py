"""Sets that iterate in sorted order. Python's own order differs between processes, and one seed must give one run."""

from collections.abc import Callable, Iterator
from typing import Any

from parlons_protocols.encoding import in_order


class OrderlySet(set[Any]):
    """`_order` is the stack from which `pop` takes. It may still have members that have left."""

    _order: Any = None

    def __iter__(self) -> Iterator[Any]:
        return iter(in_order(set.__iter__(self)))

    def __repr__(self) -> str:
        return _in_braces(self) if self else "set()"

    def __reduce__(self) -> Any:
        return OrderlySet, (list(self),)

    def pop(self) -> Any:
        if not self:
            return set.pop(self)
        while not self._order or self._order[-1] not in self:
            if self._order:
                self._order.pop()
            else:
                self._order = list(self)[::-1]
        self.discard(member := self._order[-1])
        return member


class OrderlyFrozenSet(frozenset[Any]):
    __slots__ = ()

    def __iter__(self) -> Iterator[Any]:
        return iter(in_order(frozenset.__iter__(self)))

    def __repr__(self) -> str:
        return f"frozenset({_in_braces(self) if self else ''})"


def orderly(value: Any) -> Any:
    """A set or a frozenset as one of these, and anything else as it is."""
    kind = _ORDERLY.get(type(value))
    return kind(value) if kind else value


def _in_braces(members: Any) -> str:
    return "{" + ", ".join(map(repr, members)) + "}"


def _giving_an_orderly_set(method: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *operands: orderly(method(*operands))


_ORDERLY: dict[type, type] = {set: OrderlySet, frozenset: OrderlyFrozenSet}
_METHODS = ("copy", "union", "intersection", "difference", "symmetric_difference")
_OPERATORS = ("__or__", "__and__", "__sub__", "__xor__", "__ror__", "__rand__", "__rsub__", "__rxor__")
for _plain, _kind in _ORDERLY.items():
    for _name in _METHODS + _OPERATORS:
        setattr(_kind, _name, _giving_an_orderly_set(getattr(_plain, _name)))
