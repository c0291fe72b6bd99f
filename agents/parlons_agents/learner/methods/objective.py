"""What a task asks for, as far as a learning method needs to know, and how an episode is scored."""

from dataclasses import dataclass

from .steps import Step

NEGLIGIBLE = 1e-3
"""Once the discount has shrunk what is left of an episode to this share, the episode is as good as over."""


@dataclass(frozen=True)
class Objective:
    discount: float = 1.0
    has_end: bool = True
    continuing: bool = False
    """There is no end and no reset, so the measure is the reward per decision."""
    paid_by_step: bool = False
    """A reward is paid each time that something changes, so the task itself says what counts as a step."""
    open_amounts: bool = False
    """Some amount is an expression, so nothing bounds a reward that has yet to be seen."""
    least: float = 0
    """The lowest reward that the task declares, or 0."""
    greatest: float = 0
    """The highest reward that the task declares, or 0."""
    ceiling: float | None = None
    """The most that an episode can earn, if the task bounds it."""

    @property
    def has_goal(self) -> bool:
        """Whether to succeed is to earn one of the positive rewards that the task declares."""
        return self.greatest > 0 and not self.open_amounts

    @property
    def lasts_until_cut(self) -> bool:
        """Whether only the limit on its steps bounds an episode's return."""
        return not self.has_end and self.discount == 1

    @property
    def may_stop(self) -> bool:
        """Whether a policy may leave off once it has earned what there is. In any other task that is stalling."""
        return self.lasts_until_cut and self.has_goal and not self.continuing and not self.paid_by_step


@dataclass
class Tally:
    """The score of one episode, step by step."""

    objective: Objective
    total: float = 0.0
    weight: float = 1.0
    """What the next reward will count for. It is 0 once the episode has ended."""
    decisions: int = 0
    steps: int = 0

    def add(self, step: Step) -> None:
        self.total += self.weight * step.reward
        self.steps += 1
        if step.decision:
            self.decisions += 1
            self.weight *= self.objective.discount
        if step.ended:
            self.weight = 0.0

    @property
    def over(self) -> bool:
        return self.weight < NEGLIGIBLE

    @property
    def score(self) -> float:
        return self.total / max(1, self.decisions) if self.objective.continuing else self.total

    @property
    def unfinished(self) -> float:
        """The weight of what a cut has left unplayed."""
        return 0.0 if self.objective.lasts_until_cut else self.weight
