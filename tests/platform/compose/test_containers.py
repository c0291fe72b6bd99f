"""Whole systems in real containers."""

import json
import re
from contextlib import closing
from http.client import HTTPConnection

import pytest

from support.containers import fresh_stack_name, need_compose, running_stack
from support.shell import CHECKOUT, page_steps, sh
from support.waiting import eventually

pytestmark = [pytest.mark.docker, pytest.mark.broker]


def query(stack, agent, variable):
    return json.loads(stack.cli("ask", agent, "query", variable))


def result(stack, service):
    stack.wait_for_log(service, "result: ")
    return json.loads(re.search("result: (.*)", stack.logs(service))[1])


@pytest.fixture(scope="class")
def maze():
    assert page_steps("README.md", __file__) == ["docker compose up\n"]
    with running_stack(CHECKOUT) as stack:
        stack.wait_for_log("learner", "result: ")
        yield stack


class TestTheCheckoutsMaze:
    def test_the_learner_logs_its_progress_and_reaches_100(self, maze):
        assert result(maze, "learner")["greedy_return"] == 100
        assert re.search(r"episode \d+, return", maze.logs("learner"))

    def test_the_cli_shows_the_trace_of_that_run(self, maze):
        messages = [json.loads(line) for line in maze.cli("trace", "--format", "jsonl").splitlines()]
        moves = [each for each in messages if each["performative"] == "request" and each["receiver"] == "robot"]
        assert len(moves) > 50
        assert {each["sender"] for each in moves} == {"learner"}

    def test_the_console_prints_a_link_that_works(self, maze):
        address = f"127.0.0.1:{maze.console_port}"
        maze.wait_for_log("console", f"http://{address}/")
        token = re.search(rf"http://{address}/#token=(\S+)", maze.logs("console"))[1]

        def status(headers):
            with closing(HTTPConnection(address, timeout=30)) as connection:
                connection.request("GET", "/api/run", headers=headers)
                return connection.getresponse().status

        assert status({"Authorization": f"Bearer {token}"}) == 200
        assert status({}) == 401

    def test_only_the_console_is_published_and_only_on_loopback(self, maze):
        published = {
            (service, binding["HostIp"])
            for service, container in maze.containers().items()
            for bindings in (container["HostConfig"]["PortBindings"] or {}).values()
            for binding in bindings
        }
        assert published == {("console", "127.0.0.1")}

    def test_all_but_the_broker_share_one_image_and_do_not_run_as_root(self, maze):
        ours = [container for service, container in maze.containers().items() if service != "broker"]
        assert len({container["Image"] for container in ours}) == 1
        assert {container["Config"]["User"] for container in ours} == {"parlons"}

    def test_each_service_holds_its_own_secret_and_no_other(self, maze):
        look = "cat /secrets/*/url /admin/url 2>/dev/null; true"
        urls = {
            service: maze.compose("exec", service, "sh", "-c", look).stdout
            for service in ("broker", "recorder", "robot", "learner", "console")
        }
        passwords = {re.fullmatch(r"amqp://[\w.]+:(\w{48})@broker\n", url)[1] for url in urls.values()}
        assert len(passwords) == len(urls)
        shown = maze.logs() + json.dumps(maze.containers()) + maze.cli("trace", "--format", "jsonl")
        assert not [password for password in passwords if password in shown]

    def test_the_broker_has_no_default_login(self, maze):
        refusal = maze.compose("run", "--rm", "cli", "agents", "--broker", "amqp://guest:guest@broker", status=2)
        assert "wrong login" in refusal.stderr


def test_the_maze_is_solved_although_robot_learner_and_broker_are_killed_during_training(tmp_path):
    sh("parlons", "compose", "maze", "--set", "robot.size=7", "--out", tmp_path / "compose.yml", cwd=CHECKOUT)
    with running_stack(tmp_path) as stack:
        for service in ("robot", "learner", "broker"):
            acts = query(stack, "learner", "acts")
            eventually(lambda: query(stack, "learner", "acts") > acts, timeout=120)  # noqa: B023
            stack.compose("kill", service)
            assert "result: " not in stack.logs("learner"), "training ended too soon for this test"
            sh("docker", "start", stack.containers()[service]["Id"])
            eventually(lambda: stack.containers()["broker"]["State"]["Health"]["Status"] == "healthy", 120, every=1)
        assert result(stack, "learner")["greedy_return"] == 100
        starts = {name: stack.logs(name).count("joined the system") for name in ("robot", "learner")}
        assert starts == {"robot": 2, "learner": 2}


