"""The agent under whose name the mail of other platforms' agents travels."""

import asyncio
from collections.abc import Callable
from contextvars import Context

from parlons import Agent, Message, on
from parlons_protocols import PLATFORM


class Relay(Agent):
    """Carries mail to and from FIPA platforms. Write to their agents as NAME@PLATFORM."""

    def __init__(self) -> None:
        super().__init__()
        self._early: list[Message] = []
        self._take: Callable[[Message], object] = self._early.append

    async def hand_over(self, loop: asyncio.AbstractEventLoop, take: Callable[[Message], None]) -> None:
        """From now on, call `take` in that other thread's loop for each message to an agent of another platform."""
        self._take = lambda message: loop.call_soon_threadsafe(take, message, context=Context())
        while self._early:
            self._take(self._early.pop(0))

    @on("proxy")
    def carry(self, message: dict[str, object]) -> None:
        if message.get("sender") == self.message.sender:  # or an agent could write in another's name
            self._take(Message.model_validate(message))

    @on("failure")
    def send_back(self) -> None:
        if self.message.sender == PLATFORM:
            self._take(self.message)
