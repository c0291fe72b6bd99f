"""However large the scene, `gated` gives the odds of its formula."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from parlons_agents.behaviours import Body, Gated, configurations

SIZES = {"cat": 3, "dog": 4, "owl": 2}
ADDITIVE = [("cat",), (), ("dog", "dog"), ("owl", "cat")]
COMPETING = [("cat", "dog"), ("cat", "dog", "cat"), ("dog", "dog", "dog"), ("owl",), ()]
sightings = st.sampled_from([(name, percept) for name, size in SIZES.items() for percept in [*range(size), None]])


def by_the_formula(tables, observation, last_action):
    objects = [name for name, _ in observation]
    logits = np.zeros(tables[0].shape[-1] - 2)
    for index, (types, table) in enumerate(zip(ADDITIVE + COMPETING, tables, strict=True)):
        looks = [[observation[thing][1] for thing in chosen] for chosen in configurations(types, objects)]
        rows = np.array([table[(*look, last_action)] for look in looks if None not in look])
        if len(rows):
            pulls = np.exp(rows[:, 0])
            shares = np.ones(len(rows)) if index < len(ADDITIVE) else pulls / pulls.sum()
            logits += shares @ rows[:, 2:]
    return np.exp(logits) / np.exp(logits).sum()


@pytest.mark.slow
@pytest.mark.parametrize(("fewest", "most"), [(0, 5), (10, 16)])
@settings(derandomize=True, deadline=None, max_examples=40)
@given(data=st.data(), actions=st.sampled_from([2, 4, 7]), remembers=st.booleans())
def test_the_odds_are_those_of_visiting_every_configuration(fewest, most, data, actions, remembers):
    observation = data.draw(st.lists(sightings, min_size=fewest, max_size=most))
    random = np.random.default_rng(0)
    memories = actions if remembers else 1
    tables = [
        random.normal(0, 0.3, (*(SIZES[name] for name in types), memories, 2 + actions))
        for types in ADDITIVE + COMPETING
    ]
    stacked = np.concatenate([table.reshape(-1, 2 + actions) for table in tables])
    policy = Gated(Body(SIZES, actions), ADDITIVE, COMPETING, remembers, stacked)
    expected = by_the_formula(tables, observation, last_action=1 if remembers else 0)
    assert policy.probabilities(observation, last_action=1) == pytest.approx(expected, rel=1e-9)
