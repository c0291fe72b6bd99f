"""`parlons sweep`, `parlons.sweep` and `parlons metrics`."""

import csv
import io
import json
import math
import os
import signal
import statistics
import subprocess
from concurrent.futures import Executor, Future, ProcessPoolExecutor
from pathlib import Path

import psutil
import pytest

import parlons
from parlons import UsageError
from support.shell import sh
from support.traced import event, write
from support.waiting import eventually

slow = pytest.mark.slow
TARIFFS = {"home.tariff": [0.1, 0.2]}


def table(path):
    return list(csv.DictReader(io.StringIO(Path(path).read_text("utf-8"))))


def sweep(*words, **options):
    return sh("parlons", "sweep", "town.toml", "--out", "out", *words, **options)


def made_at():
    return {file.parent.name: file.stat().st_mtime_ns for file in Path("out/runs").glob("*/outcome.json")}


@pytest.mark.slow
def test_a_sweep_gives_a_row_for_each_run_their_metrics_and_means_with_intervals(town):
    done = parlons.sweep("town.toml", vary=TARIFFS, seeds=range(3), out="out")
    single = parlons.run("town.toml", seed=2, set={"home.tariff": 0.2})
    row = done.results[-1]
    assert (row["run"], row["home.tariff"], row["seed"], row["error"]) == ("2-seed2", 0.2, 2, None)
    assert row["grid.paid"] == single.results["grid"]["paid"] == float(table("out/results.csv")[-1]["grid.paid"])
    assert row["mean(home.used)"] == pytest.approx(statistics.mean(row[f"home_{n}.used"] for n in (1, 2, 3)))
    recorded = [it for it in table("out/metrics.csv") if it["run"] == "2-seed2"]
    assert list(recorded[0]) == ["run", "home.tariff", "seed", "at", "agent", "metric", "value", "day"]
    assert [(float(it["value"]), int(it["day"])) for it in recorded] == [
        (it["value"], it["day"]) for it in single.metrics
    ]
    paid = [it["grid.paid"] for it in done.results[:3]]
    half = 4.302653 * statistics.stdev(paid) / math.sqrt(3)  # Student's t for 2 degrees of freedom
    expected = {"home.tariff": 0.1, "measure": "grid.paid", "runs": 3, "mean": statistics.mean(paid)}
    assert done.summary[0] == pytest.approx(
        expected | {"low": expected["mean"] - half, "high": expected["mean"] + half}
    )
    assert Path("out/plot.png").read_bytes().startswith(b"\x89PNG")


@slow
def test_killed_twice_it_goes_on_where_it_was_and_equals_the_single_runs(town):
    words = "--vary", "home.tariff=0.1,0.2,0.3", "--seeds", "0..19", "--set", "home_1.trouble=gate"
    kept = {}
    for gate, blow in ((5, signal.SIGKILL), (12, signal.SIGINT)):
        Path("../gate").write_text(str(gate))
        Path("waiting").unlink(missing_ok=True)
        command = ["parlons", "sweep", "town.toml", "--out", "out", "--workers", "1", *words]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            eventually(lambda: Path("waiting").exists())
            helpers = psutil.Process(process.pid).children(recursive=True)
            assert "another process is sweeping" in sweep(*words, status=2).stderr
            process.send_signal(blow)
            assert blow == signal.SIGKILL or "36 of 60 runs are done" in process.stderr.read()
        eventually(lambda: not any(it.is_running() and it.status() != "zombie" for it in helpers))  # noqa: B023
        assert len(made_at()) == 3 * gate
        assert kept.items() <= made_at().items()
        kept = made_at()
    Path("../gate").write_text("99")
    sweep(*words)
    assert kept.items() <= made_at().items()
    rows = table("out/results.csv")
    assert [(row["home.tariff"], row["seed"]) for row in rows] == [
        (t, str(s)) for t in ("0.1", "0.2", "0.3") for s in range(20)
    ]
    for row in rows:
        single = parlons.run("town.toml", seed=int(row["seed"]), set={"home.tariff": float(row["home.tariff"])})
        assert float(row["grid.paid"]) == single.results["grid"]["paid"]
    # Neither what a module keeps nor the order of a set differs from a run on its own.
    alone = sh("parlons", "run", "--like", "out/runs/3-seed19", "--json")
    assert alone.stderr.splitlines() == [
        "Nothing has changed since out/runs/3-seed19.",
        "The results are the same as that run's.",
    ]
    order = json.loads(alone.stdout)["results"]["grid"]["deep"]["order"]
    assert {(row["grid.deep.serial"], *json.loads(row["grid.deep.order"])) for row in rows} == {("0", *order)}


