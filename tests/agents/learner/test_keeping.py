"""Checkpoints, restarts, and using a saved policy."""

import errno
import json
import os
import shutil
import tomllib
from importlib.resources import files
from types import SimpleNamespace

import pytest

import parlons
from parlons import Agent, AgentFailed, Failed, Refused, ScenarioError, action, variable
from parlons.testing import Simulation
from parlons_agents.learner import Learner
from parlons_agents.learner.methods.planner import Planner
from parlons_agents.maze import Robot

MAP = "S.O./.O../...T"
TASK = tomllib.loads((files("parlons_agents.scenarios") / "maze.toml").read_text())["agents"]["learner"]
del TASK["class"]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    path = tmp_path_factory.mktemp("learner") / "maze.json"
    parlons.run("maze", set={"robot.map": MAP, "learner.checkpoint": str(path)})
    return path


@pytest.fixture
def checkpoint(trained, tmp_path):
    return shutil.copy(trained, tmp_path / "maze.json")


def serve(checkpoint, robot):
    return Simulation({"robot": robot, "learner": Learner(**TASK, checkpoint=str(checkpoint), train=False)})


def walk(maze, *directions):
    for direction in directions:
        maze.request("robot", "move", {"direction": direction})
        maze.advance(1)


def sent_by_learner(maze):
    return [m for m in maze.messages() if m.sender == "learner" and m.performative in ("request", "what-order")]


def test_achieve_goes_on_from_where_the_robot_is_with_no_reset_and_no_exploring(checkpoint):
    with serve(checkpoint, Robot(map=MAP)) as maze:
        walk(maze, "down", "down")
        assert maze.request("learner", "achieve")["return"] == 100
        assert maze.request("learner", "achieve") == {"return": 0, "plan": []}
        assert [m.content for m in sent_by_learner(maze)] == [{"action": "move", "args": {"direction": "right"}}] * 3


@pytest.mark.parametrize(
    ("other_map", "message", "moves"),
    [
        ("..O.S/.O.../...T.", "never saw the state x=4, y=0", 0),
        ("S.../OO../...T", "ended badly at x=0, y=1", 1),
    ],
)
def test_achieve_fails_where_the_policy_does_not_hold(checkpoint, other_map, message, moves):
    with serve(checkpoint, Robot(map=other_map)) as maze:
        with pytest.raises(Failed, match=message):
            maze.request("learner", "achieve")
        assert len(sent_by_learner(maze)) == moves


def test_achieve_does_not_repeat_a_request_to_a_robot_that_has_become_slower(checkpoint):
    with serve(checkpoint, Robot(map=MAP, slowness=30)) as maze:
        assert maze.request("learner", "achieve")["return"] == 100
        assert len(sent_by_learner(maze)) == 5


def test_achieve_fails_rather_than_repeat_a_request_whose_effect_is_overdue(checkpoint):
    with serve(checkpoint, Robot(map=MAP, slowness=200)) as maze:
        with pytest.raises(Failed, match="was agreed, but had no effect within 1 s"):
            maze.request("learner", "achieve")
        assert len(sent_by_learner(maze)) == 1


def test_achieve_sends_no_request_to_a_peer_whose_actions_have_changed(checkpoint):
    class Jumper(Robot):
        @action
        def jump(self) -> None: ...

    with serve(checkpoint, Jumper(map=MAP)) as maze:
        with pytest.raises(Failed, match="actions of robot have changed since training: jump is new"):
            maze.request("learner", "achieve")
        assert sent_by_learner(maze) == []


def test_a_policy_that_earns_nothing_in_another_maze_is_reported_and_kept(checkpoint):
    saved = checkpoint.read_text()
    with pytest.raises(AgentFailed, match="earns nothing here"):
        parlons.run("maze", set={"robot.map": "S.../OO../...T", "learner.checkpoint": str(checkpoint)})
    assert checkpoint.read_text() == saved


