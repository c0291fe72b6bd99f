"""Methods marked with `on`, and which of them a message is for."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from pydantic import BaseModel

from parlons.values.codec import Codec
from parlons_protocols import Message
from parlons_protocols.encoding import decode
from parlons_protocols.envelope import Envelope, opened

from .markers import HandlerMark
from .reading import awaits, type_in

_LINEAGE = "parlons:"
_PLAIN = frozenset({dict, list, tuple, str, int, float, bool, type(None)})
"""Most contents, for which asking pydantic would take a twentieth of the whole message's time."""


class Handler:
    def __init__(self, method: Callable[..., Any], mark: HandlerMark, names: Mapping[str, Any]) -> None:
        self.method = method
        self.name = method.__name__
        self.protocol = mark.protocol
        self.awaits = awaits(method)
        self._names = names
        self._parameters = list(inspect.signature(method).parameters)[1:]
        if len(self._parameters) > 1:
            raise TypeError(f"{method.__qualname__}: a handler takes the content alone; the rest is in self.message")

    @cached_property
    def _kind(self) -> Any:
        return type_in(self.method, self._parameters[0], self._names) if self._parameters else Any

    @cached_property
    def models(self) -> set[str | None]:
        """The names of the models and dataclasses that it takes, with None if it takes anything else too."""
        return {_name(kind) if _is_model(kind) else None for kind in _alternatives(self._kind)}

    @cached_property
    def _validate(self) -> Callable[[Any], Any]:
        return Codec(self._kind).read

    @cached_property
    def _by_label(self) -> dict[str, Callable[[Any], Any]]:
        """Where it takes several models, whose fields alone may not say which one was sent."""
        models = [kind for kind in _alternatives(self._kind) if _is_model(kind)]
        is_clear = len(models) > 1 and len(set(map(_name, models))) == len(models)
        return {_name(kind): Codec(kind).read for kind in models} if is_clear else {}

    def arguments(self, message: Envelope) -> tuple[Any, ...]:
        """Raises ValidationError."""
        if not self._parameters:
            return ()
        if self._kind is Message:
            return (opened(message),)
        validate = self._validate
        if self._by_label:
            validate = next((self._by_label[it] for it in _lineage(message) if it in self._by_label), validate)
        return (validate(decode(message.content)),)


def label(message: Envelope, content: object) -> None:
    """Name the content's model in `ontology`, and it and its bases in `language`."""
    if type(content) not in _PLAIN and _is_model(type(content)):
        message.ontology = message.ontology or type(content).__name__
        message.language = message.language or _LINEAGE + ",".join(map(_name, filter(_is_model, type(content).mro())))


def candidates(handlers: Sequence[Handler], message: Envelope) -> Sequence[Handler]:
    """Those that may take the message, the best first. A labelled model never goes to another model's handler."""
    lineage: Sequence[str | None]
    if message.language and message.language.startswith(_LINEAGE):
        lineage = [*_lineage(message), None]
        handlers = [handler for handler in handlers if not handler.models.isdisjoint(lineage)]
    elif len(handlers) > 1:
        lineage = _lineage(message)
    else:
        return handlers

    def rank(handler: Handler) -> tuple[bool, list[bool]]:
        return not handler.protocol, [name not in handler.models for name in lineage]

    return sorted(handlers, key=rank)


def _lineage(message: Envelope) -> list[str]:
    """The names of the content's model and of its bases, as far as the message tells them."""
    if message.language and message.language.startswith(_LINEAGE):
        return message.language.removeprefix(_LINEAGE).split(",")
    return [message.ontology.partition("[")[0]] if message.ontology else []


def _is_model(kind: Any) -> bool:
    if not isinstance(kind, type) or kind in (BaseModel, Message):
        return False
    return issubclass(kind, BaseModel) or dataclasses.is_dataclass(kind)


def _name(kind: type) -> str:
    """Without a generic model's parameters, which validation tells apart."""
    return kind.__name__.partition("[")[0]


def _alternatives(kind: Any) -> list[Any]:
    if hasattr(kind, "__value__"):  # made by a `type` statement
        return _alternatives(kind.__value__)
    if get_origin(kind) is Annotated:
        return _alternatives(get_args(kind)[0])
    if get_origin(kind) in (Union, UnionType):
        return [it for part in get_args(kind) if part is not type(None) for it in _alternatives(part)]
    return [get_origin(kind) or kind]
