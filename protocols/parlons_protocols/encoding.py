"""Values as strict JSON, and the limits on what a message carries.

A value is written the same in every process, and what JSON would change is refused. The receiver's annotation says what
it was: a list may have been a tuple or a set, and text a date.
"""

import dataclasses
import math
import re
from collections import deque
from collections.abc import Callable, Coroutine, Iterable, Iterator
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import partial
from inspect import iscoroutine
from itertools import chain
from typing import Any

import orjson
from msgspec import Raw, json
from pydantic import TypeAdapter
from pydantic_core import PydanticSerializationError, SchemaSerializer, core_schema, from_json, to_json

from .core_schemas import Schema, rewritten

MAX_MESSAGE_BYTES = 4 * 2**20
MAX_NESTING = 64

_STRING_OR_CONSTANT = re.compile(rb'"[^"\\]*(?:\\.[^"\\]*)*"|Infinity|NaN')
_CAPITAL_N, _CAPITAL_I = b"NI"
_ONLY_PLAIN = orjson.OPT_PASSTHROUGH_DATACLASS | orjson.OPT_PASSTHROUGH_DATETIME | orjson.OPT_PASSTHROUGH_SUBCLASS
_SCALARS = frozenset({bool, int, float, str, type(None)})
_PLAIN_LEVELS = 3
"""Deeper values are taken apart first, which also finds one that contains itself."""
_STARS = "a secret would arrive as stars: send its .get_secret_value(), or leave it out"

decode: Callable[[bytes | Raw], Any] = json.Decoder(float_hook=float).decode
"""The value of JSON that `encode` wrote. The hook reads 1e999."""


class WireError(ValueError):
    """A value cannot travel: it is not JSON, or it is past a limit."""


def encode(value: Any, nan_as_null: bool = False) -> bytes:
    """Strict JSON for `value`, with an infinity as 1e999. Raises WireError.

    `nan_as_null` is for what is only shown. It also lets pydantic's secrets through, as stars.
    """
    # Every message passes here. `partition` searches twice as fast as `in`, and `%b` is the quickest copy.
    writer = _SHOWING if nan_as_null else _SENDING
    try:
        data = orjson.dumps(value, writer.simpler, _ONLY_PLAIN)
        if data.partition(b"null")[1] and _has_constants(to_json(value, fallback=from_array)):
            data = writer.carefully(value)  # orjson has written an infinity or NaN as null
    except (TypeError, PydanticSerializationError):
        data = writer.carefully(value)
    if (_CAPITAL_N in data or _CAPITAL_I in data) and _has_constants(data):
        data = _STRING_OR_CONSTANT.sub(lambda match: _finite(match[0], nan_as_null), data)
    return b"%b" % data  # orjson's own bytes take 4 kB, however few they are


def encode_field(value: Any, limit: int = MAX_MESSAGE_BYTES, what: str = "the content") -> Raw:
    """A message's content or tags. Raises WireError, also past the limits."""
    data = encode(value)
    if (size := len(data)) >= 2 * MAX_NESTING:
        if size > limit:
            raise WireError(f"{what} has {size:,} bytes, and the limit is {limit:,}")
        openers = size - len(data.replace(b"[", b"").replace(b"{", b""))  # three times quicker than `count`
        if openers >= MAX_NESTING and _is_too_deep(data):
            raise WireError(f"the message is nested more than {MAX_NESTING} levels deep")
    return Raw(data)


def forgotten_await(call: Coroutine[Any, Any, Any]) -> str:
    call.close()  # or Python would complain of it again, at some unrelated moment
    return f"it holds a call that was not awaited: write `await` before {getattr(call, '__name__', '')}(...)"


def from_array(value: Any) -> Any:
    """One of numpy's arrays or numbers as plain Python. Raises WireError where that would lose a meaning."""
    dtype = getattr(value, "dtype", None)
    if hasattr(value, "to_dict") or getattr(dtype, "names", None):
        raise WireError(f"a {type(value).__name__} would lose its labels: write .to_dict(), or .tolist()")
    if getattr(dtype, "kind", "") in ("M", "m"):
        raise WireError(f"a {value.dtype} would lose its unit: use Python's datetime or timedelta, or .astype(str)")
    return value.tolist()


def check_time(value: datetime | timedelta) -> None:
    """Raises WireError for one of pandas' times that Python's own cannot stand for."""
    if value != value:
        raise WireError("NaT is no time: use None for a missing one")
    if getattr(value, "nanosecond", 0) or getattr(value, "nanoseconds", 0):
        raise WireError(f"a {type(value).__name__} would lose its nanoseconds: write .round('us'), or str() of it")


