"""The benchmarks' own workloads still run in the simulation. Nothing here looks at how fast."""

import json
from importlib import import_module
from pathlib import Path

import pytest


@pytest.fixture
def benchmark(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent.parent / "benchmarks")
    return import_module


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


def test_every_scaling_case_does_its_work(benchmark):
    scale = benchmark("scale")
    units = {name: scale.take(case, 3, 0, None).units for name, case in scale.CASES.items()}
    assert all(units.values())
    assert units["csv-rows"] == 3
