"""The world that a tile-world agent shows: played slowly, apart from those in which it trains."""

from collections import deque

import numpy as np

from parlons_agents.behaviours import Player, Policy

from .scene import Scene
from .world import Cell, new_world

_TRAIL = 8


class Stage:
    def __init__(self, scene: Scene, seed: int) -> None:
        self._random = np.random.default_rng(seed)
        self.world = new_world(scene, self._random)
        self.trail: deque[Cell] = deque(maxlen=_TRAIL)
        self._playing: tuple[Policy, Player] | None = None

    def move(self, action: int) -> float:
        self.trail.append(self.world.agent)
        if self._playing:
            return self._playing[1].move(action)
        return self.world.step(action)

    def play(self, policy: Policy) -> float:
        """One step. Raises ValueError if the policy cannot play this scene."""
        if not self._playing or self._playing[0] is not policy:
            self._playing = policy, Player(policy, self.world, self._random)
        self.trail.append(self.world.agent)
        return self._playing[1].play()

    def rehearse(self, policy: Policy) -> None:
        """A few steps of a policy that is still changing."""
        self._playing = None
        for _ in range(_TRAIL):
            self.play(policy)
        self._playing = None
