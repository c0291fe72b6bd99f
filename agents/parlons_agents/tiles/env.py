"""The tile world as a Gymnasium environment. Importing this module registers it as "parlons/TileWorld-v0"."""

import operator
from typing import Any

import gymnasium
from gymnasium import spaces

from parlons_agents.behaviours.worlds import Ints

from .drawing import as_text
from .scene import PAPER_SIZE, Scene
from .world import ACTIONS, BODY, TileWorld, new_world


class TileWorldEnv(gymnasium.Env[Ints, Any]):
    """An observation is one percept per object, tiles first. The actions 0 to 3 are N, E, S and W.

    The task never ends: pass `max_episode_steps` to `gymnasium.make` to cut it into episodes.
    """

    metadata = {"render_modes": ["ansi"], "render_fps": 4}

    def __init__(self, scene: str = "1+1", size: int = PAPER_SIZE, render_mode: str | None = None) -> None:
        self.scene = Scene.parse(scene, size)
        self.render_mode = render_mode
        self.observation_space = spaces.MultiDiscrete(BODY.sizes(self.scene.objects))
        self.action_space = spaces.Discrete(len(ACTIONS))
        self.world: TileWorld = new_world(self.scene)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Ints, dict[str, Any]]:
        super().reset(seed=seed)
        self.world = new_world(self.scene, self.np_random)
        return self.world.percepts.copy(), {}

    def step(self, action: Any) -> tuple[Ints, float, bool, bool, dict[str, Any]]:
        reward = self.world.step(operator.index(action))
        return self.world.percepts.copy(), reward, False, False, {}

    def render(self) -> Any:
        return as_text(self.world) if self.render_mode == "ansi" else None


gymnasium.register("parlons/TileWorld-v0", entry_point=f"{__name__}:TileWorldEnv")
