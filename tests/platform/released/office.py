"""The agents that wrote these files. A change to a variable's annotation would make the tests mean something else."""

import asyncio
import os
import signal
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

from pydantic import BaseModel

from parlons import Agent, Message, action, on, variable


class Colour(Enum):
    RED = "red"
    BLUE = "blue"


class Coin(BaseModel, frozen=True):
    year: int
    worth: Decimal


@dataclass(frozen=True)
class Seal:
    colour: Colour
    marks: tuple[int, ...]


class Spot(NamedTuple):
    row: int
    shelf: str


SAMPLES = {
    "number": 2**70,
    "ratio": 0.1 + 0.2,
    "is_open": True,
    "text": 'é "$" \n \U0001f511',
    "nothing": None,
    "colour": Colour.BLUE,
    "day": date(2024, 2, 29),
    "moment": datetime(2024, 10, 27, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin")),
    "span": timedelta(days=1, microseconds=5),
    "price": Decimal("1.10"),
    "serial": UUID(int=7),
    "pair": (1, "a"),
    "digits": {1, 2, 3},
    "coins": [Coin(year=1900, worth=Decimal("0.50"))],
    "seals": {Spot(1, "top"): Seal(Colour.RED, (4, 5))},
    "anything": {"$": [(1, 2.0), {3: date(2000, 1, 1)}]},
    "hidden": "kept",
}


class Vault(Agent):
    number: int = variable(0)
    ratio: float = variable(0.0)
    is_open: bool = variable(False)
    text: str = variable("")
    nothing: int | None = variable(1)
    colour: Colour = variable(Colour.RED)
    day: date | None = variable(None)
    moment: datetime | None = variable(None)
    span: timedelta = variable(timedelta())
    price: Decimal = variable(Decimal())
    serial: UUID | None = variable(None)
    pair: tuple[int, str] = variable((0, ""))
    digits: set[int] = variable(set())
    coins: list[Coin] = variable([])
    seals: dict[Spot, Seal] = variable({})
    anything: Any = variable(None)
    hidden: str = variable("", public=False)
    boxes: dict[str, int] = variable({})
    queue: list[int] = variable([])
    cracks: int = variable(0)

    @action
    def fill(self) -> None:
        for name, value in SAMPLES.items():
            setattr(self, name, value)
        self.boxes = {f"box_{number}": number for number in range(300)}
        self.queue = list(range(1000))

    @action
    def edit(self, number: int) -> None:
        del self.boxes[f"box_{number}"]
        self.boxes[f"new_{number}"] = -number
        self.queue.append(self.queue.pop(0))

    @action
    def differences(self) -> dict[str, str]:
        """The variables that are not their samples. A repr also tells types, zones and trailing zeros apart."""
        shown = {name: repr(getattr(self, name)) for name in SAMPLES} | {"digits": repr(set(self.digits))}
        return {name: text for name, text in shown.items() if text != repr(SAMPLES[name])}

    @action
    def crack(self) -> None:
        if os.environ.get("VAULT_IS_FRAGILE"):
            os.kill(os.getpid(), signal.SIGKILL)
        self.cracks += 1


class Ledger(Agent):
    entries: list[str] = variable([])
    count: int = variable(0)

    @action
    def enter(self, text: str) -> None:
        self.entries.append(text)
        self.count += 1

    @on("inform")
    def hear(self, text: str) -> None:
        self.enter(text)


class Clerk(Agent):
    """Its notes to the ledger are numbered from 1, over all its lives."""

    written: int = variable(0)

    def _next_note(self) -> str:
        self.written += 1
        self.record(written=self.written)
        return f"{self.name} {self.written}"

    async def on_start(self) -> None:
        # As early as can be, so that it would overtake the mail that waits, if it could.
        await self.send(Message(performative="inform", receiver="ledger", content=self._next_note()))

    @action
    async def write(self, notes: int, pause: float = 0) -> None:
        for _ in range(notes):
            await self.send(Message(performative="inform", receiver="ledger", content=self._next_note()))
            if pause:
                await asyncio.sleep(pause)

    @action
    async def insist(self) -> None:
        await self.request("ledger", "enter", {"text": self._next_note()}, timeout=10**9)
