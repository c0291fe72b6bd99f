"""What an annotation accepts, and how its values are read back from the JSON that `encode` made of them."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property, partial
from itertools import islice, product
from typing import Any

from pydantic import ConfigDict, PydanticUserError, TypeAdapter, ValidationError
from pydantic.json_schema import JsonSchemaMode
from pydantic_core import SchemaError, SchemaValidator, core_schema

from parlons_protocols.core_schemas import Schema, rewritten
from parlons_protocols.encoding import WireError, decode, encode

from .records import SCALARS
from .sets import orderly

_IN_JSON = ("bool", "int", "float", "str")
"""A strict annotation stays strict about these. JSON has no other way to write a date or a tuple."""
_AS_TEXT = ("str", "date", "datetime", "time", "timedelta", "decimal", "uuid", "enum")
"""What JSON may write as text, in one way that says what it was."""
_MOST_READINGS = 32
"""Of a tuple as a key, each of whose parts may have been text or a number."""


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
        schema: Any = self.adapter.core_schema
        definitions = {it["ref"]: it for it in schema.get("definitions", ())}
        return SchemaValidator(rewritten(schema, partial(_for_json, definitions)), _use_prebuilt=False).validate_python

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


def _for_json(definitions: dict[str, Schema], node: Schema) -> Any:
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
    if node["type"] in ("set", "frozenset"):
        return core_schema.no_info_after_validator_function(orderly, node)
    if node["type"] == "union":
        return _for_union(node, definitions)
    return node


def _for_union(node: Any, definitions: dict[str, Schema]) -> Any:
    choices = [definitions.get(it.get("schema_ref"), it) for it in node["choices"] if isinstance(it, dict)]  # type: ignore[arg-type]
    as_text: list[Any] = [it for it in choices if it["type"] in _AS_TEXT or "by_spelling" in it.get("metadata", ())]
    if node.get("mode") != "left_to_right" and any(it["type"] != "str" for it in as_text):
        readers: list[Any] = [SchemaValidator({**it, "strict": False}).validate_python for it in as_text]
        node = core_schema.with_info_wrap_validator_function(partial(_read_text, readers), node)
    if twins := _twins(choices):
        node = core_schema.no_info_wrap_validator_function(partial(_refuse_twins, twins), node)
    return node


def _read_text(readers: list[Callable[[Any], Any]], data: Any, validate: Callable[[Any], Any], info: Any) -> Any:
    """In a message, text is of the type that would have been written as just that. Only a setting has a context."""
    if type(data) is not str or info.context is not None:
        return validate(data)
    values: list[Any] = []
    for read in (validate, *readers):
        with suppress(ValidationError):
            if _spelling(value := read(data)) == _spelling(data) and value not in values:
                values.append(value)
    if len(values) > 1:
        names = " or a ".join(type(value).__name__ for value in values)
        raise ValueError(
            f"{data!r} may have been a {names}. Annotate it with one of them, "
            "or take the first that fits with Field(union_mode='left_to_right')"
        )
    return values[0] if values else validate(data)


def _twins(choices: list[Any]) -> list[type]:
    """The records among these that have the very same fields as another."""
    fields = {it["cls"]: _fields(it["schema"]) for it in choices if it["type"] in ("model", "dataclass")}
    return [cls for cls, own in fields.items() if own is not None and list(fields.values()).count(own) > 1]


def _fields(schema: Schema) -> Any:
    """Without their titles and descriptions. None where a validator comes first."""
    ignored = ("metadata", "strict")
    return rewritten(schema.get("fields"), lambda node: {key: it for key, it in node.items() if key not in ignored})


def _refuse_twins(twins: list[type], data: Any, validate: Callable[[Any], Any]) -> Any:
    if type(value := validate(data)) in twins and type(data) not in twins:
        names = " and ".join(cls.__name__ for cls in twins)
        raise ValueError(
            f"{names} are the same in JSON: give each a field such as kind: Literal[{twins[0].__name__!r}]"
        )
    return value


def _by_spelling(choices: list[Any], node: Any) -> Any:
    """JSON spells an enum's member as its value, and that as a list if it is a tuple."""
    spellings = {_spelling(choice): choice for choice in choices}
    spellings.pop(None, None)
    read = partial(_choice_spelt, spellings)
    return core_schema.no_info_before_validator_function(read, node, metadata={"by_spelling": True})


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
    if key.startswith(("[", "{")):
        yield from _as_json(key)
    else:
        yield from (key, *_as_json(key))
        # As a float, a Decimal's 1.10 would lose a digit.
        parts = [[*(it for it in _as_json(part) if encode(it) == part.encode()), part] for part in key.split(",")]
        yield from islice(product(*parts), _MOST_READINGS)
        yield key.split(",")


def _as_json(text: str) -> list[Any]:
    with suppress(ValueError, RecursionError):
        return [decode(text.encode())]
    return []
