"""Real brokers for the tests, and a look at what is on them."""

import os
import shutil
import subprocess
import warnings
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

import pytest

from parlons.deploy.local import IMAGE, local_node
from parlons.deploy.management import Management
from parlons.transports.rabbit.address import Broker


@dataclass(frozen=True)
class Server:
    url: str
    management_url: str | None

    @property
    def management(self):
        return Management(Broker(self.url), self.management_url)

    def names(self, kind, system):
        """The sorted names of a system's "queues", "exchanges" or "users"."""
        listed = self.management.call("GET", *self._path(kind))
        return sorted(item["name"] for item in listed if item["name"].startswith(f"{system}."))

    def remove(self, system):
        for kind in ("users", "exchanges", "queues"):
            for name in self.names(kind, system):
                self.management.call("DELETE", *self._path(kind), name)

    def _path(self, kind):
        return [kind] if kind == "users" else [kind, Broker(self.url).vhost]


def succeeds(*command, timeout=600):
    try:
        return subprocess.run(command, capture_output=True, timeout=timeout).returncode == 0
    except (FileNotFoundError, subprocess.TimeoutExpired):
        return False


@cache
def docker_has(image):
    """Whether Docker has the image, or could pull it."""
    return succeeds("docker", "image", "inspect", image) or succeeds("docker", "pull", image)


def need_a_local_broker():
    if not shutil.which("rabbitmq-server") and not docker_has(IMAGE):
        pytest.skip(f"no RabbitMQ: set PARLONS_TEST_BROKER, or install rabbitmq-server, or Docker with {IMAGE}")


@contextmanager
def any_server():
    """The broker that the environment names; else one from testcontainers; else a local node."""
    if url := os.environ.get("PARLONS_TEST_BROKER"):
        yield Server(url, os.environ.get("PARLONS_TEST_MANAGEMENT"))
    elif docker_has(IMAGE):
        with _container() as server:
            yield server
    else:
        need_a_local_broker()
        with local_node(management=True) as node:
            yield Server(node.url, node.management_url)


@contextmanager
def _container():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        from testcontainers.community.rabbitmq import RabbitMqContainer
        from testcontainers.core.config import ConnectionMode
        from testcontainers.core.config import testcontainers_config as config

        # Inside a container it would look for the broker at a gateway's address.
        config.tc_host_override = "127.0.0.1"
        config.connection_mode_override = ConnectionMode.docker_host
        config.ryuk_disabled = config.ryuk_disabled or not docker_has(config.ryuk_image)
        container = RabbitMqContainer(IMAGE, port=5672, username="guest", password="guest", vhost="/")
        # Its own methods publish on every address.
        container.ports = dict.fromkeys(["5672", "15672"], ("127.0.0.1", None))
        try:
            container.start()
        except BaseException:
            container.stop()
            raise
    try:
        amqp, http = (f"127.0.0.1:{container.get_exposed_port(port)}" for port in (5672, 15672))
        yield Server(f"amqp://guest:guest@{amqp}", f"http://{http}")
    finally:
        container.stop()
