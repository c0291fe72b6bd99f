"""A pottery with three robots, none of which can make a pot alone.

The carrier takes the clay to the press and the kiln, and fetches wood. The press shapes the clay, gently or fast. The
kiln must be lit, and needs wood to fire hot. The grip slips and the flame fails at random, without a sign.
"""

from typing import Annotated, Literal

from pydantic import BaseModel, Field, FiniteFloat

from parlons import Agent, Failed, Peer, action, variable

Place = Literal["shelf", "press", "kiln"]
Shape = Literal["lump", "pot", "cracked"]

SLIP, MISFIRE, CRACK = 0.25, 0.3, 0.4
"""The chances that a grip slips, that the kiln fails to light, and that a hard press cracks the clay."""


class News(BaseModel, frozen=True):
    place: Place | None = None
    wood: bool | None = None
    shape: Shape | None = None


class Machine(Agent):
    """Does one job at a time, and tells the others what their conditions need to know."""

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

    async def tell(self, peer: str, *names: str) -> None:
        """Send the present values until that is acknowledged. A subscriber could not tell a lost inform from none."""
        while True:
            news = {name: getattr(self, name) for name in names}
            try:
                await self.request(peer, "note", {"news": news}, timeout=0.5 if self.virtual_clock else 5)
                return
            except TimeoutError:
                continue
            except Failed:
                await self.sleep(1)


class Station(Machine):
    """Works on the clay where it stands, so it keeps private copies of variables of the other machines."""

    place: Place = variable("shelf", public=False)

    @action
    def note(self, news: News) -> None:
        """For the other machines: this is how things stand now."""
        for name, value in news.model_dump(exclude_none=True).items():
            setattr(self, name, value)


class Carrier(Machine):
    """Carries the clay between the shelf, the press and the kiln, and fetches wood."""

    press: Peer = "press"
    kiln: Peer = "kiln"

    place: Place = variable("shelf")
    wood: bool = variable(False)

    async def on_start(self) -> None:
        self._tell_stations()

    @action(requires=["not busy", "to != place"])
    async def carry(self, to: Place) -> None:
        """Take the clay elsewhere. The grip may slip, which leaves it where it was."""
        if await self.work(3, SLIP):
            self.place = to
            self._tell_stations()

    @action(requires=["not busy", "not wood"])
    async def fetch_wood(self) -> None:
        """Bring wood to the kiln."""
        if await self.work(5):
            self.wood = True
            self._tell_stations()

    @action
    def reset(self) -> None:
        self.stop_work()
        self.place, self.wood = "shelf", False
        self._tell_stations()

    def _tell_stations(self) -> None:
        self.spawn(self.tell(self.press, "place"))
        self.spawn(self.tell(self.kiln, "place", "wood"))


class Press(Station):
    """Shapes the clay that the carrier has brought."""

    kiln: Peer = "kiln"

    shape: Shape = variable("lump")

    async def on_start(self) -> None:
        self._tell_kiln()

    @action(requires=["not busy", "place == 'press'", "shape == 'lump'"])
    async def press(self, force: Literal["gentle", "hard"]) -> None:
        """Turn the lump into a pot. A hard press is four times as fast, and may crack it."""
        if await self.work(8 if force == "gentle" else 2) and self.place == "press":
            self.shape = "cracked" if force == "hard" and self.random.random() < CRACK else "pot"
            self._tell_kiln()

    @action
    def reset(self) -> None:
        self.stop_work()
        self.shape = "lump"
        self._tell_kiln()

    def _tell_kiln(self) -> None:
        self.spawn(self.tell(self.kiln, "shape"))


class Kiln(Station):
    """Fires the pot that the press has shaped and the carrier has brought."""

    wood: bool = variable(False, public=False)
    shape: Shape = variable("lump", public=False)
    lit: bool = variable(False)
    ware: Literal["none", "earthenware", "stoneware"] = variable("none")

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
