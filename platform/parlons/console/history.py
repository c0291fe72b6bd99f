"""Public variables through time: one agent's, or a population's as its mean and spread."""

import json
import math
import time
from collections import Counter, deque
from collections.abc import Collection
from typing import Any

from parlons.trace.reader import Record, Trace
from parlons_protocols.encoding import decode

_POINTS, _CHANGES, _KINDS, _PAGE = 700, 200, 8, 50


def as_text(value: Any) -> str:
    """Values reach the page as text, since JavaScript would round a large whole number."""
    return json.dumps(value, ensure_ascii=False)


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and -1e300 < value < 1e300


def values_at(trace: Trace, variable: str, until: float, agents: Collection[str]) -> dict[str, Any]:
    """What the variable held at that time. It reads backwards until it has heard of all these agents."""
    values: dict[str, Any] = {}
    missing = set(agents)
    place, most = (until, math.inf), 1
    query = (
        "SELECT at, n, changes FROM history WHERE variable = ? AND (at, n) < (?, ?) ORDER BY at DESC, n DESC LIMIT ?"
    )
    while missing and trace.version > 1 and (rows := trace.rows(query, (variable, *place, most))):
        for *_, text in rows:
            changes = decode(text.encode())
            for agent in changes.keys() & missing:
                values[agent] = changes[agent]
                missing.remove(agent)
        place, most = rows[-1][:2], min(2 * most, _PAGE)
    return values


class Replay:
    """Plays one variable's changes forwards, a little at each call, and keeps a bounded number of points."""

    def __init__(self, trace: Trace, variable: str, agents: Collection[str], low: float, high: float) -> None:
        self._variable = variable
        self._agents = set(agents)
        self._high = high
        self._place = low, math.inf
        self._values = values_at(trace, variable, low, agents) if low > -math.inf else {}
        self._unsampled = len(self._values)
        self._samples: list[_Sample] = []
        self._per_point = 1
        self._changes: deque[tuple[float, Any]] = deque(maxlen=_CHANGES)
        self._rows = 0

    def read(self, trace: Trace, seconds: float, end: float) -> Record:
        """`end` is the time of the trace's latest record."""
        where = "FROM history WHERE variable = ? AND (at, n) > (?, ?) AND at <= ?"
        deadline, has_time = time.monotonic() + seconds, end > trace.began()
        left = 0
        while trace.version > 1 and not left:
            wanted = self._variable, *self._place, self._high
            rows = trace.rows(f"SELECT at, n, changes {where} ORDER BY at, n LIMIT {_PAGE}", wanted)
            if not rows:
                break
            for at, n, text in rows:
                # A sample costs as much as the population is large, so it waits for as many changes, or for a pause.
                is_due = 4 * self._unsampled >= len(self._agents) or at - self._place[0] > self._step(end)
                if self._unsampled and is_due and (at > self._place[0] or not has_time):
                    self._sample(self._place[0] if has_time else self._rows)
                self._take(at, n, decode(text.encode()))
                if time.monotonic() > deadline:
                    left = trace.rows(f"SELECT count(*) {where}", (self._variable, *self._place, self._high))[0][0]
                    break
        if self._unsampled and not left:
            self._sample(self._place[0] if has_time else self._rows)
        began = trace.began() if has_time else 0
        return {
            "read": self._rows / (self._rows + left) if left else 1,
            "chart": self._chart(began, min(end, self._high) - began if has_time and not left else None, has_time),
            "changes": [(at - trace.began(), as_text(value)) for at, value in reversed(self._changes)],
        }

    def _step(self, end: float) -> float:
        if not self._samples:
            return 0
        return (min(end, self._high) - self._samples[0].x) / _POINTS

    def _take(self, at: float, n: int, changes: dict[str, Any]) -> None:
        self._place = at, n
        self._rows += 1
        if not self._agents.issuperset(changes):
            changes = {agent: changes[agent] for agent in changes.keys() & self._agents}
        if len(self._agents) == 1 and changes and changes != self._values:
            self._changes.append((at, next(iter(changes.values()))))
        self._values.update(changes)
        self._unsampled += len(changes)

    def _sample(self, x: float) -> None:
        self._unsampled = 0
        sample = _Sample(x, list(self._values.values()))
        if self._samples and self._samples[-1].count < self._per_point:
            self._samples[-1].absorb(sample)
            return
        if len(self._samples) == _POINTS:
            self._samples = [
                one.absorb(other) for one, other in zip(self._samples[::2], self._samples[1::2], strict=True)
            ]
            self._per_point *= 2
        self._samples.append(sample)

    def _chart(self, began: float, end: float | None, has_time: bool) -> Record | None:
        is_one = len(self._agents) == 1
        lines = {}
        if numeric := [it for it in self._samples if it.numbers]:
            points = [[it.x - began, *it.numbers[: 3 if is_one else 5]] for it in numeric]
            lines[self._variable if is_one else "mean"] = points
        elif not is_one:
            kinds = sum((it.kinds for it in self._samples), Counter[str]())
            for kind, _ in kinds.most_common(_KINDS):
                lines[kind] = [[it.x - began, it.kinds[kind] / it.count] for it in self._samples]
        for points in lines.values() if end is not None else ():  # a value holds until it changes
            points.append([end or 0.0, *points[-1][1:]])
        note = "" if is_one else "middle half and range" if numeric else "agents with each value"
        drawn = [{"name": name, "points": points} for name, points in lines.items()]
        axis = "seconds" if has_time else "change"
        return {"metric": self._variable, "axis": axis, "steps": True, "note": note, "lines": drawn} if drawn else None


class _Sample:
    """A population at one moment, or the mean of several such."""

    __slots__ = ("count", "kinds", "numbers", "x")

    def __init__(self, x: float, values: list[Any]) -> None:
        self.x = x
        self.count = 1
        self.numbers: list[float] = []
        """The mean, the least, the most and the two quartiles."""
        self.kinds = Counter[str]()
        if numbers := _sorted_numbers(values):
            quarter = len(numbers) // 4
            ends = numbers[0], numbers[-1], numbers[quarter], numbers[-1 - quarter]
            self.numbers = [sum(numbers) / len(numbers), *map(float, ends)]
        else:
            kinds = Counter(map(_kind, values))
            self.kinds.update(dict(kinds.most_common(2 * _KINDS)))

    def absorb(self, later: "_Sample") -> "_Sample":
        self.count += later.count
        self.kinds += later.kinds
        if self.numbers and later.numbers:
            least, most = min(self.numbers[1], later.numbers[1]), max(self.numbers[2], later.numbers[2])
            share = later.count / self.count
            self.numbers = [own + (its - own) * share for own, its in zip(self.numbers, later.numbers, strict=True)]
            self.numbers[1:3] = least, most
        self.numbers = self.numbers or later.numbers
        return self


def _kind(value: Any) -> str:
    if isinstance(value, list | dict):
        return f"({len(value):,} items)"
    return value if isinstance(value, str) else as_text(value)


def _sorted_numbers(values: list[Any]) -> list[float]:
    # Most columns hold only finite numbers, and looking at each value would take five times as long.
    if set(map(type, values)) <= {int, float, bool}:
        values.sort()
        if is_number(values[0]) and is_number(values[-1]):
            return values
    return sorted(filter(is_number, values))
