"""The learner's settings, variables and actions."""

from collections.abc import Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, FiniteFloat, NonNegativeInt, PositiveInt

from parlons import Agent, Description, Failed, action, variable

from .acts import in_words
from .checkpoint import Checkpoint
from .conversation import Conversation
from .methods import planner, q_learning
from .methods.steps import Method, Policy
from .playing import play
from .task import Allowed, Formula, Reward, Target, Task
from .training import Training

Positive = Annotated[FiniteFloat, Field(gt=0)]
NonNegative = Annotated[FiniteFloat, Field(ge=0)]
Share = Annotated[float, Field(gt=0, le=1)]


class Learner(Agent):
    """Learns which requests and queries earn the rewards of a declared task, by trying them on its peers."""

    # The task
    observe: Annotated[list[Formula], Field(min_length=1)]
    rewards: Annotated[list[Reward], Field(min_length=1)]
    reset: list[Target] = []
    peers: Annotated[list[str], Field(min_length=1)] | None = None
    allow: Annotated[list[Allowed], Field(min_length=1)] | None = None
    queries: bool = True

    # Training
    method: Literal["planner", "q-learning"] = "planner"
    max_acts: PositiveInt = 50_000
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

    def check_settings(self, peers: Mapping[str, Description] | None) -> None:
        self._task().check(peers)
        if self.checkpoint is not None:
            saved = self._load()
            if not self.train and saved.policy is None:
                raise ValueError(f"train: it is false, but there is no policy in {self.checkpoint}. Train first")
        elif not self.train:
            raise ValueError("train: it is false, so name the checkpoint that holds the policy")

    async def on_start(self) -> None:
        try:
            self._saved = self._load()
        except ValueError as error:
            raise Failed(str(error)) from None
        self.acts, self.episodes = max(self.acts, self._saved.acts), max(self.episodes, self._saved.episodes)
        # A restart must not set devices moving again once the work is done.
        if not self.train or (self.restarted and self._saved.result):
            self.greedy_return = (self._saved.result or {}).get("greedy_return")
            self.phase = "ready" if self._saved.policy else "failed"

    async def run(self) -> dict[str, Any] | None:
        if self.phase == "starting":
            try:
                if not self.simulated and self.peers is None and self.allow is None:
                    raise Failed(
                        "training tries actions for real, so on a broker I address only agents that `peers` names "
                        "or actions that `allow` lists. Set one of them in the scenario"
                    )
                if self._saved.steps:
                    self.log.info("resuming from %s, after %d acts", self.checkpoint_path, self._saved.acts)
                self._saved.result = None
                await Training(self, self._task(), self._method(), self._saved).run()
            finally:
                self.phase = "ready" if self._saved.result and self._saved.policy else "failed"
        return self._saved.result

    @action(requires="phase == 'ready'")
    def explain(self) -> list[str]:
        """The learned policy in words, one line for each situation."""
        return [in_words(rule, self._saved.speech_acts) for rule in self._policy().rules]

    @action(requires="phase == 'ready'", exclusive=True)
    async def achieve(self) -> dict[str, Any]:
        """Follow the learned policy once from where things stand, with no reset and no exploration."""
        saved, task = self._saved, self._task()
        conversation = Conversation(self, task, saved.speech_acts)
        try:
            needed = {
                saved.speech_acts[rule.act].peer for rule in self._policy().rules if rule.act in saved.speech_acts
            }
            for peer in sorted({*needed, *(self.peers or ())}):
                if changes := saved.changes(peer, await conversation.describe(peer)):
                    raise Failed(changes)
            await conversation.look()
            if ending := conversation.observer.ending:
                if ending.reward > 0:
                    return {"return": 0.0, "plan": []}
                raise Failed(f"the task is already lost: {ending.when}")
            outcome = await play(conversation, self._policy(), self.steps_per_episode)
        finally:
            conversation.observer.close()

        observer, has_goal = conversation.observer, any(reward.ends and reward.reward > 0 for reward in task.rewards)
        known = observer.observation in saved.experience.observations
        if rule := outcome.in_vain:
            raise Failed(
                f"[{in_words(rule, saved.speech_acts)}] was agreed, but had no effect within "
                f"{rule.patience * self.tick:g} s. In training it always had one, so I do not repeat it"
            )
        if outcome.stuck_at and not known:
            raise Failed(f"training never saw the state {outcome.stuck_at}, and I do not guess")
        if outcome.ended and not (outcome.last_reward > 0 or (outcome.rewarded and not has_goal)):
            raise Failed(f"it ended badly at {observer.observation}, with a return of {outcome.total:g}")
        if not outcome.ended and (has_goal or not outcome.rewarded):
            if outcome.stuck_at:
                raise Failed(f"training found no way on from {outcome.stuck_at}, and I do not guess")
            raise Failed(f"still at {observer.observation} after {self.steps_per_episode} steps")
        return {"return": outcome.total, "plan": outcome.in_words(saved.speech_acts)}

    @property
    def checkpoint_path(self) -> Path:
        return Path(self.checkpoint) if self.checkpoint else self.folder / "checkpoint.json"

    @property
    def effect_patience(self) -> float:
        return self.patience or (300.0 if self.virtual_clock else 10.0)

    @property
    def steps_per_episode(self) -> int:
        return self.episode_steps or max(100, 4 * len(self._saved.experience.repeated))

    def _task(self) -> Task:
        return Task(peers=self.peers, observe=self.observe, rewards=self.rewards, reset=self.reset, allow=self.allow)

    def _load(self) -> Checkpoint:
        meaning = {**self._task().model_dump(mode="json"), "method": self.method, "queries": self.queries}
        return Checkpoint.load(self.checkpoint_path, {**meaning, "tick": self.tick, "memory": self.memory})

    def _policy(self) -> Policy:
        return self._saved.policy or Policy()

    def _method(self) -> Method:
        goals = frozenset(reward.reward for reward in self.rewards if reward.reward > 0)
        if self.method == "planner":
            settings = planner.Settings(
                goals, self.effect_patience / self.tick, self.virtual_clock, self._task().ceiling
            )
            return planner.Planner(settings, self._saved.planner)
        defaults = q_learning.defaults(self.memory, max(goals))
        given = {field.name: value for field in fields(defaults) if (value := getattr(self, field.name)) is not None}
        if self.temperature is not None and self.final_temperature is None:
            given["final_temperature"] = min(self.temperature, defaults.final_temperature)
        return q_learning.QLearning(replace(defaults, **given), self.random, self._saved.q_learning)
