"""One run of an experiment: what to train, where to measure it, and what came out."""

from typing import Annotated, Literal, Self, TypeAlias

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from parlons_agents.behaviours.combinations import MAX_THETA
from parlons_agents.behaviours.decomposition import check_batch, count_pairs, count_rows
from parlons_agents.behaviours.flat import count_observations
from parlons_agents.behaviours.policy import BATCH
from parlons_agents.behaviours.search import possible_types

from .scene import MAX_SIZE, PAPER_SIZE, Scene
from .world import BODY


def _listed(value: object) -> object:
    """What a shell leaves of ["1+1", "2+2"] typed without quotes, and plain 1+1,2+2, are lists too."""
    return value.strip("[] ").split(",") if isinstance(value, str) else value


Combination: TypeAlias = Literal[1, 2, 3, 4, 5, 6]
Method: TypeAlias = Literal[Combination, "random", "q-learning", "gated", "remembering"]
SceneName: TypeAlias = Annotated[str, AfterValidator(lambda text: str(Scene.parse(text, MAX_SIZE)))]
SceneNames: TypeAlias = Annotated[tuple[SceneName, ...], BeforeValidator(_listed)]
Size: TypeAlias = Annotated[int, Field(ge=3, le=MAX_SIZE)]
Steps: TypeAlias = Annotated[int, Field(ge=1)]
Configurations: TypeAlias = tuple[tuple[Literal["tile", "hole"], ...], ...]

PAPER_TYPES = (("hole",), ("tile", "hole"))
TRAINING_SCENES = ("1+1", "1+2", "2+1", "2+2", "3+3")
# The methods that train one policy for every scene, and the behaviours that they use unless told otherwise.
ADDITIVE: dict[Method, Configurations] = {"gated": (("hole",),), "remembering": (("hole",), ("tile",))}
COMPETING: dict[Method, Configurations] = {
    "gated": (("tile", "hole"), ("tile", "tile", "hole"), ("tile", "hole", "hole")),
    "remembering": (("tile", "hole"),),
}
TRAINING_STEPS = {"gated": 60_000_000, "remembering": 50_000_000, "q-learning": 7_000_000}
ROUND_STEPS = 100_000


class Design:
    """The settings that the experimenter and each of its runs have in common."""

    method: Method = "gated"
    """"remembering", "gated", a combination from 1 to 6, "random" or "q-learning". `tiles` sets "remembering"."""
    scenes: Annotated[SceneNames, Field(min_length=1)] = TRAINING_SCENES
    """Where to measure. "2+1" is two tiles and one hole. The default is 1+1, 1+2, 2+1, 2+2 and 3+3."""
    size: Size = PAPER_SIZE
    """The grid's side, at most 256. A scene needs one spare cell off the border."""
    evaluation_steps: Steps = 1_000_000
    """The length of each measurement, in a fresh world, after training."""
    training_scenes: SceneNames = ()
    """Where to train one policy for all of `scenes`.

    Left out, `gated` and `remembering` train on the five default scenes at size 6, and the other methods train once for
    each scene, where they are measured.
    """
    training_size: Size | None = None
    """The grid's side in training."""
    rounds: Annotated[int, Field(ge=0, le=100_000)] = 70
    """For a combination: rounds of annealing, of 100,000 steps each. 0 keeps `theta` as it is."""
    theta: tuple[Annotated[float, Field(ge=-MAX_THETA, le=MAX_THETA)], ...] = ()
    """For a combination: where annealing starts, for avoid, push and, if used, random. The default is zeros."""
    random_behaviour: bool = False
    """For a combination: whether to add the paper's noise behaviour."""
    training_steps: Steps | None = None
    """By default 50 million for `remembering`, 60 million for `gated` and 7 million for `q-learning`."""
    last_action: bool = True
    """For `gated`: whether to remember the previous action."""
    additive: Configurations | None = None
    """The configuration types that add up: by default hole, and for `remembering` tile too."""
    competing: Configurations | Literal["auto"] | None = None
    """Those that compete: tile-hole, and for `gated` tile-tile-hole and tile-hole-hole too. "auto" finds both lists."""


