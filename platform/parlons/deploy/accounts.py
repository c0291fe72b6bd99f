"""Broker accounts that can read only their own mailboxes and send only under their own names."""

import re
import secrets
import tempfile
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from parlons.deploy.management import Management
from parlons.deploy.permissions import for_a_visitor, for_agents
from parlons.errors import UsageError
from parlons.transports.rabbit.address import Broker
from parlons.transports.rabbit.admission import shared_mailboxes
from parlons.transports.rabbit.layout import Groups
from parlons.transports.rabbit.topology import Topology
from parlons_protocols import DIRECTORY, VISITOR_PREFIX

SECRET_FILE = "url"
_TAKE_OVER = "Choose another name, or take it over with --replace"
_LONGEST_VISITOR = 60
"""It becomes part of an agent's name."""


@dataclass(frozen=True)
class Account:
    """One process's right to act as `agents`. With no agents it is a visitor's: the command line or the console."""

    name: str
    agents: tuple[str, ...]

    @classmethod
    def recorder(cls) -> Self:
        return cls("_recorder", (DIRECTORY,))

    @classmethod
    def visitor(cls, name: str) -> Self:
        if f"_{name}" == cls.recorder().name:
            raise UsageError("a visitor cannot be called recorder, which is the account of `parlons record`")
        if len(name.encode()) > _LONGEST_VISITOR:
            raise UsageError(f"a visitor's name takes at most {_LONGEST_VISITOR} bytes")
        return cls(f"_{name}", ())

    def secret(self, folder: Path) -> Path:
        """The file that holds this account's URL. It has a folder to itself, which one container can mount."""
        return folder / self.name / SECRET_FILE


@dataclass(frozen=True)
class Change:
    """What befell an account that was there before. `kept` are the agents that stay in it without being named."""

    account: str
    lost: tuple[str, ...] = ()
    kept: tuple[str, ...] = ()
    deleted: bool = False
    new_secret: bool = False


