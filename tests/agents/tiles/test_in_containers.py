import json

import pytest

from support.containers import Stack, need_compose, remove_stack
from support.shell import CHECKOUT, page_steps, sh

pytestmark = [pytest.mark.docker, pytest.mark.broker]


def test_the_documented_stack_trains_remembering_to_its_full_strength():
    need_compose()
    (commands,) = page_steps("docs/guides/tile-world.md", __file__)
    stack = Stack(CHECKOUT, {"COMPOSE_FILE": "compose/tiles.yml"})
    try:
        sh("bash", "-ec", commands, cwd=CHECKOUT, env=stack.env)
        stack.wait_for_log("experimenter", "result: ", timeout=600)
        rewards = json.loads(stack.cli("ask", "experimenter", "query", "rewards"))
        cached = stack.compose("exec", "-T", "worker_1", "find", "/home", "/state", "/tmp", "-name", "*.nbc").stdout
    finally:
        remove_stack(stack.name)
    at_least = {"1+1": 134, "1+2": 158, "2+1": 152, "2+2": 186, "3+3": 222}
    assert {scene: min(reward, at_least[scene]) for scene, reward in rewards.items()} == at_least
    assert "_look" in cached  # although its user cannot write beside the package
