"""The runs behind the paper's tables 2, 3 and 4, done on every core."""

import csv
import os
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from threading import Event
from typing import Any, TypeAlias, TypeVar, get_args

from parlons_agents.behaviours import Progress, Work

from .optimum import optimum
from .recipes import BASIC_STEPS, learn_basics, perform
from .runs import Combination, Outcome, Run
from .scene import Scene

T = TypeVar("T")

SCENES = {2: ("1+1", "1+2", "2+1", "2+2"), 3: ("2+2",), 4: ("2+2", "3+2", "2+3")}
_WARM_FROM = ("1+2", "2+1")
_GATED_COST = 4  # a step of its training, in steps of a combination; for the progress bar


@dataclass(frozen=True)
class Bar:
    scene: str
    method: str  # "1" to "6", "random", "q-learning", "gated" or "optimum"
    random_behaviour: bool
    warm_start: bool
    rewards: Sequence[float]  # per 1,000 steps, by repeat

    @property
    def mean(self) -> float:
        return statistics.fmean(self.rewards)

    @property
    def deviation(self) -> float:
        return statistics.stdev(self.rewards) if len(self.rewards) > 1 else 0.0


Report: TypeAlias = Callable[[int, int], None]


class _Pool:
    """Threads, since compiled loops release the GIL."""

    def __init__(self, total: int, report: Report) -> None:
        self._total, self._report = total, report
        self._steps: list[int] = []  # appending is atomic
        self._stopped = Event()

    def _do(self, work: Work[T], cost: int) -> T:
        try:
            while not self._stopped.is_set():
                self._steps.append(cost * next(work).steps)
        except StopIteration as end:
            result: T = end.value
            return result
        raise InterruptedError

    def finish(self, works: Iterable[tuple[Work[T], int]]) -> list[T]:
        with ThreadPoolExecutor(os.cpu_count()) as threads:
            futures: list[Future[T]] = [threads.submit(self._do, work, cost) for work, cost in works]
            try:
                results = []
                for future in futures:
                    while wait([future], timeout=0.2).not_done:
                        self._report(min(sum(self._steps), self._total), self._total)
                    results.append(future.result())
            except BaseException:  # Ctrl-C too
                self._stopped.set()
                raise
        self._report(min(sum(self._steps), self._total), self._total)
        return results


def _cost(run: Run) -> int:
    return _GATED_COST if run.method == "gated" else 1


def _plan(tables: Sequence[int], shown: Sequence[str], repeated: Sequence[Run]) -> Iterator[Run]:
    """Every run but the warm starts, the long ones first."""
    tuned = SCENES[2] if 2 in tables else ("2+2", *_WARM_FROM) if 3 in tables else ("2+2",)
    yield from (run.but(method="gated", scenes=shown) for run in repeated)
    for run, method, scene in product(repeated, ("q-learning", "random"), shown):
        yield run.but(method=method, scenes=[scene])
    for run, method, noise, scene in product(repeated, get_args(Combination), (False, True), tuned):
        scenes = SCENES[4] if scene == "2+2" and 4 in tables else [scene]
        yield run.but(method=method, scenes=scenes, training_scenes=[scene], random_behaviour=noise)


def _warmed(cold: Run, outcomes: dict[Run, Outcome]) -> Run:
    """The same run on 2+2, from the mean of the best theta on two smaller scenes."""
    thetas = [outcomes[cold.but(scenes=[scene], training_scenes=[scene])].theta for scene in _WARM_FROM]
    return cold.but(theta=[statistics.fmean(values) for values in zip(*thetas, strict=True)], scenes=SCENES[3])


def _optima(scenes: Sequence[str]) -> Work[list[Bar]]:
    """One after the other, since each may need 400 MB."""
    bars = []
    for scene in scenes:
        bars.append(Bar(scene, "optimum", False, False, [1000 * optimum(Scene.parse(scene))]))
        yield Progress(0, 0.0)
    return bars


def compute(tables: Sequence[int], repeats: int, template: Run, report: Report) -> dict[int, list[Bar]]:
    """The bars of each table. `template` gives the seed and the lengths of the runs."""
    shown = tuple(dict.fromkeys(scene for table in tables for scene in SCENES[table]))
    repeated = [template.but(repeat=repeat) for repeat in range(repeats)]
    runs = list(_plan(tables, shown, repeated))
    cold = [run for run in runs if run.training_scenes == SCENES[3] and 3 in tables]
    total = sum(_cost(run) * (run.learning_steps + run.evaluation_steps * len(run.scenes)) for run in runs)
    total += repeats * BASIC_STEPS + sum(run.learning_steps + run.evaluation_steps for run in cold)
    pool = _Pool(total, report)
    basics = pool.finish((learn_basics(run), 1) for run in repeated)

    def works(batch: Sequence[Run]) -> list[tuple[Work[Any], int]]:
        return [(perform(run, basics[run.repeat]), _cost(run)) for run in batch]

    optima, *results = pool.finish([(_optima(shown), 0), *works(runs)])
    outcomes: dict[Run, Any] = dict(zip(runs, results, strict=True))
    warm = [_warmed(run, outcomes) for run in cold]
    outcomes.update(zip(warm, pool.finish(works(warm)), strict=True))

    rewards = defaultdict(list)
    for run, outcome in outcomes.items():
        for scene, reward in outcome.rewards.items():
            rewards[scene, str(run.method), run.random_behaviour, bool(run.theta)].append(reward)
    bars = [*(Bar(*key, values) for key, values in sorted(rewards.items())), *optima]
    return {
        table: [
            bar for scene in SCENES[table] for bar in bars if bar.scene == scene and (table == 3 or not bar.warm_start)
        ]
        for table in tables
    }


def write_csv(bars: Sequence[Bar], path: Path) -> None:
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["scene", "method", "random_behaviour", "warm_start", "repeats", "mean", "deviation"])
        for bar in bars:
            figures = [len(bar.rewards), round(bar.mean, 2), round(bar.deviation, 2)]
            writer.writerow([bar.scene, bar.method, bar.random_behaviour, bar.warm_start, *figures])
