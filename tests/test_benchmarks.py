"""The benchmarks' own workloads still run. Nothing here looks at how fast."""

import json
import os
from importlib import import_module
from pathlib import Path

import pytest

BENCHMARKS = Path(__file__).parent.parent / "benchmarks"


@pytest.fixture
def benchmark(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    return import_module


@pytest.mark.slow
def test_the_messaging_workloads_run_and_are_reported(benchmark):
    own, report = benchmark("messaging.on_parlons"), benchmark("messaging.report").report
    about = {"round": 0, "who": "parlons", "topology": "1proc"}
    samples = [about | own.simulation(workload, 0.02) for workload in ("seq", "pipe", "oneway")]
    assert [sample["workload"] for sample in samples if sample["per_s"]] == ["seq", "pipe", "oneway"]
    assert own.crowd(3, 0.02)["message_us"]
    assert 180 < len(json.dumps(own.PAYLOAD)) < 220

    peers = [
        {**sample, "who": who, "per_s": sample["per_s"] / 1.6} for sample in samples for who in ("spade", "autogen")
    ]
    lines = report(samples + peers).splitlines()
    assert [line.split()[-2] for line in lines if "| Simulation" in line] == ["met", "met", "missed", "missed"]


@pytest.mark.slow
def test_every_scaling_case_does_its_work(benchmark):
    scale = benchmark("scale")
    units = {name: scale.take(case, 3, 0, None).units for name, case in scale.CASES.items()}
    assert all(units.values())
    assert units["csv-rows"] == 3


def test_the_light_workloads_run(benchmark):
    own = benchmark("messaging.on_parlons")
    assert own.simulation("pipe", 0.02, trace="light")["per_s"]
    assert own.fan_out(3, 0.02, trace="light")["per_s"]


@pytest.mark.slow
@pytest.mark.parametrize("processes", [[["server", "client"]], [["server"], ["client"]]], ids=["one", "two"])
def test_the_echo_runs_in_services(benchmark, broker, monkeypatch, processes):
    monkeypatch.setenv("PYTHONPATH", str(BENCHMARKS), prepend=os.pathsep)
    [figures] = benchmark("messaging.on_parlons").as_services(processes, ["pipe"], 0.02, broker)
    assert figures["per_s"]


def test_a_target_goes_by_mangos_default_loop_and_uvloop_is_shown_beside_it(benchmark):
    rates = {"parlons:light": 140, "mango:asyncio": 100, "mango": 200}
    about = {"round": 0, "topology": "1proc", "workload": "seq"}
    report = benchmark("messaging.report").report([about | {"who": who, "per_s": rates[who]} for who in rates])
    cells = [cell.strip() for cell in report.splitlines()[2].strip("|").split("|")]
    assert cells[1:] == ["1.40", "1.40 to 1.40", "at least 1.3", "met", "0.70"]


def test_rows_share_their_rivals(benchmark):
    run = benchmark("run")
    plan = run.make_plan([run.ROWS["light"], run.ROWS["service"], run.ROWS["pipe"]], ["seq"], ["mango"])
    assert plan == {"1proc": {who: ["seq"] for who in ("parlons:light", "parlons:service", "mango", "mango:asyncio")}}


def test_the_simulated_costs_are_counted(benchmark):
    cases = benchmark("costs").CASES
    assert cases["stop"].measure(20, "")["left the directory"] == 2
    assert [cases[name].measure(3, "")["answers"] for name in ("start-run", "start-simulation")] == [3, 3]


@pytest.mark.slow
def test_the_gossip_of_the_studies_runs_and_each_study_is_shorter_than_mangos(benchmark):
    studies = benchmark("studies")
    values = studies.parlons_results(studies.STUDIES["gossip"], "--set", "node.count=9")[1].values()
    assert 1 < min(values) == pytest.approx(max(values), abs=1e-3)
    assert all(studies.lines(it.scenario, it.code) < studies.lines(it.in_mango[0]) for it in studies.STUDIES.values())


@pytest.mark.slow
def test_agents_come_and_go_under_narrow_accounts_and_leave_nothing(benchmark, server, system):
    assert benchmark("created").measure(server.url, server.management.url, system, 50)["retire_s"]


@pytest.mark.slow
def test_the_durable_steps_are_each_done_once(benchmark, broker, monkeypatch, capsys):
    monkeypatch.setenv("PYTHONPATH", str(BENCHMARKS), prepend=os.pathsep)
    monkeypatch.setattr(benchmark("messaging.driver"), "SECONDS", 0.02)
    benchmark("messaging.durable").main(broker)
    assert [json.loads(line)["workload"] for line in capsys.readouterr().out.splitlines()] == ["seq", "pipe"]