class Accounts:
    """The accounts of one system, whose URLs are kept under `folder`. `broker` logs in as an administrator.

    An account is the caller's to change if `folder` holds its secret, or else only with `replace`.
    Every method blocks, and one that refuses with UsageError has changed nothing.
    """

    def __init__(self, broker: Broker, system: str, folder: Path, management_url: str | None = None) -> None:
        self._broker = broker
        self._topology = Topology(system)
        self._folder = folder
        self._api = Management(broker, management_url)
        # Users are shared by all virtual hosts, each of which may have a system of this name.
        self._user_suffix = "" if broker.vhost == "/" else f"@{broker.vhost}"

    def existing(self, names: Collection[str] = ()) -> dict[str, Account]:
        """The accounts by name. The broker keeps only a pattern, which is tried on `names` and on each mailbox."""
        topology, vhost = self._topology, self._broker.vhost
        bindings = self._api.call("GET", "exchanges", vhost, topology.exchange, "bindings", "source") or []
        queues = (each["destination"] for each in bindings if each["destination"].startswith(topology.mailbox_prefix))
        known = {*names, *(queue.removeprefix(topology.mailbox_prefix) for queue in queues)}
        shared = shared_mailboxes(self._broker, topology.system)
        receivers = [name for name in {*known, *shared} if not name.startswith(VISITOR_PREFIX)]
        accounts = {}
        for right in self._api.call("GET", "vhosts", vhost, "topic-permissions") or []:
            name = right["user"].removeprefix(f"{topology.system}.").removesuffix(self._user_suffix)
            if right["exchange"] == topology.exchange and right["user"] == self._user(name):
                sends_as = re.compile(right["write"])
                its_own = [receiver for receiver in receivers if sends_as.match(f"{receiver}.")]
                agents = {agent for receiver in its_own for agent in shared.get(receiver, [receiver])}
                accounts[name] = Account(name, tuple(sorted(agents)))
        return accounts

    def grant(
        self,
        accounts: Sequence[Account],
        *,
        replace: bool = False,
        exact: bool = False,
        prepare: Callable[[Mapping[str, Collection[str]]], object] = lambda _: None,
    ) -> list[Change]:
        """Make the accounts, keeping the secrets that `folder` has. One that exists keeps its agents, unless `exact`.

        An agent belongs to one account. Taking it from one that is not among `accounts` needs `replace`.
        Once nothing can be refused any more, `prepare` gets the agents of each account that is to be written. It must
        leave their mailboxes in place: RabbitMQ 4.3 gives no permission on an exchange that does not exist.
        """
        wanted = {account.name: account for account in accounts}
        claims = {agent: account.name for account in accounts for agent in account.agents}
        saved = {name: self._saved_login(account, replace) for name, account in wanted.items()}
        changes = {}
        for name, old in self.existing(claims).items():
            lost = tuple(agent for agent in old.agents if claims.get(agent, name) != name)
            kept = tuple(agent for agent in old.agents if agent not in claims)
            if name in wanted:
                new_secret = not _works(saved[name])
                if new_secret and not replace:
                    raise UsageError(f"{self._lacks_secret(old)}. {_TAKE_OVER}")
                if exact:
                    lost, kept = lost + kept, ()
                if lost or kept or new_secret:
                    changes[name] = Change(name, lost, kept, new_secret=new_secret)
            elif lost:
                if not replace:
                    raise UsageError(f"the name {lost[0]} belongs to the account {self._user(name)}. {_TAKE_OVER}")
                changes[name] = Change(name, lost, kept, deleted=not kept)

        members = {name: account.agents for name, account in wanted.items()}
        for name, change in changes.items():
            members[name] = members.get(name, ()) + change.kept
        prepare(members)
        shared = shared_mailboxes(self._broker, self._topology.system)
        for name, change in changes.items():
            self._withdraw(change, members[name], shared)
        for name, account in wanted.items():
            login = saved[name] or self._broker.with_login(self._user(name), secrets.token_hex(24))
            self._save(account, login)
            self._api.call("PUT", "users", login.user, body={"password": login.password, "tags": ""})
            self._permit(name, members[name], shared)
        return list(changes.values())

    def revoke(
        self,
        agents: Collection[str],
        whole: Collection[str] = (),
        *,
        replace: bool = False,
        prepare: Callable[[], object] = lambda: None,
    ) -> list[Change]:
        """Take the agents out of their accounts. Those left empty, and those named in `whole`, go with their secret.

        `prepare` is called once nothing can be refused any more.
        """
        leaving, changes = set(agents), {}
        for old in self.existing(leaving).values():
            lost = tuple(agent for agent in old.agents if agent in leaving or old.name in whole)
            if lost or old.name in whole:
                if not _works(self._saved_login(old, replace)) and not replace:
                    raise UsageError(f"{self._lacks_secret(old)}. To go ahead all the same, add --replace")
                kept = tuple(sorted(set(old.agents).difference(lost)))
                changes[old] = Change(old.name, lost, kept, deleted=not kept)
        prepare()
        shared = shared_mailboxes(self._broker, self._topology.system)
        for old, change in changes.items():
            self._withdraw(change, change.kept, shared)
            if change.deleted:
                old.secret(self._folder).unlink(missing_ok=True)
        return list(changes.values())

    def _user(self, account: str) -> str:
        return f"{self._topology.system}.{account}{self._user_suffix}"

    def _lacks_secret(self, account: Account) -> str:
        file = account.secret(self._folder)
        return f"the account {self._user(account.name)} exists, and {file} does not hold its secret"

    def _withdraw(self, change: Change, remaining: Collection[str], shared: Groups) -> None:
        """End what the account may no longer do, also on the connections that it has open."""
        user = self._user(change.account)
        if change.deleted or change.new_secret:
            self._api.call("DELETE", "users", user)
        elif change.lost:
            self._permit(change.account, remaining, shared)
            # A channel remembers what it was once allowed.
            self._api.call("DELETE", "connections", "username", user)

    def _permit(self, account: str, agents: Collection[str], shared: Groups) -> None:
        user, vhost = self._user(account), self._broker.vhost
        permissions = for_agents(self._topology, agents, shared) if agents else for_a_visitor(self._topology, user)
        # Topics first: until they are set, any routing key is allowed.
        for exchange, keys in permissions.topics.items():
            self._api.call("PUT", "topic-permissions", vhost, user, body={"exchange": exchange, **keys})
        self._api.call("PUT", "permissions", vhost, user, body=permissions.rights)

    def _saved_login(self, account: Account, replace: bool) -> Broker | None:
        """The login that `folder` has for the account. With `replace`, a file that holds no URL counts as none."""
        user, file = self._user(account.name), account.secret(self._folder)
        if not file.exists():
            return None
        try:
            saved = Broker.from_file(file)
        except UsageError as error:
            if replace:
                return None
            raise UsageError(f"{error}. Restore the file, or do without it by adding --replace") from None
        if saved.user != user:
            raise UsageError(f"{file} holds the secret of {saved.user}; give {user} another folder with --secrets")
        return self._broker.with_login(user, saved.password)

    def _save(self, account: Account, login: Broker) -> None:
        file = account.secret(self._folder)
        if not self._folder.exists():
            self._folder.mkdir(parents=True)
            (self._folder / ".gitignore").write_text("*\n")
        file.parent.mkdir(mode=0o700, exist_ok=True)
        # Private from its first byte, and never seen half written by an agent that is starting.
        with tempfile.NamedTemporaryFile("w", dir=file.parent, delete=False) as draft:
            draft.write(f"{login.url}\n")
        Path(draft.name).replace(file)


def _works(login: Broker | None) -> bool:
    if login is None:
        return False
    try:
        with login.channel():
            return True
    except UsageError:
        return False
