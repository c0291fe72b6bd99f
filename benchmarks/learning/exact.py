"""A world's exact values, and what a policy is truly worth in it. Nothing here takes the learner's word."""

from typing import Any

import numpy as np

from .worlds import World


class Tables:
    def __init__(self, world: World) -> None:
        self.world = world
        states = list(world.starts)
        self.index = {state: number for number, state in enumerate(states)}
        rows = []
        for state in states:
            for choice, name in enumerate(world.actions):
                for chance, to, reward in world.step(state, name):
                    if to is not None and to not in self.index:
                        self.index[to] = len(states)
                        states.append(to)
                    rows.append((self.index[state], choice, self.index.get(to), chance, reward))
        shape = len(states), len(world.actions)
        self.moves = np.zeros((*shape, len(states)))
        self.pay = np.zeros(shape)
        for state, choice, to, chance, reward in rows:
            if to is not None:
                self.moves[state, choice, to] += world.discount * chance
            self.pay[state, choice] += chance * reward
        self.start = np.array([world.starts.get(state, 0) for state in states])
        self.sight = np.unique([str((world.see or str)(state)) for state in states], return_inverse=True)[1]
        self.random = self.follow(np.full(shape, 1 / len(world.actions)))
        self._solve()
        self.optimum = self.seeing if world.see is None else self._optimum_over_beliefs()
        self.floor = max(self.start @ self.random, -world.horizon)

    def score(self, value: float) -> float:
        """1 at the optimum, and 0 for random actions."""
        lead = self.optimum - self.floor
        return (value - self.floor) / lead if lead > 1e-6 else 1.0

    def follow(self, policy: np.ndarray) -> np.ndarray:
        """Each state's value under these chances of the actions: up to the horizon, or else per decision."""
        moves = np.einsum("sa,sat->st", policy, self.moves)
        pay = (policy * self.pay).sum(1)
        if self.world.continuing:
            return np.linalg.matrix_power((moves + np.eye(len(pay))) / 2, 4096) @ pay
        values = np.zeros(len(pay))
        for _ in range(self.world.horizon):
            values = pay + moves @ values
        return values

    def _solve(self) -> None:
        """Value iteration for an agent that sees the state; relative, if the task is continuing."""
        self.values = np.zeros(len(self.start))
        change = np.ones(1)
        while np.abs(change).max() > 1e-10:
            worth = self.pay + self.moves @ self.values
            change = worth.max(1) - self.values
            gain = change[0] if self.world.continuing else 0.0
            change -= gain
            self.values = self.values + change
        self.regret = worth.max(1, keepdims=True) - worth
        self.seeing = gain if self.world.continuing else self.start @ self.values

    def _optimum_over_beliefs(self) -> float:
        """Point-based value iteration, which approaches the optimum from below."""
        masks = np.eye(self.sight.max() + 1)[self.sight].T
        firsts = [self.start * mask for mask in masks if self.start @ mask]
        beliefs = [first / first.sum() for first in firsts]
        found = set()
        for belief in beliefs:
            for after in (np.tensordot(belief, self.moves, 1)[:, None] * masks).reshape(-1, len(belief)):
                key = (after / after.sum()).round(2).tobytes() if after.any() else None
                if key and len(beliefs) < 300 and key not in found:
                    found.add(key)
                    beliefs.append(after / after.sum())
        points = np.array(beliefs)
        plans = self.random[None]
        for _ in range(100):
            onward = np.einsum("sat,ot,kt->aoks", self.moves, masks, plans, optimize=True)
            best = (points @ onward.swapaxes(2, 3)).argmax(3)
            backed = self.pay.T[:, None] + np.take_along_axis(onward, best[..., None], 2).sum(1)
            plans = np.unique(backed[(backed * points).sum(2).argmax(0), np.arange(len(points))], axis=0)
        return sum((plans @ first).max() for first in firsts)

    def judge(self, trail: list[tuple[Any, str]], last: Any) -> float:
        """An episode's return, less its luck: the optimum minus each decision's exact regret has the same mean.

        An episode that was given up also loses what random actions would have lost from there.
        """
        world = self.world
        regrets = [self.regret[self.index[state], world.actions.index(choice)] for state, choice in trail]
        if world.continuing:
            return self.seeing - np.mean(regrets) if len(trail) >= world.horizon else self.start @ self.random
        value = self.seeing - sum(regret * world.discount**step for step, regret in enumerate(regrets))
        if last is not None:
            forfeit = min(0, self.random[self.index[last]]) if len(trail) < world.horizon else 0
            value += (forfeit - self.values[self.index[last]]) * world.discount ** len(trail)
        return value