@slow
def test_it_takes_more_values_and_seeds_but_refuses_other_code_tables_or_settings(town):
    (town / "weather.py").write_text("from pathlib import Path\ndef sun(): return int(Path('sky.txt').read_text())")
    (town / "sky.txt").write_text("2")
    (town / "select.py").write_text("raise SystemExit('this is not the standard library')")
    parlons.sweep("town.toml", vary=TARIFFS, seeds=[0], out="out")
    first = made_at()
    (town / "analysis.py").write_text("print('not part of the model')")
    done = parlons.sweep("town.toml", vary={"home.tariff": [0.3, 0.2]}, seeds=[0, 1], out="out")
    assert [row["run"] for row in done.results] == ["3-seed0", "3-seed1", "2-seed0", "2-seed1"]
    assert first.items() <= made_at().items()
    for other, complaint in [
        ({"set": {"grid.word": "x"}}, "grid.word is new"),
        ({"duration": "1h"}, "duration was null and is 3600"),
        ({"vary": {"home.kwh": [1]}}, "what is varied was home.tariff and is home.kwh"),
    ]:
        with pytest.raises(UsageError, match=complaint):
            parlons.sweep("town.toml", **{"vary": TARIFFS, "out": "out"} | other)
    for name, more in (("homes.csv", "4,8\n"), ("weather.py", " * 2"), ("sky.txt", "0")):
        before = (town / name).read_text()
        (town / name).write_text(before + more)
        with pytest.raises(UsageError, match=f"{name} has changed"):
            parlons.sweep("town.toml", vary=TARIFFS, out="out")
        (town / name).write_text(before)


@slow
def test_an_edit_while_it_runs_stops_it(town):
    assert "weather.py has changed" in sweep("--set", "home_1.trouble=edit", "--workers", 1, status=2).stderr
    assert not made_at()


@slow
def test_a_run_that_fails_or_dies_is_a_row_that_says_why(town):
    said = sweep("--vary", "home_2.trouble=raise,die", "--seeds", "0..2", status=1).stderr
    errors = [row["error"] for row in table("out/results.csv")]
    assert "2 of 6 runs failed" in said
    assert [bool(error) for error in errors] == [False, True, False] * 2
    assert "the fuse blew" in errors[1]
    assert errors[4] == "its process was killed by SIGKILL"
    assert {row["runs"] for row in table("out/summary.csv")} == {"2"}


@slow
def test_text_never_becomes_a_formula_and_no_column_hides_another(town):
    sweep("--vary", 'grid.word==1+1, @x ,"a,b",-5', "--seeds", "7")
    rows = table("out/results.csv")
    assert [row["grid.word"] for row in rows] == ["'=1+1", "'@x", '"a,b"', "-5"]
    assert [row["grid.word (result)"] for row in rows] == ["'=1+1", "'@x", "a,b", "-5"]
    assert table("out/metrics.csv")[0]["grid.word"] == "'=1+1"


