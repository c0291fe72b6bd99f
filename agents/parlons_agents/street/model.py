"""The street's weather, use of power and prices. The numbers are made up, and nothing here knows of agents."""

import math
from collections.abc import Mapping, Sequence
from datetime import date, datetime, timedelta
from functools import lru_cache
from random import Random

SLOT = timedelta(minutes=15)
PROFILE = (2, 2, 2, 2, 2, 3, 5, 6, 5, 4, 4, 4, 5, 4, 4, 4, 5, 6, 7, 7, 6, 5, 4, 2)
"""The percentage of a day's use that falls in each hour."""
_SLOTS_AN_HOUR = 4
_NOON, _DAYLIGHT = 13, 14
"""Hours, in summer time."""


def shortfall(seed: int, home: str, when: datetime, daily_kwh: float, solar_kw: float) -> float:
    """The kWh that a home uses in the slot from `when`, less those that its panels give. A restart changes nothing."""
    day, hour = when.date(), when.hour + when.minute / 60
    use = daily_kwh * PROFILE[when.hour] / 100 * _draws(seed, home, day)[int(hour * _SLOTS_AN_HOUR)] * 2
    sun = max(0.0, math.cos((hour - _NOON) / _DAYLIGHT * math.pi))
    clear_sky = 0.2 + 0.6 * _draws(seed, "the weather", day)[0]
    return (use - solar_kw * sun * clear_sky) / _SLOTS_AN_HOUR


@lru_cache(10_000)
def _draws(seed: int, name: str, day: date) -> list[float]:
    chance = Random(f"{seed}/{name}/{day}")
    return [chance.random() for _ in range(24 * _SLOTS_AN_HOUR)]


def clear(bids: Mapping[str, Sequence[float]]) -> tuple[float, dict[str, float], float]:
    """A double auction. Each bid is kWh, negative to sell, and a limit on the price.

    Returns the one price at which all trade, the kWh of each that does, and the kWh that change hands.
    """
    buyers = sorted((name for name in bids if bids[name][0] > 0), key=lambda name: (bids[name][1], name))
    sellers = sorted((name for name in bids if bids[name][0] < 0), key=lambda name: (-bids[name][1], name))
    left = {name: abs(kwh) for name, (kwh, _) in bids.items()}
    price = 0.0
    while buyers and sellers and bids[buyers[-1]][1] >= bids[sellers[-1]][1]:
        price = (bids[buyers[-1]][1] + bids[sellers[-1]][1]) / 2
        kwh = min(left[buyers[-1]], left[sellers[-1]])
        for queue in (buyers, sellers):
            left[queue[-1]] -= kwh
            if not left[queue[-1]]:
                queue.pop()
    trades = {name: kwh - math.copysign(left[name], kwh) for name, (kwh, _) in bids.items() if left[name] < abs(kwh)}
    return price, trades, math.fsum(map(abs, trades.values())) / 2  # `sum` rounds differently from Python 3.12 on
