"""Faults that a scenario asks the simulation for."""

import math
from typing import Self

from pydantic import BaseModel, ConfigDict, NonNegativeFloat, model_validator


class Fault(BaseModel):
    """At `at` seconds, `crash` is killed or `partition` is cut off from the rest, and that `lasts` some seconds."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    at: NonNegativeFloat
    lasts: NonNegativeFloat = math.inf
    crash: str | None = None
    partition: list[str] = []

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        if bool(self.crash) == bool(self.partition):
            raise ValueError('a fault has either crash = "NAME" or partition = ["NAME", ...]')
        return self
