import socket
import traceback

import pytest

from parlons.deploy.local import free_ports
from parlons.errors import UsageError
from parlons.transports.rabbit.address import Broker
from support.shell import sh
from support.waiting import eventually


def refusal(broker):
    with pytest.raises(UsageError) as error, broker.channel():
        pass
    return str(error.value)


def test_a_url_gives_the_address_and_the_login():
    parameters = Broker("amqp://ann:p%40ss%2F@rabbit.example:5000/lab%2F1?heartbeat=7\n").parameters()
    assert (parameters.host, parameters.port, parameters.virtual_host) == ("rabbit.example", 5000, "lab/1")
    assert (parameters.credentials.username, parameters.credentials.password) == ("ann", "p@ss/")
    assert parameters.heartbeat == 7
    assert parameters.ssl_options is None


def test_a_url_may_list_the_nodes_of_a_cluster():
    cluster = Broker("amqp://ann:a,b@one, [::1]:5000,three:6000/lab?heartbeat=7").with_login("bob", "x,y")
    nodes = [node.parameters() for node in cluster.nodes]
    assert [(node.host, node.port) for node in nodes] == [("one", 5672), ("::1", 5000), ("three", 6000)]
    assert {(node.credentials.password, node.virtual_host, node.heartbeat) for node in nodes} == {("x,y", "lab", 7)}


def test_the_first_node_that_answers_is_used_and_each_failure_is_named(broker):
    dead, gone = (f"127.0.0.1:{port}" for port in free_ports(2))
    with Broker(broker.replace("@", f"@{dead},")).channel() as channel:
        assert channel.is_open
    assert refusal(Broker(f"amqp://{dead},{gone}")).count("connection refused") == 2


def test_a_broker_is_shown_without_its_password():
    broker = Broker("amqps://ann:hunter2@rabbit.example/lab")
    assert str(broker) == "amqps://ann@rabbit.example/lab"
    assert "hunter2" not in repr(broker)
    assert broker.port == 5671


def test_another_login_keeps_the_rest_of_the_url():
    other = Broker("amqp://ann:x@[::1]:5000/lab?heartbeat=7").with_login("é.b", "a/b")
    assert (other.user, other.password, other.host, other.vhost) == ("é.b", "a/b", "::1", "lab")
    assert other.parameters().heartbeat == 7


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("localhost:5672", "must start with amqp://"),
        ("http://ann:hunter2@host", "must start with amqp://"),
        ("amqp://ann:hunter2@", "no host"),
        ("amqp://ann:hunter2@host:port", "port"),
        ("amqp://ann:hunter2@one,", "no host before or after a comma"),
        ("amqp://ann:hunter2@one,two:port", "port"),
        ("amqp://ann:hunter2/x@host", "%2F"),
        ("amqp://ann:12/hunter2@host", "%2F"),
        ("amqp://ann:#hunter2@host", "%23"),
        ("amqp://ann:hunter2@host?ssl_options=None", "only these options"),
        ("amqp://ann:hunter2@host?heartbeat=often", "heartbeat"),
        ("amqp://ann:hunter2@host?cacertfile=ca.pem", "amqps://"),
        ("amqps://ann:hunter2@host?cacertfile=missing.pem", "missing.pem"),
    ],
)
def test_a_malformed_url_is_explained_without_its_password(url, cause):
    with pytest.raises(UsageError, match=cause) as error:
        Broker(url)
    assert "hunter2" not in "".join(traceback.format_exception(error.value))


def test_a_closed_port_is_named():
    (port,) = free_ports(1)
    assert refusal(Broker(f"amqp://ann:hunter2@127.0.0.1:{port}")) == (
        f"cannot connect to amqp://ann@127.0.0.1:{port}: "
        f"connection refused: nothing listens on port {port} of 127.0.0.1"
    )


def test_an_unknown_host_is_named(monkeypatch):
    def resolve_nothing(*args, **kwargs):
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    monkeypatch.setattr(socket, "getaddrinfo", resolve_nothing)
    assert refusal(Broker("amqp://rabbit.invalid")).endswith("unknown host rabbit.invalid")


def test_a_silent_server_is_given_up_on():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        broker = Broker(f"amqp://127.0.0.1:{silent.getsockname()[1]}?stack_timeout=0.2")
        assert refusal(broker).endswith("no answer in time")


def test_a_wrong_login_is_named(broker):
    said = refusal(Broker(broker).with_login("nobody", "hunter2"))
    assert "wrong login" in said
    assert "hunter2" not in said


def test_a_missing_virtual_host_is_named(broker):
    known = Broker(broker)
    elsewhere = Broker(f"amqp://{known.host}:{known.port}/nowhere").with_login(known.user, known.password)
    assert "virtual host nowhere" in refusal(elsewhere)


def test_a_call_on_a_channel_that_the_broker_has_closed_says_why(broker, system):
    with pytest.raises(UsageError, match="NOT_FOUND - no exchange"), Broker(broker).channel() as channel:
        channel.basic_publish(f"{system}.mail", "a.b", b"hello")
        eventually(lambda: channel.is_closed)
        channel.basic_qos()


def test_a_broker_file_that_is_not_utf_8_is_named(tmp_path):
    (file := tmp_path / "url").write_text("amqp://ann:hunter2@rabbit.example", "utf-16")
    [line] = sh("parlons", "agents", env={"PARLONS_BROKER_FILE": str(file)}, status=2).stderr.splitlines()
    assert line.endswith(f"{file}: it is not UTF-8 text")
