"""The services and volumes of a compose file.

No secret is in it. The broker invents its administrator's password at its first start, and the
one-shot `admission` service uses that to make an account for each other service. Each account's URL
lands in a volume that only its own service mounts, read-only. Each group's state has a volume too. `admission` mounts
them all, also those of former groups, and moves the state of an agent that has been regrouped.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from parlons.deploy.accounts import Account
from parlons.deploy.compose.brokers import brokers
from parlons.deploy.compose.dumping import verbatim
from parlons.deploy.compose.gateways import Gateway
from parlons.deploy.compose.image import Image

Table = dict[str, Any]
STATES = "/states"

_RECORDER = Account.recorder()
_CONSOLE = Account.visitor("console")
_CLI = Account.visitor("cli")
_TAKEN = {"broker", "admission", "recorder", "console", "cli"}
_PORT = "${PARLONS_CONSOLE_PORT:-8080}"

_LOGGING = {"driver": "json-file", "options": {"max-size": "10m", "max-file": "3"}}
# The admission service builds the image.
_PARLONS = {"image": "${COMPOSE_PROJECT_NAME}:local", "pull_policy": "never", "cap_drop": ("ALL",), "logging": _LOGGING}
_LASTING = {
    "restart": "unless-stopped",
    "stop_grace_period": "30s",
    "depends_on": {"admission": {"condition": "service_completed_successfully"}},
}
_HEALTH_FILE = {"PARLONS_HEALTH": "/tmp/health"}
_HEALTH = {"test": ("CMD", "parlons", "health"), "interval": "15s", "retries": 2, "start_period": "3m"}


@dataclass(frozen=True)
class Host:
    """The container of one agent or group. `variables` are the environment variables that its settings read."""

    account: Account
    variables: tuple[str, ...]


@dataclass(frozen=True)
class Stack:
    """A scenario as compose services. With `join`, only its agents, added to the running stack of that name."""

    name: str
    image: Image
    scenario: str
    hosts: Sequence[Host]
    overrides: Sequence[str] = ()
    seed: int | None = None
    join: str | None = None
    former: Sequence[str] = ()
    """The groups that it has had before."""
    nodes: int = 1
    gateways: Sequence[Gateway] = ()

    def document(self) -> Table:
        agents = {_label(host.account): self._agent(host) for host in self.hosts}
        agents |= {gateway.kind: _gateway(gateway) for gateway in self.gateways}
        volumes = [f"secret-{_label(account)}" for account in self._accounts]
        volumes += [*self._states, *(f"gateway-{gateway.kind}" for gateway in self.gateways)]
        if self.join:
            shared = {name: self._joined(name) for name in ("admin", "runs", "secret-cli")}
            return {
                "name": self.name,
                "services": {**self._bases(), "admission": self._admission(), **agents, "cli": _cli()},
                "volumes": shared | {name: {} for name in volumes},
                "networks": {"default": self._joined("default")},
            }
        nodes = {name: node | {"logging": _LOGGING} for name, node in brokers(self.nodes).items()}
        lasting = {"recorder": _recorder(), **agents, "console": _console()}
        if self.nodes > 1:  # a change makes compose stop them while their mail moves to replicated queues
            lasting = {name: it | {"labels": {"parlons.brokers": str(self.nodes)}} for name, it in lasting.items()}
        return {
            "name": self.name,
            "services": {**nodes, **self._bases(), "admission": self._admission(), **lasting, "cli": _cli()},
            "volumes": {name: {} for name in ["admin", "runs", *nodes, "state-console", *volumes]},
        }

    @property
    def _accounts(self) -> list[Account]:
        own = [host.account for host in self.hosts] + [gateway.account for gateway in self.gateways]
        return [*own, *([] if self.join else [_RECORDER, _CONSOLE, _CLI])]

    @property
    def _states(self) -> dict[str, str]:
        """The volumes that hold agents' state, and where `admission` sees each."""
        groups = [*(host.account.name for host in self.hosts), *sorted(self.former)]
        return {f"state-{_label(Account(group, (group,)))}": f"{STATES}/{group}" for group in groups}

    @property
    def _settings(self) -> list[str]:
        return [word for override in self.overrides for word in ("--set", override)]

    def _joined(self, name: str) -> Table:
        return {"name": f"{self.join}_{name}", "external": True}

    def _bases(self) -> Table:
        """Services that never run. They keep what the image is built on, or each build would ask a registry for it."""
        return {
            f"base-image-{number}": {"image": image, "deploy": {"replicas": 0}}
            for number, image in enumerate(self.image.bases, 1)
        }

    def _admission(self) -> Table:
        command = ["admit", "--scenario", self.scenario, *self._settings]
        command += [word for gateway in self.gateways for word in ("--gateway", gateway.kind)]
        if not self.join:
            # The broker is this stack's own, so its scenario has the last word on who bears a name.
            command += ["--recorder", "--visitor", "console", "--visitor", "cli", "--replace"]
        folders = [*map(_folder, self._accounts), *self._states.values()]
        extras = [*self.image.extras, *(gateway.kind for gateway in self.gateways)]
        arguments = {"EXTRAS": ",".join(extras), "FOLDERS": " ".join(folders)}
        return {
            **_PARLONS,
            "pull_policy": "build",
            "build": {"context": verbatim(self.image.context), "dockerfile": self.image.dockerfile, "args": arguments},
            "command": tuple(map(verbatim, command)),
            **(
                {}
                if self.join
                else {"depends_on": {name: {"condition": "service_healthy"} for name in brokers(self.nodes)}}
            ),
            "environment": {
                "PARLONS_BROKER_FILE": "/admin/url",
                "PARLONS_SECRETS": "/secrets",
                "PARLONS_STATES": STATES,
            },
            "volumes": ["admin:/admin:ro", *map(_secret_mount, self._accounts), *map(":".join, self._states.items())],
        }

    def _agent(self, host: Host) -> Table:
        seed = [] if self.seed is None else ["--seed", str(self.seed)]
        command = ["agent", self.scenario, host.account.name, "--wait-for-peers", *seed, *self._settings]
        # A variable without a value comes from the user's shell or .env.
        environment = dict.fromkeys(host.variables) | {"PARLONS_STATE": "/state", **_HEALTH_FILE}
        service = _client(host.account, environment, f"state-{_label(host.account)}:/state")
        return service | _LASTING | {"healthcheck": _HEALTH, "command": tuple(map(verbatim, command))}


