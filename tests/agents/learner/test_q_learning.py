"""The paper's formulas, against values worked out by hand."""

from collections import Counter
from dataclasses import replace
from random import Random

import pytest

from parlons_agents.learner.methods.history import START
from parlons_agents.learner.methods.q_learning import Node, QLearning, Settings, Tree, by_ambiguity
from parlons_agents.learner.methods.steps import WAIT, Step

ASK = "what-order"
SETTINGS = Settings(alpha=0.5, gamma=0.9, initial_q=30, positive_cost=1, negative_cost=5, stage_episodes=1)


def learner_at_a(**settings):
    """At "a", where `go` is worth 10. The best act at "b" is worth 50."""
    tree = Tree({"a": Node({WAIT: 0.0, "go": 10.0}), "b": Node({WAIT: 20.0, "go": 50.0})})
    method = QLearning(replace(SETTINGS, **settings), Random(1), tree)
    method.meet([ASK])
    method.begin("a")
    return method, tree.observations["a"]


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        # (10 + (-1 + 4 + 0.81 * 10 + 0.729 * 50)) / 2
        (Step("go", "b", ticks=3, rewards=[(0, 4), (2, 10)]), 28.775),
        # (10 + (-5 + 0.9 * 50)) / 2
        (Step("go", "b", reply="refused"), 25),
        # (10 + (-1 + 0.9 * 100)) / 2, with nothing from "b"
        (Step("go", "b", ticks=2, rewards=[(1, 100)], ended=True), 49.5),
        # (0 + 0.9 * 50) / 2
        (Step(WAIT, "b", free=True), 22.5),
    ],
    ids=["three ticks", "refused", "last of an episode", "wait"],
)
def test_the_update_follows_the_semi_markov_target(step, expected):
    method, node = learner_at_a()
    before = node.q[step.act]
    method.learn(step)
    assert node.q[step.act] == pytest.approx(expected)
    assert node.changes == {step.act: pytest.approx(expected - before)}


def test_a_time_out_updates_nothing_but_enters_the_history():
    method, node = learner_at_a()
    method.tree.observations["b"].children = {}
    method.learn(Step("go", "b", reply="timeout", ticks=9, rewards=[(0, 100)]))
    assert (node.q, node.updates) == ({WAIT: 0, "go": 10}, 0)
    assert list(method.tree.observations["b"].children) == ["go"]


def test_delta_shrinks_without_news_and_doubles_with_news_up_to_one():
    method, node = learner_at_a()
    deltas = []
    for offered in (["go"], [], ["go"], [], ["go", "jump"], ["swim"]):
        method.learn(Step(ASK, "a", requests=offered))
        deltas.append(node.delta)
    assert deltas == pytest.approx([0.8, 0.64, 0.512, 0.4096, 0.8192, 1])
    assert (node.q, node.updates) == ({WAIT: 0, "go": 10, "jump": 30, "swim": 30}, 0)


def test_a_what_order_is_remembered_as_wait():
    method, _ = learner_at_a()
    method.tree.observations["b"].children = {}
    method.learn(Step(ASK, "b"))
    assert list(method.tree.observations["b"].children) == [WAIT]


def test_a_refusal_gives_the_node_a_query_whose_answer_lasts_one_decision():
    method, node = learner_at_a()
    method.learn(Step("go", "a", reply="refused", queries=["ask safe"]))
    method.learn(Step("ask safe", "a", answer=("safe", "left")))
    method.learn(Step(WAIT, "c", free=True))
    assert "ask safe" in node.q
    assert list(method.tree.observations) == ["a", "b", "a with safe=left", "c"]


def test_choices_follow_delta_then_boltzmann():
    method, node = learner_at_a(temperature=10, final_temperature=10)
    node.delta = 0.2
    counts = Counter(method.choose().act for _ in range(20_000))
    # P(go) = 0.8 * e / (1 + e)
    assert counts[ASK] / 20_000 == pytest.approx(0.2, abs=0.01)
    assert counts["go"] / 20_000 == pytest.approx(0.5848, abs=0.01)


def test_the_temperature_falls_geometrically_and_then_stays():
    method, _ = learner_at_a(temperature=8, final_temperature=2, cooling_episodes=10)
    temperatures = []
    for method.tree.episodes in (0, 5, 10, 50):
        temperatures.append(method.temperature)
    assert temperatures == pytest.approx([8, 4, 2, 2])


def leaf(updates=5, change=1.0, gap=5.0, best="go"):
    other = WAIT if best == "go" else "go"
    return Node({best: 10 + gap, other: 10}, updates=updates, changes={best: change})


@pytest.mark.parametrize("difference", [{"updates": 6}, {"change": 2}, {"gap": 4}])
def test_more_updates_larger_changes_and_a_smaller_gap_each_make_a_leaf_more_ambiguous(difference):
    plain, ambiguous = leaf(), leaf(**difference)
    assert by_ambiguity([plain, ambiguous]) == [ambiguous, plain]


def test_leaves_that_wait_come_first_and_the_rest_by_mean_rank():
    waits = leaf(updates=1, change=0, gap=50, best=WAIT)  # ranks 3, 3, 3
    first = leaf(updates=20, change=9, gap=2)  # 1, 0, 1
    second = leaf(updates=10, change=5, gap=1)  # 2, 1, 0
    third = leaf(updates=1000, change=1, gap=3)  # 0, 2, 2
    assert by_ambiguity([third, second, waits, first]) == [waits, first, second, third]


@pytest.mark.parametrize(("copy", "q"), [(False, {WAIT: 30, "go": 30}), (True, {WAIT: 0, "go": 4.5})])
def test_a_stage_splits_n_leaves_whose_children_inherit_acts_and_delta(copy, q):
    method, node = learner_at_a(splits=1, children_copy_q=copy)
    node.delta, method.tree.observations["b"].updates = 0.3, 1
    method.learn(Step("go", "b", ended=True))
    method.end()
    method.begin("a")
    assert node.children == {START: Node(q, delta=0.3)}
    assert method.tree.observations["b"].children is None


@pytest.mark.parametrize("memory", [0, 1, 3])
def test_the_tree_grows_no_deeper_than_the_memory(memory):
    method, _ = learner_at_a(memory=memory)
    for _ in range(8):
        method.begin("a")
        method.learn(Step("go", "b"))
        method.learn(Step("go", "b", ended=True))
        method.end()
    method.begin("a")
    method.learn(Step("go", "b"))
    assert max(len(rule.when) for rule in method.policy()[0].rules) == memory + 1


@pytest.mark.parametrize(
    ("returns", "stops"),
    [
        ([0] * 9, False),
        ([-20] * 9, False),
        ([0, 20, 40, 60, 80, 100], False),
        ([0, 100, 40, 40, 40, 40, 40], False),
        ([0, 100, 100, 100], False),
        ([0, 100, 100, 100, 100], True),
    ],
)
def test_training_stops_only_once_a_good_return_has_held_through_a_greedy_stage(returns, stops):
    method, node = learner_at_a(memory=0, stable_stages=3)
    node.q[WAIT] = -100
    for value in returns:
        method.begin("a")
        method.learn(Step("go", "b", rewards=[(0, value)], ended=True))
        method.end()
    assert method.finished == stops
