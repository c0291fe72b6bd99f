"""The library on plain-Python worlds."""

import random
import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from parlons_agents.behaviours import (
    Body,
    Combined,
    Diverged,
    Gated,
    Uniform,
    anneal,
    evaluate,
    finish,
    learn_behaviour,
    learn_flat,
    train_gated,
    train_remembering,
)

BODY = Body({"sign": 2, "liar": 2}, actions=2)


class Signs:
    """Pays for the action that its sign shows. A liar shows something at random."""

    def __init__(self, objects=("sign",), pay=1.0):
        self.objects, self.pay, self.random = objects, pay, random.Random(0)
        self.shown = [0] * len(objects)

    def observe(self):
        return self.shown

    def step(self, action):
        reward = self.pay * (action == self.shown[0])
        self.shown = [self.random.randrange(2) for _ in self.objects]
        return reward


class Appendix:
    """The paper's figure 7. One percept hides two states: b pays while it stays in the first, and a returns there."""

    objects = ("sign",)

    def __init__(self):
        self.first, self.random = True, random.Random(0)

    def observe(self):
        return [0]

    def step(self, action):
        self.first = action == 0 or (self.first and self.random.random() < 0.99)
        return float(action == 1 and self.first)


def test_the_appendix_has_nearly_equal_q_values_for_opposite_probabilities():
    behaviour = finish(learn_behaviour("b", BODY, [Appendix()], steps=20_000, value_steps=20_000, exploration=0.02))
    (p_a, p_b), (q_a, q_b) = behaviour.p[0], behaviour.q[0]
    assert p_b > 0.8 > 0.2 > p_a > 0.02
    assert 0.85 < q_a / q_b < 1


def test_a_basic_behaviour_learns_its_policy_and_the_q_values_of_equation_3():
    behaviour = finish(
        learn_behaviour("read", BODY, [Signs()], steps=3000, step_size=0.5, decay=0, value_steps=20_000, gamma=0.5)
    )
    assert behaviour.p == pytest.approx(np.eye(2), abs=0.01)
    assert behaviour.q == pytest.approx(1 + np.eye(2), abs=0.05)  # the reward now, and half of 2 afterwards


def test_annealing_finds_the_behaviour_to_trust():
    behaviours = [
        finish(learn_behaviour(name, BODY, [Signs((name,))], steps=1000, step_size=0.5, decay=0, value_steps=1000))
        for name in ("sign", "liar")
    ]
    start = Combined(BODY, behaviours, method=2)
    tuned = finish(anneal(start, [Signs(("sign", "liar"))], rounds=25, steps=300))
    before, after = (finish(evaluate(policy, Signs(("sign", "liar")), 2000)) for policy in (start, tuned))
    assert before < 0.8 < 0.93 < after
    assert tuned.theta[0] > tuned.theta[1]


def test_a_flat_table_learns_its_own_scene_and_refuses_another():
    policy = finish(learn_flat(BODY, Signs(("sign", "liar")), steps=3000))
    assert finish(evaluate(policy, Signs(("sign", "liar")), 1000)) > 0.95
    with pytest.raises(ValueError, match="plays only"):
        finish(evaluate(policy, Signs(("sign",)), 1))


def test_a_flat_table_has_one_row_for_each_observation_whatever_its_order():
    policy = finish(learn_flat(BODY, Signs(("sign", "liar", "sign")), steps=1))
    policy.q[:, 0] = np.linspace(0, 0.1, len(policy.q))
    seen, values = {}, (None, 0, 1)
    for a, b, c in ((a, b, c) for a in values for b in values for c in values):
        odds = policy.probabilities([("sign", a), ("liar", b), ("sign", c)])[0]
        assert seen.setdefault((frozenset((a, c)), b), odds) == odds
    assert len(set(seen.values())) == len(seen) == len(policy.q)


