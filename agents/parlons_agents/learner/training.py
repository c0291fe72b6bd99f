"""Episodes of training, their budget and their checkpoints, and the greedy episodes that measure the outcome."""

from collections.abc import Sequence
from contextlib import suppress
from statistics import fmean
from typing import Any

from parlons import Failed

from .base import LearnerBase
from .checkpoint import Checkpoint, actions_of
from .conversation import Conversation, OutOfActs
from .methods.estimate import Estimate, estimate
from .methods.objective import Tally
from .methods.policy import Method, Policy
from .playing import Play, most_steps, play
from .task import Task

STEPS_PER_ACT = 5
"""Bounds training when waiting, which costs no act, becomes a habit."""
EPISODES_TO_JUDGE_REPEATS = 20
FEWEST_EPISODES = 5
"""Once the budget is spent, this many are enough to judge."""
GREEDY_STEPS = 4000
"""No further greedy episode is added to the least number once they have taken this many steps."""


class Training:
    def __init__(self, learner: LearnerBase, task: Task, method: Method, checkpoint: Checkpoint) -> None:
        self._learner = learner
        self._task = task
        self._method = method
        self._checkpoint = checkpoint
        self._conversation = Conversation(learner, task, checkpoint.speech_acts)
        self._conversation.peers = list(checkpoint.peers)
        self._described: set[str] = set()
        self._saved_at = (checkpoint.steps, learner.now)
        self._evaluated_at = learner.acts

    async def run(self) -> dict[str, Any]:
        """Train, measure, and return the learner's result. Raises Failed if the task cannot work."""
        learner = self._learner
        checkpoint = self._checkpoint
        earlier = checkpoint.result or {}
        checkpoint.result = None
        try:
            await self._meet_peers()
            checkpoint.finished &= learner.tolerance >= checkpoint.tolerance
            learner.phase = "training"
            with suppress(OutOfActs):
                await self._train()
            trained = not checkpoint.has_current_policy
            if trained:
                self._save()
            problems = self._diagnose()
            learner.phase = "playing"
            policy, trial = (checkpoint.policy, []) if checkpoint.policy and not trained else self._method.policy()
            plays = await self._evaluate(policy, trial)
        finally:
            self._conversation.observer.close()
            learner.tags.clear()

        best = max(plays, key=lambda outcome: (self._works(outcome), outcome.tally.score, -outcome.tally.steps))
        if not trained and checkpoint.rewarded and not any(outcome.rewarded for outcome in plays):
            raise Failed(f"the policy in {learner.checkpoint_path} earns nothing here. Name another file to learn anew")
        result = self._result(policy, plays, trial)
        if self._works(best):
            checkpoint.policy = policy
            checkpoint.policy_at = checkpoint.steps
            checkpoint.rewarded = all(outcome.rewarded for outcome in plays)
            result["plan"] = best.in_words(checkpoint.speech_acts)
        elif checkpoint.finished and not self._task.objective.has_goal:
            raise self._hopeless("all was tried, but no policy ends an episode. Check the rewards that have `ends`")
        elif checkpoint.finished:
            raise self._hopeless(
                "training met a reward, but no policy earns it again. "
                "Something that matters may be missing from observe, or may outlast reset"
            )
        else:
            aim = "earns a reward" if self._task.objective.has_goal else "does the task"
            problems.insert(0, f"no policy was found that {aim}")
            if problem := checkpoint.experience.never_repeats(for_sure=False):
                problems.append(f"{problem}. If these states are all real, raise max_acts")
        if not trained and "interval" in earlier and result["interval"][1] < earlier["interval"][0]:
            checkpoint.finished = result["converged"] = False
            problems.append(
                f"the policy in {learner.checkpoint_path} earns less than it did ({earlier['expected_return']:.4g}), "
                "so the world may have changed. Name another file to learn anew"
            )
        if problems:
            result["problem"] = "; ".join(problems)
            learner.log.warning("%s", result["problem"])
        checkpoint.result = result
        self._save()
        learner.report_progress(learner.acts, learner.acts, f"greedy return {learner.greedy_return:g}")
        return result

    def _works(self, outcome: Play) -> bool:
        """Whether a greedy episode did the task. To take a lesser ending can be right, but only with a goal known."""
        objective = self._task.objective
        if objective.has_goal and not objective.continuing:
            return outcome.rewarded or (outcome.ended and self._learner.method == "planner")
        may_go_on = outcome.tally.over or outcome.tally.total > 0 or not objective.has_end
        return outcome.ended or (may_go_on and not outcome.stuck_at)

    def _result(self, policy: Policy, plays: Sequence[Play], trial: Sequence[Tally]) -> dict[str, Any]:
        learner = self._learner
        worth = self._estimate(plays, trial)
        converged = self._checkpoint.finished
        if learner.method == "q-learning":
            # It stops when it no longer gains. Only the ceiling can show that nothing better is left.
            ceiling = self._task.objective.ceiling
            converged &= ceiling is not None and ceiling - worth.low <= learner.tolerance * ceiling
        return {
            "greedy_return": learner.greedy_return,
            "expected_return": _rounded(worth.expected),
            "interval": [_rounded(worth.low), _rounded(worth.high)],
            "converged": converged,
            "may_miss_rarer_than": float(f"{max(worth.rarest, policy.rarest):.2g}"),
            "acts": learner.acts,
            "episodes": learner.episodes,
            "greedy_episodes": len(plays),
        }

    async def _train(self) -> None:
        learner = self._learner
        checkpoint = self._checkpoint
        method = self._method
        while not checkpoint.finished and checkpoint.steps < STEPS_PER_ACT * learner.max_acts:
            self._conversation.training = True
            total = await self._episode()
            learner.record(episode_return=total, acts=learner.acts)
            news = f"return {total:g}" if checkpoint.experience.paid else "no reward yet"
            learner.report_progress(learner.acts, learner.max_acts, f"episode {learner.episodes}, {news}")
            if learner.episodes % EPISODES_TO_JUDGE_REPEATS == 0:
                self._check_repeats()
            if learner.evaluate_every and learner.acts >= self._evaluated_at + learner.evaluate_every:
                self._evaluated_at = learner.acts
                await self._evaluate(*method.policy())
            await self._meet_peers()
            if method.finished and self._task.peers is None and self._lacks_a_goal:
                await self._wait_for_a_newcomer()
            checkpoint.finished = method.finished
            checkpoint.tolerance = learner.tolerance
            # Saving takes longer as the model grows, so it gets rarer too, except where acts cost real time.
            steps, at = self._saved_at
            overdue = not learner.virtual_clock and learner.now > at + 2 + steps / 10_000
            if checkpoint.steps > 1.5 * steps or overdue:
                self._save()

    @property
    def _lacks_a_goal(self) -> bool:
        return self._task.objective.has_goal and not self._checkpoint.experience.met_a_goal(self._task)

    def _check_repeats(self) -> None:
        """Without a reset, new values may only mean that the world is large."""
        problem = self._checkpoint.experience.never_repeats(for_sure=True)
        if problem and not self._task.objective.continuing:
            raise self._hopeless(problem)

    async def _episode(self) -> float:
        learner = self._learner
        checkpoint = self._checkpoint
        method = self._method
        conversation = self._conversation
        observer = self._conversation.observer
        if learner.acts >= learner.max_acts:
            raise OutOfActs
        learner.episodes += 1
        learner.tags["episode"] = learner.episodes
        await conversation.reset()
        checkpoint.steps += 1
        checkpoint.experience.note(observer, self._task, learner.episodes, first=True)
        method.begin(observer.observation)
        tally = Tally(self._task.objective)
        limit = most_steps(learner, self._task.objective, checkpoint.experience, exploring=not method.on_trial)
        while tally.steps < limit and (choice := method.choose()):
            step = await conversation.perform(choice)
            checkpoint.steps += 1
            checkpoint.experience.note(observer, self._task, learner.episodes)
            checkpoint.experience.note_reward(step.reward)
            method.learn(step)
            tally.add(step)
            if step.ended:
                break
        if learner.virtual_clock:
            method.end()
        else:  # planning on a large table takes seconds, and peers expect answers meanwhile
            await learner.offload(method.end)
        return tally.score

    async def _meet_peers(self) -> None:
        """Check the task against each agent that is new, and take up new peers."""
        task = self._task
        checkpoint = self._checkpoint
        conversation = self._conversation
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
                    raise Failed(
                        f"{changes}. Name another checkpoint than {self._learner.checkpoint_path} to learn anew"
                    )
            elif name in conversation.peers:
                checkpoint.peers[name] = actions_of(description)
                checkpoint.finished = False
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
        experience = self._checkpoint.experience
        learner = self._learner
        if learner.episodes >= FEWEST_EPISODES:
            self._check_repeats()
        problems = experience.missing_rewards(self._task)
        if not experience.paid and not problems:
            triggers = " or ".join(repr(reward.trigger) for reward in self._task.rewards)
            problems.append(f"nothing ever set off {triggers}")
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
        if not self._checkpoint.finished:
            problems.append(f"training stopped at its budget, max_acts = {learner.max_acts}")
        elif not (lacking or untried or not_reset):
            problems.append("all was tried in each observed state, so observe may hide progress towards it")
        if not experience.paid or (self._lacks_a_goal and self._checkpoint.finished):
            problem = f"no {'positive ' * bool(experience.paid)}reward was ever seen: {'; '.join(problems)}"
            raise self._hopeless(problem) if self._checkpoint.finished else Failed(problem)
        return problems

    def _hopeless(self, problem: str) -> Failed:
        """To go on from such a checkpoint would only make the mended task fail again."""
        if self._checkpoint.policy is None:
            self._checkpoint.hopeless = True
            self._save()
        return Failed(problem)

    async def _evaluate(self, policy: Policy, trial: Sequence[Tally]) -> list[Play]:
        """Play greedy episodes: as many as asked, or else until the interval is narrow or they take too long."""
        learner = self._learner
        conversation = self._conversation
        objective = self._task.objective
        conversation.training = False
        batch = 10 if learner.virtual_clock else 5
        most = 1000 if learner.virtual_clock else 20
        limit = most_steps(learner, objective, self._checkpoint.experience, exploring=False)
        plays: list[Play] = []
        learner.tags["greedy"] = True
        while len(plays) < (learner.greedy_episodes or most):
            learner.tags["episode"] = learner.episodes + len(plays) + 1
            await conversation.reset()
            plays.append(await play(conversation, policy, objective, limit))
            if learner.greedy_episodes is None and len(plays) % batch == 0:
                too_long = sum(outcome.tally.steps for outcome in plays) >= GREEDY_STEPS
                if too_long or not policy.rules or self._is_measured(plays, trial):
                    break
        learner.greedy_return = fmean(outcome.tally.score for outcome in plays)
        del learner.tags["greedy"]
        learner.tags["episode"] = learner.episodes
        learner.record(greedy_return=learner.greedy_return)
        return plays

    def _is_measured(self, plays: Sequence[Play], trial: Sequence[Tally]) -> bool:
        """The trial's episodes spare greedy ones where these cost real time, or where all go the same way."""
        learner = self._learner
        episodes = [*trial, *(outcome.tally for outcome in plays)]
        all_alike = self._checkpoint.finished and bool(trial) and all(episode == episodes[0] for episode in episodes)
        sparing = all_alike or not learner.virtual_clock
        worth = self._estimate(plays, trial if sparing else [])
        return worth.high - worth.low <= learner.tolerance * abs(worth.expected) / (1 if sparing else 2)

    def _estimate(self, plays: Sequence[Play], trial: Sequence[Tally]) -> Estimate:
        objective = self._task.objective
        experience = self._checkpoint.experience
        episodes = [*trial, *(outcome.tally for outcome in plays)]
        return estimate(episodes, min(objective.least, experience.least), max(objective.greatest, experience.greatest))

    def _save(self) -> None:
        learner = self._learner
        checkpoint = self._checkpoint
        checkpoint.acts = learner.acts
        checkpoint.episodes = learner.episodes
        try:
            checkpoint.save(learner.checkpoint_path)
        except OSError as error:
            raise Failed(f"checkpoint: cannot write {learner.checkpoint_path}: {error.strerror}") from None
        self._saved_at = (checkpoint.steps, learner.now)


def _rounded(value: float) -> float:
    return float(f"{value:.6g}")
