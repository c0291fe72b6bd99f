"""What `parlons compose` and `parlons new` write. No container is started here."""

import json
import shutil
import zipfile

import pytest
import yaml

from parlons.deploy.compose.writer import write_compose_file
from parlons.errors import UsageError
from parlons.scenario.file import bundled_scenarios
from support.containers import need_compose
from support.shell import CHECKOUT, sh

AGENT = """
from pydantic import BaseModel, SecretStr
from parlons import Agent

class Login(BaseModel):
    user: str = ""
    password: SecretStr | None = None

class Plain(Agent):
    note: str = ""
    size: int = 1
    key: SecretStr | None = None
    login: Login = Login()
"""


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Write a scenario of `Plain` agents, given by their tables, and then its compose file."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "plain.py").write_text(AGENT)

    def write(tables, *overrides, **options):
        text = "".join(f'[agents."{name}"]\nclass = "plain:Plain"\n{keys}\n' for name, keys in tables.items())
        (tmp_path / "lab.toml").write_text(text, "utf-8")
        write_compose_file("lab.toml", tmp_path / "docker-compose.yml", overrides, **options)
        return (tmp_path / "docker-compose.yml").read_text("utf-8")

    return write


def services(folder, **env):
    """The services as compose itself reads them."""
    need_compose()
    read = sh("docker", "compose", "--profile", "cli", "config", "--format", "json", cwd=folder, env=env)
    return json.loads(read.stdout)["services"]


def test_the_checkouts_compose_files_are_in_step_with_the_bundled_scenarios(tmp_path, monkeypatch):
    (tmp_path / "platform" / "parlons").mkdir(parents=True)
    shutil.copy(CHECKOUT / "Dockerfile", tmp_path)
    monkeypatch.chdir(tmp_path)
    for name in bundled_scenarios():
        write_compose_file(name, tmp_path / ("docker-compose.yml" if name == "maze" else f"compose/{name}.yml"))

    def files(root):
        return {file.name: file.read_text() for file in [root / "docker-compose.yml", *root.glob("compose/*.yml")]}

    assert files(CHECKOUT) == files(tmp_path), "run `make compose`"


@pytest.mark.parametrize(
    "override", ["a.note=hunter2", "*.key=hunter2", "a.login.password=hunter2", 'a.login={password = "hunter2"}']
)
def test_a_secret_given_with_set_is_refused_before_anything_is_written(write, tmp_path, override):
    with pytest.raises(UsageError, match="would write the secret a") as refusal:
        write({"a": 'note = {env = "UNSET_NOTE"}'}, override)
    assert "hunter2" not in str(refusal.value)
    assert not (tmp_path / "docker-compose.yml").exists()


def test_set_may_name_a_secrets_variable_and_give_the_plain_values_beside_it(write):
    text = write({"a": 'login.password = {env = "PASSWORD"}'}, 'a.key={env = "KEY"}', "a.login.user=ann")
    service = yaml.safe_load(text)["services"]["a"]
    assert {"KEY", "PASSWORD"} <= service["environment"].keys()
    assert "a.login.user=ann" in service["command"]


@pytest.mark.docker
def test_each_agent_or_group_is_a_service_whatever_it_is_called(write, tmp_path):
    write({"broker": "", "null": "", "élève": "", "home": 'count = 3\ngroup = "street"', "car": "count = 2"})
    commands = {name: service.get("command") or [] for name, service in services(tmp_path).items()}
    hosted = {name: command[2] for name, command in commands.items() if command[:1] == ["agent"]}
    assert sorted(hosted.values()) == ["broker", "car_1", "car_2", "null", "street", "élève"]
    assert hosted["agent-broker"] == "broker"
    assert commands.keys() - hosted.keys() == {"broker", "base-image-1", "admission", "recorder", "console", "cli"}


