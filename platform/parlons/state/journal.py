"""How one variable is saved: whole under "v:NAME", and then as its edits under "v:NAME:1", "v:NAME:2" and so on.

Once the edits outweigh it, it is saved whole again. An edit names its container by a number: containers are numbered
in the order in which they are written, and so also in that in which they are read.
"""

import json
from collections import deque
from typing import Any

from pydantic_core import PydanticSerializationError, to_json, to_jsonable_python

from parlons.ports import Saved
from parlons.values.packing import Unpacker, pack

_SMALL_BYTES = 2048
"""Up to this size, a variable is always saved whole."""
_EDIT_BYTES = 16
"""The least that an edit takes."""


class Journal:
    __slots__ = ("_appended", "_count", "_edits", "_first_new", "_numbers", "_root", "_size", "entries")

    def __init__(self, root: object) -> None:
        self._root = root
        self._edits: list[list[Any]] | None = None
        """None when the next save is of the whole."""
        self._numbers: dict[int, int] = {}
        """By the container's id. One that has left the variable gets a new number if it returns."""
        self._count = self._first_new = self._size = self._appended = self.entries = 0

    def add(self, container: Any, edit: tuple[Any, ...]) -> None:
        """Call this before the edit is made."""
        if self._edits is None or self._appended + len(self._edits) * _EDIT_BYTES > self._size:
            self.start_over()
            return
        name, *operands = edit
        self._first_new = self._count
        keys = operands[:1] if name in _WITH_A_KEY else []
        values = [pack(it, self._number) for it in operands[len(keys) :]]
        self._edits.append([self._numbers[id(container)], name, *map(pack, keys), *values])

    def start_over(self) -> None:
        self._edits = None

    def _number(self, container: Any) -> int | None:
        """The number under which it has been written before. Otherwise it takes the next."""
        if hasattr(container, "_links"):
            number = self._numbers.get(id(container))
            if number is not None and (number >= self._first_new or container._is_in(self._root)):
                return number
            self._numbers[id(container)] = self._count
        self._count += 1
        return None

    def save(self, key: str, value: Any, changes: dict[str, Any]) -> None:
        if self._edits == []:
            return
        if self._edits is not None:
            data = saved_form(self._edits)
            self._appended += len(data)
            if self._appended <= self._size:
                self.entries += 1
                changes[f"{key}:{self.entries}"] = data
                self._edits = []
                return
        self._numbers = {}
        self._count = self._first_new = 0
        changes[key] = data = saved_form(pack(value, self._number))
        changes.update({f"{key}:{entry + 1}": None for entry in range(self.entries)})
        self._size = len(data)
        self._appended = self.entries = 0
        self._edits = [] if self._size > _SMALL_BYTES else None


def read(key: str, saved: Saved, unpacker: Unpacker) -> tuple[Any, int]:
    """The value, and how many entries followed it. Raises LookupError or ValueError."""
    # pydantic's parser would refuse nesting as deep as its writer allows.
    value, entries = unpacker.draft(json.loads(saved[key])), 0
    while (entry := f"{key}:{entries + 1}") in saved:
        entries += 1
        for edit in json.loads(saved[entry]):
            # Parlons 0.1.0 edited only the variable's own container, with its methods.
            numbered: list[Any] = edit if type(edit[0]) is int else [0, *edit]
            number, name, *operands = numbered
            container = unpacker.containers[number]
            has_key = name in _WITH_A_KEY or (name in _RELEASED and not isinstance(container, list))
            first = unpacker.key(operands[0]) if has_key else unpacker.draft(operands[0])
            others = [unpacker.draft(it) for it in operands[1:]]
            if name in _RELEASED:
                getattr(container, name)(first, *others)
            else:
                EDITS[name](container, first, *others)
    return unpacker.finished(value), entries


def saved_form(packed: Any) -> bytes:
    """One commit holds all of a host's agents, so what a variable has taken must not fail here."""
    try:
        return to_json(packed)
    except PydanticSerializationError:  # half of a surrogate pair, as in some file names
        return json.dumps(packed, default=to_jsonable_python).encode()


def splice(sequence: Any, start: int, stop: int, items: list[Any]) -> None:
    """Like `swap`, it goes unseen."""
    if isinstance(sequence, list):
        list.__setitem__(sequence, slice(start, stop), items)
    elif stop - start == len(items) == 1:  # this alone is allowed while a loop goes through the deque
        deque.__setitem__(sequence, start, items[0])
    else:
        for _ in range(start, stop):
            deque.__delitem__(sequence, start)
        for at, item in enumerate(items, start):
            deque.insert(sequence, at, item)


def swap(items: list[Any], one: int, other: int) -> None:
    first = items[one]
    list.__setitem__(items, one, items[other])
    list.__setitem__(items, other, first)


def _refill(container: Any, contents: Any) -> None:
    container.clear()
    if isinstance(container, dict):
        for key, value in contents.items():
            container[key] = value
    else:
        (container.update if isinstance(container, set) else container.extend)(contents)


EDITS: dict[str, Any] = {
    "splice": splice,
    "swap": swap,
    "rotate": deque.rotate,
    "refill": _refill,
    "put": lambda container, key, value: container.__setitem__(key, value),
    "remove": lambda container, key: container.pop(key),
    "add": set.add,
    "discard": set.discard,
}
_WITH_A_KEY = ("put", "remove", "add", "discard")
"""The edits whose first operand is a key or a member, which holds no container."""
_RELEASED = ("append", "extend", "insert", "pop", "__setitem__")
