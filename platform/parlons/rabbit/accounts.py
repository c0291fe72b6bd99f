"""Broker accounts that can read only their own mailboxes and send only under their own names."""

import re
import secrets
import tempfile
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from parlons.errors import UsageError
from parlons.rabbit.address import Broker
from parlons.rabbit.management import Management
from parlons.rabbit.topology import VISITOR_DIGITS, Topology
from parlons_protocols import DIRECTORY

_NOTHING = "^$"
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
        return folder / self.name / "url"


class Accounts:
    """The accounts of one system, whose URLs are kept under `folder`. `broker` logs in as an administrator."""

    def __init__(self, broker: Broker, system: str, folder: Path, management_url: str | None = None) -> None:
        self._broker = broker
        self._topology = Topology(system)
        self._folder = folder
        self._api = Management(broker, management_url)

    def grant(self, accounts: Sequence[Account], *, replace: bool = False) -> list[str]:
        """Make the accounts, keeping the secrets that `folder` has. Blocks.

        An agent's name belongs to one account. If another holds it, nothing is changed and UsageError is
        raised, unless `replace` allows deleting that one. Returns the users that were deleted.
        """
        rivals = self._rivals(accounts)
        if rivals and not replace:
            raise UsageError(f"{next(iter(rivals.values()))}. Choose another name, or take it over with --replace")
        for user in rivals:
            self._api.call("DELETE", "users", user)
        for account in accounts:
            login = self._login(account)
            self._save(account, login)
            permissions, topics = self._permissions(account)
            self._api.call("PUT", "users", login.user, body={"password": login.password, "tags": ""})
            # Topics first: until they are set, any routing key is allowed.
            self._api.call("PUT", "topic-permissions", login.vhost, login.user, body=topics)
            self._api.call("PUT", "permissions", login.vhost, login.user, body=permissions)
        return list(rivals)

    def revoke(self, accounts: Sequence[Account], *, replace: bool = False) -> None:
        """Delete the accounts and their secrets, which also ends their connections. Blocks."""
        rivals = self._rivals(accounts)
        if rivals and not replace:
            raise UsageError(f"{next(iter(rivals.values()))}. To remove it all the same, add --replace")
        for user in {*rivals, *map(self._user, accounts)}:
            self._api.call("DELETE", "users", user)
        for account in accounts:
            account.secret(self._folder).unlink(missing_ok=True)

    def _user(self, account: Account) -> str:
        # Users are shared by all virtual hosts, each of which may have a system of this name.
        vhost = "" if self._broker.vhost == "/" else f"@{self._broker.vhost}"
        return f"{self._topology.system}.{account.name}{vhost}"

    def _rivals(self, accounts: Sequence[Account]) -> dict[str, str]:
        """The users that stand in the way of `accounts`, each with the reason."""
        wanted = {self._user(account): account for account in accounts}
        logins = {user: self._login(account) for user, account in wanted.items()}
        rivals = {}
        for right in self._api.call("GET", "vhosts", self._broker.vhost, "topic-permissions") or []:
            user = right["user"]
            if right["exchange"] != self._topology.exchange or not user.startswith(f"{self._topology.system}."):
                continue
            if user in wanted:
                if not _works(logins[user]):
                    secret = wanted[user].secret(self._folder)
                    rivals[user] = f"the account {user} exists, and {secret} does not hold its secret"
                continue
            sends_as = re.compile(right["write"])
            for name in (name for account in accounts for name in account.agents if sends_as.match(f"{name}.")):
                rivals[user] = f"the name {name} belongs to the account {user}"
        return rivals

    def _login(self, account: Account) -> Broker:
        """The account's login, with its saved secret or else a new one."""
        user, file = self._user(account), account.secret(self._folder)
        if not file.exists():
            return self._broker.with_login(user, secrets.token_hex(24))
        saved = Broker(file.read_text())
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

    def _permissions(self, account: Account) -> tuple[dict[str, str], dict[str, str]]:
        """What the account may do with queues and exchanges, and which routing keys it may use."""
        topology = self._topology
        exchange, trace, aside = map(re.escape, (topology.exchange, topology.trace, topology.aside))
        visitors = f"{topology.visitor_stem(self._user(account))}[0-9a-f]{{{VISITOR_DIGITS}}}"
        names = any_of(account.agents) if account.agents else visitors
        mailboxes = re.escape(topology.mailbox_prefix) + names
        topics = {"exchange": topology.exchange, "write": rf"^{names}\.", "read": _NOTHING}
        if account.agents:
            read = _exactly(mailboxes, trace) if DIRECTORY in account.agents else _exactly(mailboxes)
            return {"configure": _NOTHING, "write": _exactly(exchange), "read": read}, topics
        # A visitor makes its own mailbox. Binding it counts as writing to it and as reading the exchange.
        permissions = {
            "configure": _exactly(mailboxes),
            "write": _exactly(exchange, mailboxes),
            "read": _exactly(exchange, mailboxes, aside),
        }
        return permissions, topics | {"read": _exactly(re.escape(topology.binding("")) + names)}


def _works(login: Broker) -> bool:
    try:
        with login.channel():
            return True
    except UsageError:
        return False


def _exactly(*patterns: str) -> str:
    return f"^(?:{'|'.join(patterns)})$"


def any_of(names: Collection[str]) -> str:
    """A pattern for exactly these identifiers, with their common parts written once.

    The broker compiles it again and again as it checks routing keys, and refuses a long one, so
    `home_1` to `home_5000` must not be spelt out.
    """
    rests = defaultdict(list)
    for name in sorted(filter(None, names)):
        rests[name[0]].append(name[1:])
    choices = []
    firsts: dict[str, str] = defaultdict(str)
    for first, rest in rests.items():
        if first.isascii():
            firsts[any_of(rest)] += first
        else:
            # The broker matches bytes, so a longer character cannot stand in a class.
            choices.append(first + any_of(rest))
    choices += [(f"[{first}]" if len(first) > 1 else first) + rest for rest, first in firsts.items()]
    if choices and "" in names:
        choices.append("")
    return f"(?:{'|'.join(choices)})" if len(choices) > 1 else "".join(choices)
