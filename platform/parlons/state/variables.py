"""An agent's variables: noticing their changes, keeping or undoing them with each turn, saving and restoring them.

A variable is saved under "v:NAME". Changes to a few keys or items of a large one are appended under
"v:NAME:1", "v:NAME:2" and so on, until they outweigh it: a small change to a large variable costs little.
"a:NAME" is the shape of the annotation that it was saved under.
"""

import json
from collections.abc import Collection, Iterable
from inspect import iscoroutine
from typing import Any

from pydantic import ValidationError
from pydantic_core import PydanticSerializationError, to_json, to_jsonable_python

from parlons.declare.blueprint import Blueprint, Field
from parlons.errors import ScenarioError, explain_invalid
from parlons.ports import Saved
from parlons.values.packing import Unpacker, pack
from parlons.values.records import SCALARS, classes_in, shape
from parlons_protocols.encoding import forgotten_await

from .tracking import EDIT, WHOLE, Tracked, TrackedList, parts_of, put_back, track

_SMALL_BYTES = 2048
_SMALL_ITEMS = 1000


class Owner:
    """As it stands, that of variables whose agent is not running yet."""

    def begin_changes(self) -> bool:
        """Hear that `keep` or `undo` is due. False if the variables may not change now."""
        return True


_NOT_RUNNING = Owner()


class _Assigned:
    """Validates and reports assignments. With no `__get__`, reading is as fast as any attribute's."""

    def __init__(self, field: Field) -> None:
        self.field = field
        self.name = field.name

    def __set__(self, agent: Any, value: Any) -> None:
        variables, name = agent._variables, self.name
        old = variables.values[name]
        if value is old:
            return
        try:
            validated = self.field.check(value)
        except ValidationError as error:
            cause = forgotten_await(value) if iscoroutine(value) else explain_invalid(error)
            raise TypeError(f"wrong value for the variable {name}: {cause}") from None
        if type(validated) not in SCALARS or name in variables.cells:
            variables.assign(name, validated, value)
        elif validated != old or type(validated) is not type(old):
            variables.touch(name)
            variables.values[name] = validated


class _Read(_Assigned):
    def __get__(self, agent: Any, owner: type) -> Any:
        if agent is None:
            return self
        if cell := agent._variables.cells.get(self.name):
            cell.lend_lists()
        return agent.__dict__[self.name]


def variable_descriptor(field: Field) -> _Assigned:
    return _Assigned(field) if field.default is not None and type(field.default) in SCALARS else _Read(field)


class _Cell:
    """Watches one variable that holds containers, and knows which of its parts are not saved."""

    __slots__ = ("appended", "edits", "entries", "is_large", "name", "parts", "size", "variables")

    def __init__(self, variables: "Variables", name: str) -> None:
        self.variables = variables
        self.name = name
        self.parts: dict[Any, bool] = {WHOLE: True}
        self.size = self.appended = self.entries = 0
        self.edits: list[list[Any]] = []
        self.is_large = False

    def touch(self, part: Any) -> None:
        self.variables.touch(self.name)
        value = self.variables.values[self.name]
        if self.size <= _SMALL_BYTES or not isinstance(value, list if part is EDIT else dict | set):
            self.parts[WHOLE] = True
        elif WHOLE not in self.parts:
            if isinstance(value, dict) and part not in value:
                # A key that is added goes to the end, also one that was there earlier in this turn.
                self.parts.pop(part, None)
                self.parts[part] = True
            else:
                self.parts.setdefault(part, False)

    def edited(self, items: Tracked, method: str, operands: tuple[Any, ...]) -> None:
        if WHOLE not in self.parts and items is self.variables.values[self.name]:
            self.edits.append([method, *map(pack, operands)])

    def holds(self, part: Any) -> bool:
        value = self.variables.values[self.name]
        return part is WHOLE or (isinstance(value, dict) and part in value)

    def check_keys(self, keys: Iterable[Any]) -> None:
        try:
            pack(list(keys))
        except TypeError as error:
            raise TypeError(f"wrong value for the variable {self.name}: {error}") from None

    def lend(self, container: Tracked) -> None:
        if self.variables.owner.begin_changes() and id(container) not in self.variables.lent:
            container.begin_turn()
            self.variables.lent[id(container)] = container

    def lend_lists(self) -> None:
        """Its reader may give its lists to `heapq`. In a large variable they are lent as they are reached."""
        reached, items = [self.variables.values[self.name]], 0
        for value in reached:
            if type(value) is TrackedList:
                self.lend(value)
            if self.is_large or type(value) in SCALARS:
                continue
            parts: Any = parts_of(value)
            items += len(parts)
            self.is_large = items > _SMALL_ITEMS
            if self.is_large:
                return
            reached += [part for part in parts if type(part) not in SCALARS]

    def copied(self, original: Any) -> None:
        if type(original) in (dict, list, set):
            self.variables.originals[id(original)] = (self.name, original, _dump(original))


