"""A pottery with three robots, none of which can make a pot alone.

The carrier takes the clay to the press and the kiln, and fetches wood. The press shapes the clay, gently or fast. The
kiln must be lit, and needs wood to fire hot. The grip slips and the flame fails at random, without a sign.
"""

from contextlib import suppress
from typing import Annotated, Literal

from pydantic import Field, FiniteFloat

from parlons import Agent, Failed, Peer, action, variable

Place = Literal["shelf", "press", "kiln"]
Shape = Literal["lump", "pot", "cracked"]

SLIP, MISFIRE, CRACK = 0.25, 0.3, 0.4
"""The chances that a grip slips, that the kiln fails to light, and that a hard press cracks the clay."""


class Machine(Agent):
    """Does one job at a time, and keeps private copies of the variables of others that its conditions need."""

    beat: Annotated[FiniteFloat, Field(gt=0)] = 0.02
    """Seconds per unit of a job's length."""

    busy: bool = variable(False, persist=False, public=False)

    _resets = 0

    async def work(self, beats: float, chance_to_fail: float = 0) -> bool:
        """Take the time of a job, and say whether it succeeded. A reset meanwhile voids it."""
        resets, self.busy = self._resets, True
        await self.sleep(beats * self.beat)
        if resets != self._resets:
            return False
        self.busy = False
        return self.random.random() >= chance_to_fail

    def stop_work(self) -> None:
        self._resets += 1
        self.busy = False

    async def copy(self, peer: str, *names: str) -> None:
        while True:
            with suppress(TimeoutError, Failed):
                async for update in self.subscribe(peer, *names):
                    for name in names:
                        setattr(self, name, update[name])
            await self.sleep(1)


class Carrier(Machine):
    """Carries the clay between the shelf, the press and the kiln, and fetches wood."""

    place: Place = variable("shelf")
    wood: bool = variable(False)

    @action(requires=["not busy", "to != place"])
    async def carry(self, to: Place) -> None:
        """Take the clay elsewhere. The grip may slip, which leaves it where it was."""
        if await self.work(3, SLIP):
            self.place = to

    @action(requires=["not busy", "not wood"])
    async def fetch_wood(self) -> None:
        """Bring wood to the kiln."""
        if await self.work(5):
            self.wood = True

    @action
    def reset(self) -> None:
        self.stop_work()
        self.place, self.wood = "shelf", False


class Press(Machine):
    """Shapes the clay that the carrier has brought."""

    carrier: Peer = "carrier"

    place: Place = variable("shelf", public=False)
    shape: Shape = variable("lump")

    async def on_start(self) -> None:
        self.spawn(self.copy(self.carrier, "place"))

    @action(requires=["not busy", "place == 'press'", "shape == 'lump'"])
    async def press(self, force: Literal["gentle", "hard"]) -> None:
        """Turn the lump into a pot. A hard press is four times as fast, and may crack it."""
        if await self.work(8 if force == "gentle" else 2) and self.place == "press":
            self.shape = "cracked" if force == "hard" and self.random.random() < CRACK else "pot"

    @action
    def reset(self) -> None:
        self.stop_work()
        self.shape = "lump"


class Kiln(Machine):
    """Fires the pot that the press has shaped and the carrier has brought."""

    carrier: Peer = "carrier"
    press: Peer = "press"

    place: Place = variable("shelf", public=False)
    wood: bool = variable(False, public=False)
    shape: Shape = variable("lump", public=False)
    lit: bool = variable(False)
    ware: Literal["none", "earthenware", "stoneware"] = variable("none")

    async def on_start(self) -> None:
        self.spawn(self.copy(self.carrier, "place", "wood"))
        self.spawn(self.copy(self.press, "shape"))

    @action(requires=["not busy", "not lit"])
    async def light(self) -> None:
        """Light the burner. The flame may not catch."""
        if await self.work(1, MISFIRE):
            self.lit = True

    @action(
        requires=["not busy", "lit", "place == 'kiln'", "shape == 'pot'", "ware == 'none'", "heat == 'low' or wood"]
    )
    async def fire(self, heat: Literal["low", "high"]) -> None:
        """Low heat makes earthenware. High heat takes wood and twice the time, and makes stoneware."""
        if await self.work(10 if heat == "low" else 20) and self.place == "kiln":
            self.ware = "earthenware" if heat == "low" else "stoneware"

    @action
    def reset(self) -> None:
        self.stop_work()
        self.lit, self.ware = False, "none"
