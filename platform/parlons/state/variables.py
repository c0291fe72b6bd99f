"""An agent's variables: validating their changes, keeping or undoing them with each turn, saving and restoring them.

"a:NAME" is the shape of the annotation under which a variable was saved.
"""

from collections.abc import Collection
from contextlib import suppress
from typing import Any

from pydantic import ValidationError

from parlons.declare.blueprint import Blueprint, Field
from parlons.errors import ScenarioError, explain_invalid
from parlons.ports import Saved
from parlons.values.packing import Unpacker
from parlons.values.records import SCALARS, classes_in, shape
from parlons.values.sets import orderly

from . import journal
from .adopting import Adopter
from .cells import Cell, TurnChanges, wrong_value
from .heaps import watch_heapq

watch_heapq()


class Owner:
    """As it stands, that of variables whose agent is not running yet."""

    def begin_changes(self) -> bool:
        """Hear that `keep` or `undo` is due. False if the variables may not change now."""
        return True


_NOT_RUNNING = Owner()


class _Assigned:
    """Validates and reports assignments. With no `__get__`, reading is as fast as any attribute's."""

    __slots__ = ("_field", "_name", "_plain")

    def __init__(self, field: Field) -> None:
        self._field = field
        self._name = field.name
        self._plain = next((it for it in (int, float, str, bool) if field.annotation in (it, it.__name__)), None)
        """The type whose values need no validation."""

    def __set__(self, agent: Any, value: Any) -> None:
        variables, name = agent._variables, self._name
        old = variables.values[name]
        if value is old:
            return
        valid = value
        if type(value) is not self._plain:
            try:
                valid = self._field.check(value)
            except ValidationError as error:
                raise wrong_value(name, error, value) from None
        if type(valid) not in SCALARS or name in variables.cells:
            variables.assign(name, valid, value)
        # 0.0 equals -0.0, and 1 equals True.
        elif valid != old or type(valid) is not type(old) or (not valid and repr(valid) != repr(old)):
            variables.touch(name)
            variables.values[name] = valid


def variable_descriptor(field: Field) -> _Assigned:
    return _Assigned(field)


