"""Both learners on a world itself, with no messages, which is several times faster. Acts are counted as with them."""

from collections.abc import Callable, Iterator
from random import Random

import numpy as np

from parlons_agents.learner.methods.knowledge import Knowledge
from parlons_agents.learner.methods.pace import Pace
from parlons_agents.learner.methods.planner import Planner, Settings
from parlons_agents.learner.methods.policy import Policy
from parlons_agents.learner.methods.steps import WAIT, Step
from parlons_agents.learner.task import Task

from .exact import Tables
from .worlds import World, task, world

WHAT_ORDER = "what-order"


class Game:
    """Its words are those that the learner uses with the agent `env`, so it can also play a checkpoint's policy."""

    def __init__(self, world: World, random: Random) -> None:
        self._world = world
        self._random = random
        self._choices = {f'ask env to do(choice="{choice}")': choice for choice in world.actions}
        self.reset()

    def reset(self) -> None:
        starts = self._world.starts
        self.state = self._random.choices(list(starts), list(starts.values()))[0]
        self.trail: list[tuple[object, str]] = []

    @property
    def observation(self) -> str:
        see = self._world.see or str
        return "the end" if self.state is None else f"seen={see(self.state)}"

    def perform(self, act: str) -> Step:
        before = self.observation
        if act == WAIT:
            return Step(act, before, "wait", changed=False, decision=False, free=True)
        if act not in self._choices:
            return Step(act, before, "what-order", changed=False, decision=False, requests=tuple(self._choices))
        outcomes = self._world.step(self.state, self._choices[act])
        self.trail.append((self.state, self._choices[act]))
        _, self.state, reward = self._random.choices(outcomes, [chance for chance, _, _ in outcomes])[0]
        changed = self.observation != before or not self._world.endings
        return Step(act, self.observation, rewards=((0, reward),), ended=self.state is None, changed=changed)


def true_value(policy: Policy, tables: Tables, decisions: int = 20_000) -> float:
    chosen = tables.world
    game = Game(chosen, Random("measuring"))
    values = []
    while decisions > 0 or len(values) < 20:
        if chosen.continuing:
            game.trail = []
        else:
            game.reset()
        history = policy.begin(game.observation)
        for _ in range(2 * chosen.horizon):
            rule = policy.rule_for(history)
            if rule is None or game.state is None or len(game.trail) == chosen.horizon:
                break
            history.add(game.perform(rule.act))
        values.append(tables.judge(game.trail, game.state))
        decisions -= len(game.trail) + 1
    return float(np.mean(values))


def planning(name: str, seed: int) -> Iterator[tuple[int, Planner]]:
    """The acts so far and the planner, after each episode."""
    objective = Task(peers=None, **task(name)).objective
    random = Random(seed)
    planner = Planner(Settings(objective, Pace(1, waiting_is_free=True), tolerance=0.1), random, Knowledge())
    planner.meet([WHAT_ORDER])
    game = Game(world(name), random)
    met = set()
    acts = 0
    while not planner.finished:
        if not objective.continuing:
            game.reset()
            acts += 1
        planner.begin(game.observation)
        for _ in range(max(1000 if planner.on_trial else 100, 4 * len(met))):
            met.add(game.state)
            if game.state is None or not (choice := planner.choose()):
                break
            acts += choice.act != WAIT
            planner.learn(game.perform(choice.act))
        planner.end()
        yield acts, planner


def q_learning(tables: Tables, seed: int, alpha: float, epsilon: float) -> Iterator[tuple[int, Callable[[], float]]]:
    """Watkins's, epsilon-greedy, with a discount of 0.99. It is told the actions for free.

    After each episode it gives the acts so far, and a function for the exact value of its greedy policy.
    """
    chosen = tables.world
    random = Random(seed)
    choices = range(len(chosen.actions))
    q = [[0.0] * len(choices) for _ in tables.index]

    def value() -> float:
        return float(tables.start @ tables.follow(np.eye(len(choices))[np.argmax(q, axis=1)]))

    acts = 0
    while True:
        state = random.choices(list(chosen.starts), list(chosen.starts.values()))[0]
        acts += 1
        for _ in range(200):
            row = q[tables.index[state]]
            best = [choice for choice in choices if row[choice] == max(row)]
            choice = random.choice(choices if random.random() < epsilon else best)
            outcomes = chosen.step(state, chosen.actions[choice])
            _, state, reward = random.choices(outcomes, [chance for chance, _, _ in outcomes])[0]
            acts += 1
            onward = 0 if state is None else 0.99 * max(q[tables.index[state]])
            row[choice] += alpha * (reward + onward - row[choice])
            if state is None:
                break
        yield acts, value