class Variables:
    __slots__ = ("before", "blueprint", "cells", "lent", "originals", "owner", "unsaved", "values")

    def __init__(self, blueprint: Blueprint, values: dict[str, Any]) -> None:
        self.blueprint = blueprint
        self.values = values
        self.owner: Owner = _NOT_RUNNING
        self.before: dict[str, Any] = {}
        """The variables that this turn has changed, each with the object that it held."""
        self.lent: dict[int, Tracked] = {}
        self.originals: dict[int, tuple[str, Any, bytes]] = {}
        self.unsaved: dict[str, Any] = {}
        self.cells: dict[str, _Cell] = {}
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
        cell.parts[WHOLE] = True
        cell.is_large = False
        return tracked

    def assign(self, name: str, value: Any, original: Any) -> None:
        self.touch(name)
        self.values[name] = self._tracked(name, value, original)
        self.cells[name].copied(original)

    def touch(self, name: str) -> None:
        if not self.owner.begin_changes():
            raise RuntimeError(
                f"the variable {name} was changed outside the agent, such as in offloaded code. "
                "Return the value from there, and assign it after the await"
            )
        if name not in self.before:
            self.before[name] = self.values[name]

    @property
    def unchecked(self) -> bool:
        """Whether `check` has anything to do."""
        return bool(self.originals)

    def check(self) -> None:
        self.check_copies()

    def check_copies(self) -> None:
        """Raises TypeError if a change went to a container of which a variable holds only a copy."""
        originals, self.originals = self.originals, {}
        for name, original, data in originals.values():
            if _dump(original) != data:
                raise TypeError(
                    f"a {type(original).__name__} was changed after the variable {name} took a copy of it. "
                    f"Change it through self.{name}, or store it when it is complete"
                )

    def keep(self) -> Collection[str]:
        """End the turn, and return the variables that it changed. Raises TypeError."""
        if self.originals:
            self.check_copies()
        if self.lent:
            for container in list(self.lent.values()):
                container.keep_turn()
            self.lent = {}
            self.originals = {}
        changed, self.before = self.before, {}
        self.unsaved.update(changed)
        return changed

    def undo(self) -> None:
        """End the turn as if it had not been."""
        for container in self.lent.values():
            container.undo_turn()
        self.values.update(self.before)
        for name in self.before.keys() & self.cells.keys():
            put_back(self.values[name], self.cells[name])
            self.cells[name].parts[WHOLE] = True
        self.before, self.lent, self.originals = {}, {}, {}

    def save(self, changes: dict[str, Any]) -> None:
        for name in self.unsaved:
            cell = self.cells.get(name)
            if name not in self.blueprint.persistent:
                if cell:
                    cell.parts, cell.edits = {}, []
                continue
            try:
                if cell is None:
                    changes["v:" + name] = _saved_form(self.values[name])
                else:
                    self._save_container(cell, changes)
            except (TypeError, ValueError) as error:
                raise TypeError(f"wrong value for the variable {name}: {error}") from None
        self.unsaved.clear()

    def _save_container(self, cell: _Cell, changes: dict[str, Any]) -> None:
        value, key = self.values[cell.name], "v:" + cell.name
        parts, edits, cell.parts, cell.edits = cell.parts, cell.edits, {}, []
        if parts and WHOLE not in parts and cell.appended < cell.size:
            if isinstance(value, set):
                edits = [["add" if part in value else "discard", pack(part)] for part in parts]
            elif isinstance(value, dict):
                edits = [["pop", pack(part), None] for part, added in parts.items() if added or part not in value]
                edits += [["__setitem__", pack(part), pack(dict.get(value, part))] for part in parts if part in value]
            cell.entries += 1
            changes[f"{key}:{cell.entries}"] = data = _saved_form(edits)
            cell.appended += len(data)
        else:
            changes[key] = data = _saved_form(pack(value))
            changes.update({f"{key}:{entry + 1}": None for entry in range(cell.entries)})
            cell.size = len(data)
            cell.appended = cell.entries = 0

    def restore(self, saved: Saved, agent: str) -> None:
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

    def new_annotations(self, saved: Saved) -> dict[str, int]:
        """Where the next life may have other code or initial values: save each variable that is new or has changed."""
        shapes = {name: shape(self.blueprint.variables[name].kind) for name in self.blueprint.persistent}
        new = {name: it for name, it in shapes.items() if saved.get("a:" + name) != it}
        self.unsaved.update(new)
        return {"a:" + name: it for name, it in new.items()}


def _read(field: Field, saved: Saved, unpacker: Unpacker) -> tuple[Any, int]:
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


def _saved_form(packed: Any) -> bytes:
    """One commit holds all of a host's agents, so what a variable has taken must not fail here."""
    try:
        return to_json(packed)
    except PydanticSerializationError:  # half of a surrogate pair, as in some file names
        return json.dumps(packed, default=to_jsonable_python).encode()


def _dump(value: Any) -> bytes:
    try:
        return to_json(value, serialize_unknown=True)
    except PydanticSerializationError:
        return ascii(value).encode()
