"""The learner's settings and variables, which its parts read."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, FiniteFloat, NonNegativeInt, PositiveInt

from parlons import Agent, variable

from .task import Allowed, Formula, Reward, Target

Positive = Annotated[FiniteFloat, Field(gt=0)]
NonNegative = Annotated[FiniteFloat, Field(ge=0)]
Share = Annotated[float, Field(gt=0, le=1)]


class LearnerBase(Agent):
    # The task
    observe: Annotated[list[Formula], Field(min_length=1)]
    rewards: Annotated[list[Reward], Field(min_length=1)]
    reset: list[Target] = []
    peers: Annotated[list[str], Field(min_length=1)] | None = None
    allow: Annotated[list[Allowed], Field(min_length=1)] | None = None
    queries: bool = True
    discount: Share = 1.0

    # Training
    method: Literal["planner", "q-learning"] = "planner"
    max_acts: PositiveInt = 50_000
    tolerance: Annotated[float, Field(gt=0, lt=1)] = 0.1
    episode_steps: PositiveInt | None = None
    greedy_episodes: PositiveInt | None = None
    evaluate_every: PositiveInt | None = None
    checkpoint: Annotated[str, Field(min_length=1)] | None = None
    train: bool = True

    # Time, in seconds
    tick: Positive = 0.02
    timeout: Positive = 5.0
    patience: Positive | None = None
    give_up_after: Positive = 60.0

    # q-learning: see methods/q_learning.py. What is left unset suits the depth of memory.
    memory: Annotated[int, Field(ge=0, le=50)] = 1
    alpha: Share | None = None
    gamma: Share | None = None
    temperature: Positive | None = None
    final_temperature: Positive | None = None
    cooling_episodes: PositiveInt | None = None
    initial_q: FiniteFloat | None = None
    children_copy_q: bool | None = None
    positive_cost: NonNegative | None = None
    negative_cost: NonNegative | None = None
    stage_episodes: PositiveInt | None = None
    splits: NonNegativeInt | None = None
    epsilon: NonNegative | None = None
    stable_stages: PositiveInt | None = None

    phase: Literal["starting", "training", "playing", "ready", "failed"] = variable("starting", persist=False)
    acts: int = variable(0)
    episodes: int = variable(0)
    greedy_return: float | None = variable(None)

    @property
    def checkpoint_path(self) -> Path:
        return Path(self.checkpoint) if self.checkpoint else self.folder / "checkpoint.json"

    @property
    def effect_patience(self) -> float:
        return self.patience or (300.0 if self.virtual_clock else 10.0)
