"""What an annotation accepts, and how its values are read back from the JSON that `encode` made of them."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

from pydantic import ConfigDict, PydanticUserError, TypeAdapter, ValidationError
from pydantic.json_schema import JsonSchemaMode
from pydantic_core import SchemaError, SchemaValidator, core_schema

from parlons_protocols.core_schemas import Schema, rewritten
from parlons_protocols.encoding import WireError, decode, encode

from .records import SCALARS

_IN_JSON = ("bool", "int", "float", "str")
"""A strict annotation stays strict about these. JSON has no other way to write a date or a tuple."""


class Codec:
    """One annotation. It may name classes that JSON cannot carry, as a setting's does."""

    def __init__(self, kind: Any) -> None:
        """Raises PydanticUserError or SchemaError if `kind` is no type that can be checked."""
        self.kind = kind
        self.travels = True
        try:
            self.adapter: TypeAdapter[Any] = TypeAdapter(kind)
        except PydanticUserError:
            self.adapter = TypeAdapter(kind, config=ConfigDict(arbitrary_types_allowed=True))
            self.travels = False

    @classmethod
    def or_any(cls, kind: Any) -> "Codec":
        """What only a type checker understands, such as `Self` or a protocol, takes any value."""
        try:
            return cls(kind)
        except (PydanticUserError, SchemaError):
            return cls(Any)

    @cached_property
    def read(self) -> Callable[..., Any]:
        """From JSON data, or from a scenario's, to the valid value. Raises ValidationError."""
        self.adapter.rebuild()
        schema = rewritten(self.adapter.core_schema, _for_json)
        return SchemaValidator(schema, _use_prebuilt=False).validate_python

    def conform(self, value: Any) -> Any:
        """`value` itself if it is of this type, and else what validation makes of it. Raises ValidationError."""
        if type(value) is self.kind:
            return value
        validate = self.adapter.validator.validate_python
        try:
            validate(value, strict=True)
        except ValidationError:
            return validate(value)
        return value

    def schema(self, mode: JsonSchemaMode = "validation") -> dict[str, Any]:
        """Its JSON Schema. Raises PydanticUserError if it has none."""
        return self.adapter.json_schema(mode=mode)


def _for_json(node: Schema) -> Any:
    if node["type"] not in _IN_JSON:
        node["strict"] = False
    if node.get("keys_schema", {}).get("type", "any") not in ("any", "str"):
        node["keys_schema"] = core_schema.no_info_wrap_validator_function(_read_key, node["keys_schema"])
    if node["type"] == "tagged-union":
        node["choices"] |= {getattr(tag, "value", tag): choice for tag, choice in node["choices"].items()}
    if node["type"] == "enum" and not SCALARS.issuperset(type(it.value) for it in node["members"]):
        return _by_spelling(node["members"], node)
    if node["type"] == "literal" and not SCALARS.issuperset(map(type, node["expected"])):
        return _by_spelling(node["expected"], node)
    return node


def _by_spelling(choices: list[Any], node: Any) -> Any:
    """JSON spells an enum's member as its value, and that as a list if it is a tuple."""
    spellings = {_spelling(choice): choice for choice in choices}
    spellings.pop(None, None)
    return core_schema.no_info_before_validator_function(partial(_choice_spelt, spellings), node)


def _choice_spelt(spellings: dict[bytes | None, Any], data: Any) -> Any:
    return spellings.get(_spelling(data), data)


def _spelling(value: Any) -> bytes | None:
    with suppress(WireError):
        return encode(value)
    return None


def _read_key(key: Any, validate: Callable[[Any], Any]) -> Any:
    """JSON's keys are text, whatever they were before."""
    if type(key) is str:
        for reading in _readings(key):
            with suppress(ValidationError):
                return validate(reading)
    return validate(key)


def _readings(key: str) -> Iterator[Any]:
    if key == "None":
        yield None
    if not key.startswith(("[", "{")):
        yield key
    for text in (key, f"[{key}]"):
        with suppress(ValueError):
            yield decode(text.encode())
    if not key.startswith(("[", "{")):
        yield key.split(",")
