"""A corridor that ends in a fork. Only a guard can say which side is safe, and only at the start."""

from contextlib import suppress
from functools import partial
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from parlons import Agent, Failed, Peer, action, variable
from parlons_agents.stepping import SteppingRobot

Side = Literal["left", "right"]
SIDES: tuple[Side, Side] = ("left", "right")


class Secret(BaseModel, frozen=True):
    safe: Side
    sign: Side


class Robot(SteppingRobot):
    """Walks a corridor on request, then turns left or right."""

    length: Annotated[int, Field(ge=1, le=1000)] = 3
    guard: Peer = "guard"

    x: int = variable(0)
    cell: Literal["corridor", "treasure", "hole"] = variable("corridor")
    safe: Side = variable("left", public=False)
    sign: Side = variable("left", public=False)

    @action(requires="x < length")
    def forward(self) -> None:
        """Move one cell along the corridor, at the end of the step."""
        self.at_end_of_step(self._forward)

    @action(requires="x == length")
    def turn(self, side: Side) -> None:
        """Take one side of the fork, at the end of the step."""
        self.at_end_of_step(partial(self._turn, side))

    @action
    async def reset(self) -> None:
        """Go back to the start, where two coins decide the safe side and what the sign says."""
        self.drop_pending_moves()
        self.x, self.cell = 0, "corridor"
        self.safe, self.sign = self.random.choice(SIDES), self.random.choice(SIDES)
        await self._tell_guard()

    def _forward(self) -> None:
        if self.x < self.length:
            self.x += 1
            if self.x == 1:
                self.spawn(self._tell_guard())

    def _turn(self, side: Side) -> None:
        if self.x == self.length:
            self.x += 1
            self.cell = "treasure" if side == self.safe else "hole"

    async def _tell_guard(self) -> None:
        """Tell the guard how things stand now, and try again if that is lost."""
        for _ in range(20):
            secret = {"safe": self.safe, "sign": self.sign} if self.x == 0 else None
            with suppress(TimeoutError):
                await self.request(self.guard, "post", {"secret": secret}, timeout=0.5 if self.virtual_clock else 5)
                return
        raise Failed(f"{self.guard} does not answer")


class Guard(Agent):
    """Knows the safe side, and tells it while the robot is at the start. The sign is a decoy."""

    robot: Peer = "robot"

    on_duty: bool = variable(False, public=False)
    safe: Side = variable("left", public="on_duty")
    sign: Side = variable("left", public="on_duty")

    @action(requires=["on_duty", "not on_duty or sign == safe"])
    def certify(self) -> None:
        """Confirm that the sign is right. It changes nothing."""

    @action
    def post(self, secret: Secret | None) -> None:
        """For the robot alone: it is back at the start with a new secret, or it has left."""
        if self.message.sender != self.robot:
            raise Failed(f"only {self.robot} posts the guard")
        self.on_duty = secret is not None
        if secret:
            self.safe, self.sign = secret.safe, secret.sign
