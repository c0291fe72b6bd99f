"""What a creator saves of an agent that it has made, so that a later life can make it again."""

import importlib
import re
from collections.abc import Mapping, MutableMapping
from functools import lru_cache
from operator import attrgetter
from typing import Any

from parlons.agent import Agent
from parlons.declare.blueprint import Blueprint
from parlons.errors import ScenarioError
from parlons.values.packing import Unpacker, pack
from parlons.values.records import classes_in
from parlons_protocols import home
from parlons_protocols.encoding import WireError, decode, encode
from parlons_protocols.message import MAX_NAME_BYTES

Kinds = MutableMapping[str, type[Agent]]


def full_name(creator: str, name: str) -> str:
    """Raises ValueError."""
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w-]*", name):
        raise ValueError(f"{name!r:.100} cannot name a created agent: use letters, digits, _ and -, as in 'order_7'")
    full = f"{creator}/{name}"
    if len(full.encode()) - len(home(full).encode()) > MAX_NAME_BYTES:
        raise ValueError(f"the name {full[:100]!r} is too long: after {home(full)} it may have {MAX_NAME_BYTES} bytes")
    return full


def record_of(kind: type[Agent], settings: Mapping[str, Any], kinds: Kinds | None) -> bytes:
    """Raises TypeError for what could not come back after a crash."""
    if not (isinstance(kind, type) and issubclass(kind, Agent)):
        raise TypeError(f"create takes a class of agents, as in create(Order, 'order_7', price=3), not {kind!r:.100}")
    path = kind._blueprint.name
    if kinds is not None:
        kinds[path] = kind
    elif _imported(path) is not kind:
        raise TypeError(f"{path} could not be found again after a crash. Define it at the top level of a module")
    kind._blueprint.description  # noqa: B018  (wrong annotations show now, not in the directory)
    try:
        return encode([path, pack(dict(sorted(settings.items())))])
    except (TypeError, WireError, RecursionError) as error:
        raise TypeError(f"the settings of a created agent are saved as variables are, and {error}") from None


def make(name: str, record: bytes, kinds: Kinds | None) -> Agent:
    """It shares nothing with its creator, in its first life as in the later ones. Raises ScenarioError."""
    path, packed = decode(record)
    kind = (kinds or {}).get(path) or _imported(path)
    if kind is None:
        raise ScenarioError(
            f"{name} was created as a {path}, which is gone. Keep that name for the class until {name} has retired"
        )
    try:
        agent = kind(**Unpacker(_classes_of(kind._blueprint)).value(packed))
        agent.name = name
        agent.check_settings(None)
    except (LookupError, ValueError) as error:
        raise ScenarioError(f"the settings of {name} do not fit: {error}") from None
    return agent


@lru_cache(256)
def _classes_of(blueprint: Blueprint) -> set[type]:
    return {it for field in blueprint.fields.values() for it in classes_in(field.codec.adapter.core_schema)}


def _imported(path: str) -> type[Agent] | None:
    module, _, name = path.partition(":")
    try:
        kind = attrgetter(name)(importlib.import_module(module))
    except (ImportError, AttributeError):
        return None
    return kind if isinstance(kind, type) and issubclass(kind, Agent) else None
