"""Small agents that several tests share."""

from typing import Literal

from parlons import Agent, Failed, action, variable


class Kettle(Agent):
    """Boils water."""

    capacity: float = 2.0
    boil_time: float = 0.05
    litres: float = variable(0.0)
    hot: bool = variable(False)
    boils: int = variable(0)

    @action(requires="litres + amount <= capacity")
    def fill(self, amount: float = 1.0) -> float:
        """Add water."""
        self.litres += amount
        return self.litres

    @action(requires=["litres > 0", "not hot"], effects="hot", exclusive=True)
    async def boil(self) -> None:
        self.boils += 1
        await self.sleep(self.boil_time)
        self.hot = True

    @action(requires="litres > 0 or into == 'sink'")
    def pour(self, into: Literal["cup", "sink"]) -> None:
        self.litres, self.hot = 0.0, False

    @action
    def explode(self, deliberately: bool) -> None:
        raise Failed("the lid is stuck") if deliberately else ZeroDivisionError("oops")


class Ledger(Agent):
    entries: list[int | str] = variable([])

    @action
    def note(self, entry: int | str) -> int:
        self.entries.append(entry)
        return len(self.entries)

    @action
    async def note_slowly(self, entry: int | str, seconds: float = 0.0) -> int | str:
        self.entries.append(entry)
        await self.sleep(seconds)
        return entry
