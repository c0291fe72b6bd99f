"""The agent under whose name the mail of other platforms' agents travels."""

import asyncio
import time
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

    async def bring(self, message: Message) -> None:
        """Send it in the name of its sender. Raises ValueError for a content that cannot travel."""
        await self.send(_shifted(message, self.now - time.time()))

    @on("proxy")
    def carry(self, content: dict[str, object]) -> None:
        message = Message.model_validate(content)
        has_expired = message.reply_by is not None and message.reply_by <= self.now
        if message.sender == self.message.sender and not has_expired:  # no agent may write in another's name
            self._take(_shifted(message, time.time() - self.now))

    @on("failure")
    def send_back(self) -> None:
        if self.message.sender == PLATFORM:
            self._take(self.message)


def _shifted(message: Message, seconds: float) -> Message:
    """A system may keep a calendar of its own, while FIPA's deadlines are real."""
    return message if message.reply_by is None else message.model_copy(update={"reply_by": message.reply_by + seconds})
