import asyncio
import json
import subprocess
import sys

import numpy as np
import pytest

import parlons
from parlons import Agent, Failed, Refused, ScenarioError
from parlons.testing import Simulation
from parlons_agents.behaviours import finish
from parlons_agents.tiles.agent import TileWorldAgent
from parlons_agents.tiles.recipes import learn_basics, perform
from parlons_agents.tiles.runs import Run
from parlons_agents.tiles.stage import Stage

SHORT = {"method": 6, "scenes": ["1+1", "2+1", "2+2"], "rounds": 12, "evaluation_steps": 100_000}
SETTINGS = {f"experimenter.{key}": value for key, value in SHORT.items()}


@pytest.fixture
def sim(tmp_path):
    with Simulation({"tiles": TileWorldAgent(store=tmp_path)}) as sim:
        yield sim


@pytest.fixture(scope="module")
def expected():
    """What the same runs give with no agents at all."""
    basics = finish(learn_basics(Run(seed=5)))
    runs = {scene: Run(**SHORT | {"scenes": [scene]}, seed=5) for scene in SHORT["scenes"]}
    return {scene: round(finish(perform(run, basics)).rewards[scene], 2) for scene, run in runs.items()}


@pytest.mark.slow
def test_tuning_is_refused_until_the_behaviours_are_learned_and_can_then_be_watched(sim):
    with pytest.raises(Refused) as refusal:
        sim.request("tiles", "tune")
    assert [condition.text for condition in refusal.value.conditions] == ["behaviours_learned"]
    assert {"tune", "play", "save"}.isdisjoint(order.action for order in sim.what_order("tiles"))

    sim.request("tiles", "learn_behaviours")
    sim.delegate("tiles", "tune", {"rounds": 30})
    seen = []
    for _ in range(2):
        sim.advance(0.2)
        seen.append({name: sim.query("tiles", name) for name in ("activity", "progress", "theta", "grid")})
    assert [each["activity"] for each in seen] == ["training combination 6"] * 2
    assert 0 < seen[0]["progress"] < seen[1]["progress"] < 1
    assert list(seen[0]["theta"]) == ["avoid", "push"]
    assert seen[0]["grid"] != seen[1]["grid"]

    assert sim.request("tiles", "evaluate") > 38
    assert [row["step"] for row in sim.metrics() if row["metric"] == "training_reward"] == [1e6, 2e6, 3e6]
    theta = sim.query("tiles", "theta")
    warm = sim.request("tiles", "tune", {"warm_start": True, "random_behaviour": True, "rounds": 1})
    assert warm == theta | {"random": 0}


@pytest.mark.slow
def test_a_policy_is_played_one_step_at_a_time(sim):
    sim.request("tiles", "train_gated", {"steps": 2_000_000})
    start, grids = sim.now, set()
    sim.delegate("tiles", "play", {"steps": 200, "pace": 1})
    for _ in range(20):
        grids.add(tuple(sim.query("tiles", "grid")))
        sim.advance(1)
    assert len(grids) > 8
    assert sim.query("tiles", "activity") == "playing"
    sim.advance(start + 200 - sim.now)
    assert sim.query("tiles", "score") > 0
    picture = sim["tiles"].picture()
    assert "2+2: gated" in picture.text
    assert picture.svg.startswith("<svg")


@pytest.mark.slow
def test_a_remembering_policy_is_watched_as_it_learns_and_outlives_a_crash(sim):
    sim.delegate("tiles", "train_remembering", {"steps": 1_100_000})
    sim.advance(0.1)
    assert "2+2: training remembering, 91%" in sim["tiles"].picture().text
    reward = sim.request("tiles", "evaluate", {"steps": 10_000})
    assert [row["step"] for row in sim.metrics() if row["metric"] == "training_reward"] == [1e6, 1.1e6]
    sim.crash("tiles")
    sim.restart("tiles")
    assert sim.query("tiles", "method") == "remembering"
    assert sim.request("tiles", "evaluate", {"steps": 10_000}) == reward
    played = [sim.request("tiles", "play", {"steps": 3}), sim.request("tiles", "move", {"direction": "N"})]
    assert sim.query("tiles", "score") == sum(played)


@pytest.mark.slow
def test_a_training_that_is_cancelled_or_breaks_leaves_the_agent_idle_with_its_policy(sim, monkeypatch):
    class Impatient(Agent):
        @parlons.action
        async def try_training(self) -> None:
            training = asyncio.create_task(self.request("tiles", "train_gated"))
            await self.sleep(0.1)
            training.cancel()

    def run_out_of_memory(*_):
        raise MemoryError

    def state():
        shown = [sim.query("tiles", name) for name in ("activity", "method")]
        return *shown, sim.request("tiles", "evaluate", {"steps": 10_000})

    sim.request("tiles", "learn_flat", {"steps": 10_000})
    before = state()
    sim.add("impatient", Impatient())
    sim.request("impatient", "try_training")
    assert state() == before

    with monkeypatch.context() as patch:
        patch.setattr(Stage, "rehearse", run_out_of_memory)
        with pytest.raises(Failed, match="MemoryError"):
            sim.request("tiles", "train_gated", {"steps": 10_000})
    assert state() == before


