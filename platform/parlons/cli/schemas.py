"""Reading the JSON Schema of an action's parameters."""

from typing import Any

Schema = dict[str, Any]


def alternatives(schema: Schema, root: Schema) -> list[Schema]:
    """The schemas, each of one type at most, that `schema` is a choice of. `root` has the definitions."""
    if "$ref" in schema:
        definition = root.get("$defs", {}).get(schema["$ref"].removeprefix("#/$defs/"), {})
        return alternatives(definition, root)
    if "anyOf" in schema:
        return [each for option in schema["anyOf"] for each in alternatives(option, root)]
    if isinstance(schema.get("type"), list):
        return [schema | {"type": kind} for kind in schema["type"]]
    return [schema]