def test_progress_can_be_queried_and_the_policy_is_refused_until_it_is_ready():
    with Simulation("maze", set={"robot.map": MAP}) as maze:
        maze.advance(3)
        assert maze.query("learner", "phase") == "training"
        assert 0 < maze.query("learner", "acts") < 100
        with pytest.raises(Refused, match="phase == 'ready'"):
            maze.request("learner", "achieve")
        maze.finish()
        assert maze.query("learner", "greedy_return") == 100
        assert 'at x=0, y=0: ask robot to move(direction="down")' in maze.request("learner", "explain")


@pytest.mark.parametrize("method", ["planner", "q-learning"])
def test_a_later_run_goes_on_from_the_checkpoint(tmp_path, method):
    def run(max_acts):
        settings = {"learner.checkpoint": str(tmp_path / "saved.json"), "learner.max_acts": max_acts}
        return parlons.run("maze", set={**settings, "robot.map": "SO./..T", "learner.method": method})

    first, second, third = run(30), run(5000), run(5000)
    episodes = [row["episode"] for row in second.metrics if row["metric"] == "episode_return"]
    assert episodes[0] == first.results["learner"]["episodes"] + 1
    assert second.results["learner"]["greedy_return"] == 100
    assert third.results["learner"]["acts"] == second.results["learner"]["acts"]
    assert [path.name for path in tmp_path.iterdir()] == ["saved.json"]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_the_maze_is_learned_although_the_robot_and_the_learner_crash(seed):
    with Simulation("maze", seed=seed) as maze:
        for victim in ["robot", "learner"] * 3:
            maze.advance(2.013)
            maze.crash(victim)
            maze.advance(0.3 + 3 * seed)
            maze.restart(victim)
        assert maze.query("learner", "phase") != "ready"
        assert maze.finish()["learner"]["greedy_return"] == 100


def test_a_restarted_learner_keeps_what_it_had_learned():
    with Simulation("maze", set={"robot.map": MAP}) as maze:
        while maze["learner"].episodes < 8:
            maze.advance(0.1)
        path = maze["learner"].checkpoint_path
        maze.crash("learner")
        known = json.loads(path.read_text())["planner"]["diary"]["episodes"]
        maze.restart("learner")
        maze.finish()
        resumed = json.loads(path.read_text())["planner"]["diary"]["episodes"]
        assert len(known) >= 3
        assert resumed[: len(known)] == known
        assert len(resumed) >= maze["learner"].episodes - (8 - len(known))


def test_a_restart_after_training_moves_nothing_and_keeps_the_policy():
    with Simulation("maze", set={"robot.map": MAP}) as maze:
        maze.finish()
        before = len(sent_by_learner(maze))
        maze.crash("learner")
        maze.restart("learner")
        maze.advance(10)
        assert len(sent_by_learner(maze)) == before
        maze.request("robot", "reset")
        assert maze.request("learner", "achieve")["return"] == 100


@pytest.mark.parametrize(
    ("edit", "settings", "message"),
    [
        (lambda text: text.replace('"version":2', '"version":3'), {}, "format version 3"),
        (lambda text: text[:500], {}, "cannot read"),
        (lambda text: '{"name": "notes"}', {}, "not a learner's checkpoint"),
        (lambda text: text.replace('"finished":true', '"finished":[]'), {}, "damaged at finished"),
        (lambda text: text, {"learner.observe": ["robot.x"]}, "learned with another value of observe"),
    ],
)
def test_a_file_that_does_not_fit_is_refused_and_left_alone(checkpoint, edit, settings, message):
    checkpoint.write_text(text := edit(checkpoint.read_text()))
    with pytest.raises(ScenarioError, match=message):
        parlons.run("maze", set={"learner.checkpoint": str(checkpoint), **settings})
    assert checkpoint.read_text() == text


def test_a_tighter_tolerance_makes_finished_training_go_on(checkpoint):
    settings = {"robot.map": MAP, "learner.checkpoint": str(checkpoint)}
    before = parlons.run("maze", set=settings).results["learner"]
    after = parlons.run("maze", set=settings | {"learner.tolerance": 0.05}).results["learner"]
    assert after["converged"]
    assert after["acts"] > before["acts"]


