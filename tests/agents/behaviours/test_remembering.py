import random
from dataclasses import replace

import numpy as np
import pytest

from parlons_agents.behaviours import Body, Player, evaluate, finish, train_gated, train_remembering
from parlons_agents.behaviours.circuit import Weights, backward, forward
from parlons_agents.behaviours.vectors import copied, zeros

BODY = Body({"sign": 2, "liar": 2}, actions=2)
SHORT = {"steps": 60_000, "batch": 100}


class Echo:
    """Pays for the action that the sign showed two steps ago. Liars show something at random."""

    def __init__(self, liars=0, pay=1.0):
        self.objects = ["sign"] + ["liar"] * liars
        self.pay = pay
        self.random = random.Random(liars)
        self.signs = [0, 0, 0]

    def observe(self):
        return [self.signs[-1]] + [self.random.choice([0, 1, None]) for _ in self.objects[1:]]

    def step(self, action):
        reward = self.pay * (action == self.signs[-3])
        self.signs.append(self.random.randrange(2))
        return reward


class Glimpse(Echo):
    """Shows the sign once, hides it, and pays for it nine steps later. Until then, only action 0 pays."""

    time = 0

    def observe(self):
        return [self.signs[-1] if self.time == 0 else None, int(self.time == 9)]

    def step(self, action):
        self.time = (self.time + 1) % 10
        if self.time:
            return 0.1 * (action == 0)
        self.signs.append(self.random.randrange(2))
        return float(action == self.signs[-2])


@pytest.fixture(scope="module")
def echoing():
    worlds = [Echo(), Echo(liars=2)]
    return finish(train_remembering(BODY, worlds, additive=[("liar",)], competing=[("sign",)], noise=0, **SHORT))


@pytest.mark.slow
def test_it_remembers_what_gated_cannot_and_plays_among_more_objects(echoing):
    gated = finish(train_gated(BODY, [Echo()], competing=[("sign",)], **SHORT))
    assert finish(evaluate(gated, Echo(), 2000)) < 0.8
    assert finish(evaluate(echoing, Echo(liars=9), 2000)) > 0.97


@pytest.mark.slow
def test_it_remembers_an_object_that_is_out_of_sight():
    policy = finish(train_remembering(BODY, [Glimpse(liars=1)], competing=[("sign", "liar")], **SHORT))
    assert finish(evaluate(policy, Glimpse(liars=1), 2000)) > 0.18  # 0.19 at best, and 0.14 by guessing


def test_the_memory_follows_moves_made_by_hand(echoing):
    world = Echo()
    player = Player(echoing, world)
    earned = 0
    for _ in range(100):
        for _ in range(2):
            assert player.move(world.signs[-3]) == 1
        earned += player.play()
    assert earned > 95
    with pytest.raises(ValueError, match="an action is from 0 to 1, not 2"):
        player.move(2)


def test_the_memory_follows_random_walks(echoing):
    # Half of the steps are walks, and earn one half each. A memory that missed them would earn about 0.69.
    assert finish(evaluate(replace(echoing, noise=0.25), Echo(), 10_000)) > 0.73


def test_each_player_has_memories_of_its_own(echoing):
    players = [Player(echoing, Echo(liars)) for liars in (0, 1)]
    assert sum(player.play() for _ in range(100) for player in players) > 190


def test_the_order_of_the_objects_does_not_matter(echoing):
    observation = [("liar", 0), ("sign", 1), ("liar", None), ("sign", 0)]
    assert echoing.probabilities(observation) == pytest.approx(echoing.probabilities(observation[::-1]), rel=1e-4)


def test_the_scale_of_the_rewards_does_not_matter():
    def weights(pay):
        return finish(train_remembering(BODY, [Echo(pay=pay)], competing=[("sign",)], steps=1000, batch=100)).weights

    assert all(map(np.array_equal, weights(1 / 1024), weights(1024)))


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"competing": []}, "at least one configuration type"),
        ({"competing": ["sign"]}, "each a tuple"),
        ({"competing": "automatic"}, 'give competing="auto", or'),
        ({"competing": [("sing",)]}, "'sing' is not a type of object"),
        ({"worlds": []}, "at least one world"),
        ({"worlds": [Echo()] * 2}, "the same world is given twice"),
        ({"steps": 0}, "at least 1"),
        ({"entropy": 0.01}, "are each a pair"),
        ({"step_size": (0.01, -0.01)}, "cannot be negative"),
        ({"gamma": 1.5}, "gamma must be in"),
        ({"noise": 2}, "noise is a chance"),
    ],
)
def test_wrong_settings_are_named(settings, complaint):
    with pytest.raises(ValueError, match=complaint):
        finish(train_remembering(BODY, **{"worlds": [Echo()], "competing": [("sign",)]} | settings))


def test_the_gradient_through_three_steps_is_the_slope_of_the_output():
    world = Echo(liars=3)
    design = {"additive": [("liar",)], "competing": [("sign", "liar"), ("liar", "liar")]}
    engine = finish(train_remembering(BODY, [world], **design, steps=1, batch=1)).engine(world.objects)
    draws = np.random.default_rng(0)
    inputs = draws.integers(2, size=(3, len(engine.inputs)))
    inputs[:, 0] = 0
    values = zeros(4, len(engine.nodes))

    def output(weights):
        for step in range(3):
            forward(engine.nodes, weights, inputs[step], values[step], values[step + 1])
        return float(values[3, engine.outputs[0], 0])

    output(engine.weights)
    gradient = Weights(*(copied(0 * array) for array in engine.weights))
    transposed = Weights(engine.weights.vectors, copied(engine.weights.matrices.mT))
    slopes = zeros(len(engine.nodes))
    slopes[engine.outputs[0], 0] = 1
    for step in (2, 1, 0):
        backward(engine.nodes, transposed, inputs[step], values[step + 1], slopes, gradient)

    checked = 0
    for kind, part in enumerate(gradient):
        for index in np.flatnonzero([each.any() for each in part]):
            steepness = np.linalg.norm(part[index])
            ends = []
            for distance in (-0.003, 0.003):
                moved = Weights(*map(copied, engine.weights))
                moved[kind][index] += distance * part[index] / steepness
                ends.append(output(moved))
            assert (ends[1] - ends[0]) / 0.006 == pytest.approx(steepness, rel=0.03, abs=5e-6)
            checked += 1
    assert checked > 25