def in_order(members: Iterable[Any]) -> list[Any]:
    """A set's members, in an order that does not depend on their hashes."""
    ordered = list(members)
    if not any(issubclass(kind, frozenset) for kind in set(map(type, ordered))):  # these compare as subsets
        with suppress(TypeError, ArithmeticError):
            ordered.sort()
            if not isinstance(ordered[0] if ordered else None, tuple):
                return ordered
    return sorted(ordered, key=_rank)


def _rank(member: Any) -> tuple[str, Any]:
    if isinstance(member, int | float):
        return "", member
    if isinstance(member, tuple | list):
        return "tuple", [_rank(item) for item in member]
    if isinstance(member, frozenset):
        return "frozenset", sorted(map(_rank, member))
    if isinstance(member, str):
        return "str", member
    try:
        return type(member).__name__, encode(member, nan_as_null=True)
    except WireError:
        return type(member).__name__, ascii(member).encode()


_WAYS: list[tuple[Any, Callable[[Any], Any]]] = [
    (Raw, lambda data: orjson.Fragment(bytes(data))),
    (Enum, lambda member: member.value),
    (dict, dict),
    (list | tuple | deque, list),
    (set | frozenset, in_order),
]


class _Writer:
    """orjson writes plain data. This makes plain data of everything else."""

    def __init__(self, shows_secrets: bool) -> None:
        self._shows_secrets = shows_secrets
        self._ways: dict[type, Callable[[Any], Any]] = {}

    def simpler(self, value: Any) -> Any:
        """One step towards plain data. Raises WireError."""
        if (kind := type(value)) not in self._ways:
            self._ways[kind] = self._way_for(kind)
        return self._ways[kind](value)

    def _way_for(self, kind: type) -> Callable[[Any], Any]:
        if hasattr(kind, "__pydantic_validator__"):  # a model, or one of pydantic's dataclasses
            write, unknown = self._serializer_of(kind).to_json, self._unknown
            return lambda model: orjson.Fragment(write(model, by_alias=True, fallback=unknown))
        if kind in (date, datetime, time, timedelta, Decimal):
            return lambda value: orjson.Fragment(to_json(value))
        for bases, way in _WAYS:
            if issubclass(kind, bases):
                return way
        if dataclasses.is_dataclass(kind):
            names = [field.name for field in dataclasses.fields(kind)]
            return lambda record: {name: getattr(record, name) for name in names}
        return self._other

    def _other(self, value: Any) -> Any:
        if isinstance(value, Iterator):
            raise WireError("an iterator can be read only once")  # which `carefully` then does
        if hasattr(value, "tolist"):
            return from_array(value)
        if isinstance(value, datetime | timedelta):
            check_time(value)
        elif hasattr(value, "get_secret_value") and not self._shows_secrets:
            raise WireError(_STARS)
        return orjson.Fragment(to_json(value, fallback=self._unknown))

    def carefully(self, value: Any) -> bytes:
        """Also for what orjson refuses or changes: keys that are not text, huge integers, infinities and NaN."""
        try:
            return orjson.dumps(self._plain(value))
        except RecursionError:
            raise WireError("it contains itself, or is nested far too deep") from None
        except (ValueError, TypeError, PydanticSerializationError) as error:
            is_binary = "invalid utf-8" in str(error).lower() or "incomplete utf-8" in str(error)
            hint = ": write base64.b64encode(...) of bytes that are not text" if is_binary else ""
            raise WireError(str(error).rpartition("WireError: ")[2] + hint) from None

    def _plain(self, value: Any) -> Any:
        kind = type(value)
        if kind is str or kind is bool or value is None or kind is orjson.Fragment:
            return value
        if kind is int or kind is float:
            is_ordinary = math.isfinite(value) if kind is float else abs(value) < 2**63
            return value if is_ordinary else orjson.Fragment(to_json(value))
        if (kind is dict or kind is list) and _is_plain(value):
            return orjson.Fragment(to_json(value))
        if kind is dict:
            plain = {self._key(key): self._plain(item) for key, item in value.items()}
            if len(plain) < len(value):
                raise WireError("JSON's keys are text, and two keys of a dict would become one: use keys of one type")
            return plain
        if kind is list or isinstance(value, Iterator):
            return [self._plain(item) for item in value]
        return self._plain(self.simpler(value))

    def _data(self, value: Any) -> Any:
        return value if type(value) in (str, int, float, bool) else from_json(self.carefully(value))

    def _key(self, key: Any) -> str:
        """The cell (0, 1) is "0,1". Where commas would be ambiguous, a key is its own JSON."""
        if type(key) is str or type(key) is int or key is None:
            return str(key)
        data = self._data(key)
        if isinstance(key, tuple) and data and all(map(_needs_no_quotes, data)):
            return ",".join(map(self._key, data))
        return data if type(data) is str else encode(data).decode()

    def _unknown(self, value: Any) -> Any:
        if hasattr(value, "tolist") or hasattr(value, "iloc"):
            return from_array(value)
        if iscoroutine(value):
            raise WireError(forgotten_await(value))
        raise WireError(
            f"a {type(value).__name__} is not JSON: use numbers, text, lists, dicts, dataclasses or pydantic models"
        )

    def _serializer_of(self, model: type) -> SchemaSerializer:
        """The model's own would write an infinity as null, and a set in the order of its hashes."""
        adapter: TypeAdapter[Any] = TypeAdapter(model)
        adapter.rebuild()
        schema = rewritten(adapter.core_schema, self._for_writing)
        return SchemaSerializer(schema, {"ser_json_inf_nan": "constants"}, _use_prebuilt=False)

    def _for_writing(self, node: Schema) -> Schema:
        plainly = partial(core_schema.plain_serializer_function_ser_schema, when_used="json")
        own = node.get("serialization", {}).get("function")
        if "config" in node:
            node["config"] = {**node["config"], "ser_json_inf_nan": "constants"}
        keys = node.get("keys_schema", {"type": "str"})
        if keys["type"] != "str" and keys.get("serialization", {}).get("function") in (None, self._data, _sorted_set):
            node["keys_schema"] = {**keys, "serialization": plainly(self._key)}
        if getattr(own, "__name__", "").startswith("_serialize_secret") and not self._shows_secrets:
            node["serialization"] = plainly(self._data)
        elif "serialization" in node:
            return node
        elif node["type"] in ("set", "frozenset"):
            node["serialization"] = core_schema.wrap_serializer_function_ser_schema(_sorted_set, when_used="json")
        elif node["type"] == "any":
            node["serialization"] = plainly(self._data)
        return node


