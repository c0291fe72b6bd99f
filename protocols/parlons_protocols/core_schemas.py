"""Walking and rewriting pydantic's core schemas, which say what an annotation means."""

from collections.abc import Callable
from typing import Any

Schema = dict[str, Any]
_CHILDREN = frozenset({
    "schema", "items_schema", "keys_schema", "values_schema", "extras_schema", "arguments_schema", "lax_schema",
    "strict_schema", "json_schema", "python_schema", "choices", "fields", "steps", "definitions",
})  # fmt: skip


def rewritten(schema: Any, change: Callable[[Schema], Any]) -> Any:
    """A copy of `schema` in which `change` has replaced each node, the innermost first."""
    if isinstance(schema, list | tuple):
        return type(schema)(rewritten(part, change) for part in schema)
    if not isinstance(schema, dict):
        return schema
    if not isinstance(schema.get("type", schema.get("name")), str):  # fields by name, or choices by tag
        return {key: rewritten(part, change) for key, part in schema.items()}
    node = {key: rewritten(part, change) if key in _CHILDREN else part for key, part in schema.items()}
    if "type" not in node:  # a parameter
        return node
    reference = node.pop("ref", None)
    node = change(node)
    return {**node, "ref": reference} if reference else node
