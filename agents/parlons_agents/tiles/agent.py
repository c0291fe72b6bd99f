"""The agent that hosts a tile world and learns in it."""

import math
import time
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from threading import Event
from typing import Annotated, Any, Generic, Literal, TypeVar

from pydantic import Field

from parlons import Agent, Description, Failed, Picture, action, variable
from parlons_agents import behaviours as library
from parlons_agents.behaviours import Behaviour, Combined, Flat, Gated, Player, Policy, Remembering, Work

from . import recipes
from .drawing import as_rows, as_svg, as_text
from .runs import TRAINING_STEPS, Combination, Outcome, Run, SceneName, Size, Steps, explained
from .scene import PAPER_SIZE, Scene
from .stage import Stage
from .world import ACTIONS, BODY, new_world

T = TypeVar("T")
FileName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_+-]{0,99}$")]  # never a path: it comes in a message

# Work is done in bursts, between which the variables change. On the virtual clock, each takes a fixed time.
_BURST_STEPS = 1_000_000
_BURST_SECONDS = 0.25


@dataclass
class _Burst(Generic[T]):
    steps: int = 0
    rewards: float = 0.0
    trial_steps: int = 0  # of those steps, the ones that `auto` spent on trials
    trial: str | None = None
    policy: Policy | None = None
    result: T | None = None


def _burst(work: Work[T], shown: Scene, seconds: float, stopped: Event) -> _Burst[T]:
    burst, until = _Burst[T](), time.monotonic() + seconds
    try:
        while not burst.steps or (burst.steps < _BURST_STEPS and time.monotonic() < until and not stopped.is_set()):
            report = next(work)
            burst.steps += report.steps
            burst.rewards += report.reward * report.steps
            burst.trial_steps += report.steps if report.trial else 0
            burst.trial = report.trial
            burst.policy = report.policy
    except StopIteration as end:
        burst.result = end.value
    if isinstance(burst.policy, Gated | Remembering):
        Player(burst.policy, new_world(shown)).play()  # compiled here, and not in the thread that answers messages
    return burst


@contextmanager
def _failing() -> Iterator[None]:
    """A wrong scene, file or weight is the caller's to hear of, and no fault of this agent."""
    try:
        yield
    except (ValueError, OSError) as error:
        raise Failed(explained(error)) from error


def _method_of(policy: Policy) -> str:
    if isinstance(policy, Combined):
        return f"combination {policy.method}"
    return {Gated: "gated", Remembering: "remembering", Flat: "q-learning"}.get(type(policy), "random")