def _gateway(gateway: Gateway) -> Table:
    service = _client(gateway.account, {"PARLONS_STATE": "/state"}, f"gateway-{gateway.kind}:/state")
    command = (gateway.kind, *gateway.listening, *map(verbatim, gateway.options))
    return service | _LASTING | {"command": command, "ports": [f"127.0.0.1:{gateway.port}:{gateway.port}"]}


def _recorder() -> Table:
    service = _client(_RECORDER, {"PARLONS_TRACE_LIMIT": "${PARLONS_TRACE_LIMIT:-}", **_HEALTH_FILE}, "runs:/runs")
    return service | _LASTING | {"healthcheck": _HEALTH, "command": ("record", "--out", "/runs/compose")}


def _console() -> Table:
    service = _client(_CONSOLE, {"PARLONS_RUNS": "/runs"}, "runs:/runs", "state-console:/state")
    command = ("console", "--host", "0.0.0.0", "--port", _PORT, "--token-file", "/state/token")
    # The page itself needs no token. It is asked for directly, whatever proxy the container has.
    ask = f"import http.client as h; c = h.HTTPConnection('127.0.0.1', {_PORT}); c.request('GET', '/'); c.getresponse()"
    health = _HEALTH | {"test": ("CMD", "python", "-c", ask)}
    return service | _LASTING | {"healthcheck": health, "command": command, "ports": [f"127.0.0.1:{_PORT}:{_PORT}"]}


def _cli() -> Table:
    return _client(_CLI, {"PARLONS_RUNS": "/runs"}, "runs:/runs") | {"profiles": ("cli",)}


def _client(account: Account, environment: Mapping[str, str | None], *volumes: str) -> Table:
    """A service that logs in with `account`."""
    return {
        **_PARLONS,
        "environment": {**environment, "PARLONS_BROKER_FILE": f"{_folder(account)}/url"},
        "volumes": [f"{_secret_mount(account)}:ro", *volumes],
    }


def _secret_mount(account: Account) -> str:
    return f"secret-{_label(account)}:{_folder(account)}"


def _label(account: Account) -> str:
    """The service's name. An agent's name has no hyphen, so a changed one cannot meet another."""
    if account in (_RECORDER, _CONSOLE, _CLI):
        return account.name.removeprefix("_")
    if not account.name.isascii():
        return f"agent-x-{account.name.encode('punycode').decode()}"
    return f"agent-{account.name}" if account.name in _TAKEN else account.name


def _folder(account: Account) -> str:
    return f"/secrets/{account.name}"
