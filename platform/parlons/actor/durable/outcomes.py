"""How an operation ended, as a journal keeps it. The code gets what is read back, so a replay gets just the same."""

import marshal
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial
from typing import Any

from msgspec import Struct
from pydantic_core import InitErrorDetails, PydanticCustomError, ValidationError

from parlons.values.packing import from_saved, to_saved
from parlons_protocols.encoding import WireError, encode
from parlons_protocols.envelope import Envelope, from_bytes, to_bytes


class Outcome(Struct, array_like=True, omit_defaults=True, gc=False):
    value: str = "null"
    """JSON, as text, since it may hold an infinity or NaN."""
    is_error: bool = False

    def unwrap(self, cause: BaseException | None = None) -> Any:
        """`cause` is the exception itself, which has a traceback, if this life saw it."""
        value = from_saved(self.value)
        if self.is_error:
            raise _rebuilt(*value) from cause
        return value

    def message(self) -> Envelope:
        if self.is_error:
            self.unwrap()
        return from_bytes(self.value.encode())


AS_SENT = Outcome("true")
"""Validation left the arguments as the request has them."""


def of_message(message: Envelope) -> Outcome:
    return Outcome(to_bytes(message).decode())


def of_value(value: Any) -> Outcome:
    """Raises TypeError or WireError."""
    return Outcome() if value is None else Outcome(to_saved(value))


def of_result(result: Any, name: str) -> Outcome:
    """Raises TypeError."""
    try:
        return of_value(result)
    except (TypeError, ValueError) as error:
        raise TypeError(f"the result of {name} cannot be journalled: {error}") from None


def of_arguments(args: dict[str, Any], sent: Any) -> Outcome:
    """Nothing, for those that only validation can make again."""
    with suppress(ValueError):
        if marshal.dumps(args, 2) == marshal.dumps(sent, 2):  # unlike `==` on the values, this tells 1 from 1.0
            return AS_SENT
    with suppress(TypeError, ValueError):
        return of_value(args)
    return Outcome()


def of_error(error: BaseException) -> Outcome:
    return Outcome(to_saved(_taken_apart(error)), is_error=True)


def fingerprint(value: Any) -> str:
    """Tells whether a replay gives an operation the arguments that it had. It cannot, for those that are not data."""
    if value is None:
        return "-"
    try:
        return f"{zlib.crc32(encode(value)):08x}"
    except WireError:
        return ""


def _can_be_kept(value: Any) -> bool:
    with suppress(TypeError, ValueError):
        return bool(to_saved(value))
    return False


def _taken_apart(error: BaseException) -> list[Any]:
    text = str(error)
    args: Any = error.args
    if isinstance(error, OSError):  # its file's name is not in `args`
        args = OSError.__reduce__(error)[1]
    elif isinstance(error, BaseExceptionGroup):
        args = error.message, [_taken_apart(part) for part in error.exceptions]
    elif isinstance(error, ValidationError):
        args = error.title, [(it["type"], it["loc"], it["msg"]) for it in error.errors()]
    attributes = {name: value for name, value in vars(error).items() if _can_be_kept(value)}
    kinds = [_path(kind) for kind in type(error).__mro__ if issubclass(kind, BaseException)]
    return [kinds, text, args if _can_be_kept(args) else (text,), attributes]


def _rebuilt(paths: list[str], text: str, args: tuple[Any, ...], attributes: dict[str, Any]) -> BaseException:
    """As the nearest of its classes that is loaded, so that the same `except` catches it. Nothing is imported."""
    if _path(ValidationError) in paths:
        lines = [InitErrorDetails(type=PydanticCustomError(it, said), loc=at, input=None) for it, at, said in args[1]]
        return ValidationError.from_exception_data(args[0], lines, hide_input=True)
    if _path(BaseExceptionGroup) in paths:
        args = args[0], [_rebuilt(*part) for part in args[1]]
    loaded = {_path(kind): kind for kind in _with_subclasses(BaseException)}
    ways: list[Callable[..., BaseException]] = [_bare, _initialised, partial(_with_text, text)]
    for kind in (loaded[path] for path in paths if path in loaded):
        for make in ways:
            with suppress(Exception):
                error = make(kind, args)
                vars(error).update(attributes)
                if str(error) == text:
                    return error
    return RuntimeError(text)


def _bare(kind: type[BaseException], args: tuple[Any, ...]) -> BaseException:
    """An `__init__` need not take what it leaves in `args`."""
    return kind.__new__(kind, *args)


def _initialised(kind: type[BaseException], args: tuple[Any, ...]) -> BaseException:
    return kind(*args)


def _with_text(text: str, kind: Any, _: tuple[Any, ...]) -> BaseException:
    """For one that makes its text from what is not data, such as a response."""
    return _bare(_plainly_spoken(kind), (text,))


@cache
def _plainly_spoken(kind: type) -> type[BaseException]:
    return type(kind.__name__, (kind,), {"__str__": lambda error: error.args[0]})


def _with_subclasses(kind: type[BaseException]) -> Iterator[type[BaseException]]:
    yield kind
    for subclass in type.__subclasses__(kind):
        yield from _with_subclasses(subclass)


def _path(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"
