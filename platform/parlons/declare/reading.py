"""What a class's code says, also where its annotations are postponed and its methods are decorated."""

import inspect
import sys
from collections.abc import Callable, Collection, Mapping
from types import FunctionType
from typing import Any, get_type_hints


def names_around(cls: type) -> dict[str, Any]:
    """The local names of the functions in which the class is being defined. They are gone once those return."""
    names: dict[str, Any] = {}
    frame = inspect.currentframe() if "<locals>" in cls.__qualname__ else None
    while frame := frame and frame.f_back:
        is_in_its_module = frame.f_globals.get("__name__") == cls.__module__
        if is_in_its_module and cls.__qualname__.startswith(f"{frame.f_code.co_qualname}.<locals>."):
            names = {**frame.f_locals, **names}
    return names


def names_inside(cls: type, fields: Collection[str]) -> dict[str, Any]:
    """Its nested classes, aliases and constants. A setting named `date` or a method named `list` hides no type."""
    return {name: it for name, it in vars(cls).items() if name not in fields and not hasattr(type(it), "__get__")}


def module_names(cls: type) -> dict[str, Any]:
    return vars(sys.modules[cls.__module__]) if cls.__module__ in sys.modules else {}


def evaluate(annotation: Any, in_module: dict[str, Any], nearby: Mapping[str, Any]) -> Any:
    """Raises NameError."""
    holder = type("Holder", (), {"__annotations__": {"it": annotation}})
    return get_type_hints(holder, in_module, dict(nearby), include_extras=True)["it"]


def type_in(method: Callable[..., Any], name: str, nearby: Mapping[str, Any]) -> Any:
    """The type of one parameter, or of "return". The others may name what only a type checker imports."""
    function = inspect.unwrap(method)
    generics = {it.__name__: it for it in getattr(function, "__type_params__", ())}
    annotation = inspect.get_annotations(method).get(name, Any)
    try:
        return evaluate(annotation, getattr(function, "__globals__", {}), {**nearby, **generics})
    except NameError as error:
        problem = f"the annotation of {name} is read when it runs, and then {error}"
        raise NameError(f"{method.__qualname__}: {problem}") from None


def awaits(method: Callable[..., Any]) -> bool:
    """An ordinary decorator hands on the coroutine of the method that it wraps."""
    function = getattr(method, "__func__", method)
    if type(function) is FunctionType and not function.__dict__:  # a durable action asks for each step
        return bool(function.__code__.co_flags & inspect.CO_COROUTINE)
    return inspect.iscoroutinefunction(inspect.unwrap(method, stop=inspect.iscoroutinefunction))
