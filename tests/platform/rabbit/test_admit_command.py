import pytest

from parlons.deploy.local import free_ports
from parlons.errors import UsageError
from parlons.transports.rabbit.address import Broker
from support.shell import sh
from support.waiting import eventually


@pytest.fixture
def admit(server, system, tmp_path):
    env = {"PARLONS_BROKER": server.url, "PARLONS_SYSTEM": system, "PARLONS_MANAGEMENT": server.management.url}
    return lambda *arguments, status=0: sh("parlons", "admit", *arguments, cwd=tmp_path, env=env, status=status)


@pytest.fixture
def scenario(tmp_path):
    """`scenario(a="g")` writes a scenario whose agent a is in the group g, and gives the options that name it."""

    def scenario(**groups):
        tables = [f'[agents.{name}]\nclass = "town:Anyone"\ngroup = "{group}"\n' for name, group in groups.items()]
        (tmp_path / "s.toml").write_text("".join(tables))
        return "--scenario", "s.toml"

    return scenario


@pytest.fixture
def speaks_for(system, tmp_path):
    """Which of the agents a to d the account's secret lets one send as."""

    def may(login, name):
        try:
            with login.channel() as channel:
                channel.basic_publish(f"{system}.mail", f"{name}.nobody", b"hello")
                channel.basic_qos()
        except UsageError:
            return False
        return True

    return lambda account: [name for name in "abcd" if may(Broker.from_file(tmp_path / f"secrets/{account}/url"), name)]


@pytest.fixture
def mail(broker, system, queues):
    """`mail(*receivers)` posts a body to each, and gives how many wait in every agent's mailbox."""

    def mail(*receivers):
        mailboxes = {queue.rpartition(".")[2]: queue for queue in queues(system) if ".agent." in queue}
        del mailboxes["directory"]
        with Broker(broker).channel() as channel:

            def waiting(name):
                return channel.queue_declare(mailboxes[name], passive=True).method.message_count

            for name in receivers:
                channel.basic_publish(f"{system}.mail", f"someone.{name}", b"hello")
                eventually(lambda name=name: waiting(name))
            return {name: waiting(name) for name in mailboxes}

    return mail


def test_admitting_names_the_secrets_file_and_never_shows_the_secret(admit, server, system, queues, tmp_path):
    done = admit("robot")
    assert done.stdout == "Admitted robot: PARLONS_BROKER_FILE=secrets/robot/url\n"
    assert done.stderr == ""
    with Broker((tmp_path / "secrets/robot/url").read_text()).channel() as channel:
        assert channel.basic_get(f"{system}.agent.robot")[2] is None
    assert (tmp_path / "secrets/.gitignore").read_text() == "*\n"


@pytest.mark.slow
def test_a_scenario_gets_an_account_for_each_group(admit, server, system, queues, tmp_path):
    tables = ['[agents.home]\ncount = 2\ngroup = "street"', '[agents.grid]\ntoken = {env = "NOT_SET_HERE"}']
    (tmp_path / "town.toml").write_text("".join(f'{table}\nclass = "town:Anyone"\n' for table in tables))
    admit("--scenario", "town.toml", "--set", "home.count=3", "--recorder", "--visitor", "ann")
    assert server.names("users", system) == [f"{system}.{name}" for name in ("_ann", "_recorder", "grid", "street")]
    assert f"{system}.agent.home_3" in queues(system)


@pytest.mark.slow
def test_removing_an_agent_leaves_the_others(admit, server, system, queues, tmp_path):
    admit("robot", "learner")
    admit("robot", "--remove")
    assert server.names("users", system) == [f"{system}.learner"]
    assert {f"{system}.agent.robot", f"{system}.agent.learner"} & {*queues(system)} == {f"{system}.agent.learner"}
    assert not (tmp_path / "secrets/robot/url").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("group", "by_scenario", "options"),
    [("g", True, []), ("a", True, []), ("g", False, []), ("g", False, ["--replace"])],
)
def test_removing_one_of_a_group_spares_the_others(admit, scenario, mail, speaks_for, group, by_scenario, options):
    file = scenario(a=group, b=group)
    admit(*file)
    mail("a", "b")
    assert admit(*(file if by_scenario else ()), "a", "--remove", *options).stdout.splitlines() == [
        f"Took a out of the account {group}, which keeps b",
        "Removed the mailbox of a, with the mail that waited for a",
    ]
    admit("a", "--remove", status=2)
    assert mail() == {"b": 1}
    assert speaks_for(group) == ["b"]


@pytest.mark.slow
def test_a_group_is_removed_whole_only_when_called_a_group(admit, mail, server, system, tmp_path):
    admit("a", "b", "--group", "g")
    admit("c")
    refusal = admit("g", "--remove", status=2).stderr
    assert "the group of a, b" in refusal
    assert "parlons admit --group g --remove" in refusal
    assert admit("--group", "g", "--remove").stdout == "Removed the account g\nRemoved the mailboxes of a, b\n"
    assert (mail(), server.names("users", system)) == ({"c": 0}, [f"{system}.c"])
    assert not (tmp_path / "secrets/g/url").exists()