class Run(BaseModel, Design):
    """Train one policy, and measure it on each scene. The same run always has the same outcome."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    seed: int = 0
    repeat: int = 0

    def but(self, **changes: object) -> Self:
        return self.model_validate(dict(self) | changes)

    @property
    def measured_on(self) -> list[Scene]:
        return [Scene.parse(name, self.size) for name in dict.fromkeys(self.scenes)]

    @property
    def trained_on(self) -> list[Scene]:
        names, size = (TRAINING_SCENES, PAPER_SIZE) if self.method in COMPETING else (self.scenes, self.size)
        return [Scene.parse(name, self.training_size or size) for name in self.training_scenes or names]

    @property
    def additive_types(self) -> Configurations:
        if self.additive is not None:
            return self.additive
        return () if self.competing == "auto" else ADDITIVE.get(self.method, ADDITIVE["gated"])

    @property
    def competing_types(self) -> Configurations | Literal["auto"]:
        return COMPETING.get(self.method, COMPETING["gated"]) if self.competing is None else self.competing

    @property
    def learning_steps(self) -> int:
        if isinstance(self.method, int):
            return 0 if self.method == 1 else self.rounds * ROUND_STEPS
        return 0 if self.method == "random" else self.training_steps or TRAINING_STEPS[self.method]

    @property
    def label(self) -> str:
        return f"combination {self.method}" if isinstance(self.method, int) else self.method

    @model_validator(mode="after")
    def _can_be_done(self) -> Self:
        scenes = [*self.measured_on, *self.trained_on]
        if self.method == "remembering" and not self.last_action:
            raise ValueError("remembering always knows its last action: `last_action` is for the method gated")
        if self.competing_types == "auto":
            if self.method not in COMPETING:
                raise ValueError(f'competing = "auto" is for gated and remembering, not for {self.label}')
            if self.additive:
                raise ValueError('competing = "auto" finds the additive behaviours too: leave `additive` out')
            for scene in scenes:
                count_pairs(list(possible_types(BODY)), scene.objects)
            check_batch([(name,) for name in BODY.percepts], [scene.objects for scene in self.trained_on], BATCH)
        elif self.method in COMPETING:
            types = [*self.additive_types, *self.competing_types]
            if not types:
                raise ValueError(f"{self.method} needs a configuration type in `additive` or `competing`")
            for each in types:
                count_rows(BODY, each)
            for scene in scenes:
                count_pairs(types, scene.objects)
            check_batch(types, [scene.objects for scene in self.trained_on], BATCH)
        elif self.method == "q-learning":
            if len({scene.objects for scene in scenes}) > 1:
                raise ValueError("q-learning plays only the scene that it was trained on: leave `training_scenes` out")
            count_observations(BODY, scenes[0].objects)
        elif self.method != "random":
            for scene in scenes:
                count_pairs(PAPER_TYPES, scene.objects)
            names = ["avoid", "push", "random"][: 2 + self.random_behaviour]
            if self.theta and len(self.theta) != len(names):
                raise ValueError(f"theta needs one value for each of {names}, and has {len(self.theta)}")
        return self


def explained(error: Exception) -> str:
    """The cause alone, without pydantic's frame around it."""
    if isinstance(error, ValidationError):
        return "; ".join(each["msg"].removeprefix("Value error, ") for each in error.errors())
    return str(error)


class Found(BaseModel):
    """A behaviour that `competing = "auto"` kept."""

    model_config = ConfigDict(frozen=True)

    types: tuple[str, ...]
    competes: bool
    worth: float  # per 1,000 steps


class Outcome(BaseModel):
    model_config = ConfigDict(frozen=True)

    rewards: dict[str, float]  # by scene, per 1,000 steps
    theta: tuple[float, ...] = ()
    behaviours: tuple[Found, ...] = ()
