"""Variables' values as JSON data that keeps what JSON would blur: tuples, sets, and keys that are not text."""

from typing import Any

from pydantic import RootModel
from pydantic_core import to_json

from parlons_protocols import Description

from .tracking import SCALARS, frozen_fields


def pack(value: Any) -> Any:
    if type(value) in SCALARS:
        return value
    if isinstance(value, dict):
        if "$" not in value and all(type(key) is str for key in value):
            return {key: pack(item) for key, item in value.items()}
        return {"$": "dict", "items": [[pack(key), pack(item)] for key, item in value.items()]}
    if isinstance(value, list):
        return list(value) if SCALARS.issuperset(map(type, value)) else [pack(item) for item in value]
    for kind in (tuple, set, frozenset):
        if isinstance(value, kind):
            return {"$": kind.__name__, "items": [pack(item) for item in value]}
    fields = None if isinstance(value, Description) else frozen_fields(value)
    return value if fields is None else pack(fields.get("root", fields) if isinstance(value, RootModel) else fields)


class _Fields(dict[str, Any]):
    """A model's fields. It may be a key or a member of a set until the variable's annotation has made it a model."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(to_json(self))


def unpack(data: Any) -> Any:
    if isinstance(data, list):
        return [unpack(item) for item in data]
    if not isinstance(data, dict):
        return data
    if "$" in data:
        return {"dict": dict, "tuple": tuple, "set": set, "frozenset": frozenset}[data["$"]](unpack(data["items"]))
    return _Fields({key: unpack(item) for key, item in data.items()})
