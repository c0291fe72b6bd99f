"""Transfers between accounts in other processes. Whatever crashes, each ends once and no cent is lost."""

import asyncio
from collections import Counter
from contextlib import suppress
from random import Random

from parlons import Agent, Failed, Peer, Refused, action, variable


class Account(Agent):
    balance: int = variable(10_000)
    limit: int = 15_000
    tellers: list[Peer]

    @action(requires=["sender in tellers", "0 < cents <= balance"])
    def withdraw(self, cents: int) -> None:
        self.balance -= cents

    @action(requires=["sender in tellers", "is_refund or balance + cents <= limit"])
    def deposit(self, cents: int, is_refund: bool = False) -> None:
        self.balance += cents


class Teller(Agent):
    ended: dict[str, str] = variable({})

    @action(durable=True, requires="source != target")
    async def transfer(self, order: str, source: str, target: str, cents: int) -> str:
        return await asyncio.shield(self._move(order, source, target, cents))  # a cancel must not stop it half way

    async def _move(self, order: str, source: str, target: str, cents: int) -> str:
        outcome = "declined"
        with suppress(Refused):
            await self.call(source, Account.withdraw, cents=cents)
            try:
                await self.call(target, Account.deposit, cents=cents)
                outcome = "done"
            except (Refused, Failed):
                await self.call(source, Account.deposit, cents=cents, is_refund=True)
                outcome = "refunded"
        await self.step(self._note, order, outcome)
        return outcome

    def _note(self, order: str, outcome: str) -> None:
        self.ended[order] = outcome


class Customer(Agent):
    accounts: list[Peer]
    tellers: list[Peer]
    transfers: int = 200
    pause: float = 0.01
    placed: int = variable(0)

    async def run(self) -> dict[str, int]:
        outcomes = await asyncio.gather(*map(self._order, range(self.transfers)))
        return dict(Counter(outcomes))

    async def _order(self, number: int) -> str:
        """After a restart or a time-out it asks again with the same key, which is safe."""
        chance = Random(f"{self.seed}/{number}")
        teller = self.peer(chance.choice(self.tellers), key=str(number), timeout=5)
        source, target = chance.sample(self.accounts, 2)
        cents = chance.randint(1, 6000)
        await self.sleep((number - self.placed) * self.pause)
        self.placed = max(self.placed, number)
        while True:
            try:
                return await self.call(teller, Teller.transfer, str(number), source, target, cents)
            except (TimeoutError, Failed) as error:
                if isinstance(error, Failed) and error.code != "undeliverable":
                    raise
                await self.sleep(1)
