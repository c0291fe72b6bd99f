"""What a message's parts ask for, and the parts that carry a value back."""

import math
from collections.abc import Mapping
from typing import Any

from a2a.types import Message, Part
from google.protobuf.json_format import MessageToDict, ParseDict, ParseError
from google.protobuf.struct_pb2 import Value

from parlons.gateways.offer import Problem, as_json
from parlons.gateways.tools import Tool
from parlons_protocols.acl import content_value

JSON = "application/json"
_EXACT = 2**53
"""A data part holds numbers as doubles, which leave out whole numbers from here on."""
_DEEPEST = 24
"""Protobuf reads 100 levels, and takes three for each of a value's."""


def request_in(message: Message, tools: Mapping[str, Tool]) -> tuple[str, dict[str, Any]] | None:
    """The skill and its arguments, or None if the message names none. Raises Problem."""
    for part in sorted(message.parts, key=lambda it: not it.HasField("data")):
        asked = _exact(MessageToDict(part.data)) if part.HasField("data") else content_value(part.text)
        if isinstance(asked, dict) and "skill" in asked:
            skill, args = asked["skill"], asked.get("args", {})
            if not isinstance(skill, str) or not isinstance(args, dict) or asked.keys() - {"skill", "args"}:
                raise Problem('A request is {"skill": ID, "args": {NAME: VALUE, ...}}, and nothing more.')
            return skill, args
    text = "\n".join(part.text for part in message.parts if part.text)
    if text.strip() in tools:
        return text.strip(), {}
    # An agent whose one action takes one text is there to be talked to.
    match [tool for tool in tools.values() if tool.action]:
        case [tool] if text and [it.get("type") for it in tool.arguments.get("properties", {}).values()] == ["string"]:
            return tool.name, dict.fromkeys(tool.arguments["properties"], text)
    return None


def _exact(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _exact(it) for key, it in value.items()}
    if isinstance(value, list):
        return [_exact(it) for it in value]
    if isinstance(value, float) and abs(value) >= _EXACT:
        raise Problem(f"A data part may have changed the digits of {value:g}. Send the request as JSON in a text part.")
    return int(value) if isinstance(value, float) and value.is_integer() else value


def parts_of(value: Any) -> list[Part]:
    """The value as JSON text, which is exact, after a data part if one can hold it unchanged."""
    text = Part(text=as_json(value), media_type=JSON)
    try:
        return [Part(data=ParseDict(value, Value()), media_type=JSON), text] if _fits(value, _DEEPEST) else [text]
    except ParseError:
        return [text]


def _fits(value: Any, levels: int) -> bool:
    if isinstance(value, dict | list):
        inner = value.values() if isinstance(value, dict) else value
        return levels > 0 and all(_fits(it, levels - 1) for it in inner)
    if isinstance(value, int):
        return abs(value) < _EXACT
    return not isinstance(value, float) or math.isfinite(value)
