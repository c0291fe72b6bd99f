"""A throw-away RabbitMQ on loopback: what `--broker local` starts.

A node runs outside the terminal's process group, so Ctrl-C reaches its clients first and they can
clean up. A small shell process waits on a pipe from the owner and removes the node when the pipe
ends, so that nothing is left even if the owner is killed.
"""

import os
import secrets
import shutil
import socket
import subprocess
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

from parlons.errors import UsageError
from parlons.transports.rabbit.address import Broker

IMAGE = "rabbitmq:4.2-management"
_PATIENCE = 120


class Node(ABC):
    """One RabbitMQ server, which keeps its address and data from `stop` or `kill` to the next `start`.

    As a context manager it is started, and then removed. Every method blocks.
    """

    def __init__(self) -> None:
        self.port, self._management_port, self._epmd_port, self._cluster_port = free_ports(4)
        self._password = secrets.token_hex(16)
        self.url = f"amqp://parlons:{self._password}@127.0.0.1:{self.port}"
        self.management_url = f"http://127.0.0.1:{self._management_port}"
        self._remover: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def start(self) -> None:
        """Start the server, and wait until it accepts a login."""
        if self._remover is None:
            self._create()
        self._launch()
        deadline = time.monotonic() + _PATIENCE
        while self._running() and time.monotonic() < deadline:
            with suppress(UsageError), Broker(self.url).channel():
                return
            time.sleep(0.1)
        last_words = "\n".join(self._output().strip().splitlines()[-15:])
        raise UsageError(f"the local RabbitMQ did not start:\n{last_words}")

    def close(self) -> None:
        """End the server and delete its data."""
        if self._remover is not None:
            self._remover.communicate(b"\n")
            self._remover = None

    def _remove_at_the_end(self, script: str, *arguments: str) -> None:
        self._remover = subprocess.Popen(
            ["sh", "-c", f"trap '' INT TERM HUP; read _; {script}", "sh", *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    @abstractmethod
    def stop(self) -> None:
        """Shut the server down in good order."""

    @abstractmethod
    def kill(self) -> None:
        """End the server with SIGKILL."""

    @abstractmethod
    def _create(self) -> None: ...

    @abstractmethod
    def _launch(self) -> None: ...

    @abstractmethod
    def _running(self) -> bool: ...

    @abstractmethod
    def _output(self) -> str: ...


class ProcessNode(Node):
    """A node run from an installed `rabbitmq-server`. `settings` are added to its rabbitmq.conf."""

    def __init__(self, server: Path, *, management: bool = False, settings: Mapping[str, object] = {}) -> None:
        super().__init__()
        # Packages put a wrapper on PATH that changes user or folder; the real script is under lib.
        scripts = [server.parent.parent / "lib" / "rabbitmq" / folder / server.name for folder in ("sbin", "bin")]
        self._script = next(filter(Path.exists, scripts), server)
        self._path = f"{server.parent}{os.pathsep}{os.environ.get('PATH', os.defpath)}"
        self._plugins = "[rabbitmq_management]." if management else "[]."
        self._settings = {
            "listeners.tcp.1": f"127.0.0.1:{self.port}",
            "default_user": "parlons",
            "default_pass": self._password,
            **({"management.tcp.ip": "127.0.0.1", "management.tcp.port": self._management_port} if management else {}),
            **settings,
        }
        self._server: subprocess.Popen[bytes] | None = None

    def stop(self) -> None:
        if self._server is not None:
            self._server.terminate()
            self._server.wait(_PATIENCE)

    def kill(self) -> None:
        if self._server is not None:
            self._server.kill()
            self._server.wait()

    def close(self) -> None:
        if self._remover is not None:
            self.kill()
            super().close()
            self._epmd.wait()

    def _create(self) -> None:
        epmd = shutil.which("epmd", path=self._path)
        if epmd is None:
            raise UsageError(f"{self._script} needs Erlang, whose epmd is not on PATH")
        self._folder = Path(tempfile.mkdtemp(prefix="parlons-broker-"))
        (self._folder / "rabbitmq.conf").write_text("".join(f"{k} = {v}\n" for k, v in self._settings.items()))
        (self._folder / "enabled_plugins").write_text(self._plugins)
        # Left to the server, epmd would become a daemon and outlive it.
        self._epmd = self._spawn(epmd, group=0)
        self._remove_at_the_end(
            'kill -s KILL -- "-$1"; rm -rf "$2" || { sleep 1; rm -rf "$2"; }', str(self._epmd.pid), str(self._folder)
        )

    def _launch(self) -> None:
        self._server = self._spawn(self._script, group=self._epmd.pid)

    def _running(self) -> bool:
        return self._server is not None and self._server.poll() is None

    def _output(self) -> str:
        return (self._folder / "output").read_text(errors="replace")

    def _spawn(self, program: str | Path, group: int) -> subprocess.Popen[bytes]:
        folder = self._folder
        environment = {
            "PATH": self._path,
            "HOME": str(folder),
            "LANG": "C.UTF-8",
            "ERL_EPMD_ADDRESS": "127.0.0.1",
            "ERL_EPMD_PORT": str(self._epmd_port),
            "ERL_AFLAGS": "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}",
            "RABBITMQ_NODENAME": "parlons@localhost",
            "RABBITMQ_DIST_PORT": str(self._cluster_port),
            "RABBITMQ_CONF_ENV_FILE": str(folder / "rabbitmq-env.conf"),
            "RABBITMQ_CONFIG_FILE": str(folder / "rabbitmq.conf"),
            "RABBITMQ_CONFIG_FILES": str(folder / "conf.d"),
            "RABBITMQ_ADVANCED_CONFIG_FILE": str(folder / "advanced.config"),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(folder / "enabled_plugins"),
            "RABBITMQ_MNESIA_BASE": str(folder / "data"),
            "RABBITMQ_LOG_BASE": str(folder / "log"),
            "RABBITMQ_PID_FILE": str(folder / "pid"),
            # The script then execs the Erlang machine, so that signals reach the server itself.
            "RUNNING_UNDER_SYSTEMD": "true",
        }
        with (folder / "output").open("ab") as output:
            return subprocess.Popen(
                [program],
                env=environment,
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                process_group=group,
            )


class DockerNode(Node):
    """A node run from the official image."""

    def __init__(self) -> None:
        super().__init__()
        self._name = f"parlons-broker-{secrets.token_hex(4)}"

    def stop(self) -> None:
        self._docker("stop", "-t", str(_PATIENCE), self._name)

    def kill(self) -> None:
        self._docker("kill", self._name)

    def _create(self) -> None:
        self._remove_at_the_end('docker rm --force --volumes "$1"', self._name)
        self._docker(
            *("create", "--name", self._name, "--hostname", "broker"),
            *("--publish", f"127.0.0.1:{self.port}:5672", "--publish", f"127.0.0.1:{self._management_port}:15672"),
            *("--env", "RABBITMQ_DEFAULT_USER=parlons", "--env", "RABBITMQ_DEFAULT_PASS", IMAGE),
        )

    def _launch(self) -> None:
        self._docker("start", self._name)

    def _running(self) -> bool:
        return self._docker("inspect", "--format", "{{.State.Running}}", self._name).strip() == "true"

    def _output(self) -> str:
        return self._docker("logs", self._name)

    def _docker(self, *arguments: str) -> str:
        done = subprocess.run(
            ["docker", *arguments],
            env={**os.environ, "RABBITMQ_DEFAULT_PASS": self._password},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        if done.returncode:
            raise UsageError(f"Docker could not {arguments[0]} the local broker: {done.stdout.strip()}")
        return done.stdout


def local_node(*, management: bool = False) -> Node:
    """A node that is not started yet: from the `rabbitmq-server` on PATH, or else with Docker."""
    if os.name != "posix":
        raise UsageError("a local broker needs Linux, macOS or WSL; give --broker a URL instead")
    if server := shutil.which("rabbitmq-server"):
        return ProcessNode(Path(server).absolute(), management=management)
    if shutil.which("docker"):
        return DockerNode()
    raise UsageError("a local broker needs rabbitmq-server or docker on PATH; install one, or give --broker a URL")


@contextmanager
def local_broker() -> Iterator[str]:
    """Start a private RabbitMQ, yield its URL, and remove it with its data."""
    with local_node() as node:
        yield node.url


def free_ports(count: int) -> list[int]:
    """Loopback ports that are free now. They lie below those that the system hands out, and so tend to stay free."""
    ports: list[int] = []
    for port in secrets.SystemRandom().sample(range(16384, 32768), 1000):
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            ports.append(port)
        if len(ports) == count:
            return ports
    raise UsageError("no port of 127.0.0.1 is free")
