"""What a variable's annotation demands of each container inside it, so that a change is validated without the rest."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cache, cached_property
from types import UnionType
from typing import Annotated, Any, ForwardRef, Literal, Union, get_args, get_origin

from annotated_types import BaseMetadata, GroupedMetadata
from pydantic import AfterValidator, BaseModel
from pydantic.fields import FieldInfo
from typing_extensions import get_type_hints, is_typeddict

from parlons.declare.blueprint import Field
from parlons.values.codec import Codec
from parlons.values.records import convert, frozen_fields

_AFTER_THE_ITEMS = (AfterValidator, BaseMetadata, GroupedMetadata, str)
"""The marks in an `Annotated` that leave it to the annotation of the items what an item may be."""


class Rule:
    """One annotation."""

    def __init__(self, kind: Any) -> None:
        self.kind = kind
        self._layouts: dict[type, Layout] = {}

    @cached_property
    def validate(self) -> Callable[[Any], Any]:
        """The valid value. Raises ValidationError."""
        return Codec.or_any(self.kind).adapter.validator.validate_python

    def layout(self, holder: type) -> "Layout":
        """What it says of the inside of a container, a tuple or a record of that class."""
        if holder not in self._layouts:
            self._layouts[holder] = _record_layout(holder) or self._container_layout(holder)
        return self._layouts[holder]

    def _container_layout(self, holder: type) -> "Layout":
        fitting = [(kind, marks) for kind, marks in _alternatives(self.kind, ()) if _may_be(kind, holder)]
        if len(fitting) == 1:
            [(kind, marks)] = fitting
            layout = _layout_of(kind, holder)
            if layout and not marks:
                return layout
            if layout and not layout.check and all(isinstance(mark, _AFTER_THE_ITEMS) for mark in marks):
                layout.check = Rule(Annotated[get_origin(kind) or kind, *marks]).validate
                return layout
        return Layout(check=self.validate)


ANYTHING = Rule(Any)


@cache
def rule_for(field: Field) -> Rule:
    """One for all the agents of a class."""
    return Rule(field.kind)


@dataclasses.dataclass(slots=True, eq=False)
class Layout:
    key: Rule = ANYTHING
    """For a dict's keys."""
    item: Rule = ANYTHING
    fields: Mapping[Any, Rule] = dataclasses.field(default_factory=dict)
    """For the items that have an annotation of their own, by name or by position."""
    check: Callable[[Any], Any] | None = None
    """Validates what only the whole can show. It runs when a turn ends, since a change may take several steps."""

    def rule(self, key: Any) -> Rule:
        return self.fields.get(key, self.item)


def _alternatives(kind: Any, marks: tuple[Any, ...]) -> Iterator[tuple[Any, tuple[Any, ...]]]:
    origin = get_origin(kind)
    if origin is None and hasattr(kind, "__value__"):  # made by a `type` statement
        yield from _alternatives(kind.__value__, marks)
    elif origin is Annotated:
        own = [it for mark in kind.__metadata__ for it in (mark.metadata if isinstance(mark, FieldInfo) else [mark])]
        yield from _alternatives(kind.__origin__, (*own, *marks))
    elif origin in (Union, UnionType):
        for part in get_args(kind):
            yield from _alternatives(part, marks)
    elif origin is not Literal:
        yield kind, marks


def _may_be(kind: Any, holder: type) -> bool:
    origin = get_origin(kind) or kind
    try:
        return kind is Any or issubclass(holder, dict if is_typeddict(origin) else origin)
    except TypeError:  # it is no class
        return True


def _layout_of(kind: Any, holder: type) -> Layout | None:
    """None if only validating the whole can tell."""
    origin = get_origin(kind) or kind
    if kind in (Any, object):
        return Layout()
    if is_typeddict(kind):
        return _typed_dict_layout(kind)
    if getattr(origin, "__module__", "") not in ("builtins", "collections", "collections.abc") or _is_open(kind):
        return None
    parts = [Rule(part) for part in get_args(kind) if part is not ...]
    if origin is Counter:
        return Layout(key=parts[0] if parts else ANYTHING, item=Rule(int))
    if not parts:
        return Layout()
    if issubclass(holder, dict):
        return Layout(key=parts[0], item=parts[-1]) if len(parts) == 2 else None
    return Layout(item=parts[0], fields=dict(enumerate(parts)) if origin is tuple else {})


def _is_open(kind: Any) -> bool:
    """Whether it has a name in quotes, which means nothing away from the whole annotation."""
    if get_origin(kind) is Annotated:
        return _is_open(kind.__origin__)
    return isinstance(kind, str | ForwardRef) or (
        get_origin(kind) is not Literal and any(map(_is_open, get_args(kind)))
    )


def _typed_dict_layout(kind: Any) -> Layout | None:
    if hasattr(kind, "__pydantic_config__") or not (fields := _rules_of_fields(kind)):
        return None

    def check(value: dict[str, Any]) -> dict[str, Any]:
        if missing := sorted(key for key in required if key not in value):
            raise ValueError(f"a {kind.__name__} needs the key {missing[0]!r}")
        return value

    hints = get_type_hints(kind, include_extras=True)  # postponed annotations hide NotRequired from the class
    required = [key for key in kind.__required_keys__ if "NotRequired" not in str(get_origin(hints[key]))]
    return Layout(key=Rule(str), fields=fields, check=check)


@cache
def _record_layout(cls: type) -> Layout | None:
    """A record's own class says what its fields hold, wherever it is."""
    if issubclass(cls, BaseModel):
        fields = {name: Rule(field.rebuild_annotation()) for name, field in cls.model_fields.items()}
    elif dataclasses.is_dataclass(cls) or hasattr(cls, "_fields"):
        fields = _rules_of_fields(cls)
    else:
        return None
    marked = getattr(cls, "__pydantic_decorators__", None)
    has_validators = marked and (marked.field_validators or marked.model_validators)
    return Layout(fields=fields, check=(lambda it: convert(cls, frozen_fields(it) or {})) if has_validators else None)


def _rules_of_fields(cls: type) -> dict[str, Rule]:
    with suppress(NameError):
        hints = get_type_hints(cls, include_extras=True)
        return {name: Rule(_unqualified(kind)) for name, kind in hints.items()}
    return {}


def _unqualified(kind: Any) -> Any:
    is_qualified = getattr(get_origin(kind), "_name", "") in ("Required", "NotRequired", "ReadOnly", "Final")
    return _unqualified(get_args(kind)[0]) if is_qualified else kind
