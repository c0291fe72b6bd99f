"""The learner's eyes: subscriptions, turned into an observation and rewards."""

import asyncio
import math
from contextlib import suppress
from typing import Any, NamedTuple

from parlons import Agent, Expression, Failed, Subscription, Update

from .task import Reward, Task, spell

NO_VALUE = (LookupError, TypeError, ArithmeticError, AttributeError, ValueError)
"""What an expression such as `gauge.mbar < 1` raises before the first reading."""


class Payment(NamedTuple):
    at: float
    reward: Reward
    amount: float
    """Not a number, if the reward's expression gave none."""


class Observer:
    def __init__(self, agent: Agent, task: Task) -> None:
        self._agent = agent
        self._task = task
        self.values: dict[str, Any] = {}
        self._watching: dict[str, tuple[Subscription, asyncio.Task[None]]] = {}
        self._triggers: list[bool | str | None] = [None] * len(task.rewards)
        """For each reward, whether its `when` holds, or the value of its `each`."""
        self._changed = asyncio.Event()
        self.parts: dict[str, str] = {}
        self.observation = ""
        self.paid: list[Payment] = []
        """The rewards since `forget`."""
        self.changed_at: float | None = None
        self.missed_an_inform = False
        self.unwatched = list(task.watched)
        """The agents whose subscription has yet to be made, or has ended."""

    @property
    def ending(self) -> Reward | None:
        """A reward that ends an episode, and whose condition holds now."""
        triggers = zip(self._task.rewards, self._triggers, strict=True)
        return next((reward for reward, holds in triggers if reward.ends and holds is True), None)

    def forget(self) -> None:
        """Start to notice changes and rewards anew."""
        self.paid = []
        self.changed_at = None
        self.missed_an_inform = False
        self._changed.clear()

    async def wait_for_change(self, seconds: float) -> None:
        if self.changed_at is None and seconds > 0:
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await self._changed.wait()

    async def watch(self, peer: str, timeout: float) -> None:
        """Subscribe afresh, which brings the present values. Raises what `subscribe` does."""
        self._stop(peer)
        subscription = self._agent.subscribe(peer, *self._task.watched[peer], timeout=timeout)
        first = await anext(subscription)
        self.unwatched.remove(peer)
        self._take(peer, first)
        self._watching[peer] = subscription, self._agent.spawn(self._follow(peer, subscription, first.version))

    def close(self) -> None:
        for peer in list(self._watching):
            self._stop(peer)

    def _stop(self, peer: str) -> None:
        if peer in self._watching:
            subscription, reader = self._watching.pop(peer)
            reader.cancel()
            subscription.cancel()
        if peer not in self.unwatched:
            self.unwatched.append(peer)

    async def _follow(self, peer: str, subscription: Subscription, version: int) -> None:
        with suppress(Failed):
            async for update in subscription:
                self.missed_an_inform |= update.version != version + 1
                version = update.version
                self._take(peer, update)
        self.unwatched.append(peer)

    def _take(self, peer: str, update: Update) -> None:
        self.values.update({f"{peer}.{name}": value for name, value in update.items()})
        if not self.observation and self.unwatched:
            return
        before, paid = self.observation, len(self.paid)
        self.parts = {label: self._spell(expression) for label, expression in self._task.observed.items()}
        self.observation = ", ".join(f"{label}={value}" for label, value in self.parts.items())
        for index, (reward, trigger) in enumerate(zip(self._task.rewards, self._task.triggers, strict=True)):
            was = self._triggers[index]
            now = self._triggers[index] = trigger.holds(self.values) if reward.when else self._spell(trigger)
            is_due = now and not was if reward.when else was not in (None, now)
            if is_due:
                self.paid.append(Payment(self._agent.now, reward, self._amount(reward)))
        if self.changed_at is None and (self.observation != before or len(self.paid) > paid):
            self.changed_at = self._agent.now
            self._changed.set()

    def _amount(self, reward: Reward) -> float:
        if reward.amount is None:
            return reward.reward or 0.0
        try:
            value = self._task.amounts[reward.amount].evaluate(self.values)
            return float(value) if isinstance(value, int | float) else math.nan
        except NO_VALUE:
            return math.nan

    def _spell(self, expression: Expression) -> str:
        try:
            return spell(expression.evaluate(self.values))
        except NO_VALUE:
            return "(undefined)"
