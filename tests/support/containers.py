"""Compose stacks under names of their own, so that a user's stacks are never touched."""

import json
import secrets
from contextlib import contextmanager

import pytest

from parlons.deploy.local import IMAGE, free_ports
from support.brokers import docker_has, succeeds
from support.shell import sh
from support.waiting import eventually


def need_compose():
    if not (succeeds("docker", "compose", "version") and docker_has(IMAGE) and docker_has("python:3.13-slim")):
        pytest.skip(f"needs docker compose with the images {IMAGE} and python:3.13-slim")


def fresh_stack_name():
    return f"parlons-test-{secrets.token_hex(4)}"


def remove_stack(name):
    sh("docker", "compose", "--project-name", name, "down", "--volumes", "--remove-orphans", "--timeout", "1", cwd="/")
    succeeds("docker", "image", "rm", "--no-prune", f"{name}:local")


class Stack:
    def __init__(self, folder, env):
        self.folder, self.name = folder, fresh_stack_name()
        (self.console_port,) = free_ports(1)
        self.env = {"COMPOSE_PROJECT_NAME": self.name, "PARLONS_CONSOLE_PORT": str(self.console_port), **env}

    def compose(self, *arguments, status=0):
        return sh("docker", "compose", *arguments, cwd=self.folder, env=self.env, status=status)

    def cli(self, *arguments, status=0):
        return self.compose("run", "--rm", "cli", *arguments, status=status).stdout

    def logs(self, *services):
        return self.compose("logs", "--no-color", *services).stdout

    def wait_for_log(self, service, text, timeout=240):
        try:
            eventually(lambda: text in self.logs(service), timeout, every=1)
        except AssertionError:
            pytest.fail(f"{service} never logged {text!r}:\n{self.compose('logs', '--tail', '20').stdout}")

    def containers(self):
        """What `docker inspect` says of each service."""
        ids = self.compose("ps", "--all", "--quiet").stdout.split()
        inspected = json.loads(sh("docker", "inspect", *ids).stdout)
        return {each["Config"]["Labels"]["com.docker.compose.service"]: each for each in inspected}


@contextmanager
def running_stack(folder, **env):
    """`docker compose up` in the folder, and `down --volumes` afterwards."""
    need_compose()
    stack = Stack(folder, env)
    try:
        stack.compose("up", "--detach")
        yield stack
    finally:
        remove_stack(stack.name)