_SENDING, _SHOWING = _Writer(shows_secrets=False), _Writer(shows_secrets=True)


def _sorted_set(value: Any, write: Callable[[Any], Any]) -> Any:
    return in_order(write(value)) if isinstance(value, set | frozenset) else write(value)


def _is_plain(container: Any) -> bool:
    """Whether nothing in it needs a closer look. A level at a time, since a call for each item takes thrice as long."""
    dicts, lists = ([container], []) if type(container) is dict else ([], [container])
    for _ in range(_PLAIN_LEVELS):
        if dicts and set(map(type, chain.from_iterable(dicts))) not in ({int}, {str}, set()):
            return False
        items = [*chain.from_iterable(map(dict.values, dicts)), *chain.from_iterable(lists)]
        if not (kinds := set(map(type, items)) - _SCALARS):
            return True
        if not kinds <= {dict, list, tuple}:
            return False
        dicts = [it for it in items if type(it) is dict]
        lists = [it for it in items if type(it) is list or type(it) is tuple]
    return False


def _needs_no_quotes(part: Any) -> bool:
    return type(part) in (int, float, bool) or (type(part) is str and "," not in part and part[:1] not in '[{"')


def _has_constants(data: bytes) -> bool:
    # Looking for one byte is ten times quicker than for a word.
    return (_CAPITAL_N in data and b"NaN" in data) or (_CAPITAL_I in data and b"Infinity" in data)


def _is_too_deep(data: bytes) -> bool:
    try:
        level = [[from_json(data)]]  # the message itself is the first level
    except ValueError:
        return True
    for _ in range(MAX_NESTING):
        children = (parent.values() if isinstance(parent, dict) else parent for parent in level)
        level = [child for group in children for child in group if type(child) in (dict, list)]
        if not level:
            return False
    return True


def _finite(token: bytes, nan_as_null: bool) -> bytes:
    if token == b"NaN" and not nan_as_null:
        raise WireError("NaN is not JSON: use None for a missing number")
    return {b"NaN": b"null", b"Infinity": b"1e999"}.get(token, token)
