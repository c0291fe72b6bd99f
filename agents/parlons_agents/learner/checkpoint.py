"""What was learned, as one JSON file that is replaced whole or not at all."""

import json
import os
from itertools import count
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from parlons import Description

from .acts import Act
from .experience import Experience
from .methods.knowledge import Knowledge
from .methods.policy import Policy
from .methods.q_learning import Tree
from .migration import from_version_1

FORMAT = "parlons-learner"
VERSION = 2


class Checkpoint(BaseModel):
    model_config = ConfigDict(defer_build=True)

    format: str = FORMAT
    version: int = VERSION
    task: dict[str, Any]
    """The settings that give the rest its meaning."""
    acts: int = 0
    steps: int = 0
    episodes: int = 0
    finished: bool = False
    """The method's own rule said to stop."""
    tolerance: float = 0.1
    """The setting under which it said so."""
    hopeless: bool = False
    """Training found that the task cannot work as it stands. The next training starts anew."""
    result: dict[str, Any] | None = None
    policy: Policy | None = None
    policy_at: int | None = None
    """The steps after which that policy was made."""
    rewarded: bool = False
    """Each greedy episode of that policy earned a positive reward."""
    speech_acts: dict[str, Act] = {}
    peers: dict[str, dict[str, Any]] = {}
    """Each peer's actions, as it described them."""
    experience: Experience = Field(default_factory=Experience)
    planner: Knowledge = Field(default_factory=Knowledge)
    q_learning: Tree = Field(default_factory=Tree)

    @classmethod
    def load(cls, path: Path, task: dict[str, Any]) -> Self:
        """The saved checkpoint, or an empty one if there is no file. Raises ValueError for any other file."""
        try:
            saved = json.loads(path.read_bytes())
        except FileNotFoundError:
            return cls(task=task)
        except (OSError, ValueError) as error:
            raise ValueError(f"checkpoint: cannot read {path}: {error}") from None
        if not isinstance(saved, dict) or saved.get("format") != FORMAT:
            raise ValueError(f"checkpoint: {path} is not a learner's checkpoint. Name another file")
        version = saved.get("version")
        if version not in (1, VERSION):
            raise ValueError(f"checkpoint: {path} has format version {version}, and I read 1 to {VERSION}")
        try:
            checkpoint = cls.model_validate(from_version_1(saved) if version == 1 else saved)
        except ValidationError as error:
            where = ".".join(map(str, error.errors()[0]["loc"]))
            raise ValueError(f"checkpoint: {path} is damaged at {where}: {error.errors()[0]['msg']}") from None
        except KeyError as error:
            raise ValueError(f"checkpoint: {path} is damaged: it refers to {error}, which it does not hold") from None
        changed = [key for key in task if checkpoint.task.get(key) != task[key]]
        if changed and not checkpoint.hopeless:
            raise ValueError(
                f"checkpoint: {path} was learned with another value of {' and '.join(changed)}. "
                "Put that back, or name another file or delete this one to learn anew"
            )
        return checkpoint

    @property
    def has_current_policy(self) -> bool:
        """Whether the policy takes in all the training so far."""
        return self.policy is not None and self.policy_at == self.steps

    def save(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f"{path.name}.{os.getpid()}.tmp")
        try:
            with draft.open("w", encoding="utf-8") as file:
                file.write(self.model_dump_json())
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)

    def changes(self, peer: str, description: Description) -> str | None:
        """How this peer's actions differ from those that training met."""
        then, now = self.peers[peer], actions_of(description)
        changes = [
            f"{name} is {'new' if name not in then else 'gone' if name not in now else 'different'}"
            for name in {**then, **now}
            if then.get(name) != now.get(name)
        ]
        return f"the actions of {peer} have changed since training: {', '.join(changes)}" if changes else None


def set_aside(path: Path) -> Path:
    """Make room for a new checkpoint, and return the old one's new name."""
    names = (path.with_name(f"{path.stem}.failed-{number}{path.suffix}") for number in count(1))
    return path.rename(next(name for name in names if not name.exists()))


def actions_of(description: Description) -> dict[str, Any]:
    return {name: action.model_dump(exclude={"doc", "result"}) for name, action in description.actions.items()}
