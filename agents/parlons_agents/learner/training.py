"""Episodes of training, their budget and their checkpoints, and the greedy episodes that measure the outcome."""

import math
from contextlib import suppress
from statistics import fmean, stdev
from typing import TYPE_CHECKING, Any

from parlons import Failed

from .checkpoint import Checkpoint, actions_of
from .conversation import Conversation, OutOfActs
from .methods.steps import Method, Policy
from .playing import Play, play
from .task import Task

if TYPE_CHECKING:
    from .agent import Learner

STEPS_PER_ACT = 5
"""Bounds training when waiting, which costs no act, becomes a habit."""
EPISODES_TO_JUDGE_REPEATS = 20


class Training:
    def __init__(self, learner: "Learner", task: Task, method: Method, checkpoint: Checkpoint) -> None:
        self._learner, self._task, self._method, self._checkpoint = learner, task, method, checkpoint
        self._conversation = Conversation(learner, task, checkpoint.speech_acts)
        self._conversation.peers = list(checkpoint.peers)
        self._described: set[str] = set()
        self._saved_at = (checkpoint.steps, learner.now)
        self._evaluated_at = learner.acts

    async def run(self) -> dict[str, Any]:
        """Train, measure, and return the learner's result. Raises Failed if the task cannot work."""
        learner, checkpoint = self._learner, self._checkpoint
        try:
            await self._meet_peers()
            learner.phase = "training"
            was_trained = checkpoint.converged and checkpoint.policy is not None
            with suppress(OutOfActs):
                await self._train()
            if not was_trained:
                self._save()
            problems = self._diagnose()
            learner.phase = "playing"
            policy = self._method.policy()
            plays = await self._evaluate(policy, learner.greedy_episodes)
        finally:
            self._conversation.observer.close()
            learner.tags.clear()
        best = max(plays, key=lambda outcome: (outcome.rewarded, outcome.total, -len(outcome.followed)))
        if was_trained and not best.rewarded:
            raise Failed(f"the policy in {learner.checkpoint_path} earns nothing here. Delete it to learn anew")
        result: dict[str, Any] = {"greedy_return": learner.greedy_return, "acts": learner.acts}
        result |= {"episodes": learner.episodes, "greedy_episodes": len(plays), "converged": checkpoint.converged}
        if best.rewarded:
            checkpoint.policy = policy
            result["plan"] = best.in_words(checkpoint.speech_acts)
        elif checkpoint.converged:
            raise self._hopeless(
                "training met a reward, but no policy earns it again. "
                "Something that matters may be missing from observe, or may outlast reset"
            )
        else:
            checkpoint.policy = None
            problems.insert(0, "no policy was found that earns a reward")
        if problems:
            result["problem"] = "; ".join(problems)
            learner.log.warning("%s", result["problem"])
        checkpoint.result = result
        self._save()
        learner.report_progress(learner.acts, learner.acts, f"greedy return {learner.greedy_return:g}")
        return result

    async def _train(self) -> None:
        learner, checkpoint, method = self._learner, self._checkpoint, self._method
        while not checkpoint.converged and checkpoint.steps < STEPS_PER_ACT * learner.max_acts:
            self._conversation.training = True
            total = await self._episode()
            learner.record(episode_return=total, acts=learner.acts)
            news = f"return {total:g}" if checkpoint.experience.paid else "no reward yet"
            learner.report_progress(learner.acts, learner.max_acts, f"episode {learner.episodes}, {news}")
            if learner.episodes >= EPISODES_TO_JUDGE_REPEATS and (problem := checkpoint.experience.never_repeats()):
                raise self._hopeless(problem)
            if learner.evaluate_every and learner.acts >= self._evaluated_at + learner.evaluate_every:
                self._evaluated_at = learner.acts
                await self._evaluate(method.policy(), learner.greedy_episodes)
            await self._meet_peers()
            if method.finished and self._task.peers is None and not checkpoint.experience.met_a_goal(self._task):
                await self._wait_for_a_newcomer()
            checkpoint.converged = method.finished
            # Saving takes longer as the model grows, so it gets rarer too, except where acts cost real time.
            steps, at = self._saved_at
            if checkpoint.steps > 1.5 * steps or (not learner.virtual_clock and learner.now > at + 2):
                self._save()

    async def _episode(self) -> float:
        learner, checkpoint, method = self._learner, self._checkpoint, self._method
        conversation, observer = self._conversation, self._conversation.observer
        if learner.acts >= learner.max_acts:
            raise OutOfActs
        learner.episodes += 1
        learner.tags["episode"] = learner.episodes
        await conversation.reset()
        checkpoint.steps += 1
        checkpoint.experience.note(observer, self._task, learner.episodes, first=True)
        method.begin(observer.observation)
        total = 0.0
        for _ in range(learner.steps_per_episode):
            choice = method.choose()
            if choice is None:
                break
            step = await conversation.perform(choice)
            checkpoint.steps += 1
            checkpoint.experience.note(observer, self._task, learner.episodes)
            method.learn(step)
            total += step.reward
            if step.ended:
                break
        method.end()
        return total

    async def _meet_peers(self) -> None:
        """Check the task against each agent that is new, and take up new peers."""
        task, checkpoint, conversation = self._task, self._checkpoint, self._conversation
        what_orders = await conversation.find_peers()
        for name in (*task.watched, *(reset.peer for reset in task.reset), *conversation.peers):
            if name in self._described and (name in checkpoint.peers or name not in conversation.peers):
                continue
            description = await conversation.describe(name)
            self._described.add(name)
            try:
                task.check({name: description}, complete=False)
            except ValueError as error:
                raise Failed(str(error)) from None
            if name in checkpoint.peers:
                if changes := checkpoint.changes(name, description):
                    raise Failed(f"{changes}. Delete {self._learner.checkpoint_path} to learn anew")
            elif name in conversation.peers:
                checkpoint.peers[name] = actions_of(description)
                checkpoint.converged = False
        self._method.meet(what_orders)

    async def _wait_for_a_newcomer(self) -> None:
        learner, known = self._learner, len(self._conversation.peers)
        learner.log.info("my peers cannot earn a reward: waiting %g s for another to join", learner.give_up_after)
        deadline = learner.now + learner.give_up_after
        while learner.now < deadline and len(self._conversation.peers) == known:
            await learner.sleep(1)
            await self._meet_peers()

    def _diagnose(self) -> list[str]:
        """What is wrong with the outcome. Raises Failed if more training would not help."""
        experience, learner = self._checkpoint.experience, self._learner
        if learner.episodes >= 5 and (problem := experience.never_repeats()):
            raise self._hopeless(problem)
        problems = experience.missing_rewards(self._task)
        not_reset = experience.not_reset(learner.episodes)
        refusals = self._conversation.reset_refusals
        not_reset += [f"the reset {reset} was never carried out ({why})" for reset, why in refusals.items() if why]
        if not problems:
            return not_reset
        problems += not_reset
        if untried := self._task.untried(self._checkpoint.speech_acts.values()):
            problems.append(f"allow lists {', '.join(untried)}, which no peer ever offered, or which is a reset")
        if lacking := self._conversation.lacking_values:
            problems.append(f"{', '.join(lacking)} could not be tried: list values for the arguments in allow")
        if not self._checkpoint.converged:
            problems.append(f"training stopped at its budget, max_acts = {learner.max_acts}")
        elif not (lacking or untried or not_reset):
            problems.append("all was tried in each observed state, so observe may hide progress towards it")
        if not experience.met_a_goal(self._task) and (self._checkpoint.converged or not experience.paid):
            problem = f"no {'positive ' * bool(experience.paid)}reward was ever seen: {'; '.join(problems)}"
            raise self._hopeless(problem) if self._checkpoint.converged else Failed(problem)
        return problems

    def _hopeless(self, problem: str) -> Failed:
        """Such a checkpoint would only make the mended task fail again."""
        if self._checkpoint.policy is None:
            self._learner.checkpoint_path.unlink(missing_ok=True)
        return Failed(problem)

    async def _evaluate(self, policy: Policy, episodes: int | None) -> list[Play]:
        """Play greedy episodes: as many as asked, or else until their mean is steady."""
        learner, conversation = self._learner, self._conversation
        conversation.training = False
        few, many, most = (10, 100, 1000) if learner.virtual_clock else (5, 20, 20)
        least, most = episodes or (many if policy.uncertain else few), episodes or most
        plays: list[Play] = []
        learner.tags["greedy"] = True
        while len(plays) < most:
            learner.tags["episode"] = learner.episodes + len(plays) + 1
            await conversation.reset()
            plays.append(await play(conversation, policy, learner.steps_per_episode))
            if len(plays) % least == 0 and len(plays) > 1:
                error = stdev(outcome.total for outcome in plays) / math.sqrt(len(plays))
                if error <= 0.02 * self._task.best_reward:
                    break
        learner.greedy_return = fmean(outcome.total for outcome in plays)
        del learner.tags["greedy"]
        learner.tags["episode"] = learner.episodes
        learner.record(greedy_return=learner.greedy_return)
        return plays

    def _save(self) -> None:
        learner, checkpoint = self._learner, self._checkpoint
        checkpoint.acts, checkpoint.episodes = learner.acts, learner.episodes
        checkpoint.save(learner.checkpoint_path)
        self._saved_at = (checkpoint.steps, learner.now)
