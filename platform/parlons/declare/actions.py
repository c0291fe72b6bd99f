"""One declared action: its arguments, its conditions, and the orders that follow from them."""

import inspect
import math
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from enum import Enum
from functools import cached_property
from itertools import product
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NotRequired, Union, cast, get_args, get_origin

from msgspec import Raw
from pydantic import ConfigDict, Field, PydanticUserError, ValidationError
from pydantic_core import to_jsonable_python
from typing_extensions import TypedDict

from parlons.errors import explain_invalid, suggest
from parlons.values.codec import Codec
from parlons_protocols import ActionDescription, Expression
from parlons_protocols.conditions import DOES_NOT_HOLD
from parlons_protocols.encoding import encode_field, forgotten_await

from .markers import ActionMark
from .reading import awaits, type_in

MAX_ORDERS = 10_000
"""An action with more combinations of finite arguments than this lists them by their schema."""


class Condition:
    """An expression over an agent's state and an action's arguments."""

    def __init__(self, expression: Expression, arguments: Collection[str], asks_who: bool) -> None:
        self.asks_who = asks_who
        """Whether it names `sender`, and means the asker by that."""
        self.text = expression.text
        self.names = expression.names
        self.evaluate = expression.as_function([*arguments, "sender"] if asks_who else arguments)


class Action:
    def __init__(
        self, name: str, method: Callable[..., Any], mark: ActionMark, fields: Collection[str], names: Mapping[str, Any]
    ) -> None:
        self.name = name
        self.method = method
        self.exclusive = mark.exclusive
        self.durable = mark.durable
        self.awaits = awaits(method)
        if self.durable and not self.awaits:
            raise TypeError(
                f"{method.__qualname__}: a durable action is an `async def`. One that never awaits needs no "
                "durable=True, since it happens whole or not at all"
            )
        self._names = names
        self.parameters = dict(list(inspect.signature(method).parameters.items())[1:])
        for parameter in self.parameters.values():
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                hint = "" if method.__name__ == name else ". Give its decorator @functools.wraps"
                raise TypeError(f"{method.__qualname__}: an action takes named arguments only, not {parameter}{hint}")
        self.requires = [parse_condition(text, method.__qualname__, fields, self.parameters) for text in mark.requires]
        self.effects = [parse_condition(text, method.__qualname__, fields, self.parameters) for text in mark.effects]

    @cached_property
    def _types(self) -> dict[str, Any]:
        return {name: type_in(self.method, name, self._names) for name in self.parameters}

    @cached_property
    def _arguments(self) -> Codec:
        fields = {
            name: kind
            if (default := self.parameters[name].default) is inspect.Parameter.empty
            else NotRequired[Annotated[kind, Field(default=default)]]
            for name, kind in self._types.items()
        }
        arguments = cast(Any, TypedDict)(self.name, fields)
        arguments.__pydantic_config__ = ConfigDict(extra="forbid")
        with suppress(PydanticUserError):
            if (codec := Codec(arguments)).travels:
                return codec
        raise TypeError(
            f"{self.method.__qualname__}: an action's arguments travel as JSON, so annotate them with "
            "numbers, text, lists, dicts, dataclasses or pydantic models"
        )

    @cached_property
    def _result(self) -> Codec:
        try:
            return Codec.or_any(type_in(self.method, "return", self._names))
        except NameError:  # only a type checker imports it
            return Codec(Any)

    def validate(self, args: dict[str, Any]) -> dict[str, Any]:
        """The arguments as the method takes them, with defaults. Raises ValueError."""
        try:
            validated: dict[str, Any] = self._arguments.read(args)
        except ValidationError as error:
            if extra := [name for name in args if name not in self.parameters]:
                cause = f"it has no argument {extra[0]!r}. {suggest(extra[0], self.parameters, 'arguments')}"
            else:
                cause = f"{explain_invalid(error)}. Its arguments are ({', '.join(map(str, self.parameters.values()))})"
            raise ValueError(f"wrong arguments for {self.name}: {cause}") from None
        return validated

    def check_result(self, result: Any) -> Any:
        """What the method returned, as its caller is to get it. Raises TypeError if it breaks the annotation."""
        try:
            return self._result.conform(result)
        except ValidationError as error:
            cause = forgotten_await(result) if inspect.iscoroutine(result) else explain_invalid(error)
            raise TypeError(f"the result of {self.name} does not fit its annotation: {cause}") from None

    def encode_result(self, result: Any) -> Raw:
        """The JSON of the checked result. Raises TypeError, or WireError if it cannot travel."""
        return encode_field(self.check_result(result))

    def read_result(self, data: Any) -> Any:
        """The decoded JSON of a result, as the type that the method declares. Raises ValueError."""
        try:
            return self._result.read(data) if self._result.travels else data
        except ValidationError as error:
            raise ValueError(
                f"the result of {self.name} does not fit its annotation: {explain_invalid(error)}"
            ) from None

    def _result_schema(self) -> dict[str, Any]:
        try:
            return self._result.schema("serialization")
        except PydanticUserError:
            return {}

    @cached_property
    def description(self) -> ActionDescription:
        return ActionDescription(
            doc=inspect.getdoc(self.method) or "",
            parameters=self._arguments.schema(),
            result=self._result_schema(),
            requires=[condition.text for condition in self.requires],
            effects=[effect.text for effect in self.effects],
        )

    def orders(self, state: Mapping[str, Any], sender: str | None) -> list[dict[str, Any]]:
        """The entries of assert-order. A condition on an open argument cannot be judged yet, and hides nothing."""
        general, particular, candidates = self._enumerated
        if unmet(general, state, {}, sender):
            return []
        return [order for args, order in candidates if not (particular and unmet(particular, state, args, sender))]

    @cached_property
    def _enumerated(self) -> tuple[list[Condition], list[Condition], list[tuple[dict[str, Any], dict[str, Any]]]]:
        finite = {name: values for name, kind in self._types.items() if (values := _finite_values(kind))}
        if math.prod(map(len, finite.values())) > MAX_ORDERS:
            finite = {}
        schema = self.description.parameters
        definitions = {"$defs": schema["$defs"]} if "$defs" in schema else {}
        left_open = {name: {**schema["properties"][name], **definitions} for name in self._types if name not in finite}
        required = [name for name in left_open if self.parameters[name].default is inspect.Parameter.empty]
        rest = {"open": left_open, "required": required} if left_open else {}
        choices = [dict(zip(finite, values, strict=True)) for values in product(*finite.values())]
        judged = [condition for condition in self.requires if left_open.keys().isdisjoint(condition.names)]
        return (
            [condition for condition in judged if finite.keys().isdisjoint(condition.names)],
            [condition for condition in judged if not finite.keys().isdisjoint(condition.names)],
            [(args, {"action": self.name, "args": to_jsonable_python(args), **rest}) for args in choices],
        )


