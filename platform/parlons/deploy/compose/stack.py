"""The text of a compose file.

No secret is in it. The broker invents its administrator's password at its first start, and the
one-shot `admission` service uses that to make an account for each other service. Each account's URL
lands in a volume that only its own service mounts, read-only.
"""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from parlons.deploy.compose.image import Image
from parlons.deploy.accounts import Account
from parlons.deploy.local import IMAGE as BROKER_IMAGE

_RECORDER, _CONSOLE, _CLI = Account.recorder(), Account.visitor("console"), Account.visitor("cli")
_TAKEN = {"broker", "admission", "recorder", "console", "cli"}
_PORT = "${PARLONS_CONSOLE_PORT:-8080}"

_COMMON = """\
x-logging: &logging
  driver: json-file
  options: {max-size: 10m, max-file: "3"}

x-parlons: &parlons
  image: ${COMPOSE_PROJECT_NAME}:local  # built by the admission service
  pull_policy: never
  cap_drop: [ALL]
  logging: *logging

x-service: &service
  <<: *parlons
  restart: unless-stopped
  stop_grace_period: 30s
  depends_on:
    admission: {condition: service_completed_successfully}
"""

# The host name is fixed because RabbitMQ files its data under it. The health check is a plain TCP
# probe because RabbitMQ's own tools, run as root while it boots, can leave it a cookie it cannot read.
_BROKER = f"""\
  broker:
    image: {BROKER_IMAGE}
    hostname: broker
    restart: unless-stopped
    logging: *logging
    attach: false
    command:
      - bash
      - -euc
      - |
        if [ ! -s /admin/url ]; then
          echo "amqp://admin:$$(od -An -N24 -tx1 /dev/urandom | tr -d ' \\n')@broker" >/admin/url
        fi
        chown -R 1000 /admin && chmod 700 /admin
        export RABBITMQ_DEFAULT_USER=admin RABBITMQ_DEFAULT_PASS="$$(cut -d: -f3 /admin/url | cut -d@ -f1)"
        exec docker-entrypoint.sh rabbitmq-server
    healthcheck:
      test: [CMD, bash, -c, "exec 3<>/dev/tcp/127.0.0.1/5672"]
      interval: 2s
      start_period: 3m
    volumes:
      - broker:/var/lib/rabbitmq
      - admin:/admin
"""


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

    def render(self) -> str:
        agents = [self._agent(host) for host in self.hosts]
        if self.join:
            services = [self._admission(), *agents, _cli()]
        else:
            services = [_BROKER, self._admission(), _recorder(), *agents, _console(), _cli()]
        sections = [f"name: {self.name}\n", _COMMON, "services:\n" + "\n".join(services), self._volumes()]
        if self.join:
            sections.append(f"networks:\n  default: {{name: {self.join}_default, external: true}}\n")
        return "\n".join(sections)

    @property
    def _accounts(self) -> list[Account]:
        return [*(host.account for host in self.hosts), *([] if self.join else [_RECORDER, _CONSOLE, _CLI])]

    @property
    def _settings(self) -> list[str]:
        return [word for override in self.overrides for word in ("--set", override)]

    def _admission(self) -> str:
        command = ["admit", "--scenario", self.scenario, *self._settings]
        if not self.join:
            # The broker is this stack's own, so its scenario has the last word on who bears a name.
            command += ["--recorder", "--visitor", "console", "--visitor", "cli", "--replace"]
        return _service(
            "admission",
            "<<: *parlons",
            "pull_policy: build",
            "build:",
            f"  context: {_quoted(self.image.context)}",
            f"  dockerfile: {self.image.dockerfile}",
            "  args:",
            f"    EXTRAS: {_quoted(','.join(self.image.extras))}",
            f"    FOLDERS: {_quoted(' '.join(map(_folder, self._accounts)))}",
            f"command: {_words(command)}",
            *([] if self.join else ["depends_on:", "  broker: {condition: service_healthy}"]),
            "environment:",
            "  PARLONS_BROKER_FILE: /admin/url",
            "  PARLONS_SECRETS: /secrets",
            *_mounts("admin:/admin:ro", *(f"secret-{_label(each)}:{_folder(each)}" for each in self._accounts)),
        )

    def _agent(self, host: Host) -> str:
        seed = [] if self.seed is None else ["--seed", str(self.seed)]
        command = ["agent", self.scenario, host.account.name, "--wait-for-peers", *seed, *self._settings]
        return _client(
            host.account,
            ["<<: *service", f"command: {_words(command)}"],
            ["PARLONS_STATE: /state", *(f"{_quoted(name)}:  # from your shell or .env" for name in host.variables)],
            [f"state-{_label(host.account)}:/state"],
        )

    def _volumes(self) -> str:
        own = [f"secret-{_label(account)}" for account in self._accounts]
        own += [f"state-{_label(host.account)}" for host in self.hosts]
        if self.join:
            shared = [
                f"{name}: {{name: {self.join}_{name}, external: true}}" for name in ("admin", "runs", "secret-cli")
            ]
        else:
            shared = ["admin:", "runs:", "broker:", "state-console:"]
        return "volumes:\n" + "".join(f"  {line}\n" for line in [*shared, *(f"{name}:" for name in own)])


