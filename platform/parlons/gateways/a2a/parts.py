"""What a message's parts ask for, and the parts that carry a value back."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from a2a.types import Message, Part
from google.protobuf.json_format import MessageToDict, ParseDict
from google.protobuf.struct_pb2 import Value

from parlons.gateways.offer import Problem, as_json
from parlons.gateways.tools import Tool
from parlons_protocols.acl import content_value

JSON = "application/json"
_EXACT = 2**53
"""A data part holds numbers as doubles, which leave out whole numbers from here on."""
MOST_VALUES = 20_000
"""Protobuf's JSON takes about 10 microseconds for each."""
DEEPEST = 20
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
    if isinstance(value, int | float) and abs(value) >= _EXACT:
        raise Problem("A data part may change a large number's digits. Send the request as JSON in a text part.")
    return int(value) if isinstance(value, float) and value.is_integer() else value


def parts_of(value: Any) -> list[Part]:
    """The value as JSON text, which is exact, after a data part if one can hold it unchanged."""
    text = Part(text=as_json(value), media_type=JSON)
    if fits(value, DEEPEST):
        with suppress(Problem):
            return [Part(data=ParseDict(_exact(value), Value()), media_type=JSON), text]
    return [text]


def fits(value: Any, levels: int) -> bool:
    """Whether it is small and shallow enough for protobuf."""
    level, count = [value], 0
    for _ in range(levels + 1):
        groups = [it.values() if isinstance(it, dict) else it for it in level if isinstance(it, dict | list)]
        count += sum(map(len, groups))
        if count > MOST_VALUES or not groups:
            return count <= MOST_VALUES
        level = [member for group in groups for member in group]
    return False
