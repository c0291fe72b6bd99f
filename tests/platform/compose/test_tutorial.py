import pytest

from parlons.deploy.local import free_ports
from support.brokers import need_a_local_broker
from support.containers import fresh_stack_name, need_compose, remove_stack
from support.shell import page_steps, sh

pytestmark = [pytest.mark.slow, pytest.mark.broker]
*FILES, PROCESSES, CONTAINERS = page_steps("docs/tutorial.md", __file__)


def test_the_tutorial_runs_as_processes(tmp_path):
    need_a_local_broker()
    shown = sh("bash", "-ec", "".join([*FILES, PROCESSES]), cwd=tmp_path).stdout
    assert shown.count('"I have read Dune"') == 2


@pytest.mark.docker
def test_the_tutorial_keeps_a_loan_through_the_kill_of_a_container(tmp_path):
    need_compose()
    stack = fresh_stack_name()
    env = {"COMPOSE_PROJECT_NAME": stack, "PARLONS_CONSOLE_PORT": str(free_ports(1)[0])}
    try:
        shown = sh("bash", "-ec", "".join([*FILES, CONTAINERS]), cwd=tmp_path, env=env, timeout=1200).stdout
    finally:
        remove_stack(stack)
    assert '"Emma is yours, me"' in shown
    assert '"Emma": "me"' in shown
