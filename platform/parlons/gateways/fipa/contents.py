"""Calls and their answers, between Parlons's JSON and what FIPA's agents write: text, JSON or SL."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from parlons_protocols import ActionDescription
from parlons_protocols.acl import content_text, content_value
from parlons_protocols.terms import AclError, Term, Word, head, quoted, read, slots, write


class Call(NamedTuple):
    action: str
    args: Any
    in_sl: Term | None = None
    """The `(action ...)` that asked for it, which an answer in SL repeats."""


def named_call(text: str | None) -> Call | None:
    """From `{"action": "fill", "args": {...}}`, `((action AGENT (fill :amount 1.5)))`, or a name alone."""
    value = content_value(text)
    if isinstance(value, dict) and isinstance(value.get("action"), str):
        return Call(value["action"], value.get("args", {}))
    if isinstance(value, str) and value.strip().isidentifier():
        return Call(value.strip(), {})
    with suppress(AclError):
        if asked := action_in(text):
            return Call(str(asked[2][0]).replace("-", "_"), _from_sl(asked[2]), asked)
    return None


def action_in(text: str | None) -> Term | None:
    """The `(action AGENT (name ...))` with which an SL content begins. Raises AclError."""
    match read(text or ""):
        case [[_, _, what] as asked, *_] if head(asked) == "action" and head(what):
            return asked
    return None


def implied_call(text: str | None, actions: Mapping[str, ActionDescription]) -> Call | None:
    """Where only one action can be meant, the content is its arguments, or else its one argument."""
    if len(actions) != 1:
        return None
    [(name, action)] = actions.items()
    parameters, value = action.parameters.get("properties", {}), content_value(text)
    if value is None or (isinstance(value, dict) and value.keys() <= parameters.keys()):
        return Call(name, value or {})
    needed = action.parameters.get("required") or list(parameters)
    return Call(name, {needed[0]: value}) if len(needed) == 1 else None


def answer_in_sl(asked: Term, performative: str, value: Any) -> str:
    if performative == "inform":
        return write([["done", asked] if value is None else ["result", asked, _to_sl(value)]])
    if performative == "agree":
        return write([asked, Word("true")])
    return write([asked, ["bid" if performative == "propose" else "reason", _to_sl(value)]])


def _from_sl(term: Term) -> Any:
    if isinstance(term, str):
        return content_value(str(term), is_json=True) if isinstance(term, Word) else term
    if head(term) in ("set", "sequence"):
        return [_from_sl(member) for member in term[1:]]
    return {name.replace("-", "_"): _from_sl(value) for name, value in slots(term).items()}


def _to_sl(value: Any) -> Term:
    if isinstance(value, list):
        return ["sequence", *map(_to_sl, value)]
    if isinstance(value, dict) and any(write(name) != name for name in value):  # a slot's name cannot be quoted
        return quoted(content_text(value) or "")
    if isinstance(value, dict):
        named = ((Word(f":{name}"), _to_sl(it)) for name, it in value.items())
        return ["object", *(term for pair in named for term in pair)]
    return quoted(value) if isinstance(value, str) else Word(content_text(value) or "null")
