"""Faults that a scenario or a run asks the simulation for."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, NonNegativeFloat, ValidationInfo, field_validator, model_validator

from parlons.errors import UsageError
from parlons.ports import MAILBOX_LIMIT
from parlons.times.calendar import second_of
from parlons.times.durations import seconds


class Fault(BaseModel):
    """At `at`, `crash` is killed or `partition` is cut off from the rest. The context of validation is the calendar."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    at: NonNegativeFloat
    lasts: NonNegativeFloat = math.inf
    crash: str | None = None
    partition: list[str] = []

    @field_validator("at", "lasts", mode="before")
    @classmethod
    def _in_seconds(cls, written: Any, info: ValidationInfo) -> float:
        return second_of(written, info.context) if info.field_name == "at" else seconds(written)

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        if bool(self.crash) == bool(self.partition):
            raise ValueError('a fault has either crash = "NAME" or partition = ["NAME", ...]')
        return self


@dataclass(frozen=True)
class Noise:
    """The faults that come by chance."""

    loss: float = 0.0
    duplicate: float = 0.0
    delay: tuple[float, float] = (0.0, 0.0)
    chaos: float = 0.0
    mailbox_limit: int = MAILBOX_LIMIT

    @classmethod
    def checked(cls, loss: Any, duplicate: Any, delay: Any, chaos: Any, mailbox_limit: Any) -> Self:
        """From a user's arguments. `delay` is a length of time, or the least and the most. Raises UsageError."""
        for name, share in (("loss", loss), ("duplicate", duplicate), ("chaos", chaos)):
            if not (isinstance(share, Real) and 0 <= float(share) <= 1):
                raise UsageError(f"{name} is a probability from 0 to 1, not {share!r}")
        bounds = delay if isinstance(delay, tuple | list) else (delay, delay)
        try:
            least, most = map(seconds, bounds)
        except ValueError:
            raise UsageError(f"delay is a number of seconds, or a pair such as (0.01, 0.05), not {delay!r}") from None
        if not 0 <= least <= most < math.inf:
            raise UsageError(f"delay is MIN..MAX in seconds, with 0 <= MIN <= MAX, not {least}..{most}")
        if type(mailbox_limit) is not int or mailbox_limit < 1:
            raise UsageError(f"a mailbox's limit is a whole number above 0, not {mailbox_limit!r}")
        return cls(float(loss), float(duplicate), (least, most), float(chaos), mailbox_limit)

    def __bool__(self) -> bool:
        """Whether any needs the agents to have hosts of their own."""
        return bool(self.loss or self.duplicate or self.delay[1] or self.chaos)
