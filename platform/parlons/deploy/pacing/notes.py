"""What the keeper of the clock and its followers tell each other. It is neither numbered nor traced."""

from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from parlons.ports import Publication

BEGINNING = b'{"version":1,"clock":'
REPEAT = 1.0
T = TypeVar("T")


class Hello(Struct):
    calendar: dict[str, Any]
    hosted: list[str]
    cast: list[str]
    """The agents without whom the clock does not move."""
    origin: float | None = None
    """For a keeper that has lost its state."""


class Report(Struct):
    """From a follower."""

    life: str
    hello: Hello | None = None
    """Until the keeper has answered, and again if that asks."""
    wave: int = 0
    """The last that it has answered. The next three are of that answer."""
    has_changed: bool = True
    next_timer: float | None = None
    unfinished: list[str] | None = None
    """Some whose `run` has not returned. None if none has one."""
    awaited: list[str] = []
    """Some who have not yet received its mail."""


class Word(Struct):
    """From the keeper."""

    life: str
    """The follower's. A word to an earlier life may be out of date."""
    now: float = 0.0
    wave: int = 0
    origin: float | None = None
    """The Unix time of second 0, once a clock with a speed is going."""
    is_the_end: bool = False
    """The run's time is up, so those who wait for `now` are not woken."""
    lets_hooks_end: bool = False
    """The run is stopping, and the clock moves only for `on_stop`."""
    wants_hello: bool = False
    refusal: str = ""


def another_clock(written: dict[str, Any]) -> str:
    keys = ", ".join(f"{key} = {value}" for key, value in written.items() if value)
    return f"this system began with another [clock] ({keys}). Use that, or begin a new system with new state"


def note(sender: str, receiver: str, content: Report | Word) -> Publication:
    return Publication(sender, receiver, BEGINNING + msgspec.json.encode(content) + b"}", None)


def read_note(body: bytes, kind: type[T]) -> T | None:
    """None for a malformed one."""
    try:
        return msgspec.json.decode(body[len(BEGINNING) : -1], type=kind)
    except (ValueError, RecursionError):
        return None
