"""Admitting and removing agents, with mailboxes and accounts in step, and a line for each thing done."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from parlons.deploy.accounts import Account, Accounts, Change
from parlons.deploy.permissions import for_agents
from parlons.errors import UsageError, suggest
from parlons.output import listed
from parlons.stores.folder import InUse, bring_together
from parlons.transports.rabbit import admission
from parlons.transports.rabbit.address import Broker
from parlons.transports.rabbit.layout import addresses, regrouped
from parlons.transports.rabbit.topology import Topology
from parlons_protocols import DIRECTORY


@dataclass(frozen=True)
class Roster:
    """Who belongs to a system. Without `accounts` it deals in mailboxes alone."""

    administrator: Broker
    system: str
    accounts: Accounts | None
    secrets: Path

    def admit(self, groups: dict[str, list[str]], services: list[Account], *, replace: bool, by_scenario: bool) -> None:
        """The groups of a scenario each run in one process, so that a large one can share a mailbox."""
        hosts = list(groups.values()) if by_scenario else []
        agents = [admission.admissible(name) for members in groups.values() for name in members]
        if self.accounts is None:
            admission.admit(self.administrator, self.system, agents, groups=hosts)
            print(f"Admitted {listed(agents)}")
            return

        with self.administrator.channel():
            pass  # a wrong address or login is explained better here than by the management API
        wanted = [*(Account(name, tuple(members)) for name, members in groups.items()), *services]
        make_mailboxes = partial(self._make_mailboxes, agents, hosts)
        changes = self.accounts.grant(wanted, replace=replace, exact=replace and by_scenario, prepare=make_mailboxes)
        _report(changes)
        kept = {change.account: change.kept for change in changes}
        for account in wanted:
            who = account.name
            if account not in services and (account.agents != (who,) or kept.get(who)):
                who = f"{listed(account.agents)} to the account {who}{_keeping(kept.get(who, ()))}"
            print(f"Admitted {who}: PARLONS_BROKER_FILE={account.secret(self.secrets)}")

    def _make_mailboxes(
        self, agents: list[str], hosts: list[list[str]], accounts: Mapping[str, Collection[str]]
    ) -> None:
        """Two accounts share no mailbox, and none has more mailboxes than its permissions can list."""
        topology, earlier = Topology(self.system), admission.shared_mailboxes(self.administrator, self.system)
        account_of, hosted = addresses(accounts), {name for members in hosts for name in members}
        parts = defaultdict(list)
        for name, address in addresses(earlier).items():
            if name not in hosted:
                parts[address, account_of.get(name)].append(name)
        groups = [*hosts, *parts.values()]
        shared = regrouped(earlier, groups, ())
        for members in accounts.values():
            if not for_agents(topology, members, shared).fit:
                rest = [name for name in members if name not in hosted]
                groups = [*(group for group in groups if set(rest).isdisjoint(group)), rest]
        admission.admit(self.administrator, self.system, agents, groups=groups)

    def move_states(self, groups: dict[str, list[str]], states: Path) -> None:
        """Each group keeps its state in `states`/GROUP. Bring there what its agents had in their earlier groups."""
        group_of = {name: group for group, members in groups.items() for name in members}
        for earlier in self.accounts.existing(group_of).values() if self.accounts else ():
            leaving = [name for name in earlier.agents if group_of.get(name, earlier.name) != earlier.name]
            if leaving and not (states / earlier.name).is_dir():
                raise UsageError(
                    f"the state of {listed(leaving)} is in the volume of {earlier.name}, which the compose file lacks. "
                    f"Write it again with: parlons compose SCENARIO --former {earlier.name}"
                )
        homes = {states / group: members for group, members in groups.items()}
        try:
            moved = bring_together([path for path in sorted(states.iterdir()) if path.is_dir()], homes, self.system)
        except InUse as error:
            raise UsageError(f"{error}. Stop its earlier service: docker compose up --remove-orphans") from None
        if moved:
            print(f"Moved the state of {listed(moved)}")

    def remove(self, names: list[str], whole: list[str], *, replace: bool, skip_absent: bool) -> None:
        """Remove the agents `names`, and the accounts `whole` with all their agents."""
        existing = self.accounts.existing(names) if self.accounts else {}
        members = [agent for name in whole if name in existing for agent in existing[name].agents if agent != DIRECTORY]
        mailboxes = admission.admitted(self.administrator, self.system, dict.fromkeys(names + members))
        known = {*mailboxes, *(agent for account in existing.values() for agent in account.agents)}
        gone = [name for name in names if name not in known]
        if gone and not (skip_absent and len(gone) < len(names)):
            raise UsageError(self._why_not_an_agent(gone[0], existing, known))
        if unknown := [name for name in whole if name not in existing]:
            hint = suggest(unknown[0], existing, "accounts")
            raise UsageError(f"the system {self.system} has no account {unknown[0]}, so nothing was removed. {hint}")

        had_mail: list[str] = []

        def dismiss() -> None:
            had_mail.extend(admission.dismiss(self.administrator, self.system, mailboxes))

        if self.accounts:
            _report(self.accounts.revoke(names, whole, replace=replace, prepare=dismiss))
        else:
            dismiss()
        if mailboxes:
            mail = f", with the mail that waited for {listed(had_mail)}" if had_mail else ""
            print(f"Removed the {'mailboxes' if len(mailboxes) > 1 else 'mailbox'} of {listed(mailboxes)}{mail}")
        if gone:
            print(f"Not admitted, so not removed: {listed(gone)}")

    def _why_not_an_agent(self, name: str, existing: dict[str, Account], known: set[str]) -> str:
        # A group may bear the name of an agent that has left it: removing that one twice must not take the others.
        if name in existing:
            return (
                f"{name} is not an agent but the group of {listed(existing[name].agents) or 'nobody'}. "
                f"To remove them all, with their mail: parlons admit --group {name} --remove"
            )
        hint = f" {suggest(name, sorted(known), 'agents')}" if existing else ""
        return f"{name} is not admitted to the system {self.system}, so nothing was removed.{hint}"


def _report(changes: list[Change]) -> None:
    for change in changes:
        if change.deleted:
            print(f"Removed the account {change.account}")
        elif change.lost:
            print(f"Took {listed(change.lost)} out of the account {change.account}{_keeping(change.kept)}")
        if change.new_secret:
            print(f"Replaced the secret of the account {change.account}")


def _keeping(agents: Sequence[str]) -> str:
    return f", which keeps {listed(agents)}" if agents else ""