class TileWorldAgent(Agent):
    """Learns to push tiles into holes and to stay out of them. Rewards are per 1,000 steps."""

    store: Path | None = None
    """The folder of `save` and `load`. By default it is inside the agent's own."""

    scene: SceneName = variable("2+2")
    """The tiles and holes on the grid, such as "2+1"."""
    size: Size = variable(PAPER_SIZE)
    """The grid's side."""
    grid: tuple[str, ...] = variable((), persist=False)
    """The rows: `A` is the agent, `T` a tile, `O` a hole and `@` the agent in a hole."""
    score: float = variable(0.0, persist=False)
    """The sum of the rewards of `play` and `move` on this grid."""
    behaviours_learned: bool = variable(False, persist=False)
    """Whether it holds the two basic behaviours."""
    has_policy: bool = variable(False, persist=False)
    """Whether it holds a policy. Like the behaviours, that outlives its restarts."""
    method: str | None = variable(None, persist=False)
    """The kind of that policy."""
    theta: dict[str, float] = variable({}, persist=False)
    """A combination's weight for each behaviour."""
    activity: str = variable("idle", persist=False)
    """What it is doing."""
    progress: float = variable(0.0, persist=False)
    """Of the latest action, from 0 to 1."""
    reward: float | None = variable(None, persist=False)
    """In the latest burst of work."""

    _stage: Stage | None = None
    _behaviours: Sequence[Behaviour] = ()
    _behaviours_from: tuple[int, int] | None = None  # the seed and the repeat
    _policy: Policy | None = None

    def check_settings(self, peers: Mapping[str, Description] | None) -> None:
        Scene.parse(self.scene, self.size)

    async def on_start(self) -> None:
        with _failing():
            await self._show(Scene.parse(self.scene, self.size))
            for kept in (self.folder / "behaviours.npz", self.folder / "policy.npz"):
                if kept.exists():
                    self._hold(await self.offload(library.load, kept))

    def picture(self) -> Picture | None:
        if not self._stage:
            return None
        doing = self.method or "no policy" if self.activity == "idle" else f"{self.activity}, {self.progress:.0%}"
        caption = [f"{self.scene}: {doing}"]
        if self.reward is not None:
            caption.append(f"{self.reward:.1f} per 1,000 steps")
        world = self._stage.world
        return Picture(text="\n".join([as_text(world), *caption]), svg=as_svg(world, self._stage.trail, caption))

    @action(exclusive=True)
    async def set_scene(self, tiles_and_holes: SceneName, grid_size: Size = PAPER_SIZE) -> None:
        """Start a new grid, such as "3+2". The behaviours and the policy are kept."""
        with _failing():
            await self._show(Scene.parse(tiles_and_holes, grid_size))

    @action(effects="behaviours_learned", exclusive=True)
    async def learn_behaviours(self) -> None:
        """Learn the paper's two basic behaviours, "avoid" and "push", each on its own."""
        async with self._working(recipes.BASIC_STEPS):
            await self._learn_basics(Run(seed=self.seed))

    @action(requires="behaviours_learned", effects="has_policy", exclusive=True)
    async def tune(
        self,
        combination: Combination = 6,
        random_behaviour: bool = False,
        warm_start: bool = False,
        rounds: Annotated[int, Field(ge=0)] = 70,
    ) -> dict[str, float]:
        """Anneal theta on this scene, from zero or from the present theta, and return it."""
        names = [behaviour.name for behaviour in self._behaviours] + ["random"] * random_behaviour
        theta = [self.theta.get(name, 0.0) for name in names] if warm_start else []
        await self._train(method=combination, random_behaviour=random_behaviour, theta=theta, rounds=rounds)
        return dict(self.theta)

    @action(effects="has_policy", exclusive=True)
    async def train_gated(self, last_action: bool = True, steps: Steps = TRAINING_STEPS["gated"]) -> None:
        """Train one `gated` policy for every scene. It needs no basic behaviours."""
        await self._train(method="gated", last_action=last_action, training_steps=steps)

    @action(effects="has_policy", exclusive=True)
    async def train_remembering(self, steps: Steps = TRAINING_STEPS["remembering"]) -> None:
        """Train one policy for every scene, with a memory of each object. It needs no basic behaviours."""
        await self._train(method="remembering", training_steps=steps)

    @action(effects="has_policy", exclusive=True)
    async def learn_flat(self, steps: Steps = TRAINING_STEPS["q-learning"]) -> None:
        """Learn the flat Q-learning baseline, which plays only this scene."""
        await self._train(method="q-learning", training_steps=steps)

    @action(requires="has_policy", exclusive=True)
    async def evaluate(self, steps: Steps = 1_000_000) -> float:
        """The policy's reward on this scene."""
        assert self._policy
        async with self._working(steps):
            return await self._measure(Run(seed=self.seed).but(evaluation_steps=steps), self._policy, self._scene)

    @action(requires="has_policy", exclusive=True)
    async def play(self, steps: Steps = 1, pace: Annotated[float, Field(ge=0, le=3600)] = 0.25) -> float:
        """Play on the grid, with `pace` seconds between steps, and return the sum of the rewards."""
        assert self._policy and self._stage
        before = self.score
        async with self._working(steps):
            self.activity = "playing"
            for step in range(steps):
                if step:
                    await self.sleep(pace)
                self.score += self._stage.play(self._policy)
                self.grid, self.progress = as_rows(self._stage.world), (step + 1) / steps
        return self.score - before

    @action(exclusive=True)
    def move(self, direction: Literal["N", "E", "S", "W"]) -> float:
        """Take one step on the grid by hand, and return its reward."""
        assert self._stage
        reward = self._stage.move(ACTIONS.index(direction))
        self.grid, self.score = as_rows(self._stage.world), self.score + reward
        return reward

    @action(requires=["what != 'policy' or has_policy", "what != 'behaviours' or behaviours_learned"], exclusive=True)
    async def save(self, name: FileName, what: Literal["policy", "behaviours"] = "policy") -> str:
        """Write NAME.npz in the store, and return its path."""
        saved = self._policy if what == "policy" and self._policy else self._behaviours
        with _failing():
            await self.offload(library.save, saved, self._stored(name))
        return str(self._stored(name))

    @action(exclusive=True)
    async def load(self, name: FileName) -> None:
        """Read a policy or behaviours from NAME.npz in the store."""
        with _failing():
            await self._keep(await self.offload(library.load, self._stored(name)))

    @action(effects="has_policy", exclusive=True)
    async def experiment(self, run: Run) -> Outcome:
        """Train and measure one run, whatever this agent did before."""
        relearn = isinstance(run.method, int) and self._behaviours_from != (run.seed, run.repeat)
        steps = relearn * recipes.BASIC_STEPS + run.learning_steps + run.evaluation_steps * len(run.measured_on)
        async with self._working(steps):
            self.tags |= {"method": run.label, "repeat": run.repeat}
            await self._show(run.measured_on[-1])
            if relearn:
                await self._learn_basics(run)
            policy = await self._learn_policy(run)
            rewards = {str(scene): await self._measure(run, policy, scene) for scene in run.measured_on}
        return recipes.outcome_of(policy, rewards)

    @property
    def _scene(self) -> Scene:
        return Scene.parse(self.scene, self.size)

    def _stored(self, name: str) -> Path:
        return (self.store or self.folder / "saved").expanduser() / f"{name}.npz"

    async def _show(self, scene: Scene) -> None:
        self._stage = await self.offload(Stage, scene, self.random.getrandbits(64))
        self.scene, self.size, self.grid, self.score = str(scene), scene.size, as_rows(self._stage.world), 0.0

    async def _keep(self, learned: Policy | list[Behaviour]) -> None:
        """Hold it, through restarts too."""
        if isinstance(learned, Policy):
            if learned.body != BODY:
                raise ValueError(f"that policy is for another world: {learned.body}")
        else:
            Combined(BODY, learned)  # checks that they fit
        name = "policy.npz" if isinstance(learned, Policy) else "behaviours.npz"
        await self.offload(library.save, learned, self.folder / name)
        self._hold(learned)

    def _hold(self, learned: Policy | list[Behaviour]) -> None:
        if isinstance(learned, Policy):
            self._policy, self.has_policy, self.method = learned, True, _method_of(learned)
            self._show_theta(learned)
        else:
            self._behaviours, self._behaviours_from, self.behaviours_learned = learned, None, True

    def _show_theta(self, policy: Policy | None) -> None:
        weights = zip(policy.behaviours, policy.theta, strict=True) if isinstance(policy, Combined) else ()
        self.theta = {behaviour.name: value for behaviour, value in weights}

    async def _learn_basics(self, run: Run) -> None:
        await self._keep(await self._do("learning behaviours", recipes.learn_basics(run)))
        self._behaviours_from = (run.seed, run.repeat)

    async def _train(self, **design: Any) -> None:
        with _failing():
            run = Run(seed=self.seed).but(scenes=[self.scene], size=self.size, **design)
        async with self._working(run.learning_steps):
            await self._learn_policy(run)

    async def _learn_policy(self, run: Run) -> Policy:
        self.tags["scene"] = " ".join(map(str, run.trained_on))
        policy = await self._do(f"training {run.label}", recipes.train(run, self._behaviours), "training_reward")
        await self._keep(policy)
        return policy

    async def _measure(self, run: Run, policy: Policy, scene: Scene) -> float:
        self.tags["scene"] = str(scene)
        self.reward = await self._do(f"measuring on {scene}", recipes.measure(run, policy, scene))
        self.record(reward=self.reward)
        return self.reward

    @asynccontextmanager
    async def _working(self, steps: int) -> AsyncIterator[None]:
        self._done, self._total, self.progress = 0, steps, 0.0
        try:
            with _failing():
                try:
                    yield
                    self.progress = 1.0
                finally:
                    self.activity = "idle"
                    self._show_theta(self._policy)
                    self.tags.clear()
        except Failed:
            raise
        except Exception:
            await self.sleep(0)  # an unexpected error undoes its turn, so the clean-up must be in an earlier one
            raise

    def _account_for(self, burst: _Burst[T], activity: str, curve: str | None) -> None:
        self._done += burst.steps
        self._total += burst.trial_steps  # no one knows beforehand how many trials there will be
        self.activity = f"trying {burst.trial}" if burst.trial else activity
        self.progress = self._done / self._total
        self.reward = 1000 * burst.rewards / burst.steps
        self.report_progress(int(100 * self.progress), 100, self.activity)
        if curve:
            self.tags["step"] = self._done
            self.record(**{"trial_reward" if burst.trial_steps else curve: self.reward})

    async def _do(self, activity: str, work: Work[T], curve: str | None = None) -> T:
        assert self._stage
        self.activity, stopped = activity, Event()
        seconds = math.inf if self.virtual_clock else _BURST_SECONDS
        try:
            while True:
                burst = await self.offload(_burst, work, self._scene, seconds, stopped)
                if burst.steps:
                    self._account_for(burst, activity, curve)
                if burst.policy:
                    self._show_theta(burst.policy)
                    with suppress(ValueError):  # a flat table may be for another scene than the one on show
                        self._stage.rehearse(burst.policy)
                    self.grid = as_rows(self._stage.world)
                if self.virtual_clock:
                    await self.sleep(_BURST_SECONDS)
                if burst.result is not None:
                    return burst.result
        finally:
            stopped.set()
