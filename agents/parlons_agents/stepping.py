"""The timing that the maze's and the fork's robots share."""

from collections.abc import Callable
from typing import Annotated

from pydantic import Field, FiniteFloat

from parlons import Agent


class SteppingRobot(Agent):
    """Agrees to a move at once, and makes it at the end of a step that lasts several of the learner's ticks."""

    tick: Annotated[FiniteFloat, Field(gt=0)] = 0.02
    slowness: Annotated[FiniteFloat, Field(ge=1)] = 2
    """The length of a step, in ticks."""

    _pending: list[Callable[[], None]] | None = None

    def at_end_of_step(self, move: Callable[[], None]) -> None:
        """The first move starts a step, and those agreed meanwhile join it."""
        if self._pending is None:
            self._pending = []
            self.spawn(self._step(self._pending))
        self._pending.append(move)

    def drop_pending_moves(self) -> None:
        self._pending = None

    async def _step(self, moves: list[Callable[[], None]]) -> None:
        # Half a tick early, so that timing noise cannot change which tick sees the move.
        await self.sleep((self.slowness - 0.5) * self.tick)
        if moves is self._pending:
            self._pending = None
            for move in moves:
                move()
