"""An agent's variables: noticing their changes, saving them and restoring them.

A variable is saved under "v:NAME". Changes to a few keys or items of a large one are appended under
"v:NAME:1", "v:NAME:2" and so on, until they outweigh it: a small change to a large variable costs little.
"a:NAME" is the shape of the annotation that it was saved under.
"""

import json
from collections.abc import Callable, Mapping
from inspect import iscoroutine
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError
from pydantic_core import to_json

from parlons.errors import ScenarioError, explain_invalid
from parlons_protocols.encoding import forgotten_await

from .packing import Unpacker, pack
from .records import classes_in, shape
from .tracking import EDIT, SCALARS, WHOLE, TrackedList, track

if TYPE_CHECKING:
    from .blueprint import Blueprint, Field

Changes = dict[str, bytes | int | None]
"""What a commit saves. None deletes the key."""

_SMALL = 2048


class _Assigned:
    """Validates and reports assignments. With no `__get__`, reading is as fast as any attribute's."""

    def __init__(self, field: "Field") -> None:
        self.field, self.name = field, field.name

    def __set__(self, agent: Any, value: Any) -> None:
        old = agent.__dict__[self.name]
        if value is old:
            return
        try:
            validated = self.field.adapter.validator.validate_python(value)
        except ValidationError as error:
            cause = forgotten_await(value) if iscoroutine(value) else explain_invalid(error)
            raise TypeError(f"wrong value for the variable {self.name}: {cause}") from None
        variables = agent._variables
        if type(validated) is type(old) and validated == old:
            return
        if type(validated) not in SCALARS or self.name in variables.cells:
            variables.assign(self.name, validated, value)
        else:
            variables.touch(self.name)
            variables.values[self.name] = validated


class _Read(_Assigned):
    def __get__(self, agent: Any, owner: type) -> Any:
        if agent is None:
            return self
        agent._variables.read(self.name)
        return agent.__dict__[self.name]


def variable_descriptor(field: "Field") -> _Assigned:
    return _Assigned(field) if field.default is not None and type(field.default) in SCALARS else _Read(field)


class _Cell:
    """Watches one variable that holds containers."""

    __slots__ = ("appended", "edits", "entries", "name", "parts", "seen", "size", "variables")

    def __init__(self, variables: "Variables", name: str) -> None:
        self.variables, self.name = variables, name
        self.parts: dict[Any, bool] = {WHOLE: True}
        self.size = self.appended = self.entries = 0
        self.edits: list[list[Any]] = []
        self.seen: object = None

    def touch(self, part: Any) -> None:
        self.variables.touch(self.name)
        self.seen, value = None, self.variables.values[self.name]
        if self.size <= _SMALL or not isinstance(value, list if part is EDIT else dict | set):
            self.parts[WHOLE] = True
        elif WHOLE not in self.parts:
            if isinstance(value, dict) and part not in value:
                # A key that is added goes to the end, also one that was there earlier in this turn.
                self.parts.pop(part, None)
                self.parts[part] = True
            else:
                self.parts.setdefault(part, False)

    def edited(self, items: TrackedList, method: str, operands: tuple[Any, ...]) -> None:
        if WHOLE not in self.parts and items is self.variables.values[self.name]:
            self.edits.append([method, *map(pack, operands)])

    def holds(self, part: Any) -> bool:
        value = self.variables.values[self.name]
        return part is WHOLE or (isinstance(value, dict) and part in value)

    def lent(self, items: TrackedList) -> None:
        if self.size > _SMALL and self.variables.on_read():
            self.variables.lent.setdefault(id(items), (items, _outline(items)))

    def copied(self, original: Any) -> None:
        if type(original) in (dict, list, set):
            self.variables.originals[id(original)] = (self.name, original, len(original), _dump(original))


