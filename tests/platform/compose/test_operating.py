"""One stack through its years: left by the last release, upgraded, regrouped, backed up and restored."""

import json
import os
import sys

import pytest

from support.containers import running_stack
from support.shell import CHECKOUT, page_steps, sh
from support.waiting import eventually

pytestmark = [pytest.mark.docker, pytest.mark.broker, pytest.mark.slow]

RELEASE = "635ec45"
AGENTS = """
from parlons import Agent, Message, action, on, variable

class Home(Agent):
    heard: list[int] = variable([])

    @on("inform")
    def hear(self, number: int) -> None:
        self.heard.append(number)
        (self.folder / "last").write_text(str(number))

    @action
    async def tell(self, peers: list[str], first: int, last: int) -> None:
        for peer in peers:
            for number in range(first, last + 1):
                await self.send(Message(performative="inform", receiver=peer, content=number))

    @action
    def show(self) -> list:
        return [self.heard, int((self.folder / "last").read_text())]
"""
PEERS = ["home_3", "shop"]


def write_scenario(folder, homes, shop):
    tables = {"home": f'count = 12\ngroup = "{homes}"', "shop": f'group = "{shop}"', "post": ""}
    (folder / "town.toml").write_text(
        "".join(f'[agents.{name}]\nclass = "town:Home"\n{it}\n' for name, it in tables.items())
    )


def tell(stack, first, last):
    stack.cli("ask", "post", "request", "tell", f"peers={json.dumps(PEERS)}", f"first={first}", f"last={last}")


def have_heard(stack, last):
    for peer in PEERS:
        assert json.loads(stack.cli("ask", peer, "request", "show")) == [list(range(1, last + 1)), last]
    return True


@pytest.fixture(scope="module")
def town(tmp_path_factory):
    """As the release left it: killed, with state, and with mail that waits."""
    folder, release = tmp_path_factory.mktemp("town"), tmp_path_factory.mktemp("release")
    sh("bash", "-ec", f"git archive {RELEASE} protocols platform agents | tar -x -C {release}", cwd=CHECKOUT)
    (folder / "town.py").write_text(AGENTS)
    write_scenario(folder, homes="street", shop="shop")
    path = [*map(str, release.iterdir()), os.environ.get("PYTHONPATH", "")]
    sh(sys.executable, "-m", "parlons", "compose", "town.toml", cwd=folder, env={"PYTHONPATH": os.pathsep.join(path)})
    assert "x-parlons" in (folder / "docker-compose.yml").read_text()
    with running_stack(folder) as stack:
        tell(stack, 1, 5)
        have_heard(stack, 5)
        stack.compose("kill", "street", "shop")
        tell(stack, 6, 10)
        stack.compose("kill", "post", "recorder")
        stack.compose("down")
        yield stack


def test_the_releases_stack_comes_up_whole_and_healthy(town):
    sh("parlons", "compose", "town.toml", cwd=town.folder)
    town.compose("up", "--detach")
    assert have_heard(town, 10)
    traced = town.cli("trace", "--format", "jsonl", "--agent", "shop", "--performative", "inform").splitlines()
    assert [it["content"] for it in map(json.loads, traced) if it["sender"] == "post"] == list(range(1, 11))

    def health():
        return {
            name: it["State"]["Health"]["Status"] for name, it in town.containers().items() if it["State"]["Running"]
        }

    services = ["broker", "recorder", "street", "shop", "post", "console"]
    eventually(lambda: health() == dict.fromkeys(services, "healthy"), 90, every=1)


def test_regrouped_agents_keep_their_variables_their_folders_and_their_mail(town):
    town.compose("stop", "street", "shop")
    tell(town, 11, 15)
    write_scenario(town.folder, homes="avenue", shop="street")
    sh("parlons", "compose", "town.toml", cwd=town.folder)
    town.compose("up", "--detach", "--remove-orphans")
    assert have_heard(town, 15)
    assert "shop" not in town.compose("exec", "avenue", "ls", "/state").stdout


def test_a_backup_is_taken_and_put_back_as_the_guide_says(town):
    backup, *restore = page_steps("docs/guides/deployment.md", __file__)[0].splitlines(keepends=True)
    sh("bash", "-ec", backup, cwd=town.folder, env=town.env)
    tell(town, 16, 20)
    assert have_heard(town, 20)
    sh("bash", "-ec", "".join(restore), cwd=town.folder, env=town.env)
    assert json.loads(town.cli("ask", "shop", "request", "show")) == [list(range(1, 16)), 15]
    tell(town, 21, 21)
    assert json.loads(town.cli("ask", "shop", "query", "heard"))[-2:] == [15, 21]


def test_a_stack_grows_into_a_cluster_with_its_mail_and_outlives_its_first_broker(tmp_path):
    (tmp_path / "town.py").write_text(AGENTS)
    write_scenario(tmp_path, homes="street", shop="shop")
    sh("parlons", "compose", "town.toml", cwd=tmp_path)
    with running_stack(tmp_path) as town:
        tell(town, 1, 5)
        town.compose("stop", "street", "shop")
        tell(town, 6, 10)
        sh("parlons", "compose", "town.toml", "--brokers", "3", cwd=tmp_path)
        town.compose("up", "--detach")
        queues = town.compose("exec", "broker-3", "rabbitmqctl", "-q", "list_queues", "type", "--no-table-headers")
        assert set(queues.stdout.split()) == {"quorum"}
        assert have_heard(town, 10)
        town.compose("pause", "broker")  # harder than a death, which closes its connections
        tell(town, 11, 15)
        assert have_heard(town, 15)