def test_explain_says_how_sure_it_is():
    def explained(**settings):
        with Simulation("workshop", set={f"learner.{key}": value for key, value in settings.items()}) as workshop:
            low, high = workshop.finish()["learner"]["interval"]
            lines = workshop.request("learner", "explain")
        [summary] = [line for line in lines if line.startswith("how sure: ")]
        assert f"between {low:.4g} and {high:.4g}" in summary
        return summary, [line for line in lines if line.startswith("least sure: ")]

    summary, doubts = explained(max_acts=500)
    assert summary.endswith("More training could still matter")
    assert doubts


@pytest.mark.slow
def test_training_that_cannot_work_keeps_its_checkpoint_and_the_mended_task_starts_anew(tmp_path):
    path = tmp_path / "maze.json"
    settings = {"robot.map": "S.T", "learner.checkpoint": str(path)}
    impossible = [{"when": "robot.x == 7", "reward": 1, "ends": True}]
    with pytest.raises(AgentFailed, match="no reward was ever seen"):
        parlons.run("maze", set=settings | {"learner.rewards": impossible})
    failed = path.read_text()
    assert parlons.run("maze", set=settings).results["learner"]["greedy_return"] == 100
    assert (tmp_path / "maze.failed-1.json").read_text() == failed


def test_an_unexpected_error_in_training_shows_in_the_phase_and_a_restart_goes_on(monkeypatch):
    with Simulation("maze", set={"robot.map": MAP}) as maze:
        maze.advance(3)
        with monkeypatch.context() as broken:
            broken.setattr(Planner, "learn", lambda planner, step: 1 / 0)
            with pytest.raises(AgentFailed, match="ZeroDivisionError"):
                maze.finish()
        assert maze.query("learner", "phase") == "failed"
        maze.crash("learner")
        maze.restart("learner")
        maze.advance(3600)  # `finish` does not wait once an agent has failed
        assert maze.query("learner", "phase") == "ready"
        assert maze.query("learner", "greedy_return") == 100


def test_a_checkpoint_that_cannot_be_written_is_named_and_the_last_one_is_kept(checkpoint, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    saved = checkpoint.read_text()
    monkeypatch.setattr("parlons_agents.learner.checkpoint.os", SimpleNamespace(fsync=full, getpid=os.getpid))
    with pytest.raises(AgentFailed, match=r"checkpoint: cannot write .*maze\.json: No space left on device"):
        parlons.run("maze", set={"robot.map": MAP, "learner.checkpoint": str(checkpoint)})
    assert checkpoint.read_text() == saved
    assert list(checkpoint.parent.iterdir()) == [checkpoint]


class Lottery(Agent):
    luck: float
    outcome: str = variable("none")

    @action
    def reset(self) -> None:
        self.outcome = "none"

    @action(requires="outcome == 'none'")
    def gamble(self) -> None:
        self.outcome = "won" if self.random.random() < self.luck else "lost"

    @action(requires="outcome == 'none'")
    def settle(self) -> None:
        self.outcome = "settled"


def test_a_finished_policy_that_now_earns_less_is_no_longer_converged(tmp_path):
    def run(luck):
        pay = {"won": 100, "settled": 60, "lost": 1}
        learner = Learner(
            observe=["lottery.outcome"],
            rewards=[{"when": f"lottery.outcome == '{name}'", "reward": pay[name], "ends": True} for name in pay],
            reset=["lottery.reset"],
            checkpoint=str(tmp_path / "lottery.json"),
            greedy_episodes=50,
            max_acts=1000,
        )
        with Simulation({"lottery": Lottery(luck=luck), "learner": learner}) as simulation:
            return simulation.finish()["learner"]

    assert run(luck=1)["converged"]
    assert run(luck=1)["converged"]
    changed = run(luck=0.2)
    assert not changed["converged"]
    assert "earns less than it did" in changed["problem"]
    later = run(luck=0.2)
    assert later["acts"] > changed["acts"]
    assert later["expected_return"] > 50 or not later["converged"]