def _recorder() -> str:
    settings = ["<<: *service", "command: [record, --out, /runs/compose]"]
    return _client(_RECORDER, settings, ["PARLONS_TRACE_LIMIT: ${PARLONS_TRACE_LIMIT:-}"], ["runs:/runs"])


def _console() -> str:
    command = f'[console, --host, 0.0.0.0, --port, "{_PORT}", --token-file, /state/token]'
    return _client(
        _CONSOLE,
        ["<<: *service", f"command: {command}", f'ports: ["127.0.0.1:{_PORT}:{_PORT}"]'],
        ["PARLONS_RUNS: /runs"],
        ["runs:/runs", "state-console:/state"],
    )


def _cli() -> str:
    keys = ["<<: *parlons", "profiles: [cli]  # docker compose run --rm cli trace"]
    return _client(_CLI, keys, ["PARLONS_RUNS: /runs"], ["runs:/runs"])


def _client(account: Account, keys: list[str], environment: list[str], volumes: list[str]) -> str:
    """A service that logs in with `account`."""
    return _service(
        _label(account),
        *keys,
        "environment:",
        f"  PARLONS_BROKER_FILE: {_folder(account)}/url",
        *(f"  {line}" for line in environment),
        *_mounts(f"secret-{_label(account)}:{_folder(account)}:ro", *volumes),
    )


def _service(name: str, *lines: str) -> str:
    # YAML would read an agent called `null` or `true` as something else.
    key = _quoted(name) if name.lower() in {"null", "true", "false", "yes", "no", "on", "off", "y", "n"} else name
    return f"  {key}:\n" + "".join(f"    {line}\n" for line in lines)


def _mounts(*mounts: str) -> list[str]:
    return ["volumes:", *(f"  - {mount}" for mount in mounts)]


def _label(account: Account) -> str:
    """The service's name. An agent's name has no hyphen, so a changed one cannot meet another."""
    if account in (_RECORDER, _CONSOLE, _CLI):
        return account.name.removeprefix("_")
    if not account.name.isascii():
        return f"agent-x-{account.name.encode('punycode').decode()}"
    return f"agent-{account.name}" if account.name in _TAKEN else account.name


def _folder(account: Account) -> str:
    return f"/secrets/{account.name}"


def _quoted(text: str) -> str:
    """Text that neither YAML nor compose's `$` substitution will read anything into."""
    return json.dumps(text, ensure_ascii=False).replace("$", "$$")


def _words(words: Iterable[str]) -> str:
    return f"[{', '.join(map(_quoted, words))}]"
