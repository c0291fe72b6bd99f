import re

import pytest

from parlons.deploy.local import free_ports
from support.containers import fresh_stack_name, need_compose, remove_stack
from support.shell import page_steps, sh

pytestmark = [pytest.mark.docker, pytest.mark.broker]

# When each container of the running stack was started, to show that joining restarts none.
STARTS = """
echo STARTED $(docker ps --quiet --filter label=com.docker.compose.project=parlons-tutorial |
  xargs docker inspect --format '{{.Name}}@{{.State.StartedAt}}' | sort)
"""


def test_the_tutorial_adds_an_agent_to_a_running_stack(tmp_path):
    need_compose()
    new, edit, start, join, talk, be_refused, leave = page_steps("docs/tutorial.md", __file__)
    # Word for word, but for the stack's name: a reader may have the tutorial's own stack on this machine.
    stack = fresh_stack_name()
    script = "".join([new, edit, start, STARTS, join, talk, be_refused, STARTS, leave])
    try:
        done = sh(
            *("bash", "-ec", script.replace("parlons-tutorial", stack)),
            cwd=tmp_path,
            env={"PARLONS_CONSOLE_PORT": str(free_ports(1)[0])},
            timeout=1200,
        )
        assert sh("docker", "volume", "ls", "--quiet", "--filter", f"name={stack}").stdout == ""
    finally:
        for file in tmp_path.glob("greeter/join.yml"):
            remove_stack(re.search("^name: (.+)", file.read_text(), re.MULTILINE)[1])
        remove_stack(stack)

    for said in ('greeter_guest: "Bonjour, Ada!"', "2 passed", '"Bonjour, Grace!"', '"Au revoir, Grace!"'):
        assert said in done.stdout
    assert {"greeter", "robot", "learner"} <= set(re.findall(r"^(\w+)  # ", done.stdout, re.MULTILINE))
    assert "see_off(guest: str)" in done.stdout
    assert "does not hold: guest in guests" in done.stderr
    assert "Removed the account greeter\n" in done.stdout
    assert "Removed the mailboxes of greeter, greeter_guest" in done.stdout
    before, after = re.findall("^STARTED (.+)", done.stdout, re.MULTILINE)
    assert before == after