def parse_condition(text: str, where: str, fields: Collection[str], arguments: Collection[str] = ()) -> Condition:
    try:
        condition = Expression(text)
    except ValueError as error:
        raise ValueError(f"{where}: {error}") from None
    asks_who = "sender" in condition.names and "sender" not in fields and "sender" not in arguments
    for name in condition.names:
        if asks_who and name == "sender":
            continue
        if name in fields and name in arguments:
            problem = "which is both an argument and a variable or setting. Rename the argument."
        elif name == "self":
            problem = "which a condition does without. Write the variable's name alone."
        elif name not in fields and name not in arguments:
            problem = f"which is no variable, setting or argument. {suggest(name, [*fields, *arguments], 'names')}"
        else:
            continue
        raise ValueError(f"{where}: the condition {text!r} uses {name!r}, {problem}")
    return Condition(condition, arguments, asks_who)


def unmet(
    conditions: list[Condition], state: Mapping[str, Any], args: Mapping[str, Any], sender: str | None = None
) -> list[Condition]:
    """Without a `sender`, the conditions on one cannot be judged, and count as met."""
    failed = []
    for condition in conditions:
        if condition.asks_who and sender is None:
            continue
        try:
            if condition.evaluate(state, {**args, "sender": sender} if condition.asks_who else args):
                continue
        except DOES_NOT_HOLD:
            pass
        failed.append(condition)
    return failed


def _finite_values(kind: Any) -> list[Any]:
    """Every value of a finite type, or nothing."""
    origin = get_origin(kind)
    if hasattr(kind, "__value__"):  # made by a `type` statement
        return _finite_values(kind.__value__)
    if origin is Annotated:
        return _finite_values(get_args(kind)[0])
    if origin is Literal:
        return list(get_args(kind))
    if origin in (Union, UnionType):
        parts = [_finite_values(part) for part in get_args(kind)]
        return [value for part in parts for value in part] if all(parts) else []
    if isinstance(kind, type) and issubclass(kind, Enum):
        return list(kind)
    return [False, True] if kind is bool else [None] if kind is NoneType else []
