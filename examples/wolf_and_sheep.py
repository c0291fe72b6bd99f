"""Your own world, in plain Python, on the behaviour library: the wolf of Buffet, Dutech and Charpillet (section 6.2).

A wolf lives on a path, with sheep and a thorn bush. Crossing the bush costs 3 and a sheep is worth 1, but once
one is caught the others run off. A flock behind the bush is thus one reason to cross it, however large it is.
"""

import random
from typing import Any

from parlons_agents.behaviours import Body, Gated, evaluate, finish, train_gated

LENGTH = 9
LEFT, RIGHT = 0, 1
FAR_LEFT, JUST_LEFT, HERE, JUST_RIGHT, FAR_RIGHT = range(5)
WOLF = Body(percepts={"sheep": 5, "bush": 5}, actions=2)
DESIGNS: dict[str, dict[str, Any]] = {
    "sheep add up": {"additive": [("bush",), ("sheep",)]},
    "sheep compete": {"additive": [("bush",)], "competing": [("sheep",)]},
    "the wolf chooses": {"competing": "auto"},
}


class Path:
    def __init__(self, sheep: int, seed: int = 0) -> None:
        self.objects = ["bush"] + ["sheep"] * sheep
        self.random = random.Random(seed)
        self.wolf = 0
        self.scatter()

    def scatter(self) -> None:
        free = [place for place in range(LENGTH) if place != self.wolf]
        self.bush = self.random.choice(free)
        free.remove(self.bush)
        pasture = self.random.randrange(len(free) - 1)
        self.sheep = self.random.choices(free[pasture : pasture + 2], k=len(self.objects) - 1)

    def observe(self) -> list[int]:
        return [HERE + max(-2, min(2, place - self.wolf)) for place in [self.bush, *self.sheep]]

    def step(self, action: int) -> float:
        self.wolf = max(0, min(LENGTH - 1, self.wolf + (1 if action == RIGHT else -1)))
        reward = (self.wolf in self.sheep) - 3 * (self.wolf == self.bush)
        if self.wolf in self.sheep or self.random.random() < 0.1:  # sheep also move on by themselves
            self.scatter()
        return reward


def learn(behaviours: dict[str, Any], seed: int = 0) -> Gated:
    worlds = [Path(sheep=1, seed=2 * seed), Path(sheep=2, seed=2 * seed + 1)]
    return finish(train_gated(WOLF, worlds, **behaviours, last_action=False, steps=60_000, batch=200, seed=seed))


if __name__ == "__main__":
    flock_behind_the_bush = [("bush", JUST_LEFT)] + [("sheep", FAR_LEFT)] * 27
    for name, behaviours in DESIGNS.items():
        policy = learn(behaviours)
        reward = finish(evaluate(policy, Path(sheep=27), steps=10_000))
        crossing = policy.probabilities(flock_behind_the_bush)[LEFT]
        print(f"{name}: {1000 * reward:.0f} per 1,000 steps among 27 sheep; crosses the bush: {crossing:.0%}")
        for found in policy.findings:
            print(f"  {found.types} {'competes' if found.competes else 'adds up'}, worth {1000 * found.worth:.0f}")