class Variables:
    __slots__ = ("_changes", "before", "blueprint", "cells", "owner", "unchecked", "unsaved", "values")

    def __init__(self, blueprint: Blueprint, values: dict[str, Any]) -> None:
        self.blueprint = blueprint
        self.values = values
        self.owner: Owner = _NOT_RUNNING
        self.before: dict[str, Any] = {}
        """The variables that this turn has changed, each with the object that it held."""
        self.unchecked = False
        """Whether `check` has anything to do."""
        self.unsaved: dict[str, Any] = {}
        self.cells: dict[str, Cell] = {}
        self._changes: TurnChanges | None = None
        for name, field in blueprint.fields.items():
            if field.mark and type(values[name]) not in SCALARS:
                self._begin_with(name, values[name])
            else:  # a setting's default has not been through validation
                values[name] = orderly(values[name])

    def _cell(self, name: str) -> Cell:
        if name not in self.cells:
            self._changes = self._changes or TurnChanges(self)
            self.unchecked = True
            self.cells[name] = Cell(self.blueprint.variables[name], self._changes)
        return self.cells[name]

    def _begin_with(self, name: str, value: Any, keeps_twins: bool = False) -> Cell:
        cell = self._cell(name)
        adopter = Adopter(name, cell.changes)
        adopter.twins = {} if keeps_twins else None
        adopted = cell.adopt(adopter, value, None, is_whole=True)
        if self.values[name] is value:  # as it was given, it is not linked to this variable
            self.values[name] = None
        cell.replace(adopted)
        cell.changes.inverses.clear()
        return cell

    def assign(self, name: str, value: Any, original: Any) -> None:
        """`value` is what validation made of `original`. Raises TypeError."""
        cell = self._cell(name)
        adopted = cell.adopt(Adopter(name, cell.changes), value, original, is_whole=True)
        self.touch(name)
        cell.replace(adopted)

    def touch(self, name: str) -> None:
        if not self.owner.begin_changes():
            raise RuntimeError(
                f"the variable {name} was changed outside the agent, such as in offloaded code. "
                "Return the value from there, and assign it after the await"
            )
        if name not in self.before:
            self.before[name] = self.values[name]

    def check(self) -> None:
        """A piece of work is ending. Raises TypeError if what it has changed may not stay."""
        if changes := self._changes:
            changes.catch_up(self.cells)
            if changes.to_check:
                changes.check_wholes()
            changes.copies.end_work()

    def check_await(self) -> None:
        """Likewise at an await, after which the work goes on."""
        if changes := self._changes:
            changes.catch_up(self.cells)
            self.check_turn()
            changes.copies.check_earlier()

    def check_turn(self) -> None:
        """Likewise for just the edits of this turn, before anyone hears of them."""
        if changes := self._changes:
            if changes.to_check:
                changes.check_wholes()
            changes.copies.end_turn()

    def catch_up(self) -> None:
        """Before an undo, which must also take back what was done round the containers' methods."""
        if changes := self._changes:
            with suppress(TypeError):
                changes.catch_up(self.cells)

    def check_all_next(self) -> None:
        """However large the variables are."""
        if changes := self._changes:
            changes.shadows.turns_to_wait = 0

    def keep(self) -> Collection[str]:
        """End the turn, and return the variables that it changed. Raises TypeError, and has undone it then."""
        if self._changes is not None:
            try:
                self.check_turn()
            except TypeError:
                self.undo()
                raise
            self._changes.inverses.clear()
        changed, self.before = self.before, {}
        self.unsaved.update(changed)
        return changed

    def undo(self) -> None:
        """End the turn as if it had not been."""
        owner, self.owner = self.owner, _NOT_RUNNING
        try:
            if self._changes:
                self._changes.undo()
        finally:
            self.owner = owner
        self.values.update(self.before)
        self.before = {}

    def save(self, changes: dict[str, Any]) -> None:
        for name in self.unsaved:
            if name not in self.blueprint.persistent:
                continue
            if name in self.cells:
                self.cells[name].journal.save("v:" + name, self.values[name], changes)
            else:
                changes["v:" + name] = journal.saved_form(self.values[name])
        self.unsaved.clear()

    def restore(self, saved: Saved, agent: str) -> None:
        """A value is validated only if its annotation has changed. Raises ScenarioError if it no longer fits."""
        for name in sorted(self.blueprint.persistent):
            if "v:" + name not in saved:
                continue
            field = self.blueprint.variables[name]
            unpacker = Unpacker(set(classes_in(field.codec.adapter.core_schema)))
            try:
                value, entries = journal.read("v:" + name, saved, unpacker)
                if saved.get("a:" + name) not in (None, shape(field.kind)):
                    value = field.codec.adapter.validate_python(value, by_name=True)
            except (LookupError, ValueError) as error:
                cause = explain_invalid(error) if isinstance(error, ValidationError) else str(error)
                raise ScenarioError(
                    f"the saved variable {name} of {agent} does not fit the code: {cause}. "
                    "Let the code take it, or rename the variable to start it afresh"
                ) from None
            if type(value) in SCALARS and name not in self.cells:
                self.values[name] = value
            else:
                self._begin_with(name, value, keeps_twins=True).journal.entries = entries
            if unpacker.converted:  # a new field's default may be random, and must not be drawn again
                self.unsaved[name] = None

    def new_annotations(self, saved: Saved) -> dict[str, int]:
        """Where the next life may have other code or initial values: save each variable that is new or has changed."""
        shapes = {name: shape(self.blueprint.variables[name].kind) for name in sorted(self.blueprint.persistent)}
        new = {name: it for name, it in shapes.items() if saved.get("a:" + name) != it}
        self.unsaved.update(new)
        return {"a:" + name: it for name, it in new.items()}
