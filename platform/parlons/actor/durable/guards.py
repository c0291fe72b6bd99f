"""In a class with durable actions, these stand before the variables, the actor and `random`."""

from collections.abc import Callable, Iterable
from functools import partial
from operator import attrgetter
from typing import Any, NoReturn

from .loop import THREAD


class _Guard:
    def __init__(self, name: str, ordinary: Any, in_durable_action: Callable[[Any], Any]) -> None:
        self._name = name
        self._ordinary = ordinary
        self._in_durable_action = in_durable_action
        self._read = getattr(type(ordinary), "__get__", None)
        self._write = getattr(ordinary, "__set__", None)

    def __get__(self, agent: Any, owner: type) -> Any:
        if agent is None:
            return self._ordinary
        if loop := THREAD.loop:
            return self._in_durable_action(loop.driver)
        if self._name in agent.__dict__ and not (self._read and self._write):
            return agent.__dict__[self._name]
        return self._read(self._ordinary, agent, owner) if self._read else self._ordinary

    def __set__(self, agent: Any, value: Any) -> None:
        if THREAD.loop:
            _refuse(self._name)
        if self._write:
            self._write(agent, value)
        else:
            agent.__dict__[self._name] = value


def guard(cls: Any, variables: Iterable[str], has_platforms_random: bool) -> None:
    inside: dict[str, Callable[[Any], Any]] = {name: partial(_refuse, name) for name in variables}
    inside["_parlons"] = lambda stand_in: stand_in
    if has_platforms_random:
        inside["random"] = attrgetter("random")
    for name, instead in inside.items():
        setattr(cls, name, _Guard(name, getattr(cls, name), instead))


def _refuse(name: str, *_: Any) -> NoReturn:
    raise RuntimeError(
        f"a durable action cannot touch self.{name} itself, since a replay would find another value or change it "
        "twice. Do that in a method, and call it with `await self.step(self.METHOD, ARGUMENTS...)`"
    )
