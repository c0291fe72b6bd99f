"""Following a policy over real messages, without exploring and without guessing."""

from dataclasses import dataclass, field

from .acts import Act, in_words
from .conversation import Conversation
from .methods.steps import WAIT, Policy, Rule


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

    def in_words(self, acts: dict[str, Act]) -> list[str]:
        return list(dict.fromkeys(in_words(rule, acts) for rule in self.followed))


async def play(conversation: Conversation, policy: Policy, max_steps: int) -> Play:
    outcome, observer = Play(), conversation.observer
    history = policy.begin(observer.observation)
    for _ in range(max_steps):
        choice = policy.choose(history)
        if choice is None:
            # An inform may be lost or on its way: look once more before giving up.
            seen = observer.observation
            await conversation.look()
            if observer.observation == seen:
                outcome.stuck_at = history.state
                break
            history = policy.begin(observer.observation)
            continue
        if choice.act != WAIT or choice.patience:
            outcome.followed.append(Rule((history.state,), choice.act))
        step = await conversation.perform(choice)
        outcome.total += step.reward
        outcome.rewarded |= any(amount > 0 for _, amount in step.rewards)
        if step.ended:
            outcome.ended, outcome.last_reward = True, step.reward
            break
        history.add(choice.act, step)
    return outcome