@pytest.mark.slow
def test_the_result_lists_the_behaviours_that_auto_found():
    design = {"method": "gated", "competing": "auto", "scenes": ["1+1"], "training_scenes": ["1+1"]}
    design |= {"training_steps": 3_000_000, "evaluation_steps": 50_000}
    run = parlons.run("tiles", set={f"experimenter.{key}": value for key, value in design.items()})
    result = run.results["experimenter"]
    worth = {tuple(found["types"]): found["worth"] for found in result["behaviours"]}
    assert worth["tile", "hole"] > 10
    assert result["rewards"]["1+1"] > 90
    assert {row["metric"] for row in run.metrics} == {"trial_reward", "training_reward", "reward"}


def test_the_agent_can_be_moved_by_hand(sim):
    sim.request("tiles", "set_scene", {"tiles_and_holes": "0+0", "grid_size": 3})
    for direction in "NNWW":
        assert sim.request("tiles", "move", {"direction": direction}) == 0
    assert sim.query("tiles", "grid") == ["A..", "...", "..."]


@pytest.mark.slow
def test_what_was_learned_outlives_a_crash_and_goes_to_another_agent_through_the_store(sim, tmp_path):
    sim.request("tiles", "learn_behaviours")
    theta = sim.request("tiles", "tune", {"combination": 4, "rounds": 5})
    reward = sim.request("tiles", "evaluate", {"steps": 10_000})
    sim.crash("tiles")
    sim.restart("tiles")
    assert sim.request("tiles", "save", {"name": "best"}) == str(tmp_path / "best.npz")
    sim.request("tiles", "save", {"name": "basics", "what": "behaviours"})

    sim.add("other", TileWorldAgent(store=tmp_path))
    sim.request("other", "load", {"name": "best"})
    assert (sim.query("other", "method"), sim.query("other", "theta")) == ("combination 4", theta)
    assert sim.request("other", "evaluate", {"steps": 10_000}) == reward
    sim.request("other", "load", {"name": "basics"})
    assert sim.request("other", "tune", {"combination": 4, "rounds": 5}) == theta


def test_a_wrong_request_fails_with_its_cause_and_changes_nothing(sim, tmp_path):
    np.savez(tmp_path / "old.npz", header=json.dumps({"format": "parlons-behaviours", "version": 0}))
    grid = sim.query("tiles", "grid")
    for action, args, cause in [
        ("set_scene", {"tiles_and_holes": "9+9"}, "does not fit a 6x6 grid"),
        ("load", {"name": "old"}, "has format version 0"),
        ("load", {"name": "missing"}, "No such file"),
    ]:
        with pytest.raises(Failed, match=cause):
            sim.request("tiles", action, args)
    with pytest.raises(Refused, match="name"):
        sim.request("tiles", "load", {"name": "../old"})
    assert (sim.query("tiles", "grid"), sim.query("tiles", "has_policy")) == (grid, False)


@pytest.mark.slow
@pytest.mark.parametrize("workers", [1, 3])
def test_results_do_not_depend_on_the_number_of_workers(expected, workers):
    run = parlons.run("tiles", seed=5, set=SETTINGS | {"worker.count": workers})
    assert run.results["experimenter"]["rewards"] == expected
    assert len({row["agent"] for row in run.metrics}) == workers


def test_results_depend_on_the_seed_and_repeats_give_a_deviation():
    settings = {"experimenter.method": "random", "experimenter.scenes": ["2+2"], "experimenter.repeats": 2}
    one, other = (parlons.run("tiles", seed=seed, set=settings).results["experimenter"] for seed in (1, 2))
    assert one["rewards"] != other["rewards"]
    assert 0 < one["deviations"]["2+2"] < 10


@pytest.mark.slow
@pytest.mark.parametrize(("victim", "comes_back"), [("worker_1", False), ("worker_1", True), ("experimenter", True)])
def test_a_run_whose_agent_dies_is_done_again(expected, victim, comes_back):
    with Simulation("tiles", seed=5, set=SETTINGS) as sim:
        sim.advance(1)
        assert sim.query("worker_1", "activity") != "idle"
        sim.crash(victim)
        if comes_back:
            sim.restart(victim)
        assert sim.finish()["experimenter"]["rewards"] == expected
        assert len([m for m in sim.messages(performative="request") if m.content["action"] == "experiment"]) > 3


@pytest.mark.slow
def test_lost_messages_change_no_result(expected):
    assert parlons.run("tiles", seed=5, set=SETTINGS, loss=0.15).results["experimenter"]["rewards"] == expected


def test_the_experimenter_gives_up_when_no_worker_is_left():
    with Simulation("tiles", set=SETTINGS | {"worker.count": 1}) as sim:
        sim.crash("worker_1")
        with pytest.raises(parlons.AgentFailed, match="no tile-world agent was found in 120 s, and 3 runs are left"):
            sim.finish()


def test_a_scene_that_does_not_fit_is_refused_before_anything_runs():
    with pytest.raises(ScenarioError, match=r"the scene 3\+3 does not fit a 4x4 grid"):
        parlons.run("tiles", set={"experimenter.scenes": ["3+3"], "experimenter.size": 4})


@pytest.mark.slow
@pytest.mark.parametrize("command", ["run", "reproduce"])
def test_without_the_extra_the_error_says_what_to_install(command, tmp_path):
    code = "import sys; sys.modules['numba'] = None; from parlons.cli import main; main()"
    done = subprocess.run([sys.executable, "-c", code, command, "tiles"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 2
    assert "pip install numba gymnasium" in done.stderr
    assert "Traceback" not in done.stderr
