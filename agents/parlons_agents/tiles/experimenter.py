"""The agent that hands runs to tile-world agents, and gathers their outcomes."""

import asyncio
import hashlib
import statistics
from collections import Counter
from collections.abc import AsyncIterator, Mapping
from typing import Annotated, Any

from pydantic import Field

from parlons import Agent, Description, Failed, Refused, Update, variable

from .runs import COMPETING, Design, Outcome, Run, explained

_ATTEMPTS = 10  # a run that loses this many workers is probably what stops them
_LONGEST_RUN = 7 * 24 * 3600  # silence ends a run long before this
_LOOK_AGAIN = 1.0  # seconds between looks for new workers, while runs wait


def _key(run: Run) -> str:
    """Outcomes are kept through restarts, and must not be taken for those of other settings."""
    spelled_out = run.model_copy(update={"additive": run.additive_types, "competing": run.competing_types})
    return hashlib.sha256(spelled_out.model_dump_json().encode()).hexdigest()[:16]


class Experimenter(Design, Agent):
    """Measures one method on some scenes, with every agent that offers `experiment`."""

    repeats: Annotated[int, Field(ge=1, le=1000)] = 1
    """Independent trainings to average."""
    patience: Annotated[float, Field(gt=0)] = 120.0
    """Seconds to wait for a worker, or for news from one."""

    runs_done: int = variable(0, persist=False)
    """How many runs have their outcome."""
    rewards: dict[str, float] = variable({}, persist=False)
    """The reward on each scene, once every run is done."""
    outcomes: dict[str, Outcome] = variable({}, public=False)
    """The runs that are done, which a restart keeps."""

    def check_settings(self, peers: Mapping[str, Description] | None) -> None:
        try:
            self._plan(seed=0, repeats=1)
        except ValueError as error:
            raise ValueError(explained(error)) from None
        if peers is not None and not any("experiment" in peer.actions for peer in peers.values()):
            raise ValueError('no agent can do the runs: add one of class "parlons_agents.tiles.agent:TileWorldAgent"')

    def _plan(self, seed: int, repeats: int) -> list[Run]:
        design = {name: getattr(self, name) for name in Design.__annotations__}
        one_policy = self.method in COMPETING or self.training_scenes
        groups = [self.scenes] if one_policy else [[scene] for scene in dict.fromkeys(self.scenes)]
        return [
            Run.model_validate(design | {"scenes": scenes, "seed": seed, "repeat": repeat})
            for repeat in range(repeats)
            for scenes in groups
        ]

    async def run(self) -> dict[str, Any]:
        """Hand out the runs, and return `rewards` by scene, with `deviations` if there are repeats.

        For a combination the result has the best `theta`, and with "auto" the best repeat's `behaviours`. The workers
        record `training_reward`, `trial_reward` and `reward`, and each leaves its latest policy in its folder, as
        policy.npz.
        """
        self._runs = self._plan(self.seed, self.repeats)
        self._waiting = [run for run in self._runs if _key(run) not in self.outcomes]
        self.runs_done = len(self._runs) - len(self._waiting)
        self._attempts: Counter[Run] = Counter()
        self._under_way: dict[str, float] = {}
        self._repeat_of: dict[str, int] = {}
        employed: dict[str, asyncio.Task[None]] = {}
        try:
            while self.runs_done < len(self._runs):
                for worker in await self._find_workers() if self._waiting else ():
                    if worker not in employed:
                        employed[worker] = asyncio.create_task(self._employ(worker))
                pause = _LOOK_AGAIN if self._waiting else None
                if employed:
                    await asyncio.wait(employed.values(), timeout=pause, return_when=asyncio.FIRST_COMPLETED)
                for worker in [worker for worker, task in employed.items() if task.done()]:
                    employed.pop(worker).result()
        finally:
            for task in employed.values():
                task.cancel()
        result = self._result()
        self.rewards = result["rewards"]
        return result

    async def _find_workers(self) -> list[str]:
        for _ in range(3):  # a question or its answer may be lost
            try:
                return await self.find("experiment", timeout=self.patience / 3)
            except TimeoutError:
                continue
        raise Failed(f"no tile-world agent was found in {self.patience:g} s, and {len(self._waiting)} runs are left")

    async def _employ(self, worker: str) -> None:
        """Keep one worker busy until no run waits, or it is lost."""
        try:
            async with self.subscribe(worker, "progress", "activity") as news:
                await anext(news)  # the directory may still list a dead worker: hear from it before it gets a run
                while self._waiting:
                    await self._hand_over(worker, self._take(worker), news)
        except Refused as refusal:
            raise Failed(f"{worker} refused its run: {refusal}") from None
        except (Failed, TimeoutError, StopAsyncIteration) as loss:
            if isinstance(loss, Failed) and loss.code == "error":
                raise
            self.log.warning("lost %s (%s); a run that it had is done again", worker, str(loss) or "no news")
            await self.sleep(_LOOK_AGAIN)

    def _take(self, worker: str) -> Run:
        """The runs of a repeat share their basic behaviours, so a worker keeps to its repeat, and off the others'."""
        own, taken = self._repeat_of.get(worker), set(self._repeat_of.values())
        run = min(self._waiting, key=lambda run: (run.repeat != own, run.repeat in taken))
        self._waiting.remove(run)
        self._repeat_of[worker] = run.repeat
        return run

    async def _hand_over(self, worker: str, run: Run, news: AsyncIterator[Update]) -> None:
        self._attempts[run] += 1
        if self._attempts[run] > _ATTEMPTS:
            raise Failed(f"gave up {run.label} on {', '.join(run.scenes)}: its worker was lost {_ATTEMPTS} times")
        answer = asyncio.create_task(self.request(worker, "experiment", {"run": run}, timeout=_LONGEST_RUN))
        following = asyncio.create_task(self._follow(worker, news))
        try:
            await asyncio.wait([answer, following], return_when=asyncio.FIRST_COMPLETED)
            if not answer.done():
                following.result()
            self.outcomes[_key(run)] = Outcome.model_validate(answer.result())
            self.runs_done += 1
        except BaseException:
            self._waiting.insert(0, run)
            raise
        finally:
            answer.cancel()
            following.cancel()
            await asyncio.gather(answer, following, return_exceptions=True)
            self._under_way.pop(worker, None)
        self._report()

    async def _follow(self, worker: str, news: AsyncIterator[Update]) -> None:
        """Ends only by raising, when the worker is gone or silent."""
        while True:
            async with asyncio.timeout(self.patience):
                update = await anext(news)
            self._under_way[worker] = 0.0 if update["activity"] == "idle" else update["progress"]
            self._report()

    def _report(self) -> None:
        done = self.runs_done + sum(self._under_way.values())
        self.report_progress(int(100 * done / len(self._runs)), 100, f"{self.runs_done} of {len(self._runs)} runs done")

    def _result(self) -> dict[str, Any]:
        rewards: dict[str, list[float]] = {}
        thetas: dict[str, list[list[float]]] = {}
        for run in self._runs:
            outcome = self.outcomes[_key(run)]
            for scene, reward in outcome.rewards.items():
                rewards.setdefault(scene, []).append(reward)
                thetas.setdefault(scene, []).append([round(value, 3) for value in outcome.theta])
        result: dict[str, Any] = {
            "rewards": {scene: round(statistics.fmean(each), 2) for scene, each in rewards.items()}
        }
        if self.repeats > 1:
            result["deviations"] = {scene: round(statistics.stdev(each), 2) for scene, each in rewards.items()}
        if self.method in (2, 3, 4, 5, 6):
            result["theta"] = {scene: max(zip(rewards[scene], thetas[scene], strict=True))[1] for scene in rewards}
        if self.competing == "auto":
            outcomes = [self.outcomes[_key(run)] for run in self._runs]
            best = max(outcomes, key=lambda outcome: sum(outcome.rewards.values()))
            result["behaviours"] = [found.model_dump(mode="json") for found in best.behaviours]
        return result