def test_gated_remembers_its_last_action_only_when_asked_to():
    class Alternate(Signs):
        last = 0

        def step(self, action):
            reward, self.last = action != self.last, action
            return reward

    def reward(last_action):
        work = train_gated(BODY, [Alternate()], additive=[()], last_action=last_action, steps=3000, batch=50, trace=0)
        return finish(evaluate(finish(work), Alternate(), 1000))

    assert reward(last_action=False) < 0.6 < 0.9 < reward(last_action=True)


def test_noise_gets_a_policy_out_of_a_trap_that_takes_three_unlikely_steps():
    class Trap(Signs):
        streak = 0

        def step(self, action):
            self.streak = (self.streak + 1) * action
            return self.streak == 3

    def escapes(noise):
        never = Gated(BODY, [()], [], False, np.array([[0.0, 0, 50, 0]]), noise)
        return finish(evaluate(never, Trap(), 10_000)) * 10_000

    assert escapes(noise=0) == 0
    assert escapes(noise=0.02) > 10  # single random steps would give 0.01


@pytest.mark.slow
def test_the_wolf_crosses_the_bush_for_a_flock_only_if_its_sheep_add_up(capsys):
    runpy.run_path(str(Path(__file__).parents[3] / "examples" / "wolf_and_sheep.py"), run_name="__main__")
    lines = capsys.readouterr().out.splitlines()
    (added, crosses_added), (competing, crosses_competing), (chosen, crosses_chosen) = (
        map(int, re.search(r": (-?\d+) per.* (\d+)%", line).groups()) for line in lines[:3]
    )
    assert crosses_competing < 20 < 80 < crosses_added
    assert competing > max(added, 0)
    assert crosses_chosen < 20
    assert chosen >= competing


@pytest.mark.slow
@pytest.mark.parametrize(
    "learn",
    [
        lambda world: learn_behaviour("read", BODY, [world], steps=100),
        lambda world: learn_flat(BODY, world, steps=100),
        lambda world: train_gated(BODY, [world], competing=[("sign",)], steps=100, batch=50),
        lambda world: train_remembering(BODY, [world], competing=[("sign",)], steps=100, batch=50),
        lambda world: evaluate(Uniform(BODY), world, 100),
    ],
)
def test_weights_that_turn_nan_stop_the_work_with_a_clear_error(learn):
    with pytest.raises(Diverged, match="turned NaN or infinite: check the world's rewards"):
        finish(learn(Signs(pay=float("nan"))))


@pytest.mark.parametrize(
    ("objects", "shown", "complaint"),
    [
        (("sign",), [2], "from 0 to 1, not 2"),
        (("sign",), [-1], "from 0 to 1, not -1"),
        (("sign",), [0, 1], "1 objects but gave 2 percepts"),
        (("sing",), [0], "'sing' is not a type of object"),
    ],
)
def test_a_wrong_observation_is_named(objects, shown, complaint):
    world = Signs(objects)
    world.shown = shown
    with pytest.raises(ValueError, match=complaint):
        finish(evaluate(Uniform(BODY), world, 1))


def test_a_scene_with_too_many_configurations_is_refused_at_once():
    with pytest.raises(ValueError, match="configurations at each step; the limit is 100,000"):
        finish(train_gated(BODY, [Signs(("sign",) * 1000)], competing=[("sign",) * 4]))


def test_the_library_loads_nothing_of_the_platform_or_the_tiles():
    code = "import sys, parlons_agents.behaviours; print(*sorted(sys.modules))"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "parlons_agents.behaviours.gated" in loaded
    assert not {"parlons", "parlons_protocols", "parlons_agents.tiles"} & set(loaded)


@pytest.mark.parametrize("step_size", [(0, 0.1), (-0.1, -0.01), (0.1, -0.01)])
def test_a_step_size_that_cannot_fall_geometrically_is_refused(step_size):
    with pytest.raises(ValueError, match="step_size must start above 0"):
        finish(train_gated(BODY, [Signs(("sign",))], additive=[()], step_size=step_size))
