"""Decision problems as small tables, and the agent that plays one."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cache
from random import Random
from typing import Any

import gymnasium

from parlons import Agent, action, variable

Outcomes = list[tuple[float, Any, float]]
"""Each outcome's probability, next state (None ends the episode) and reward."""


@dataclass(frozen=True)
class World:
    actions: list[str]
    starts: dict[Hashable, float]
    step: Callable[[Any, str], Outcomes]
    see: Callable[[Any], Any] | None = None
    """What shows of a state, if some of it stays hidden."""
    discount: float = 1.0
    horizon: int = 200
    """Decisions after which a measured episode is cut."""
    continuing: bool = False
    endings: tuple[float, ...] = ()
    """If only the last step pays, what it can pay. The task then declares these amounts."""


def from_gymnasium(name: str, actions: str, horizon: int = 200, endings: tuple = (), **options: Any) -> World:
    env = gymnasium.make(name, **options).unwrapped
    names = actions.split()

    def step(state: int, choice: str) -> Outcomes:
        return [(p, None if ends else int(to), reward) for p, to, reward, ends in env.P[state][names.index(choice)]]

    starts = {state: float(p) for state, p in enumerate(env.initial_state_distrib) if p}
    return World(names, starts, step, horizon=horizon, endings=endings)


def tiger(accuracy: float = 0.85) -> World:
    """Kaelbling, Littman and Cassandra's, one door to an episode. A state is the tiger's side and what was heard."""

    def step(state: tuple[str, str], choice: str) -> Outcomes:
        side = state[0]
        other = "left" if side == "right" else "right"
        if choice == "listen":
            return [(accuracy, (side, side), -1), (1 - accuracy, (side, other), -1)]
        return [(1, None, -100 if choice == side else 10)]

    starts = {("left", "nothing"): 0.5, ("right", "nothing"): 0.5}
    return World(["listen", "left", "right"], starts, step, see=lambda state: state[1])


def one_choice(endings: tuple = (), **outcomes: Outcomes) -> World:
    return World(list(outcomes), {"start": 1}, lambda _, choice: outcomes[choice], endings=endings)


def machine() -> World:
    """Machine replacement. Output falls with wear, and at 7 the machine is broken."""

    def step(wear: int, choice: str) -> Outcomes:
        if choice == "replace":
            return [(1, 0, -30)]
        if choice == "service":
            return [(0.6, max(0, wear - 2) if wear < 7 else 7, -12), (0.4, wear, -12)]
        if wear == 7:
            return [(1, 7, 0)]
        return [(0.68, wear, 10 - wear), (0.3, wear + 1, 10 - wear), (0.02, 7, -20)]

    return World(["run", "service", "replace"], {0: 1}, step, continuing=True)


def river() -> World:
    """Strehl and Littman's RiverSwim: a trifle at the near bank, and a prize far upstream."""

    def step(place: int, choice: str) -> Outcomes:
        if choice == "drift":
            return [(1, max(0, place - 1), 5 * (place == 0))]
        if place == 5:
            return [(0.3, 5, 10_000), (0.7, 4, 0)]
        return [(0.3, place + 1, 0), (0.6, place, 0), (0.1, max(0, place - 1), 0)]

    return World(["drift", "swim"], {0: 1}, step, continuing=True)


def ruin() -> World:
    """Double a stake of 4 at a wheel that wins 2 times in 5. Every way loses on average, and stalling would not."""

    def step(money: int, choice: str) -> Outcomes:
        stake = min(int(choice), money, 8 - money)
        after = [(0.4, money + stake), (0.6, money - stake)]
        return [(p, None, 1 if left else -1) if left in (0, 8) else (p, left, 0) for p, left in after]

    return World(["1", "2", "4"], {4: 1}, step, endings=(1, -1))


def forest() -> World:
    """Cut a forest now or let it grow, at the risk of a fire. It has a discount and no end."""

    def step(age: int, choice: str) -> Outcomes:
        if choice == "cut":
            return [(1, 0, 2 if age == 4 else min(age, 1))]
        return [(0.1, 0, 0), (0.9, min(4, age + 1), 4 * (age == 4))]

    return World(["grow", "cut"], {0: 1}, step, discount=0.9)


def signpost(length: int = 6) -> World:
    """A T-maze. The sign at the start says which way to turn at the far end of a corridor that looks all alike."""

    def step(state: tuple[str, int], choice: str) -> Outcomes:
        side, place = state
        if place == length and choice in ("left", "right"):
            return [(1, None, 20 if choice == side else -20)]
        move = {"on": 1, "back": -1}.get(choice, 0)
        return [(1, (side, min(length, max(0, place + move))), -1)]

    def see(state: tuple[str, int]) -> str:
        return {0: state[0], length: "junction"}.get(state[1], "corridor")

    return World(["on", "back", "left", "right"], {("left", 0): 0.5, ("right", 0): 0.5}, step, see=see)


