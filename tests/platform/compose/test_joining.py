import re

import pytest

from parlons.deploy.local import free_ports
from support.containers import fresh_stack_name, need_compose, remove_stack
from support.shell import page_steps, sh

pytestmark = [pytest.mark.docker, pytest.mark.broker]

# When each container of the running stack was started, to show that joining restarts none.
STARTS = """
echo STARTED $(docker ps --quiet --filter label=com.docker.compose.project=parlons-demo |
  xargs docker inspect --format '{{.Name}}@{{.State.StartedAt}}' | sort)
"""


def joined(folder):
    return re.search("^name: (.+)", (folder / "greeter/join.yml").read_text(), re.MULTILINE)[1]


def test_the_guide_adds_an_agent_to_a_running_stack(tmp_path):
    need_compose()
    start, join, leave = page_steps("docs/guides/join-a-system.md", __file__)
    # Word for word, but for the stack's name: a reader may have the guide's own stack on this machine.
    stack = fresh_stack_name()
    script = "".join([start, STARTS, join, STARTS, leave])
    try:
        done = sh(
            *("bash", "-ec", script.replace("parlons-demo", stack)),
            cwd=tmp_path,
            env={"PARLONS_CONSOLE_PORT": str(free_ports(1)[0])},
            timeout=1200,
        )
        assert sh("docker", "volume", "ls", "--quiet", "--filter", f"name={joined(tmp_path)}").stdout == ""
    finally:
        if (tmp_path / "greeter/join.yml").exists():
            remove_stack(joined(tmp_path))
        remove_stack(stack)

    assert '"Bonjour, Grace!"' in done.stdout
    assert {"greeter", "robot", "learner"} <= set(re.findall(r"^(\w+)  # ", done.stdout, re.MULTILINE))
    assert "greet(guest: str)" in done.stdout
    assert "Removed the account greeter\n" in done.stdout
    assert "Removed the mailboxes of greeter, greeter_guest" in done.stdout
    before, after = re.findall("^STARTED (.+)", done.stdout, re.MULTILINE)
    assert before == after