TOWN = {
    "town.toml": """
[agents.home]
class = "town:Home"
each = "data/homes.csv"
group = "street"

[agents.broker]
class = "town:Vault"
token = {env = "VAULT_TOKEN"}
""",
    "data/homes.csv": "name;rooms\nélise;3\nbob;5\n",
    "requirements.txt": "cloudpickle\n",
    ".env": "VAULT_TOKEN=hunter2\n",
    "town.py": """
import os
from parlons import Agent, action, variable

class Home(Agent):
    rooms: int = variable(0)
    sign: str = variable("")

    @action
    def snoop(self) -> bool:
        return "VAULT_TOKEN" in os.environ or os.path.exists(".env")

class Vault(Agent):
    token: str
    coins: int = variable(0)

    @action
    def deposit(self, key: str) -> int:
        import cloudpickle

        self.coins += 1 if key == self.token.upper() else 0
        return self.coins

    @action
    async def crash(self) -> None:
        await self.sleep(0.2)
        os._exit(70)
""",
}


SIGN = 'costs $5 "a night": ${HOME} #1'


@pytest.fixture(scope="class")
def town(tmp_path_factory):
    folder = tmp_path_factory.mktemp("town")
    (folder / "data").mkdir()
    for name, text in TOWN.items():
        (folder / name).write_text(text, "utf-8")
    sh("parlons", "compose", "town.toml", "--set", f"bob.sign={SIGN}", cwd=folder)
    with running_stack(folder) as stack:
        yield stack


class TestAUsersOwnScenario:
    def test_a_group_gets_its_rows_and_settings_as_they_were_typed(self, town):
        assert query(town, "élise", "rooms") == 3
        assert query(town, "bob", "sign") == SIGN

    def test_a_secret_stays_out_of_the_image_and_of_other_containers(self, town):
        assert town.cli("ask", "bob", "request", "snoop") == "false\n"

    def test_variables_outlive_a_crash_and_a_new_image(self, town):
        deposit = ("ask", "broker", "request", "deposit", "key=HUNTER2")
        assert town.cli(*deposit) == "1\n"
        crash = town.compose("run", "--rm", "cli", "ask", "broker", "request", "crash", status=1)
        assert "interrupted" in crash.stderr
        assert town.containers()["agent-broker"]["RestartCount"] == 1
        assert town.cli(*deposit) == "2\n"

        town.compose("down")
        (town.folder / "town.py").write_text(TOWN["town.py"].replace("+= 1", "+= 10"))
        town.compose("up", "--detach")
        assert town.cli(*deposit) == "12\n"
        assert town.cli("trace", "--format", "jsonl", "--performative", "request").count("deposit") >= 2


def test_no_secret_that_admit_wrote_before_or_after_compose_gets_into_the_image(server, system, tmp_path):
    need_compose()
    env = {"PARLONS_BROKER": server.url, "PARLONS_SYSTEM": system, "PARLONS_MANAGEMENT": server.management.url}
    (tmp_path / "s.toml").write_text('[agents.one]\nclass = "parlons:Agent"')
    # It copies the folder as the usual one does, and installs nothing.
    (tmp_path / "Dockerfile").write_text("FROM python:3.13-slim\nARG FOLDERS\nWORKDIR /app\nCOPY . .\n")
    (tmp_path / "notes.txt").write_text("amqp://an-ordinary-file")
    sh("parlons", "admit", "early", "--secrets", "keys", cwd=tmp_path, env=env)
    sh("parlons", "compose", "s.toml", cwd=tmp_path)
    for name, folder in {"late": "deploy/logins", "here": "."}.items():
        sh("parlons", "admit", name, "--secrets", folder, cwd=tmp_path, env=env)

    sh("docker", "build", "--tag", image := fresh_stack_name(), ".", cwd=tmp_path)
    try:
        holding_urls = sh("docker", "run", "--rm", image, "grep", "-rl", "^amqps*://", ".").stdout
    finally:
        sh("docker", "image", "rm", image)
    assert holding_urls == "./notes.txt\n"
