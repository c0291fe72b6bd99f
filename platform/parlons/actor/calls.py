"""What a call says: an action, its arguments and a key."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from parlons.declare.actions import Action
from parlons.errors import Failed
from parlons.times.durations import Duration

from .keys import check_key


@dataclass(frozen=True)
class Addressee:
    """An agent's name, with how to call it."""

    name: str
    timeout: Duration
    key: str | None


def call_content(action: str, args: Mapping[str, Any] | None, key: str | None = None) -> dict[str, Any]:
    if type(action) is not str:
        raise TypeError(f"an action is called by its name, such as 'fill', not by {action!r}")
    if type(args) is not dict:
        if args is not None and not isinstance(args, Mapping):
            raise TypeError(f"the arguments of {action} go in a dict, such as {{'amount': {args!r}}}")
        args = dict(args or {})
    if key is None:
        return {"action": action, "args": args}
    return {"action": action, "args": args, "key": check_key(key)}


def action_of(method: Callable[..., Any]) -> Action:
    action: Action | None = getattr(method, "_parlons_action", None)
    if action is None:
        raise TypeError(f"name an action of an agent's class, such as Kettle.boil, not {method!r:.100}")
    return action


def named(action: Action, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """Arguments travel by name."""
    by_position = dict(zip(action.parameters, args, strict=False))
    if len(args) > len(by_position) or not by_position.keys().isdisjoint(kwargs):
        raise TypeError(f"{action.name} takes the arguments ({', '.join(action.parameters)}), each once")
    return by_position | kwargs


def typed_result(action: Action, result: Any, peer: str) -> Any:
    try:
        return action.read_result(result)
    except ValueError as error:
        raise Failed(str(error), peer, "violation") from None