@pytest.mark.docker
@pytest.mark.parametrize("name", ["1e3", "0o17", "null", "on", "y"])
def test_a_name_that_looks_like_another_type_stays_text(write, tmp_path, name):
    write({"on": "", "y": ""}, name=name)
    assert services(tmp_path)["on"]["image"] == services(tmp_path)["y"]["image"] == f"{name}:local"


@pytest.mark.docker
def test_compose_reads_nothing_into_a_setting(write, tmp_path):
    notes = ["${HOME} $5", "a: b # c", "two\n lines\n", "é\x85\u2028\n", "*x &y"]
    write({"one": ""}, *(f"one.note={note}" for note in notes))
    # `config` prints a compose file, in which a plain $ is written twice.
    assert services(tmp_path)["one"]["command"][5::2] == [f"one.note={note}".replace("$", "$$") for note in notes]


@pytest.mark.docker
def test_a_secret_goes_only_to_its_agent_and_is_never_written(write, tmp_path, monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter2")
    assert "hunter2" not in write({"reader": 'note = {env = "TOKEN"}', "other": ""})
    given = {name for name, service in services(tmp_path).items() if "TOKEN" in service.get("environment", {})}
    assert given == {"reader"}


def test_a_compose_file_can_be_written_where_the_secret_is_not_known(write):
    written = yaml.safe_load(write({"reader": 'note = {env = "PARLONS_UNSET_TOKEN"}'}))
    assert written["services"]["reader"]["environment"]["PARLONS_UNSET_TOKEN"] is None


def test_a_package_that_only_the_image_has_is_mentioned_but_no_obstacle(write, tmp_path, caplog):
    (tmp_path / "plain.py").write_text("import only_in_the_image\n" + AGENT)
    assert "  one:" in write({"one": ""})
    assert "only_in_the_image" in caplog.text


def test_a_wrong_setting_is_found_before_anything_is_written(write, tmp_path):
    with pytest.raises(UsageError, match="Did you mean 'size'"):
        write({"one": "sise = 2"})
    assert not (tmp_path / "Dockerfile").exists()


def test_a_table_that_the_image_would_lack_is_refused(write, tmp_path_factory):
    table = tmp_path_factory.mktemp("elsewhere") / "homes.csv"
    table.write_text("size\n1\n")
    with pytest.raises(UsageError, match=r"homes\.csv lies outside"):
        write({"home": f"each = '{table}'"})


def test_a_group_named_after_an_agent_outside_it_is_refused(write):
    with pytest.raises(UsageError, match="Rename the group"):
        write({"a": 'group = "b"', "b": 'group = "c"'})


def test_the_users_own_files_are_kept(write, tmp_path):
    own = {"Dockerfile": "FROM scratch\n", "requirements.txt": "pandas\n", "docker-compose.yml": "services: {}\n"}
    for name, text in (own | {".dockerignore": "data"}).items():
        (tmp_path / name).write_text(text)
    with pytest.raises(UsageError, match="--force"):
        write({"one": ""})
    assert (tmp_path / "docker-compose.yml").read_text() == own.pop("docker-compose.yml")

    assert "dockerfile: Dockerfile.parlons" in write({"one": ""}, force=True)
    assert {name: (tmp_path / name).read_text() for name in own} == own
    assert {"data", "**/.env*", "**/secrets"} <= set((tmp_path / ".dockerignore").read_text().split())


def test_a_bundled_scenario_takes_none_of_the_users_files_into_its_image(tmp_path):
    sh("parlons", "compose", "maze", cwd=tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["docker-compose.yml", "parlons-image"]
    assert "context: parlons-image\n" in (tmp_path / "docker-compose.yml").read_text()


@pytest.mark.parametrize(("scenario", "join"), [("shop.toml", None), ("shop.toml", "town"), ("maze", None)])
def test_folders_of_one_name_get_stacks_of_their_own(tmp_path, monkeypatch, scenario, join):
    def stack(folder):
        folder.mkdir(parents=True, exist_ok=True)
        monkeypatch.chdir(folder)
        (folder / "shop.toml").write_text('[agents.one]\nclass = "parlons:Agent"')
        return write_compose_file(scenario, folder / "docker-compose.yml", join=join)

    assert stack(tmp_path / "p1/shop") == stack(tmp_path / "p1/shop") != stack(tmp_path / "p2/shop")


def test_writing_again_changes_nothing_so_the_image_stays_cached(write, tmp_path):
    def contents():
        return {file: file.read_bytes() for file in tmp_path.rglob("*") if file.is_file() and file.suffix != ".pyc"}

    write({"one": ""})
    before = contents()
    write({"one": ""})
    assert contents() == before
    (wheel,) = tmp_path.glob("vendor/*.whl")
    assert "parlons_agents/scenarios/maze.toml" in zipfile.ZipFile(wheel).namelist()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["greeter", "my-first agent", "élève", "random"])
def test_a_new_project_runs_and_passes_its_own_tests(tmp_path, name):
    sh("parlons", "new", name, cwd=tmp_path)
    results = json.loads(sh("parlons", "run", "scenario.toml", "--json", cwd=tmp_path / name).stdout)["results"]
    assert list(results.values()) == ["Bonjour, Ada!"]
    assert "2 passed" in sh("pytest", cwd=tmp_path / name).stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "cause"), [("2fast", "start with a letter"), ("directory", "platform's"), (".", "not empty")]
)
def test_a_new_project_that_could_not_work_is_not_begun(tmp_path, name, cause):
    (tmp_path / "notes.txt").write_text("mine")
    assert cause in sh("parlons", "new", name, cwd=tmp_path, status=2).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