def field(side: int) -> World:
    """An open square, crossed from corner to corner at a cost of 1 a step."""
    moves = {"north": (0, -1), "south": (0, 1), "west": (-1, 0), "east": (1, 0)}

    def step(cell: int, choice: str) -> Outcomes:
        x = min(side - 1, max(0, cell % side + moves[choice][0]))
        y = min(side - 1, max(0, cell // side + moves[choice][1]))
        return [(1, None if x == y == side - 1 else y * side + x, -1)]

    return World(list(moves), {0: 1}, step, horizon=10 * side)


def drawn(number: int) -> World:
    """A small random problem: in turn one that ends, is discounted, is continuing, and has hidden state."""
    random = Random(f"world {number}")
    kind = ("ends", "discounted", "continuing", "hidden")[number % 4]
    states = range(random.randint(3, 6 if kind == "hidden" else 10))
    actions = list("abcd"[: random.randint(2, 4)])

    # Half of those that end pay only at their end, and declare what they can pay.
    endings = (-50, 20, 100) if kind in ("ends", "hidden") and number % 8 < 4 else ()

    def outcomes() -> Outcomes:
        reward = 0 if endings else random.randint(-10, 10)
        drawn = [(random.random() + 0.1, to, reward) for to in random.sample(states, random.randint(1, 3))]
        if kind in ("ends", "hidden"):
            drawn.append((random.uniform(0.1, 0.6), None, random.choice(endings or range(-20, 21))))
        if kind == "continuing":  # no corner is a trap
            drawn.append((0.05, 0, reward))
        if random.random() < 0.15:
            surprise = (
                (None, random.choice(endings)) if endings else (random.choice(states), random.choice([-100, 100]))
            )
            drawn.append((0.04, *surprise))
        total = sum(weight for weight, _, _ in drawn)
        return [(weight / total, to, reward) for weight, to, reward in drawn]

    table = {(state, choice): outcomes() for state in states for choice in actions}
    looks = [random.randrange(len(states) - 1) for _ in states]
    return World(
        actions,
        {0: 0.7, 1: 0.3},
        lambda state, choice: table[state, choice],
        see=looks.__getitem__ if kind == "hidden" else None,
        discount=0.9 if kind == "discounted" else 1,
        continuing=kind == "continuing",
        endings=endings,
    )


LAKE, TAXI = "left down right up", "south north east west pickup dropoff"
WORLDS: dict[str, Callable[[], World]] = {
    "gamble": lambda: one_choice((80, 100, -1000), sure=[(1, None, 80)], bet=[(0.95, None, 100), (0.05, None, -1000)]),
    "lake": lambda: from_gymnasium("FrozenLake-v1", LAKE, horizon=1000, endings=(1,)),
    "taxi": lambda: from_gymnasium("Taxi-v4", TAXI),
    "tiger": tiger,
    "machine": machine,
    "lottery": lambda: one_choice(sure=[(1, None, 10)], ticket=[(0.99, None, 0), (0.01, None, 3000)]),
    "ruin": ruin,
    "cliff": lambda: from_gymnasium("CliffWalking-v1", "up right down left", horizon=500, is_slippery=True),
    "lake_8x8": lambda: from_gymnasium("FrozenLake-v1", LAKE, horizon=1000, endings=(1,), map_name="8x8"),
    "rainy_taxi": lambda: from_gymnasium("Taxi-v4", TAXI, is_rainy=True),
    "river": river,
    "forest": forest,
    "signpost": signpost,
    "faint_tiger": lambda: tiger(accuracy=0.75),
}


@cache
def world(name: str) -> World:
    """One of WORLDS, "drawn NUMBER" or "field SIDE"."""
    family, _, number = name.partition(" ")
    return {"drawn": drawn, "field": field}[family](int(number)) if number else WORLDS[name]()


def task(name: str) -> dict[str, Any]:
    """The learner's settings for a world that the agent `env` plays."""
    chosen = world(name)
    if chosen.endings:
        rewards = [{"when": f"env.last_reward == {paid}", "reward": paid, "ends": True} for paid in chosen.endings]
    else:
        rewards = [{"amount": "env.last_reward", "each": "env.steps"}]
    if not chosen.continuing and chosen.discount == 1:
        rewards.append({"when": "env.done", "ends": True})
    return {
        "observe": ["env.seen"],
        "rewards": rewards,
        "reset": [] if chosen.continuing else ["env.reset"],
        "allow": [{"action": "env.do", "args": {"choice": chosen.actions}}],
        "discount": chosen.discount,
    }


class Env(Agent):
    """One of the worlds above. Its state is private: only `seen` shows."""

    world: str
    seen: int | str = variable("nothing")
    last_reward: float = variable(0.0)
    steps: int = variable(0)
    done: bool = variable(False)

    async def on_start(self) -> None:
        self._world = world(self.world)
        self.reset()

    @action
    def reset(self) -> None:
        starts = self._world.starts
        self.last_reward = 0.0
        self._enter(self.random.choices(list(starts), list(starts.values()))[0])

    @action(requires="not done")
    def do(self, choice: str) -> None:
        outcomes = self._world.step(self._state, choice)
        _, state, reward = self.random.choices(outcomes, [p for p, _, _ in outcomes])[0]
        self.last_reward = float(reward)
        self.steps += 1
        self._enter(state)

    def _enter(self, state: Any) -> None:
        self._state = state
        self.done = state is None
        self.seen = "the end" if self.done else self._world.see(state) if self._world.see else state
