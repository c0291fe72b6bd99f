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
    """The learner's settings and variables. Those from `memory` to `stable_stages` are for `q-learning` alone."""

    # The task
    observe: Annotated[list[Formula], Field(min_length=1)]
    """What it sees, by subscription: variables, as in "robot.x", or expressions, as in "pump.mbar < 1e-4"."""
    rewards: Annotated[list[Reward], Field(min_length=1)]
    """What pays, and what ends an episode: each a `Reward`. With no end and no `reset`, the task is continuing."""
    reset: list[Target] = []
    """The actions that begin an episode, such as "robot.reset" or `{ action = "valve.set", args = { open = false } }`.

    They are requested in order, and never explored. Each may take ten times `patience` on the virtual clock, and on a
    broker the longer of `patience` and `give_up_after`. A refusal that lasts that long means that there is nothing to
    undo.
    """
    peers: Annotated[list[str], Field(min_length=1)] | None = None
    """Whom it may address. If it names the learner, the actions of a subclass are choices that cost nothing.

    Left out, it takes the directory's agents, and those that join. On a broker it needs this or `allow`.
    """
    allow: Annotated[list[Allowed], Field(min_length=1)] | None = None
    """The only actions that may be tried. Left out, all may.

    Write "pump.start", "*.move" for any peer, or `{ action = "oven.heat", args = { to = [200, 450] } }`. Without
    values, an argument that is not a finite choice takes its default.
    """
    queries: bool = True
    """Whether it may query the variables that refusals name."""
    discount: Share = 1.0
    """What a reward is multiplied by for each decision before it.

    A decision is a step in which the observation changes or a reward is paid. In a task without `each`, so is any
    request that is not refused.
    """

    # Training
    method: Literal["planner", "q-learning"] = "planner"
    """"q-learning" is that of Hoet and Sabouret. It waits one `tick` at a time: make that half an action's length."""
    max_acts: PositiveInt = 50_000
    """The budget of what-orders, queries and requests, over all runs of one checkpoint. It allows five steps an act."""
    tolerance: Annotated[float, Field(gt=0, lt=1)] = 0.1
    """The loss that may be left in doubt, as a share of the policy's lead over random decisions."""
    episode_steps: PositiveInt | None = None
    """Where an episode is cut: by default at 100 or more, 1,000 or more to follow a policy, and 200 if continuing."""
    greedy_episodes: PositiveInt | None = None
    """Episodes played after training. By default, until the interval is narrow: 10 to 1,000, or 5 to 20 in real time.
    """
    evaluate_every: PositiveInt | None = None
    """Also play the greedy episodes every so many acts, for a learning curve."""
    checkpoint: Annotated[str, Field(min_length=1)] | None = None
    """A JSON file for what is learned, relative to the working directory. By default it is in the agent's folder.

    A restarted learner or a later run goes on from it, and one that had finished moves nothing. That of another task is
    refused. That of a task that could not work is renamed, as in policy.failed-1.json, when training starts anew.
    """
    train: bool = True
    """If false, it only loads the checkpoint and waits for requests."""

    # Time, in seconds
    tick: Positive = 0.02
    """The shortest step, in seconds."""
    timeout: Positive = 5.0
    """The seconds that a reply may take."""
    patience: Positive | None = None
    """Seconds to wait for an effect of unknown length: by default 300, or 10 in real time. It may try ten times that.
    """
    give_up_after: Positive = 60.0
    """The seconds for which a peer may be silent or absent."""

    # q-learning: see methods/q_learning.py
    memory: Annotated[int, Field(ge=0, le=50)] = 1
    """The depth limit of the tree of memories."""
    alpha: Share | None = None
    """The learning rate: by default 0.8, or 0.2 with no memory."""
    gamma: Share | None = None
    """The discount for each tick: by default the task's `discount`, else 0.98, or 0.95 with no memory."""
    temperature: Positive | None = None
    """Boltzmann's temperature at first: by default 0.4, or 5 with no memory.

    The default temperatures, costs, `initial_q` and `epsilon` are for a best reward of 100, and scale with it.
    """
    final_temperature: Positive | None = None
    """The temperature after cooling: by default 0.4, or 2 with no memory."""
    cooling_episodes: PositiveInt | None = None
    """Over how many episodes the temperature falls: by default 1,000."""
    initial_q: FiniteFloat | None = None
    """The value of an act that was never tried: by default 30."""
    children_copy_q: bool | None = None
    """Whether a new leaf starts from its parent's values, and not from `initial_q`: by default not."""
    positive_cost: NonNegative | None = None
    """The cost of an act that is answered positively: by default 1, or 0.1 with no memory."""
    negative_cost: NonNegative | None = None
    """The cost of an act that is answered negatively: by default 5, or 0.5 with no memory."""
    stage_episodes: PositiveInt | None = None
    """The episodes in a stage: by default 3."""
    splits: NonNegativeInt | None = None
    """How many leaves are split after each stage: by default 32."""
    epsilon: NonNegative | None = None
    """How near to the best a stage's return must be to count as stable: by default 1."""
    stable_stages: PositiveInt | None = None
    """Training stops after this many stable stages in a row: by default 5."""

    phase: Literal["starting", "training", "playing", "ready", "failed"] = variable("starting", persist=False)
    """What it is doing. `explain` and `achieve` require "ready"."""
    acts: int = variable(0)
    """The what-orders, queries and requests that training has sent, resets included."""
    episodes: int = variable(0)
    """The episodes that training has played."""
    greedy_return: float | None = variable(None)
    """The mean return of the latest episodes that followed the policy."""

    @property
    def checkpoint_path(self) -> Path:
        """Where the checkpoint is."""
        return Path(self.checkpoint) if self.checkpoint else self.folder / "checkpoint.json"

    @property
    def effect_patience(self) -> float:
        """`patience`, or its default for this clock."""
        return self.patience or (300.0 if self.virtual_clock else 10.0)
