"""The JSON Schema of the wire format, made from the models."""

import json
from typing import Any

from pydantic.json_schema import models_json_schema

from . import contents
from .wire import VERSION, Body


def wire_schema() -> dict[str, Any]:
    """A body, with the built-in protocols' contents among its definitions."""
    kinds: list[Any] = [
        it for it in vars(contents).values() if isinstance(it, type) and issubclass(it, contents.Content)
    ]
    _, schema = models_json_schema([(kind, "validation") for kind in [Body, *kinds] if kind is not contents.Content])
    schema["$defs"]["Message"]["required"] += ["id", "sender"]
    title = f"Parlons wire format, version {VERSION}"
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": title, "$ref": "#/$defs/Body", **schema}


if __name__ == "__main__":
    print(json.dumps(wire_schema(), indent=1))
