import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from parlons_agents.behaviours import Behaviour, Body, Combined, Gated, configurations, random_behaviour

WORKED = json.loads(Path(__file__).with_name("worked_combinations.json").read_text())["combinations"]
METHODS = range(1, 7)
BODY = Body({"cat": 3, "dog": 2}, actions=4)
TYPES = [("cat",), ("cat", "dog"), ("dog", "dog")]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("case", WORKED)
def test_combinations_agree_with_the_worked_cases(case, method):
    # Each pair is an object whose percept is its own row in its behaviour's tables.
    p, q = (np.array([pair[table] for pair in case["pairs"]]) for table in "PQ")
    body = Body({"0": len(p), "1": len(p)}, actions=4)
    policy = Combined(body, [Behaviour(name, (name,), p, q) for name in "01"], method, case["theta"])
    observation = [(str(pair["behaviour"]), row) for row, pair in enumerate(case["pairs"])]
    assert policy.probabilities(observation) == pytest.approx(case["expected"][str(method)], abs=1e-9)


def test_decomposition_gives_every_ordered_choice_of_distinct_objects():
    objects = ["tile", "hole", "tile"]
    assert set(configurations(["tile", "hole"], objects)) == {(0, 1), (2, 1)}
    assert set(configurations(["tile", "tile", "hole"], objects)) == {(0, 2, 1), (2, 0, 1)}
    assert list(configurations(["hole", "hole"], objects)) == []
    assert list(configurations([], objects)) == [()]


def behaviours_from(seed):
    """Tables with exact zeros in them, which the formulas must survive."""
    random = np.random.default_rng(seed)
    for types in TYPES:
        p = random.dirichlet([0.05] * 4, BODY.sizes(types)).round(4)
        yield Behaviour("+".join(types), types, p, random.normal(0, 20, p.shape) * (random.random(p.shape) < 0.5))


observations = st.lists(
    st.tuples(st.just("cat"), st.none() | st.integers(0, 2)) | st.tuples(st.just("dog"), st.none() | st.integers(0, 1)),
    max_size=7,
)
quickly = settings(derandomize=True, deadline=None, max_examples=40)


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
@quickly
@given(st.integers(0, 999), st.lists(st.floats(-10, 10), min_size=3, max_size=3), observations, st.data())
def test_each_combination_gives_one_distribution_in_any_order(method, seed, theta, observation, data):
    weighted = list(zip(behaviours_from(seed), theta, strict=True))
    odds = Combined(BODY, [b for b, _ in weighted], method, theta).probabilities(observation)
    assert (odds >= 0).all()
    assert odds.sum() == pytest.approx(1)

    behaviours, theta = zip(*data.draw(st.permutations(weighted)), strict=True)
    shuffled = Combined(BODY, behaviours, method, theta).probabilities(data.draw(st.permutations(observation)))
    assert shuffled == pytest.approx(odds, abs=1e-7)


@quickly
@given(st.integers(0, 999), observations, st.data())
def test_gated_gives_one_distribution_in_any_order_and_ignores_the_unseen(seed, observation, data):
    policy = Gated(BODY, TYPES[:1], TYPES[1:], True, np.random.default_rng(seed).normal(0, 30, (13 * 4, 6)))
    odds = policy.probabilities(observation, last_action=2)
    assert (odds >= 0).all()
    assert odds.sum() == pytest.approx(1)
    seen = [each for each in data.draw(st.permutations(observation)) if each[1] is not None]
    assert policy.probabilities(seen, last_action=2) == pytest.approx(odds, abs=1e-9)


def test_competing_configurations_share_one_voice_and_additive_ones_pile_up():
    table = np.tile([0.0, 0, 1, 0, 0, 0], (3, 1))
    cats = [("cat", 0)] * 5
    competing, additive = Gated(BODY, [], [("cat",)], False, table), Gated(BODY, [("cat",)], [], False, table)
    assert competing.probabilities(cats)[0] == pytest.approx(np.e / (np.e + 3))
    assert additive.probabilities(cats)[0] == pytest.approx(np.e**5 / (np.e**5 + 3))


@pytest.mark.parametrize("method", METHODS)
def test_with_no_pairs_a_combination_acts_uniformly(method):
    assert list(Combined(BODY, list(behaviours_from(0)), method).probabilities([("dog", 1)])) == [0.25] * 4


@pytest.mark.parametrize("pairs_of_pets", [2, 20])
def test_the_odds_do_not_depend_on_what_was_seen_before(pairs_of_pets):
    policy, objects = Combined(BODY, list(behaviours_from(1))), ["cat", "dog"] * pairs_of_pets
    engine, odds, random = policy.engine(objects), np.empty(BODY.actions), np.random.default_rng(1)
    percepts = [None] * len(objects)
    for _ in range(400):
        thing = random.integers(len(objects))
        percepts[thing] = random.choice([None, *range(BODY.percepts[objects[thing]])])
        engine.decide(BODY.encode(objects, percepts), 0, odds)
        assert list(odds) == list(policy.probabilities(list(zip(objects, percepts, strict=True))))


def test_the_random_behaviour_weighs_in_as_its_theta_grows():
    sure = Behaviour("sure", ("dog",), np.array([[1.0, 0, 0, 0]] * 2), np.ones((2, 4)))
    first = [
        Combined(BODY, [sure, random_behaviour(BODY)], 2, (0, theta)).probabilities([("dog", 0)])[0]
        for theta in (-20, 0, 20)
    ]
    assert first == pytest.approx([1, 0.625, 0.25], abs=1e-3)


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({"method": 7}, "numbered 1 to 6"),
        ({"theta": (1, 2)}, "one value for each"),
        ({"theta": (1, 2, float("nan"))}, "theta must hold numbers"),
    ],
)
def test_a_wrong_combination_says_what_is_wrong(arguments, complaint):
    with pytest.raises(ValueError, match=complaint):
        Combined(BODY, list(behaviours_from(0)), **arguments)
