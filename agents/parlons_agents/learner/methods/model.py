"""What the planner has counted: the outcomes, rewards and durations of each act in each state."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from .steps import WAIT

END = "the end"
RARE = 0.05
"""An outcome this much rarer than the likeliest is not worth a detour."""
SELDOM = 0.01
"""An act that leads somewhere less often than this is not worth repeating until it does."""


@dataclass(slots=True)
class Record:
    """What one act did in one state."""

    outcomes: dict[str, int] = field(default_factory=dict)
    reward: float = 0
    ticks: float = 0
    """Summed over the tries in which something happened."""
    unnoticed: int = 0
    """Tries after which the planner waited and nothing happened."""
    episodes: int = 0
    last_episode: int = 0
    free: bool = False
    varies: bool = False

    def tries_to_leave(self, state: str) -> float:
        """How many tries it takes, on average, for the act to lead anywhere else."""
        tries = sum(self.outcomes.values())
        return tries / max(1, tries - self.outcomes.get(state, 0))

    def exits(self, state: str) -> Iterator[tuple[str, float, float]]:
        """Each usual way out of the act's state, with its chance in one try, and if the act is repeated as needed."""
        leaving = {outcome: count for outcome, count in self.outcomes.items() if outcome != state}
        tries = sum(self.outcomes.values())
        for outcome, in_the_end in usual(leaving):
            if (at_once := leaving[outcome] / tries) >= SELDOM:
                yield outcome, at_once, in_the_end


@dataclass(slots=True)
class State:
    observation: str
    depth: int
    """The fewest steps known to lead here from a start."""
    acts: dict[str, Record] = field(default_factory=dict)
    maybe_slow: bool = False
    """It may pass by itself, only later than the patience, so waits here are long."""


@dataclass(slots=True)
class Offer:
    """What peers said that they can do, at one observation."""

    requests: list[str] = field(default_factory=list)
    asked: dict[str, Record] = field(default_factory=dict)


@dataclass
class Model:
    """All that is learned, and saved."""

    states: dict[str, State] = field(default_factory=dict)
    offers: dict[str, Offer] = field(default_factory=dict)
    queries: list[str] = field(default_factory=list)
    starts: dict[str, int] = field(default_factory=dict)
    longest: dict[str, float] = field(default_factory=dict)
    """The most ticks that each act's effect has taken."""
    discoveries: dict[str, tuple[int, int]] = field(default_factory=dict)
    """How often each act led to a new state, and how often it was tried somewhere for the first time."""
    repeats: dict[str, int] = field(default_factory=dict)
    """How often each act was tried again somewhere."""
    episode: int = 0
    round: int = 1
    stretches: int = 0
    """How many times the waits were lengthened because a reward had not shown."""
    surprises: int = 0
    goals: dict[float, int] = field(default_factory=dict)
    """The least depth at which each positive reward was paid."""
    reach: int = 32
    """The depth to which it explores, which keeps it from following a counter or a dial for ever."""
    noted: list[str] = field(default_factory=list)
    """Requests without a visible effect that are part of the state, because no plan paid without them."""

    def unnoticed_requests(self) -> list[str]:
        """The requests that were agreed to no visible effect, at least once."""
        acts = (act for state in self.states.values() for act, record in state.acts.items() if record.unnoticed)
        return [act for act in dict.fromkeys(acts) if act != WAIT]

    def usual_wait(self, act: str) -> float:
        """Long enough for any effect seen so far, with room for a slow network."""
        longest = self.longest
        return 2 * (longest[act] if act in longest else max(longest.values(), default=0)) + 10


def usual(counts: dict[str, int]) -> Iterator[tuple[str, float]]:
    """Each outcome that is not rare, with its probability."""
    total, least = sum(counts.values()), RARE * max(counts.values(), default=0)
    return ((outcome, count / total) for outcome, count in counts.items() if count >= least)