class Variables:
    __slots__ = ("blueprint", "cells", "lent", "on_change", "on_read", "originals", "unsaved", "values", "were_read")

    def __init__(self, blueprint: "Blueprint", values: dict[str, Any]) -> None:
        self.blueprint, self.values = blueprint, values
        self.cells: dict[str, _Cell] = {}
        self.originals: dict[int, tuple[str, Any, int, bytes]] = {}
        self.unsaved: dict[str, None] = {}
        self.were_read: dict[str, None] = {}
        self.on_change: Callable[[str], None] = _ignore
        self.lent: dict[int, tuple[TrackedList, object]] = {}
        self.on_read: Callable[[], bool] = bool
        """Says whether `look_for_hidden_changes` will follow."""
        for name in blueprint.variables:
            values[name] = self._tracked(name, values[name])

    def _tracked(self, name: str, value: Any, original: Any = None) -> Any:
        if type(value) in SCALARS and name not in self.cells:
            return value
        cell = self.cells.get(name) or self.cells.setdefault(name, _Cell(self, name))
        try:
            tracked = track(value, cell, original)
        except TypeError as error:
            raise TypeError(f"wrong value for the variable {name}: {error}") from None
        cell.parts[WHOLE], cell.seen = True, None
        return tracked

    def assign(self, name: str, value: Any, original: Any) -> None:
        value = self._tracked(name, value, original)
        self.touch(name)
        self.values[name] = value
        if name in self.cells:
            self.cells[name].copied(original)

    def touch(self, name: str) -> None:
        self.on_change(name)
        self.unsaved[name] = None

    def read(self, name: str) -> None:
        if name not in self.were_read and (cell := self.cells.get(name)) and self.on_read():
            if cell.seen is None:
                cell.seen = self._fingerprint(cell)
            self.were_read[name] = None

    def _fingerprint(self, cell: _Cell) -> object:
        value = self.values[cell.name]
        if cell.size <= _SMALL and (not hasattr(value, "__len__") or len(value) < _SMALL):
            data = _dump(value)
            cell.size = max(cell.size, len(data))
            if cell.size <= _SMALL:
                return data
        return _outline(value) if isinstance(value, list) else ()

    def look_for_hidden_changes(self) -> None:
        """Notice what `heapq` did to a list, which it changes without calling its methods, and refuse a lost change."""
        if self.were_read:
            read, self.were_read = self.were_read, {}
            for name in read:
                cell = self.cells[name]
                if cell.seen is not None and self._fingerprint(cell) != cell.seen:
                    cell.touch(WHOLE)
        if self.lent:
            lent, self.lent = self.lent, {}
            for items, outline in lent.values():
                if _outline(items) != outline:
                    items._touch()
        if self.originals:
            originals, self.originals = self.originals, {}
            for name, original, length, data in originals.values():
                if len(original) != length or _dump(original) != data:
                    raise TypeError(
                        f"a {type(original).__name__} was changed after the variable {name} took a copy of it. "
                        f"Change it through self.{name}, or store it when it is complete"
                    )

    def save(self, changes: Changes) -> None:
        for name in self.unsaved:
            cell = self.cells.get(name)
            if name not in self.blueprint.persistent:
                if cell:
                    cell.parts, cell.edits = {}, []
                continue
            try:
                if cell is None:
                    changes["v:" + name] = to_json(self.values[name])
                else:
                    self._save_container(cell, changes)
            except (TypeError, ValueError) as error:
                raise TypeError(f"wrong value for the variable {name}: {error}") from None
        self.unsaved.clear()

    def _save_container(self, cell: _Cell, changes: Changes) -> None:
        value, key = self.values[cell.name], "v:" + cell.name
        parts, edits, cell.parts, cell.edits = cell.parts, cell.edits, {}, []
        if parts and WHOLE not in parts and cell.appended < cell.size:
            if isinstance(value, set):
                edits = [["add" if part in value else "discard", pack(part)] for part in parts]
            elif isinstance(value, dict):
                edits = [["pop", pack(part), None] for part, added in parts.items() if added or part not in value]
                edits += [["__setitem__", pack(part), pack(dict.get(value, part))] for part in parts if part in value]
            cell.entries += 1
            changes[f"{key}:{cell.entries}"] = data = to_json(edits)
            cell.appended += len(data)
        else:
            changes[key] = data = to_json(pack(value))
            changes.update({f"{key}:{entry + 1}": None for entry in range(cell.entries)})
            cell.size, cell.appended, cell.entries, cell.seen = len(data), 0, 0, None

    def restore(self, saved: Mapping[str, Any], agent: str) -> None:
        for name in self.blueprint.persistent:
            if "v:" + name not in saved:
                continue
            field = self.blueprint.variables[name]
            unpacker = Unpacker(set(classes_in(field.adapter.core_schema)))
            try:
                value, entries = _read(field, saved, unpacker)
            except (LookupError, ValueError) as error:
                cause = explain_invalid(error) if isinstance(error, ValidationError) else str(error)
                raise ScenarioError(
                    f"the saved variable {name} of {agent} does not fit the code: {cause}. "
                    "Let the code take it, or rename the variable to start it afresh"
                ) from None
            self.values[name] = self._tracked(name, value)
            if name in self.cells:
                self.cells[name].entries = entries
            if unpacker.converted:  # a new field's default may be random, and must not be drawn again
                self.unsaved[name] = None

    def note_annotations(self, saved: Mapping[str, Any], changes: Changes) -> None:
        """Where the next life may have other code or initial values: save each variable that is new or has changed."""
        for name in self.blueprint.persistent:
            if saved.get("a:" + name) != (now := shape(self.blueprint.variables[name].kind)):
                changes["a:" + name], self.unsaved[name] = now, None


def _read(field: "Field", saved: Mapping[str, Any], unpacker: Unpacker) -> tuple[Any, int]:
    """The value, and how many entries were appended to it. It is validated only if its annotation has changed."""
    key = "v:" + field.name
    # pydantic's parser would refuse nesting as deep as its writer allows.
    value, entries = unpacker.value(json.loads(saved[key])), 0
    while (entry := f"{key}:{entries + 1}") in saved:
        entries += 1
        for edit, first, *others in json.loads(saved[entry]):
            if edit not in ("append", "extend", "insert", "add", "discard", "pop", "__setitem__"):
                raise ValueError("it is damaged")
            read_first = unpacker.value if isinstance(value, list) else unpacker.key
            getattr(value, edit)(read_first(first), *unpacker.value(others))
    if saved.get("a:" + field.name) not in (None, shape(field.kind)):
        value = field.adapter.validate_python(value, by_name=True)
    return value, entries


def _ignore(*_: object) -> None:
    """Stands in for the running agent's listeners."""


def _outline(items: list[Any]) -> object:
    """What any heap operation on a long list changes."""
    return len(items), id(items[0]) if items else 0


def _dump(value: Any) -> bytes:
    return to_json(value, serialize_unknown=True)
