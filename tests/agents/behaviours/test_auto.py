"""`competing="auto"`, in worlds whose right behaviours are known."""

import random

import pytest

from parlons_agents.behaviours import Body, evaluate, finish, train_gated, train_remembering

BODY = Body({"left": 2, "right": 2}, actions=2)
SHORT = {"competing": "auto", "steps": 8000, "batch": 40, "gamma": 0}


class Quiz:
    """Shows percepts at random, and pays for the action that `answer` makes of them."""

    def __init__(self, answer, objects=("left", "right")):
        self.answer = answer
        self.objects = objects
        self.random = random.Random(0)
        self.shown = [0] * len(objects)

    def observe(self):
        return self.shown

    def step(self, action):
        reward = float(action == self.answer(self.shown))
        self.shown = [self.random.randrange(2) for _ in self.objects]
        return reward


@pytest.mark.slow
@pytest.mark.parametrize("train", [train_gated, train_remembering])
def test_an_object_that_does_not_matter_is_dropped_and_the_other_is_worth_its_gain_over_chance(train):
    policy = finish(train(BODY, [Quiz(lambda shown: shown[1])], **SHORT))
    (found,) = policy.findings
    assert (found.types, policy.competing, policy.additive) == (("right",), (("right",),), ())
    assert found.worth == pytest.approx(0.5, abs=0.06)


@pytest.mark.slow
def test_a_pair_is_found_although_neither_of_its_objects_tells_anything_alone():
    def world():
        return Quiz(lambda shown: shown[0] ^ shown[1])

    policy = finish(train_gated(BODY, [world()], **SHORT))
    assert [found.types for found in policy.findings] == [("left", "right")]
    assert finish(evaluate(policy, world(), 1000)) > 0.95


@pytest.mark.slow
def test_objects_add_up_where_their_number_matters():
    # Every object has a vote. Were each side to share one voice, the smaller side would count for too much.
    sides = [["left"] + ["right"] * 4, ["left"] * 4 + ["right"]]
    worlds = [Quiz(lambda shown: sum(shown) >= 3, objects) for objects in sides]
    policy = finish(train_gated(BODY, worlds, **SHORT, last_action=False))
    assert {("left",), ("right",)} <= set(policy.additive)


def test_a_world_with_no_object_still_gets_a_policy():
    policy = finish(train_gated(BODY, [Quiz(lambda shown: 1, objects=())], **SHORT))
    assert policy.probabilities([])[1] > 0.9


def test_trials_are_reported_apart_from_the_steps_asked_for():
    reports = list(train_gated(BODY, [Quiz(lambda shown: 1)], **SHORT | {"steps": 100}))
    assert sum(report.steps for report in reports if not report.trial) == 100
    assert {"random actions", "left (additive), right (additive)"} <= {report.trial for report in reports}


def test_auto_takes_no_behaviours():
    with pytest.raises(ValueError, match="leave `additive` out"):
        finish(train_gated(BODY, [Quiz(sum)], additive=[("left",)], **SHORT))