@pytest.mark.slow
def test_removing_a_scenario_takes_what_is_left_of_it(admit, scenario, mail, server, system):
    everything = (*scenario(a="g", b="g"), "--recorder", "--visitor", "ann")
    admit(*everything)
    admit("a", "--remove")
    said = admit(*everything, "--remove").stdout
    assert said.endswith("Removed the mailbox of b\nNot admitted, so not removed: a\n")
    assert (mail(), server.names("users", system)) == ({}, [])
    assert "a is not admitted" in admit(*everything, "--remove", status=2).stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["robbot"], "Did you mean 'robot'?"),
        (["robbot", "--no-account"], "robbot is not admitted"),
        (["--visitor", "ann"], "has no account _ann"),
        (["--system", "elsewhere"], "no system named elsewhere"),
    ],
)
def test_naming_what_is_not_there_removes_nothing(admit, mail, server, system, arguments, cause):
    admit("robot")
    done = admit("robot", *arguments, "--remove", status=2)
    assert cause in done.stderr
    assert (done.stdout, mail(), server.names("users", system)) == ("", {"robot": 0}, [f"{system}.robot"])


@pytest.mark.slow
@pytest.mark.parametrize("options", [[], ["--replace"]])
def test_admitting_to_a_group_keeps_those_in_it(admit, speaks_for, options):
    admit("a", "b", "--group", "g")
    said = admit("d", "--group", "g", *options).stdout
    assert said == "Admitted d to the account g, which keeps a, b: PARLONS_BROKER_FILE=secrets/g/url\n"
    assert speaks_for("g") == ["a", "b", "d"]


@pytest.mark.slow
def test_an_agent_leaves_its_group_only_on_request_and_alone(admit, mail, speaks_for):
    admit("a", "b", "--group", "g")
    assert "--replace" in admit("a", "c", status=2).stderr
    assert mail("a") == {"a": 1, "b": 0}
    assert admit("a", "--replace").stdout.startswith("Took a out of the account g, which keeps b\n")
    assert (speaks_for("a"), speaks_for("g"), mail()) == (["a"], ["b"], {"a": 1, "b": 0})


@pytest.mark.slow
def test_with_replace_the_accounts_follow_a_changing_scenario_and_all_mail_stays(admit, scenario, mail, speaks_for):
    admit(*scenario(a="g", b="g"), "--replace")
    mail("a", "b")
    assert "Took b out of the account g\n" in admit(*scenario(a="g", c="g"), "--replace").stdout
    assert speaks_for("g") == ["a", "c"]
    assert "Removed the account g\n" in admit(*scenario(a="a", b="h", c="h"), "--replace").stdout
    assert [speaks_for(account) for account in "agh"] == [["a"], [], ["b", "c"]]
    admit(*scenario(a="h", b="a", c="h"), "--replace")
    assert [speaks_for(account) for account in "ah"] == [["b"], ["a", "c"]]
    assert mail() == {"a": 1, "b": 1, "c": 0}


@pytest.mark.slow
def test_an_agent_is_not_regrouped_while_its_state_is_out_of_reach(admit, scenario, speaks_for, tmp_path):
    (tmp_path / "states/h").mkdir(parents=True)
    admit(*scenario(a="g"))
    assert "--former g" in admit(*scenario(a="h"), "--replace", "--states", "states", status=2).stderr
    assert speaks_for("g") == ["a"]


@pytest.mark.slow
def test_a_secret_saved_with_a_byte_order_mark_is_kept(admit, tmp_path):
    admit("a")
    file = tmp_path / "secrets/a/url"
    url = file.read_text()
    file.write_text(url, "utf-8-sig")
    admit("a")
    assert file.read_text() == url


@pytest.mark.slow
@pytest.mark.parametrize(
    ("content", "cause"), [(b"", "empty"), ("amqp://host".encode("utf-16"), "not UTF-8"), (b"oops", "malformed")]
)
def test_a_spoilt_secret_is_named_and_can_be_replaced(admit, speaks_for, tmp_path, content, cause):
    admit("a")
    (tmp_path / "secrets/a/url").write_bytes(content)
    [line] = admit("a", status=2).stderr.splitlines()
    assert all(part in line for part in ("secrets/a/url", cause, "--replace"))
    assert admit("a", "--replace").stdout.startswith("Replaced the secret of the account a\n")
    assert speaks_for("a") == ["a"]


@pytest.mark.slow
def test_a_broker_without_the_management_api_can_still_hold_mailboxes(admit, server, system, queues):
    nowhere = f"http://127.0.0.1:{free_ports(1)[0]}"
    assert "--no-account" in admit("robot", "--management", nowhere, status=2).stderr
    assert admit("learner", "--management", nowhere, "--no-account").stdout == "Admitted learner\n"
    assert f"{system}.agent.learner" in queues(system)
    assert server.names("users", system) == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "name the agents"),
        (["../robot"], "not an agent's name"),
        (["directory"], "--recorder"),
        (["--recorder", "--no-account"], "only in mailboxes"),
        (["--visitor", "recorder"], "cannot be called recorder"),
        (["--visitor", "x" * 61], "at most 60 bytes"),
    ],
)
def test_a_wrong_call_is_explained(tmp_path, arguments, cause):
    assert cause in sh("parlons", "admit", *arguments, cwd=tmp_path, status=2).stderr
