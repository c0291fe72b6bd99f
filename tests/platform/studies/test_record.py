"""run.json, and `parlons run --like`."""

import json
import shutil
from pathlib import Path

import pytest

import parlons
from support.shell import sh


def run(*words, **options):
    return sh("parlons", "run", *words, **options)


def record(folder):
    return json.loads(Path(folder, "run.json").read_text())


def test_the_record_has_the_resolved_scenario_and_a_digest_of_what_it_imports(town):
    (town / "analysis.py").write_text("import town")
    parlons.run("town.toml", seed=7, set={"home.tariff": 0.3}, out="first")
    made = record("first")
    assert (made["seed"], made["set"]) == (7, {"home.tariff": {"value": 0.3}})
    assert made["tables"]["home"]["settings"] == {"tariff": 0.3, "trouble": ""}
    assert made["tables"]["home"]["each"] == {"kwh": [1, 2, 4]}
    assert list(made["files"]) == ["homes.csv", "town.py", "town.toml", "weather.py"]
    assert {"python", "parlons", "pydantic"} <= made["versions"].keys()


@pytest.mark.slow
def test_like_repeats_a_run_in_full_from_anywhere_and_says_what_has_changed(town, tmp_path):
    options = "--seed", 3, "--set", "home_2.tariff=0.5", "--delay", "0.1..0.2", "--trace", "light", "--json"
    first = json.loads(run("town.toml", *options, "--out", "first").stdout)
    assert "parlons run --like first" in sh("parlons", "trace", "first", status=2).stderr
    moved = shutil.move(town, tmp_path / "moved")
    again = run("--like", "moved/first", "--json", "--out", "again", cwd=tmp_path)
    assert json.loads(again.stdout)["results"] == first["results"]
    assert again.stderr.splitlines() == [
        "Nothing has changed since moved/first.",
        "The results are the same as that run's.",
    ]
    assert "pay(" in sh("parlons", "trace", "again", cwd=tmp_path).stdout
    (moved / "weather.py").write_text("def sun(): return 0.5")
    said = run("--like", "first", "--seed", 0, "--set", "grid.word=new", "--set", "grid.pin=5", cwd=moved).stderr
    for phrase in ("weather.py has changed", "the seed was 3 and is 0", "grid.pin was 0 and is 5", "results differ"):
        assert phrase in said
    assert "grid.word may differ" in said


@pytest.mark.slow
def test_no_secret_reaches_the_folder_and_like_asks_for_those_that_were_typed(town):
    (town / "town.toml").write_text('[agents.grid]\nclass = "town:Grid"\npin = {env = "PIN"}\nword = {env = "WORD"}')
    typed = "--set", "grid.token=hunter2-typed", "--set", "grid.url=amqp://me:hunter3@host/"
    run("town.toml", *typed, "--out", "first", env={"PIN": "731", "WORD": "hunter4"})
    assert [file for file in Path("first").rglob("*.*") if b"hunter" in file.read_bytes()] == []
    assert record("first")["tables"]["grid"]["settings"]["pin"] == "***"
    assert "Add --set grid.token=" in run("--like", "first", status=2).stderr
    run("--like", "first", *typed, env={"PIN": "731", "WORD": "hunter4"})


def test_free_text_in_a_scenario_or_an_override_is_kept_nowhere(town):
    (town / "town.toml").write_text('[agents.grid]\nclass = "town:Grid"\nanything = [{hunter1 = 1}]')
    parlons.run("town.toml", set={"grid.url": "hunter2"}, out="first")
    assert record("first")["set"] == {"grid.url": {"withheld": "free text may be a secret"}}
    assert [file for file in Path("first").rglob("*.*") if b"hunter" in file.read_bytes()] == []


@pytest.mark.slow
def test_a_sweep_keeps_the_text_that_it_varies_and_notices_a_change_in_other_text(town):
    words = "parlons", "sweep", "town.toml", "--vary", "grid.word=a,b", "--seeds", "0", "--out", "all", "--set"
    sh(*words, "grid.url=hunter2")
    assert [file for file in Path("all").rglob("*.*") if b"hunter" in file.read_bytes()] == []
    assert "would be mixed" in sh(*words, "grid.url=hunter3", status=2).stderr
    assert "results are the same" in run("--like", "all/runs/2-seed0", "--set", "grid.url=hunter2").stderr


def test_a_value_that_json_would_change_is_not_passed_off_as_kept(town):
    parlons.run("town.toml", set={"grid.anything": (1, 2), "home.tariff": 1}, out="first")
    assert record("first")["set"] == {"grid.anything": {"withheld": "JSON cannot hold it"}, "home.tariff": {"value": 1}}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "complaint"), [('{"version": 9}', "of version 9"), ("{", "cannot read first/run.json")]
)
def test_a_record_that_cannot_be_read_is_named(town, text, complaint):
    (town / "first").mkdir()
    (town / "first/run.json").write_text(text)
    assert complaint in run("--like", "first", status=2).stderr
