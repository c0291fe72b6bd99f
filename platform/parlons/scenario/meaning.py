"""What a written value means for the type that takes it, where validation alone would get that wrong."""

from contextlib import suppress
from datetime import timedelta
from decimal import Decimal
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

from parlons.times.durations import with_units


def meant(value: Any, annotation: Any, folder: Path | None) -> Any:
    """`value` was read with its fractions as Decimals. A relative path begins at `folder`."""
    kinds = alternatives(annotation)
    if isinstance(value, dict):
        return {key: meant(item, annotation_of_part(annotation, key), folder) for key, item in value.items()}
    if isinstance(value, list):
        return [meant(item, annotation_of_part(annotation, at), folder) for at, item in enumerate(value)]
    if isinstance(value, Decimal) and (float in kinds or Decimal not in kinds):
        return float(value)
    if isinstance(value, str) and timedelta in kinds and str not in kinds and (length := with_units(value)) is not None:
        return length
    if isinstance(value, str) and folder and Path in kinds and str not in kinds:
        is_choice = any(value in get_args(kind) for kind in kinds)
        return value if is_choice or value.startswith("~") else folder / value
    return value


def annotation_of_part(annotation: Any, key: str | int) -> Any:
    """The annotation of a container's item, or of a record's field."""
    for kind in alternatives(annotation):
        if items := [item for item in get_args(kind) if item is not ...]:
            is_positional = get_origin(kind) is tuple and isinstance(key, int) and key < len(items)
            return items[int(key) if is_positional else -1]
        with suppress(NameError, TypeError, KeyError):
            return get_type_hints(kind)[str(key)]
    return Any


def alternatives(annotation: Any) -> list[Any]:
    if get_origin(annotation) is Annotated:
        return alternatives(get_args(annotation)[0])
    if get_origin(annotation) in (Union, UnionType):
        return [kind for member in get_args(annotation) for kind in alternatives(member)]
    return [annotation]
