"""A summary of what training met, from which a task that cannot work is told apart from one that is hard."""

from collections.abc import Collection
from dataclasses import dataclass, field

from .observer import Observer
from .task import Task, spell

MAX_VALUES = 100


@dataclass
class Experience:
    observations: dict[str, int] = field(default_factory=dict)
    """The last episode that met each observation."""
    repeated: dict[str, None] = field(default_factory=dict)
    """Those that more than one episode met."""
    later_visits: int = 0
    later_repeats: int = 0
    """Like `later_visits`, it leaves out each episode's first observation, which a reset may set exactly."""
    parts: dict[str, dict[str, int]] = field(default_factory=dict)
    """The first values of each part of the observation, with the one episode that met each, or 0 if several did."""
    values: dict[str, dict[str, None]] = field(default_factory=dict)
    """Values of each variable that the rewards use."""
    paid: dict[str, None] = field(default_factory=dict)
    starts: dict[str, list[tuple[str, int]]] = field(default_factory=dict)
    """The first few changes in how each part starts: the new value, and the episode."""
    first_starts: dict[str, list[str]] = field(default_factory=dict)
    """How each part started in the first episodes."""
    least: float = 0
    greatest: float = 0
    """The extremes of one step's reward, and 0."""

    def note_reward(self, reward: float) -> None:
        self.least = min(self.least, reward)
        self.greatest = max(self.greatest, reward)

    def note(self, observer: Observer, task: Task, episode: int, first: bool = False) -> None:
        if not first and observer.paid:
            self.paid.update({payment.reward.trigger: None for payment in observer.paid})
        for part, value in observer.parts.items() if first else ():
            if episode <= MAX_VALUES:
                self.first_starts.setdefault(part, []).append(value)
            starts = self.starts.setdefault(part, [])
            if not starts or (len(starts) < 3 and starts[-1][0] != value):
                starts.append((value, episode))
        last_met = self.observations.get(observer.observation)
        if last_met == episode and observer.changed_at is None:
            return
        self.observations[observer.observation] = episode
        if last_met not in (None, episode):
            self.repeated[observer.observation] = None
        if last_met != episode and not first:
            self.later_visits += 1
            self.later_repeats += last_met is not None
        if last_met != episode:
            for part, value in observer.parts.items():
                values = self.parts.setdefault(part, {})
                if value in values or len(values) < MAX_VALUES:
                    values[value] = episode if values.get(value, episode) == episode else 0
        if last_met is None or observer.paid:
            for name in (name for trigger in task.triggers for name in trigger.names):
                _keep(self.values, name, spell(observer.values[name]))

    def never_repeats(self, for_sure: bool) -> str | None:
        """Why nothing can be learned from these observations, if that is so.

        A large world looks the same at first. So `for_sure` asks for the mark of a clock, a counter or a noisy reading.
        """
        parts = {part: values for part, values in self.parts.items() if not for_sure or self._is_a_measure(part)}
        met_once = {part: sum(map(bool, values.values())) for part, values in parts.items()}
        if not met_once:
            return None
        part = max(met_once, key=met_once.__getitem__)
        all_new = self.later_visits >= 20 and self.later_repeats <= 0.05 * self.later_visits
        # A noisy reading may still repeat at its limits, and then only its other values give it away.
        if met_once[part] < (10 if all_new else 0.9 * MAX_VALUES):
            return None
        return (
            f"the observation never repeats: {len(self.observations)} were met, and {len(self.repeated)} of them in "
            f"more than one episode. {part} keeps taking new values ({_some(self.parts[part], 3)}). Leave it out of "
            "observe, or observe a comparison or a rounding of it"
        )

    def _is_a_measure(self, part: str) -> bool:
        """Whether its values are numbers that are mostly not whole, or that only rise from one episode to the next."""
        try:
            numbers = [float(value) for value in self.parts[part]]
            starts = [float(value) for value in self.first_starts.get(part, ())]
        except ValueError:
            return False
        rising = starts == sorted(starts) and len(set(starts)) > len(starts) / 2
        return rising or sum(not number.is_integer() for number in numbers) > len(numbers) / 2

    def not_reset(self, episodes: int) -> list[str]:
        """A sentence for each part that changed once and for all, so that the policy may skip what changes it."""
        return [
            f"reset does not seem to restore {part}: it was {starts[0][0]} at first, and has been {starts[1][0]} "
            f"at every start since episode {starts[1][1]}"
            for part, starts in self.starts.items()
            if len(starts) == 2 and episodes >= 2 * starts[1][1] + 8
        ]

    def missing_rewards(self, task: Task) -> list[str]:
        """A sentence for each positive reward that was never paid."""
        return [
            f"{reward.when!r} never turned true ("
            + "; ".join(f"{name} was {_some(self.values.get(name, {}), 6)}" for name in trigger.names)
            + ")"
            for reward, trigger in zip(task.rewards, task.triggers, strict=True)
            if reward.is_goal and reward.when not in self.paid
        ]

    def met_a_goal(self, task: Task) -> bool:
        return any((reward.reward or 0) > 0 and reward.trigger in self.paid for reward in task.rewards)


def _keep(values: dict[str, dict[str, None]], name: str, value: str) -> None:
    known = values.setdefault(name, {})
    if len(known) < MAX_VALUES:
        known[value] = None


def _some(values: Collection[str], count: int) -> str:
    return ", ".join(value[:40] for value in list(values)[:count]) + (", ..." if len(values) > count else "")
