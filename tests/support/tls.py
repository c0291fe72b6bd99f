"""A RabbitMQ that speaks TLS, under a certificate authority made on the spot."""

import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from parlons.deploy.local import ProcessNode, free_ports
from parlons.transports.rabbit.address import Broker
from support.brokers import Server

_NEW_CERTIFICATE = "openssl req -x509 -newkey rsa:2048 -nodes -days 2"


def make_authority(folder):
    """Write ca.pem, and broker.pem for the host name localhost alone."""
    for options in (
        "-subj /CN=authority -keyout ca.key -out ca.pem -addext keyUsage=keyCertSign",
        "-subj /CN=localhost -keyout broker.key -out broker.pem -CA ca.pem -CAkey ca.key"
        " -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE",
    ):
        subprocess.run(f"{_NEW_CERTIFICATE} {options}".split(), cwd=folder, check=True, capture_output=True)
    return folder / "ca.pem"


@contextmanager
def tls_server(folder):
    server = shutil.which("rabbitmq-server")
    if not (server and shutil.which("openssl")):
        pytest.skip("the TLS tests need rabbitmq-server and openssl on PATH")
    authority = make_authority(folder)
    amqps, https = free_ports(2)
    settings = {"listeners.ssl.1": f"127.0.0.1:{amqps}", "management.ssl.ip": "127.0.0.1", "management.ssl.port": https}
    for section in ("ssl_options", "management.ssl"):
        settings |= {f"{section}.certfile": folder / "broker.pem", f"{section}.keyfile": folder / "broker.key"}
    with ProcessNode(Path(server), management=True, settings=settings) as node:
        plain = Broker(node.url)
        url = f"amqps://{plain.user}:{plain.password}@localhost:{amqps}?cacertfile={authority}"
        yield Server(url, f"https://localhost:{https}")
