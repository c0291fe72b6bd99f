"""The calendar: which date a clock's seconds stand for."""

import re
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from functools import cached_property
from typing import Any, Literal, Self
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from parlons.errors import suggest

from .durations import seconds

Speed = float | Literal["lockstep"] | None
MOST_SPEED = 1e9
KEYS = ("start", "zone", "speed")
_UNIX_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_A_MONDAY = datetime(1970, 1, 5)
_HOUR = timedelta(hours=1)


@dataclass(frozen=True)
class Calendar:
    """A scenario's `[clock]`. Sums are done in UTC, since Python adds to local times regardless of summer time."""

    start: datetime | None = None
    """In UTC."""
    zone: tzinfo = UTC
    speed: Speed = None

    @classmethod
    def read(cls, table: Any) -> Self:
        """From a `[clock]` table, or from what `written` gave. Raises ValueError."""
        if not isinstance(table, dict):
            raise ValueError("it is a table, headed [clock], with start, zone and speed")
        for key in table.keys() - KEYS:
            raise ValueError(f"unknown key {key!r}. {suggest(key, KEYS, 'keys')}")
        start, zone, speed = map(table.get, KEYS)
        in_zone = cls(zone=_zone(zone))
        return cls(None if start is None else in_zone.moment(start), in_zone.zone, _speed(speed))

    def written(self) -> dict[str, Any]:
        """As JSON."""
        return {"start": self.start and self.date(0).isoformat(), "zone": str(self.zone), "speed": self.speed}

    @property
    def counts_from_zero(self) -> bool:
        """Whether its seconds do so on a broker too. With only a zone, they are Unix time there."""
        return self.start is not None or self.speed is not None

    @cached_property
    def epoch(self) -> float:
        """The Unix time of second 0."""
        return (self.start or _UNIX_EPOCH).timestamp()

    def date(self, at: float) -> datetime:
        return ((self.start or _UNIX_EPOCH) + timedelta(seconds=at)).astimezone(self.zone)

    def at(self, when: datetime) -> float:
        """The second of an aware datetime. Raises TypeError for anything else."""
        if not isinstance(when, datetime) or when.utcoffset() is None:
            example = "self.datetime.replace(hour=18), or datetime(..., tzinfo=self.datetime.tzinfo)"
            raise TypeError(f"a moment is a datetime with a zone, such as {example}, not {when!r:.100}")
        return (when - (self.start or _UNIX_EPOCH)).total_seconds()

    def moment(self, written: Any) -> datetime:
        """A date, or a date and time, in UTC. Without an offset it was meant in the zone. Raises ValueError."""
        try:
            when = datetime.fromisoformat(written.strip()) if isinstance(written, str) else written
        except ValueError:
            when = None
        if not isinstance(when, date) or not 1 < when.year < 9999:
            raise ValueError(f"{written!s:.100} is no date. Write 2027-06-01, or 2027-06-01T07:30:00")
        if not isinstance(when, datetime):  # its first moment, even where summer time skips midnight
            return datetime.combine(when, time(), self.zone).astimezone(UTC)
        if when.tzinfo:
            return when.astimezone(UTC)
        first, second = (when.replace(tzinfo=self.zone, fold=fold) for fold in (0, 1))
        if first.timestamp() > second.timestamp():
            raise ValueError(f"there is no {when} in {self.zone}: the clocks go forward then")
        if first.timestamp() < second.timestamp():
            raise ValueError(f"{when} comes twice in {self.zone}. Write {first.isoformat()} or {second.isoformat()}")
        return first.astimezone(UTC)

    def next_beat(self, period: timedelta, since: float) -> float:
        """The first second, from `since` on, at which the zone's clocks show a multiple of `period`.

        Up to an hour, beats go on evenly through a change of summer time. A longer period's beat comes once though its
        time comes twice, and comes later if its time is skipped, so that a daily beat is daily.
        """
        local = self.date(since)
        wall = local.replace(tzinfo=None)
        wait = (_A_MONDAY - wall) % period
        if period > _HOUR:
            nearby = (self.at((wall + wait + step * period).replace(tzinfo=self.zone)) for step in (-1, 0, 1))
            return min(at for at in nearby if at >= self.at(local))
        beat = self.at(local.astimezone(UTC) + wait)
        return beat if self.date(beat).utcoffset() == local.utcoffset() else self.next_beat(period, beat)


def second_of(written: Any, calendar: Calendar | None, began: float = 0.0) -> float:
    """How far into a run a length of time or a date lies. Raises ValueError."""
    is_date = isinstance(written, date) or (isinstance(written, str) and re.match(r" *\d{4}-", written))
    if not is_date:
        return seconds(written)
    if calendar is None:
        raise ValueError(f"{written} is a date, and the scenario has no [clock]. Write a length of time, such as 2h")
    return calendar.at(calendar.moment(written)) - began


def _zone(name: Any) -> tzinfo:
    try:
        return UTC if name in (None, "UTC") else ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, TypeError, OSError):
        known = sorted(available_timezones())
        cities = [zone for zone in known if zone.lower().endswith(f"/{str(name).lower().replace(' ', '_')}")]
        hint = f"Did you mean {cities[0]!r}?" if cities else suggest(str(name), known)
        raise ValueError(f"{name!r:.100} is no time zone, such as 'Europe/Berlin'. {hint}".strip()) from None


def _speed(speed: Any) -> Speed:
    if speed is None:
        return None
    if speed == "lockstep":
        return "lockstep"
    if isinstance(speed, bool | str) or not hasattr(speed, "__float__") or not 0 < float(speed) <= MOST_SPEED:
        raise ValueError(f'speed is "lockstep", or a number above 0 such as 60 for a minute each second, not {speed}')
    return float(speed)
