"""Following a policy over real messages, without exploring and without guessing."""

from dataclasses import dataclass, field

from .acts import Act, in_words
from .conversation import Conversation
from .methods.steps import WAIT, Choice, Policy, Rule


@dataclass
class Play:
    total: float = 0
    last_reward: float = 0
    followed: list[Rule] = field(default_factory=list)
    rewarded: bool = False
    """Some positive reward was paid."""
    ended: bool = False
    stuck_at: str | None = None
    """The state for which the policy had no rule."""
    in_vain: Rule | None = None
    """The rule whose request was agreed to no effect, unlike in training. To repeat it might do the job twice."""

    def in_words(self, acts: dict[str, Act]) -> list[str]:
        return list(dict.fromkeys(in_words(rule, acts) for rule in self.followed))


async def play(conversation: Conversation, policy: Policy, max_steps: int) -> Play:
    outcome, observer = Play(), conversation.observer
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
        outcome.followed.append(rule)
        step = await conversation.perform(Choice(rule.act, rule.patience))
        outcome.total += step.reward
        outcome.rewarded |= any(amount > 0 for _, amount in step.rewards)
        if step.ended:
            outcome.ended, outcome.last_reward = True, step.reward
            break
        before = history.state
        history.add(rule.act, step)
        agreed_in_vain = step.reply == "positive" and history.state == before and not step.rewards
        if agreed_in_vain and rule.always_shows and rule.act != WAIT:
            outcome.in_vain = rule
            break
    return outcome