@pytest.mark.slow
def test_a_project_that_has_moved_keeps_its_stack_and_so_its_volumes(tmp_path):
    def written_in(folder, *options):
        sh("parlons", "compose", "scenario.toml", *options, cwd=folder)
        return [line for line in (folder / "docker-compose.yml").read_text().splitlines() if line.startswith("name:")]

    sh("parlons", "new", "shop", cwd=tmp_path)
    [name] = written_in(tmp_path / "shop")
    moved = (tmp_path / "shop").rename(tmp_path / "store")
    assert written_in(moved) == [name]
    assert written_in(moved, "--name", "other") == written_in(moved) == ["name: other"]


def test_the_volume_of_a_former_group_stays_within_admissions_reach_and_no_one_elses(write):
    write({"a": 'group = "élan"', "b": ""})
    write({"a": 'group = "next"', "b": ""})
    written = yaml.safe_load(write({"a": "", "b": ""}, former=["lost"]))
    mounts = {name: service.get("volumes", []) for name, service in written["services"].items()}
    states = [mount for mount in mounts["admission"] if ":/states/" in mount]
    assert {mount.rpartition("/")[2] for mount in states} == {"a", "b", "élan", "next", "lost"}
    assert {mount.partition(":")[0] for mount in states} <= written["volumes"].keys()
    assert [mount for mount in mounts["a"] if "state" in mount] == ["state-a:/state"]


def test_a_cluster_stays_one_and_has_an_odd_number_of_nodes(write):
    with pytest.raises(UsageError, match="1, 3 or 5"):
        write({"a": ""}, brokers=2)
    assert write({"a": ""}, brokers=3) == write({"a": ""})
    assert {"broker", "broker-2", "broker-3"} <= yaml.safe_load(write({"a": ""}))["services"].keys()
    with pytest.raises(UsageError, match="this stack has 3 brokers"):
        write({"a": ""}, brokers=1)


def test_each_image_that_the_dockerfile_starts_from_is_kept_on_the_machine(write, tmp_path):
    stages = "FROM --platform=linux/amd64 node:22 AS web\r\nfrom python:3.12 as base\r\nFROM base\r\nARG FOLDERS\r\n"
    (tmp_path / "Dockerfile").write_text(stages)
    written = yaml.safe_load(write({"a": ""}))["services"]
    assert [it["image"] for name, it in written.items() if name.startswith("base-")] == ["node:22", "python:3.12"]
