"""Value iteration on the planner's semi-Markov model."""

import math
from collections import deque

from .model import END, Model

HASTE = 1e-4
"""The share of the value lost per message, and per typical effect waited for. So small that it only breaks ties."""


def solve(model: Model, best_reward: float) -> dict[str, str]:
    """The best act of each state that has a value. It revisits only the states that lead to one whose value moved."""
    typical_ticks = max(1.0, sum(model.longest.values()) / max(1, len(model.longest)))
    options: dict[str, list[tuple[str, float, list[tuple[str, float]]]]] = {}
    sources: dict[str, dict[str, None]] = {name: {} for name in model.states}
    for name, state in model.states.items():
        options[name] = []
        for act, record in state.acts.items():
            tries = sum(record.outcomes.values())
            ticks = (record.ticks + record.unnoticed * model.usual_wait(act)) / tries
            discount = math.exp(-HASTE * (ticks / typical_ticks + (0 if record.free else 1)))
            # An act that may change nothing is repeated until it does: a geometric series.
            repeats = 1 / (1 - discount * record.outcomes.get(name, 0) / tries)
            onward = [
                (outcome, repeats * discount * count / tries)
                for outcome, count in record.outcomes.items()
                if outcome not in (name, END)
            ]
            options[name].append((act, repeats * discount * record.reward / tries, onward))
            for outcome, _ in onward:
                sources[outcome][name] = None

    values = dict.fromkeys(model.states, 0.0)
    precision = 1e-9 * best_reward
    plan: dict[str, str] = {}
    queue = deque(name for name in options if any(reward for _, reward, _ in options[name]))
    queued = set(queue)
    # A reward that can be earned again and again would keep the values growing for long after the plan is clear.
    for _ in range(300 * len(values)):
        if not queue:
            break
        name = queue.popleft()
        queued.remove(name)
        value = -math.inf
        for act, reward, onward in options[name]:
            worth = reward + sum(weight * values[outcome] for outcome, weight in onward)
            if worth > value:
                value, plan[name] = worth, act
        if abs(value - values[name]) > precision:
            values[name] = value
            queue.extend(source for source in sources[name] if source not in queued)
            queued.update(sources[name])
    return {name: plan[name] for name in model.states if values[name]}


def unbeatable(model: Model, plan: dict[str, str], ceiling: float | None) -> set[str]:
    """The states from which the plan has never cost anything, nor ended with less than the most there is to earn."""
    if ceiling is None:
        return set()
    records = {name: model.states[name].acts[act] for name, act in plan.items()}
    sure = {END} | {
        name for name, record in records.items() if math.isclose(record.reward, ceiling * record.outcomes.get(END, 0))
    }
    while unsure := {name for name in sure - {END} if not records[name].outcomes.keys() <= sure}:
        sure -= unsure
    return sure - {END}
