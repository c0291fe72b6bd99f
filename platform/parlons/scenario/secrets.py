"""`{env = "TOKEN"}`: settings that come from the environment, and must not be shown."""

import os
from collections.abc import Iterator, Mapping, Sequence, Set
from typing import Any, get_origin

from pydantic import Secret, SecretBytes, SecretStr

from parlons.values.masking import hide_setting

from .meaning import alternatives, annotation_of_part
from .text import Text

_SECRET_TYPES = (Secret, SecretBytes, SecretStr)


def secrets_in(value: Any) -> Iterator[str]:
    """The names of the environment variables that a setting reads."""
    if isinstance(value, Text) and "{" not in value.text:  # a large table has many cells
        return
    value = _likeliest(value)
    if name := _secret_name(value):
        yield name
    else:
        for part in _parts(value).values():
            yield from secrets_in(part)


def resolved(value: Any) -> Any:
    """A setting with its secrets filled in. Raises ValueError."""
    value = _likeliest(value)
    if name := _secret_name(value):
        if not os.environ.get(name):
            raise ValueError(f"the environment variable {name} is not set")
        return os.environ[name]
    if isinstance(value, dict):
        return {key: resolved(item) for key, item in value.items()}
    return [resolved(item) for item in value] if isinstance(value, list) else value


def is_from_the_environment(value: Any) -> bool:
    return bool(_secret_name(_likeliest(value)))


def spells_out_a_secret(value: Any, replaced: Any, annotation: Any) -> bool:
    """Whether `value` has plain text where the annotation has a secret, or where `replaced` read the environment."""
    value = _likeliest(value)
    replaced = _likeliest(replaced)
    if _secret_name(value):
        return False
    kinds = [get_origin(kind) or kind for kind in alternatives(annotation)]
    if _secret_name(replaced) or any(isinstance(kind, type) and issubclass(kind, _SECRET_TYPES) for kind in kinds):
        return True
    return any(
        spells_out_a_secret(part, _parts(replaced).get(key), annotation_of_part(annotation, key))
        for key, part in _parts(value).items()
    )


def hide_validated(given: Any, valid: Any) -> None:
    """Hide what validation made of the secrets in `given`, and not the plain values beside them."""
    given = _likeliest(given)
    if _secret_name(given):
        _hide_whole(valid)
    elif isinstance(given, dict) and isinstance(valid, Mapping):
        for key, item in given.items():
            hide_validated(item, valid.get(key))
    elif isinstance(given, list) and isinstance(valid, Sequence) and len(given) == len(valid):
        for item, valid_item in zip(given, valid, strict=True):
            hide_validated(item, valid_item)
    elif isinstance(given, list) and isinstance(valid, Sequence | Set) and any(secrets_in(given)):
        _hide_whole([item for item in valid if item not in given])


def _hide_whole(value: Any, is_password: bool = False) -> None:
    if hasattr(value, "get_secret_value"):
        _hide_whole(value.get_secret_value(), is_password=True)
    elif isinstance(value, dict | list | tuple | Set):
        for item in value.values() if isinstance(value, dict) else value:
            _hide_whole(item, is_password)
    elif value is not None and not isinstance(value, bool):
        hide_setting(value, is_password)


def _parts(value: Any) -> dict[Any, Any]:
    if isinstance(value, list):
        return dict(enumerate(value))
    return value if isinstance(value, dict) else {}


def _likeliest(value: Any) -> Any:
    return value.readings()[0] if isinstance(value, Text) else value


def _secret_name(value: Any) -> str | None:
    return value["env"] if isinstance(value, dict) and list(value) == ["env"] and type(value["env"]) is str else None
