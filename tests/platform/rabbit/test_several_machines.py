"""The deployment page's recipe over TLS, with a folder for each machine."""

import json
import os
import re
import shutil
import subprocess
from contextlib import ExitStack, contextmanager

import pytest

from parlons.transports.rabbit.address import Broker
from support.shell import page_steps, sh
from support.tls import tls_server
from support.waiting import eventually

pytestmark = [pytest.mark.broker, pytest.mark.slow]


@contextmanager
def machine(root, command):
    """Run the command in a folder that holds only the secret that it names."""
    secret = re.search(r"(secrets/(\w+))/url", command)
    folder = root / secret[2]
    shutil.copytree(root / secret[1], folder / secret[1])
    env = {name: value for name, value in os.environ.items() if not name.startswith("PARLONS_")}
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(["env", *command.split()], cwd=folder, env=env, stderr=log) as process,
    ):
        try:
            yield
        finally:
            process.terminate()


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("machines")
    admit, services, _ = page_steps("docs/guides/deployment.md", __file__)
    with tls_server(root) as server, ExitStack() as machines:
        sh(
            "bash",
            "-ec",
            admit,
            cwd=root,
            env={"PARLONS_BROKER": server.url, "PARLONS_MANAGEMENT": server.management_url},
        )
        for command in reversed(services.splitlines()):
            machines.enter_context(machine(root, command))
        eventually(lambda: "result: " in (root / "learner/log").read_text(), timeout=180)
        yield root


def test_machines_that_share_only_the_broker_solve_the_maze(root):
    *_, talk = page_steps("docs/guides/deployment.md", __file__)
    said = sh("bash", "-ec", talk, cwd=root).stdout
    assert "move(direction" in said
    assert said.endswith("\n100.0\n")


def test_a_message_that_names_another_sender_than_its_account_is_set_aside_and_traced(root):
    visitor = {"PARLONS_BROKER_FILE": str(root / "secrets/_me/url")}
    forged = {"id": "forged", "performative": "request", "sender": "learner", "receiver": "robot"}
    body = json.dumps({"version": 1, "messages": [forged | {"content": {"action": "reset"}}]})
    with Broker((root / "secrets/_me/url").read_text()).channel() as channel:
        channel.basic_publish("parlons.mail", "visitor_me_0123abcd.robot", body.encode())
        eventually(lambda: "claims to be from 'learner'" in sh("parlons", "aside", env=visitor).stdout)

    eventually(
        lambda: "claims to be from 'learner'" in sh("parlons", "trace", "--summary", cwd=root / "_recorder").stdout
    )
    trace = sh("parlons", "trace", "--format", "jsonl", cwd=root / "_recorder").stdout
    assert "forged" not in [json.loads(line).get("id") for line in trace.splitlines()]
