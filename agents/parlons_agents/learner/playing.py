"""Following a policy over real messages, without exploring and without guessing."""

import math
from dataclasses import dataclass, field

from .acts import Act, in_words
from .base import LearnerBase
from .conversation import Conversation
from .experience import Experience
from .methods.objective import NEGLIGIBLE, Objective, Tally
from .methods.policy import Policy, Rule
from .methods.steps import Choice

STRETCH = 200
"""The steps of a continuing task that stand for an episode."""


@dataclass
class Play:
    tally: Tally
    last_reward: float = 0
    followed: dict[tuple[str, ...], Rule] = field(default_factory=dict)
    rewarded: bool = False
    """Some positive reward was paid."""
    ended: bool = False
    stuck_at: str | None = None
    """The state for which the policy had no rule."""
    in_vain: Rule | None = None
    """The rule whose request was agreed to no effect, unlike in training. To repeat it might do the job twice."""

    def in_words(self, acts: dict[str, Act]) -> list[str]:
        return [in_words(rule, acts) for rule in self.followed.values()]


def most_steps(learner: LearnerBase, objective: Objective, experience: Experience, exploring: bool) -> int:
    """When an episode is cut. A policy gets more time than exploring does, since a cut hides what it is worth."""
    if learner.episode_steps:
        return learner.episode_steps
    if objective.continuing:
        return STRETCH
    steps = max(100, 4 * len(experience.repeated))
    if exploring or objective.lasts_until_cut:
        return steps
    until_negligible = math.log(NEGLIGIBLE, objective.discount) if objective.discount < 1 else 0
    return max(1000, steps, math.ceil(2 * until_negligible))


async def play(conversation: Conversation, policy: Policy, objective: Objective, max_steps: int) -> Play:
    outcome = Play(Tally(objective))
    observer = conversation.observer
    history = policy.begin(observer.observation)
    for _ in range(max_steps):
        rule = policy.rule_for(history)
        if rule is None:
            # An inform may be lost or on its way: look once more before giving up.
            seen = observer.observation
            await conversation.look()
            if observer.observation == seen:
                outcome.stuck_at = history.state
                break
            history = policy.begin(observer.observation)
            continue
        outcome.followed[rule.when] = rule
        step = await conversation.perform(Choice(rule.act, rule.patience, rule.often_silent))
        outcome.tally.add(step)
        outcome.rewarded |= any(amount > 0 for _, amount in step.rewards)
        if step.ended:
            outcome.ended = True
            # The cost of the last step is no reason to call the end a bad one.
            outcome.last_reward = max(amount for _, amount in step.rewards) if objective.paid_by_step else step.reward
            break
        if outcome.tally.over and not objective.has_end:
            break
        before = history.state
        history.add(step)
        agreed = step.kind == "request" and step.reply == "positive"
        if agreed and rule.always_shows and history.state == before and not step.changed:
            outcome.in_vain = rule
            break
    return outcome
