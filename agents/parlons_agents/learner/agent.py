"""The learner's life and its actions."""

from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

from parlons import Description, Failed, action

from .acts import in_words
from .base import LearnerBase
from .checkpoint import Checkpoint, set_aside
from .conversation import Conversation
from .explaining import explain
from .methods import planner, q_learning
from .methods.pace import Pace
from .methods.policy import Method, Policy
from .playing import Play, most_steps, play
from .task import Task
from .training import Training


class Learner(LearnerBase):
    """Learns which requests and queries earn the rewards of a declared task, by trying them on its peers."""

    def check_settings(self, peers: Mapping[str, Description] | None) -> None:
        self._task().check(peers)
        if self.checkpoint is not None:
            saved = self._load()
            if not self.train and saved.policy is None:
                path = self.checkpoint_path.absolute()
                raise ValueError(f"train: it is false, but there is no policy in {path}. Train first")
        elif not self.train:
            raise ValueError("train: it is false, so name the checkpoint that holds the policy")

    async def on_start(self) -> None:
        try:
            self._saved = self._load()
        except ValueError as error:
            raise Failed(str(error)) from None
        self.acts = max(self.acts, self._saved.acts)
        self.episodes = max(self.episodes, self._saved.episodes)
        # A restart must not set devices moving again once the work is done.
        if not self.train or (self.restarted and self._saved.result):
            self.greedy_return = (self._saved.result or {}).get("greedy_return")
            self.phase = "ready" if self._saved.policy else "failed"

    async def run(self) -> dict[str, Any] | None:
        """Train, and return what was learned. Raises Failed for a task that cannot work.

        | In the result | Meaning |
        |---|---|
        | `expected_return`, `interval` | What the policy is worth, and a 95% interval, from episodes that followed it |
        | `converged` | No act could gain more than `tolerance`, and the policy has earned what it should |
        | `may_miss_rarer_than` | An outcome with a smaller chance than this may never have shown |
        | `greedy_return`, `greedy_episodes` | The plain mean of those episodes, and their number |
        | `plan` | The rules that the best of them followed |
        | `acts`, `episodes` | What training spent |
        | `problem` | Why there is no plan, a reward never earned, a faulty reset, or a saved policy that earns less |

        The estimate allows for an outcome not yet seen. What a cut left unplayed counts as lost, except in the
        interval's upper end. A continuing task's returns are rewards for each decision. The curves are
        `episode_return`, `acts` and `greedy_return`. Messages carry the tag `episode`, and in greedy play `greedy`.
        """
        if self.phase == "starting":
            try:
                if not self.simulated and self.peers is None and self.allow is None:
                    raise Failed(
                        "training tries actions for real, so on a broker I address only agents that `peers` names "
                        "or actions that `allow` lists. Set one of them in the scenario"
                    )
                if self._saved.hopeless:
                    kept = set_aside(self.checkpoint_path)
                    self.log.info("the last training could not work: starting anew, and keeping it as %s", kept)
                    self._saved = Checkpoint(task=self._meaning())
                    self.acts = 0
                    self.episodes = 0
                if self._saved.steps:
                    self.log.info("resuming from %s, after %d acts", self.checkpoint_path, self._saved.acts)
                await Training(self, self._task(), self._method(), self._saved).run()
            except Exception:
                self._saved.result = None
                self.phase = "failed"
                await self.sleep(0)  # ends the turn, which an unexpected error would undo, and the phase with it
                raise
            self.phase = "ready" if self._saved.policy else "failed"
        return self._saved.result

    @action(requires="phase == 'ready'")
    def explain(self) -> list[str]:
        """The learned policy in words, one line for each situation, and then how sure it is."""
        saved = self._saved
        return explain(self._policy(), saved.speech_acts, saved.result if saved.has_current_policy else None)

    @action(requires="phase == 'ready'", exclusive=True)
    async def achieve(self) -> dict[str, Any]:
        """Follow the learned policy once from where things stand, with no reset and no exploration.

        It fails, and says why, in a state that training never saw or found no way on from, and before any request if a
        peer has changed its actions. A planner's policy also fails, rather than ask twice, if a request that always had
        an effect in training shows none in time.
        """
        saved = self._saved
        task = self._task()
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
                if ending.is_goal or not task.objective.has_goal:
                    return {"return": 0.0, "plan": []}
                raise Failed(f"the task is already lost: {ending.when}")
            limit = most_steps(self, task.objective, saved.experience, exploring=False)
            outcome = await play(conversation, self._policy(), task.objective, limit)
        finally:
            conversation.observer.close()
        if why := self._shortfall(outcome, conversation.observer.observation):
            raise Failed(why)
        return {"return": outcome.tally.score, "plan": outcome.in_words(saved.speech_acts)}

    def _shortfall(self, outcome: Play, observation: str) -> str | None:
        """Why a run of the policy did not do the task, if it did not."""
        objective = outcome.tally.objective
        has_final_goal = objective.has_goal and any(reward.ends and reward.is_goal for reward in self.rewards)
        if rule := outcome.in_vain:
            return (
                f"[{in_words(rule, self._saved.speech_acts)}] was agreed, but had no effect within "
                f"{rule.patience * self.tick:g} s. In training it always had one, so I do not repeat it"
            )
        if outcome.stuck_at and observation not in self._saved.experience.observations:
            return f"training never saw the state {outcome.stuck_at}, and I do not guess"
        if outcome.ended:
            won = outcome.last_reward > 0 if has_final_goal else outcome.rewarded or not objective.has_goal
            return None if won else f"it ended badly at {observation}, with a return of {outcome.tally.total:g}"
        if objective.has_goal and not has_final_goal and outcome.rewarded:
            return None
        if outcome.stuck_at:
            return f"training found no way on from {outcome.stuck_at}, and I do not guess"
        if objective.has_end or (objective.has_goal and not objective.continuing):
            return f"still at {observation} after {outcome.tally.steps} steps"
        return None

    def _task(self) -> Task:
        return Task(**{name: getattr(self, name) for name in Task.model_fields})

    def _meaning(self) -> dict[str, Any]:
        """The settings without which a checkpoint would mean something else."""
        task = self._task().model_dump(mode="json")
        return task | {"method": self.method, "queries": self.queries, "tick": self.tick, "memory": self.memory}

    def _load(self) -> Checkpoint:
        return Checkpoint.load(self.checkpoint_path, self._meaning())

    def _policy(self) -> Policy:
        return self._saved.policy or Policy()

    def _method(self) -> Method:
        objective = self._task().objective
        if self.method == "planner":
            pace = Pace(self.effect_patience / self.tick, waiting_is_free=self.virtual_clock)
            return planner.Planner(planner.Settings(objective, pace, self.tolerance), self.random, self._saved.planner)
        defaults = q_learning.defaults(self.memory, objective)
        given = {
            field.name: value for field in fields(defaults) if (value := getattr(self, field.name, None)) is not None
        }
        if self.temperature is not None and self.final_temperature is None:
            given["final_temperature"] = min(self.temperature, defaults.final_temperature)
        return q_learning.QLearning(replace(defaults, **given), self.random, self._saved.q_learning)
