"""The learner's eyes: subscriptions, turned into an observation and rewards."""

import asyncio
from contextlib import suppress
from typing import Any

from parlons import Agent, Expression, Failed, Subscription, Update

from .task import Reward, Task, spell


class Observer:
    def __init__(self, agent: Agent, task: Task) -> None:
        self._agent, self._task = agent, task
        self.values: dict[str, Any] = {}
        self._watching: dict[str, tuple[Subscription, asyncio.Task[None]]] = {}
        self._holds = [False] * len(task.rewards)
        self._changed = asyncio.Event()
        self.parts: dict[str, str] = {}
        self.observation = ""
        self.paid: list[tuple[float, Reward]] = []
        """When each reward came, since `forget`."""
        self.changed_at: float | None = None
        self.missed_an_inform = False
        self.unwatched = list(task.watched)
        """The agents whose subscription has yet to be made, or has ended."""

    @property
    def ending(self) -> Reward | None:
        """A reward that ends an episode, and whose condition holds now."""
        holding = (reward for reward, holds in zip(self._task.rewards, self._holds, strict=True) if holds)
        return next((reward for reward in holding if reward.ends), None)

    def forget(self) -> None:
        """Start to notice changes and rewards anew."""
        self.paid, self.changed_at, self.missed_an_inform = [], None, False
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
        for index, condition in enumerate(self._task.conditions):
            holds = condition.holds(self.values)
            if holds and not self._holds[index]:
                self.paid.append((self._agent.now, self._task.rewards[index]))
            self._holds[index] = holds
        if self.changed_at is None and (self.observation != before or len(self.paid) > paid):
            self.changed_at = self._agent.now
            self._changed.set()

    def _spell(self, expression: Expression) -> str:
        try:
            return spell(expression.evaluate(self.values))
        except (LookupError, TypeError, ArithmeticError, AttributeError, ValueError):
            return "(undefined)"  # such as `gauge.mbar < 1` before the first reading
