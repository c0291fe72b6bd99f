"""Both methods, on the bundled scenarios."""

from statistics import fmean

import pytest

import parlons
from parlons import Refused
from parlons.testing import Simulation
from parlons_agents.fork import Guard, Robot


def learn(scenario, seed=0, robot=(), faults=(), **learner):
    settings = {f"learner.{key}": value for key, value in learner.items()}
    settings |= {f"robot.{key}": value for key, value in dict(robot).items()}
    return parlons.run(scenario, seed=seed, set=settings, **dict(faults)).results["learner"]


@pytest.mark.slow
def test_q_learning_needs_one_step_of_memory_for_a_slow_robot():
    def mean(memory, slowness=2):
        # Whoever orders the first move twice falls into a hole.
        robot = {"map": "S.O/O.O/OTO", "slowness": slowness}
        return fmean(
            learn("maze", seed, robot, method="q-learning", memory=memory, max_acts=1500)["greedy_return"]
            for seed in range(3)
        )

    assert mean(memory=1) == 100
    assert mean(memory=0, slowness=1) == 100
    assert mean(memory=0) < 50


@pytest.mark.parametrize("seed", range(2))
def test_q_learning_solves_a_random_maze_and_stops_by_itself(seed):
    result = learn("maze", seed, method="q-learning", max_acts=6000)
    assert (result["greedy_return"], result["converged"]) == (100, True)


@pytest.mark.slow
def test_q_learning_asks_the_guard_in_a_short_fork():
    assert learn("fork", robot={"length": 1}, method="q-learning")["greedy_return"] == 100


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8))
def test_the_planner_solves_a_small_maze_within_300_acts(seed):
    result = learn("maze", seed, max_acts=300)
    assert result["greedy_return"] == 100
    assert result["acts"] <= 300


@pytest.mark.slow
def test_the_planner_solves_a_large_maze_within_2000_acts():
    assert learn("maze", robot={"size": 10}, max_acts=2000)["greedy_return"] == 100


@pytest.mark.slow
def test_the_maze_is_confirmed_cheaply_and_its_result_says_what_may_have_been_missed():
    result = learn("maze")
    low, high = result["interval"]
    assert result["converged"]
    assert result["acts"] < 700
    assert 90 < low < result["expected_return"] < high == 100
    assert 0 < result["may_miss_rarer_than"] < 0.1


@pytest.mark.slow
def test_the_planner_ends_on_the_shortest_route():
    result = learn("maze", robot={"map": "...../.###./.S#T./.###./.#.../...#."})
    assert (len(result["plan"]), result["converged"]) == (10, True)


@pytest.mark.slow
@pytest.mark.parametrize("slowness", [1, 5, 200])
def test_the_planner_finds_out_how_long_effects_take(slowness):
    assert learn("maze", robot={"slowness": slowness}, max_acts=2000)["greedy_return"] == 100


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("faults", [{"loss": 0.1}, {"delay": (0, 0.02)}], ids=["loss", "delay"])
def test_the_planner_learns_through_a_bad_network(faults, seed):
    assert learn("maze", seed, faults=faults, max_acts=2000)["greedy_return"] == 100


@pytest.mark.slow
def test_acts_are_the_what_orders_queries_and_requests_of_training():
    with Simulation("fork", set={"learner.max_acts": 300}) as fork:
        result = fork.finish()["learner"]
        sent = [m for m in fork.messages() if m.sender == "learner" and not (m.tags or {}).get("greedy")]
    acts = [message for message in sent if message.performative in ("what-order", "query", "request")]
    assert len(acts) == result["acts"] == 300
    assert {message.tags["episode"] for message in acts} == set(range(1, result["episodes"] + 1))


@pytest.mark.slow
def test_the_return_of_each_episode_is_recorded():
    run = parlons.run("maze", set={"learner.evaluate_every": 100})
    returns = [row for row in run.metrics if row["metric"] == "episode_return"]
    assert [row["episode"] for row in returns] == list(range(1, run.results["learner"]["episodes"] + 1))
    assert {row["value"] for row in returns} - {0} == {-20, 100}
    assert sum(row["metric"] == "greedy_return" for row in run.metrics) > 2


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_the_planner_learns_to_ask_for_a_variable_that_only_a_refusal_names(seed):
    with Simulation("fork", seed=seed, set={"learner.max_acts": 1000}) as fork:
        assert fork.finish()["learner"]["greedy_return"] == 100
        policy = fork.request("learner", "explain")
        with_guard = [m.performative for m in fork.messages() if {m.sender, m.receiver} == {"learner", "guard"}]
    assert "subscribe" not in with_guard
    assert with_guard.index("impossible") < with_guard.index("query")
    assert "at x=0 with safe unknown: ask guard for safe" in policy
    assert 'at x=3 with safe=left: ask robot to turn(side="left")' in policy


@pytest.mark.slow
def test_a_request_without_effect_is_not_insisted_on_where_the_plan_already_earns_all_there_is():
    with Simulation("fork") as fork:
        result = fork.finish()["learner"]
        to_guard = [m for m in fork.messages(performative="request", sender="learner") if m.receiver == "guard"]
    assert (result["greedy_return"], result["converged"]) == (100, True)
    # Nine states offer `certify`: safe and sign are each left, right or unknown. Six tries each would be 54.
    assert 0 < len(to_guard) < 100


@pytest.mark.slow
def test_without_queries_the_fork_is_a_coin_toss():
    assert learn("fork", queries=False, max_acts=1000)["greedy_return"] == pytest.approx(40, abs=6)


def test_the_guard_answers_only_while_the_robot_is_at_the_start():
    with Simulation({"robot": Robot(), "guard": Guard()}) as fork:
        fork.request("robot", "reset")
        assert fork.query("guard", "safe") == fork["robot"].safe
        fork.request("robot", "forward")
        fork.advance(1)
        with pytest.raises(Refused):
            fork.query("guard", "safe")


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_the_planner_reaches_the_optimum_of_the_workshop(seed):
    # Stoneware less wood is 90, against 60 for earthenware. A hard press gives at most 0.6 * 90 - 0.4 * 20 = 46.
    # A slip or a misfire changes nothing and can be tried again, so 90 is certain, and takes these six jobs.
    result = learn("workshop", seed)
    assert result["greedy_return"] == 90
    assert {line.partition(": ")[2] for line in result["plan"]} == {
        'ask carrier to carry(to="press")',
        'ask press to press(force="gentle")',
        'ask carrier to carry(to="kiln")',
        "ask carrier to fetch_wood()",
        "ask kiln to light()",
        'ask kiln to fire(heat="high")',
    }


@pytest.mark.slow
def test_lost_messages_do_not_keep_the_workshop_from_its_optimum():
    assert learn("workshop", faults={"loss": 0.1}, max_acts=1500)["greedy_return"] == 90
