"""All that the planner saves. Its counts follow from this, and are made anew whenever a state is split."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from .history import Memory
from .steps import Step


@dataclass
class Diary:
    """Every step of training. Most steps repeat, so an episode holds their places in one list."""

    steps: list[Step] = field(default_factory=list)
    episodes: list[tuple[str, list[int]]] = field(default_factory=list)
    """Each one's first observation, and its steps."""

    def __post_init__(self) -> None:
        self._places = {step: place for place, step in enumerate(self.steps)}
        self.length = sum(len(places) for _, places in self.episodes)
        if any(not 0 <= place < len(self.steps) for _, places in self.episodes for place in places):
            raise ValueError("an episode names a step that is not listed")

    def begin(self, observation: str) -> None:
        self.episodes.append((observation, []))

    def add(self, step: Step) -> None:
        place = self._places.setdefault(step, len(self.steps))
        if place == len(self.steps):
            self.steps.append(step)
        self.episodes[-1][1].append(place)
        self.length += 1

    def read(self, last: int | None = None) -> Iterator[tuple[str, list[Step]]]:
        """The episodes in order, or only those that hold the `last` steps."""
        to_skip = 0 if last is None else self.length - last
        for observation, places in self.episodes:
            to_skip -= len(places)
            if to_skip <= 0:
                yield observation, [self.steps[place] for place in places]


@dataclass
class Summary:
    """A state's counts, from a checkpoint that kept no diary."""

    observation: str
    depth: int
    starts: int
    outcomes: dict[str, list[tuple[str, Step, int]]]
    """For each act: the state that it led to, a typical step, and how often."""


@dataclass
class Knowledge:
    diary: Diary = field(default_factory=Diary)
    summaries: dict[str, Summary] = field(default_factory=dict)
    memory: Memory = field(default_factory=Memory)
    reach: int = 32
    """The depth to which it tries everything, which keeps it from following a counter or a dial for ever."""