def test_metrics_prints_one_runs_values_with_their_tags_and_dates(tmp_path):
    tags = {"agent": "\t=cmd", "+tag": [1], "n": -1}
    events = [event("metrics", 90, "a", values={"=2*2": -1.5, "gap": None}, tags=tags)]
    calendar = {"start": "2027-06-01T00:00:00+02:00", "zone": "Europe/Berlin"}
    assert sh(
        "parlons", "metrics", write(tmp_path, [], events, clock="virtual", calendar=calendar)
    ).stdout.splitlines() == [
        "at,date,agent,metric,value,agent (tag),'+tag,n",
        "90.0,2027-06-01T00:01:30+02:00,a,'=2*2,-1.5,'\t=cmd,[1],-1",
        "90.0,2027-06-01T00:01:30+02:00,a,gap,,'\t=cmd,[1],-1",
    ]


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({"vary": {"home.tarif": [1]}}, "Did you mean 'tariff'"),
        ({"vary": {"home.tariff": [1, "dear"]}}, "tariff: Input should be a valid number"),
        ({"vary": {"home.tariff": 0.1}}, "takes several values"),
        ({"vary": {"home.tariff": [1, 1]}}, "the value 1 twice"),
        ({"vary": {"grid.token": ["a", "b"]}}, "is a secret"),
        ({"vary": TARIFFS, "set": {"home.tariff": 1}}, "both set and varied"),
        ({"vary": TARIFFS, "seeds": range(60_000)}, "120,000 runs"),
        ({"seeds": range(10**12)}, "from 1 to 100,000"),
        ({"seeds": [0.5]}, "a whole number"),
        ({"set": {"nobody.x": 1}}, "no agent has that name"),
        ({"executor": object()}, "concurrent.futures.Executor"),
        ({"out": "."}, "holds other files"),
    ],
)
def test_a_wrong_call_is_refused_before_anything_runs(town, arguments, complaint):
    with pytest.raises(UsageError, match=complaint):
        parlons.sweep("town.toml", **arguments)
    assert not Path("runs").exists()


@slow
def test_a_dask_cluster_gives_the_same_tables(town, monkeypatch):
    from distributed import Client

    for name in ("PYTHONHASHSEED", "OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        monkeypatch.setenv(name, "1")  # Dask sets these for good, unless they are put back

    here = parlons.sweep("town.toml", vary=TARIFFS, seeds=range(3), out="here")
    with Client(n_workers=2, threads_per_worker=2, host="127.0.0.1", dashboard_address="127.0.0.1:0") as client:
        there = parlons.sweep("town.toml", vary=TARIFFS, seeds=range(3), out="there", executor=client.get_executor())
        assert sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values()) == 6
    assert there.results == here.results
    assert table("there/metrics.csv") == table("here/metrics.csv")


class Elsewhere(Executor):
    """A machine on which the project's folder does not exist."""

    def submit(self, function, *args):
        project = Path.cwd()
        os.rename(project, hidden := project.with_name("hidden"))  # noqa: PTH104
        future = Future()
        future.set_result(function(*args))
        hidden.rename(project)
        return future


@slow
def test_a_machine_without_the_folder_is_sent_the_files_and_sends_the_run_back(town):
    done = parlons.sweep("town.toml", vary=TARIFFS, seeds=[4], out="out", executor=Elsewhere())
    assert done.results[0]["grid.paid"] == parlons.run("town.toml", seed=4).results["grid"]["paid"]
    assert "Nothing has changed" in sh("parlons", "run", "--like", "out/runs/2-seed4").stderr


@slow
def test_a_value_that_json_cannot_keep_is_still_told_from_another(town):
    with ProcessPoolExecutor(1) as pool:
        for _ in range(2):
            done = parlons.sweep("town.toml", set={"grid.anything": (1, 2)}, seeds=[0], out="out", executor=pool)
            assert done.results[0]["error"] is None
    with pytest.raises(UsageError, match=r"grid\.anything was"):
        parlons.sweep("town.toml", set={"grid.anything": (1, 3)}, seeds=[0], out="out")


@slow
def test_large_means_are_printed_with_all_their_whole_digits(town):
    printed = sweep("--set", "grid.paid=123456", "--set", "home.tariff=0", "--seeds", "0..1").stdout
    assert "123456 to 123456" in printed
