import pytest

from parlons.rabbit.address import Broker
from parlons.rabbit.local import free_ports
from support.shell import sh


@pytest.fixture
def admit(server, system, tmp_path):
    env = {"PARLONS_BROKER": server.url, "PARLONS_SYSTEM": system, "PARLONS_MANAGEMENT": server.management.url}
    return lambda *arguments, status=0: sh("parlons", "admit", *arguments, cwd=tmp_path, env=env, status=status)


def test_admitting_names_the_secrets_file_and_never_shows_the_secret(admit, server, system, queues, tmp_path):
    done = admit("robot")
    assert done.stdout == "Admitted robot: PARLONS_BROKER_FILE=secrets/robot/url\n"
    assert done.stderr == ""
    with Broker((tmp_path / "secrets/robot/url").read_text()).channel() as channel:
        assert channel.basic_get(f"{system}.agent.robot")[2] is None
    assert (tmp_path / "secrets/.gitignore").read_text() == "*\n"


def test_a_scenario_gets_an_account_for_each_group(admit, server, system, queues, tmp_path):
    tables = ['[agents.home]\ncount = 2\ngroup = "street"', '[agents.grid]\ntoken = {env = "NOT_SET_HERE"}']
    (tmp_path / "town.toml").write_text("".join(f'{table}\nclass = "town:Anyone"\n' for table in tables))
    admit("--scenario", "town.toml", "--set", "home.count=3", "--recorder", "--visitor", "ann")
    assert server.names("users", system) == [f"{system}.{name}" for name in ("_ann", "_recorder", "grid", "street")]
    assert f"{system}.agent.home_3" in queues(system)


def test_removing_an_agent_leaves_the_others(admit, server, system, queues, tmp_path):
    admit("robot", "learner")
    admit("robot", "--remove")
    assert server.names("users", system) == [f"{system}.learner"]
    assert {f"{system}.agent.robot", f"{system}.agent.learner"} & {*queues(system)} == {f"{system}.agent.learner"}
    assert not (tmp_path / "secrets/robot/url").exists()


def test_a_broker_without_the_management_api_can_still_hold_mailboxes(admit, server, system, queues):
    nowhere = f"http://127.0.0.1:{free_ports(1)[0]}"
    assert "--no-account" in admit("robot", "--management", nowhere, status=2).stderr
    assert admit("learner", "--management", nowhere, "--no-account").stdout == "Admitted learner\n"
    assert f"{system}.agent.learner" in queues(system)
    assert server.names("users", system) == []


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "name the agents"),
        (["../robot"], "not an agent's name"),
        (["directory"], "--recorder"),
        (["--visitor", "recorder"], "cannot be called recorder"),
        (["--visitor", "x" * 61], "at most 60 bytes"),
    ],
)
def test_a_wrong_call_is_explained(tmp_path, arguments, cause):
    assert cause in sh("parlons", "admit", *arguments, cwd=tmp_path, status=2).stderr
