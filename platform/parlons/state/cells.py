"""Between an agent's variables and their containers: what may go in, and what a turn has to check or undo."""

from collections.abc import Callable, Iterable
from inspect import iscoroutine
from typing import Any, Protocol

from pydantic import ValidationError

from parlons.declare.blueprint import Field
from parlons.errors import explain_invalid
from parlons.values.records import IMMUTABLE
from parlons_protocols.encoding import forgotten_await

from .adopting import Adopter, check_keys
from .copies import Copies
from .journal import Journal
from .rules import Layout, Rule, rule_for
from .shadows import Shadows
from .tracking import Due, Places, Tracked, link, unlink


class Holder(Protocol):
    """An agent's variables."""

    values: dict[str, Any]

    def touch(self, name: str) -> None: ...


def wrong_value(name: str, error: Exception, value: Any = None) -> TypeError:
    if iscoroutine(value):
        cause = forgotten_await(value)
    elif isinstance(error, RecursionError):
        cause = "it contains itself, or is nested far too deep"
    else:
        cause = explain_invalid(error) if isinstance(error, ValidationError) else str(error)
    return TypeError(f"wrong value for the variable {name}: {cause}")


class TurnChanges:
    """What the turn has done to one agent's containers."""

    __slots__ = ("after_undo", "copies", "inverses", "is_undoing", "shadows", "to_check", "variables")

    def __init__(self, variables: Holder) -> None:
        self.variables = variables
        self.inverses: list[tuple[Any, ...]] = []
        self.after_undo: dict[int, Callable[[], None]] = {}
        self.to_check: dict[int, Tracked] = {}
        self.copies = Copies()
        self.shadows = Shadows()
        self.is_undoing = False

    def check_later(self, container: Tracked) -> None:
        self.to_check[id(container)] = container

    def catch_up(self, names: Iterable[str]) -> None:
        """With what was done round the methods of the containers in these variables. Raises TypeError."""
        problems = []
        for container in self.shadows.strays(map(self.variables.values.__getitem__, names)):
            try:
                container._catch_up(self.shadows)
            except TypeError as error:  # the others must not stay behind
                problems.append(error)
        if problems:
            raise problems[0]

    def check_wholes(self) -> None:
        """Raises TypeError."""
        due: Due = []
        for container in self.to_check.values():
            container._places(due)
        # The innermost first, and each once.
        for root, value, layout in reversed({(id(it[1]), it[2]): it for it in due}.values()):
            assert layout.check
            try:
                valid = layout.check(value)
            except ValueError as error:
                raise wrong_value(root.name, error) from None
            if isinstance(value, Tracked) and valid != value:
                value._refill(root.admit(valid, [], value)._copy())
        self.to_check = {}

    def undo(self) -> None:
        inverses, self.inverses = self.inverses, []
        self.is_undoing = True
        for function, *arguments in reversed(inverses):
            function(*arguments)
        while self.after_undo:
            self.after_undo.popitem()[1]()
        self.is_undoing = False
        self.inverses = []
        self.to_check = {}
        self.copies.forget_turn()


class Cell:
    """A variable that has held more than a number or a text. It is the root of its containers."""

    __slots__ = ("_layout", "changes", "journal", "name")

    def __init__(self, field: Field, changes: TurnChanges) -> None:
        self.name = field.name
        self.changes = changes
        self.journal = Journal(self)
        self._layout = Layout(item=rule_for(field))

    def _places(self, due: Due) -> Places:
        return [(self, self._layout)]

    def touch(self) -> None:
        self.changes.variables.touch(self.name)

    def adopt(self, adopter: Adopter, value: Any, original: Any, is_whole: bool) -> Any:
        try:
            adopted = adopter.adopt(value, original, is_whole)
        except (TypeError, ValueError, RecursionError) as error:
            raise wrong_value(self.name, error) from None
        if adopter.originals and original is not None:
            self.changes.copies.add(adopter.originals)
        return adopted

    def admit(self, value: Any, rules: list[Rule], into: Tracked) -> Any:
        valid = self._valid(value, rules)
        if type(valid) in IMMUTABLE:
            return valid
        return self.adopt(Adopter(self.name, self.changes, into), valid, value if rules else None, is_whole=False)

    def admit_key(self, key: Any, rules: list[Rule]) -> Any:
        valid = self._valid(key, rules)
        try:
            check_keys([valid])
            if valid is not key and valid not in {key}:
                raise ValueError(f"{key!r} would become {valid!r}, and then not be found. Give that instead")
        except (TypeError, ValueError) as error:
            raise wrong_value(self.name, error) from None
        return valid

    def _valid(self, value: Any, rules: list[Rule]) -> Any:
        try:
            for rule in rules if len(rules) == 1 else dict.fromkeys(rules):
                value = rule.validate(value)
        except ValidationError as error:
            raise wrong_value(self.name, error, value) from None
        return value

    def replace(self, value: Any) -> None:
        """The edit of the whole variable."""
        values = self.changes.variables.values
        old, values[self.name] = values[self.name], value
        self.changes.inverses.append((self.replace, old))
        self.journal.start_over()
        link(value, self, None, self.changes)
        unlink(old, self, None, self.changes)
