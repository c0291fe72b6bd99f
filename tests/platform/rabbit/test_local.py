import os
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pika
import pytest

from parlons.deploy.local import IMAGE, DockerNode, ProcessNode, local_broker
from parlons.errors import UsageError
from parlons.transports.rabbit.address import Broker
from support.brokers import docker_has, need_a_local_broker
from support.waiting import eventually

OWNER = """
import signal, time
from parlons.transports.rabbit.address import Broker
from parlons.deploy.local import local_broker

signal.signal(signal.SIGINT, signal.default_int_handler)  # tests that run in the background inherit its being ignored
with local_broker() as url:
    try:
        print(Broker(url).port, flush=True)
        time.sleep(60)
    except KeyboardInterrupt:
        time.sleep(1)
        with Broker(url).channel():
            print("cleaned up")
"""


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def processes_in(folder):
    """The processes that work in the folder, where the system tells."""
    return [link.parent.name for link in Path("/proc").glob("*/cwd") if str(folder) in os.path.realpath(link)]


@pytest.fixture
def owner(tmp_path):
    need_a_local_broker()
    with subprocess.Popen(
        [sys.executable, "-c", OWNER],
        env={**os.environ, "TMPDIR": str(tmp_path)},
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        process.port = int(process.stdout.readline())
        yield process
        process.kill()


@pytest.mark.slow
@pytest.mark.broker
def test_ctrl_c_lets_clients_clean_up_and_then_leaves_nothing(owner, tmp_path):
    os.killpg(owner.pid, signal.SIGINT)
    assert owner.communicate(timeout=60)[0] == "cleaned up\n"
    assert not listens(owner.port)
    assert list(tmp_path.iterdir()) == []
    eventually(lambda: not processes_in(tmp_path))


@pytest.mark.slow
@pytest.mark.broker
def test_a_killed_owner_leaves_nothing(owner, tmp_path):
    assert listens(owner.port)
    owner.kill()
    eventually(lambda: not (listens(owner.port) or list(tmp_path.iterdir()) or processes_in(tmp_path)))


@pytest.fixture(params=["installed", pytest.param("docker", marks=pytest.mark.docker)])
def node(request):
    if request.param == "docker" and docker_has(IMAGE):
        return DockerNode()
    if request.param == "installed" and (server := shutil.which("rabbitmq-server")):
        return ProcessNode(Path(server))
    pytest.skip(f"no {request.param} RabbitMQ")


@pytest.mark.slow
@pytest.mark.broker
def test_a_node_comes_back_with_its_mail_after_a_stop_and_a_kill(node):
    broker = Broker(node.url)
    with node:
        with broker.channel() as channel:
            channel.queue_declare("kept", durable=True)
            channel.basic_publish("", "kept", b"hello", pika.BasicProperties(delivery_mode=2))
            eventually(lambda: channel.queue_declare("kept", passive=True).method.message_count)
        for end in (node.stop, node.kill):
            end()
            assert not listens(node.port)
            node.start()
        with broker.channel() as channel:
            assert channel.basic_get("kept")[2] == b"hello"
        with pytest.raises(UsageError, match="wrong login"), broker.with_login("guest", "guest").channel():
            pass
    assert not listens(node.port)


def test_a_machine_without_rabbitmq_or_docker_is_told_what_to_install(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(UsageError, match="needs rabbitmq-server or docker"), local_broker():
        pass
