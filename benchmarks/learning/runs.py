"""The learner on a world, over messages, and its claims beside the truth."""

import json
import tempfile
import time
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from parlons.testing import Simulation
from parlons_agents.learner import Learner
from parlons_agents.learner.checkpoint import Checkpoint

from .direct import true_value
from .exact import Tables
from .worlds import Env, task, world


@dataclass(frozen=True)
class Run:
    claim: dict[str, Any]
    true: float
    score: float
    seconds: float

    @property
    def covered(self) -> bool:
        low, high = self.claim["interval"]
        return low - 1e-6 <= self.true <= high + 1e-6


@cache
def tables(name: str) -> Tables:
    return Tables(world(name))


def run(name: str, seed: int, acts: int, decisions: int = 20_000, **settings: Any) -> Run:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "policy.json"
        learner = Learner(**task(name), max_acts=acts, checkpoint=str(path), **settings)
        began = time.process_time()
        with Simulation({"env": Env(world=name), "learner": learner}, seed=seed) as simulation:
            claim = simulation.finish()["learner"]
        seconds = time.process_time() - began
        policy = Checkpoint.model_validate(json.loads(path.read_text())).policy
    true = true_value(policy, tables(name), decisions) if policy else tables(name).floor
    return Run(claim, true, tables(name).score(true), seconds)
