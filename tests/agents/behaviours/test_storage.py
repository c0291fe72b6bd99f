import json

import numpy as np
import pytest

from parlons_agents.behaviours import (
    Behaviour,
    Body,
    Combined,
    Finding,
    Flat,
    Gated,
    Remembering,
    Uniform,
    load,
    random_behaviour,
    save,
)
from parlons_agents.behaviours.remembering import Layout

BODY = Body({"cat": 3}, actions=2)
RANDOM = np.random.default_rng(0)
BEHAVIOURS = [
    Behaviour("pet", ("cat",), RANDOM.dirichlet([1, 1], 3), RANDOM.normal(size=(3, 2))),
    random_behaviour(BODY),
]
FINDINGS = (Finding(("cat",), False, 0.25), Finding(("cat", "cat"), True, 0.5))
POLICIES = [
    Uniform(BODY),
    Combined(BODY, BEHAVIOURS, 4, (0.5, -1)),
    Flat(BODY, ("cat", "cat"), RANDOM.normal(size=(10, 2)), temperature=0.7),
    Gated(BODY, [("cat",)], [("cat", "cat")], True, RANDOM.normal(size=(24, 4)), 0.1, FINDINGS),
    Remembering(
        BODY, [("cat",)], [("cat", "cat")], Layout(BODY, [("cat",), ("cat", "cat")]).draw(RANDOM), 0.1, FINDINGS
    ),
]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "saved.npz"


def rewrite(path, header=(), **tables):
    with np.load(path) as archive:
        arrays = dict(archive) | tables
    np.savez(path, **arrays | {"header": json.dumps(json.loads(str(arrays["header"])) | dict(header))})


@pytest.mark.parametrize("policy", POLICIES, ids=lambda policy: type(policy).__name__)
def test_a_loaded_policy_acts_as_the_saved_one(policy, path):
    save(policy, path)
    observation = [("cat", 2), ("cat", 0)]
    assert list(load(path).probabilities(observation, 1)) == list(policy.probabilities(observation, 1))


@pytest.mark.parametrize("policy", POLICIES[3:], ids=lambda policy: type(policy).__name__)
def test_what_auto_found_is_saved_with_the_policy(policy, path):
    save(policy, path)
    assert (load(path).findings, load(path).noise) == (FINDINGS, 0.1)


@pytest.mark.parametrize("shape", [(), (3,), (2, 32), (9, 32, 16)])
def test_a_remembering_policy_whose_weights_have_another_shape_is_refused(path, shape):
    save(POLICIES[4], path)
    rewrite(path, matrices=np.zeros(shape))
    with pytest.raises(ValueError, match="is damaged: the weights were not made for"):
        load(path)


def test_behaviours_are_saved_under_the_very_name_given(tmp_path):
    save(BEHAVIOURS, tmp_path / "new" / "mine.v2")
    assert [file.name for file in (tmp_path / "new").iterdir()] == ["mine.v2"]
    for loaded, saved in zip(load(tmp_path / "new" / "mine.v2"), BEHAVIOURS, strict=True):
        assert (loaded.name, loaded.types) == (saved.name, saved.types)
        assert np.array_equal(loaded.p, saved.p)
        assert np.array_equal(loaded.q, saved.q)


def test_a_file_of_another_version_names_both_versions(path):
    save(POLICIES[1], path)
    rewrite(path, {"version": 3})
    with pytest.raises(ValueError, match=r"saved\.npz has format version 3, and this Parlons reads versions 1 to 2"):
        load(path)


@pytest.mark.parametrize(
    ("table", "complaint"), [(np.full((24, 4), np.nan), "turned NaN"), (np.zeros((23, 4)), "not made for")]
)
def test_a_file_with_wrong_weights_is_refused(path, table, complaint):
    save(POLICIES[3], path)
    rewrite(path, table=table)
    with pytest.raises(ValueError, match=f"is damaged: .*{complaint}"):
        load(path)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda path: path.write_bytes(b""),
        lambda path: path.write_text("theta = 1"),
        lambda path: path.write_bytes(path.read_bytes()[:200]),
        lambda path: np.savez(path, weights=np.zeros(3)),
        lambda path: rewrite(path, table=np.array([{"needs": "pickle"}])),
    ],
)
def test_any_other_file_is_refused(path, spoil):
    save(POLICIES[3], path)
    spoil(path)
    with pytest.raises(ValueError, match="not a file of behaviours saved by Parlons"):
        load(path)


def test_a_file_with_any_one_byte_damaged_is_refused_by_name_or_unharmed(path):
    save(POLICIES[0], path)
    whole = path.read_bytes()
    for place in range(len(whole)):
        for bits in (0x01, 0xFF):
            path.write_bytes(whole[:place] + bytes([whole[place] ^ bits]) + whole[place + 1 :])
            try:
                outcome = load(path)
            except ValueError as error:
                outcome = str(error)
            assert outcome == POLICIES[0] or outcome.startswith(str(path))


def test_a_file_whose_percepts_are_not_named_is_refused(path):
    save(POLICIES[4], path)
    rewrite(path, {"percepts": [3]})
    with pytest.raises(ValueError, match="is damaged"):
        load(path)
