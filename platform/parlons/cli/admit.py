"""`parlons admit`: mailboxes and accounts on a broker."""

from pathlib import Path
from typing import Annotated

import typer

from parlons.errors import UsageError

from .options import DEFAULT_SYSTEM, BrokerOption, SetOption, SystemOption, required_broker


def admit(
    names: Annotated[list[str] | None, typer.Argument(metavar="NAME...", help="The agents to admit.")] = None,
    scenario: Annotated[
        str | None, typer.Option(metavar="FILE", help="Admit this scenario's agents, with an account for each group.")
    ] = None,
    overrides: SetOption = None,
    group: Annotated[str | None, typer.Option(metavar="NAME", help="Give the NAMEs one account, so called.")] = None,
    recorder: Annotated[bool, typer.Option("--recorder", help="Also make the account of `parlons record`.")] = False,
    visitor: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Also make an account for `ask`, `agents` and `console`.")
    ] = None,
    secrets: Annotated[
        Path, typer.Option(metavar="DIR", envvar="PARLONS_SECRETS", help="Where each account's URL is kept.")
    ] = Path("secrets"),
    no_account: Annotated[bool, typer.Option("--no-account", help="Make only the mailboxes.")] = False,
    replace: Annotated[bool, typer.Option("--replace", help="Delete any other account that has these names.")] = False,
    remove: Annotated[bool, typer.Option("--remove", help="Delete the accounts, mailboxes and waiting mail.")] = False,
    management: Annotated[
        str | None,
        typer.Option(
            metavar="URL",
            envvar="PARLONS_MANAGEMENT",
            help="The broker's management API. Default: its host, on its port plus 10,000.",
        ),
    ] = None,
    broker: BrokerOption = None,
    system: SystemOption = DEFAULT_SYSTEM,
) -> None:
    """Give agents a mailbox and an account of their own. Needs the broker's administrator."""
    from parlons.rabbit import admission
    from parlons.rabbit.accounts import Account, Accounts

    groups = _groups(names or [], scenario, overrides or [], group)
    agents = [name for members in groups.values() for name in members]
    wanted = [Account(name, tuple(members)) for name, members in groups.items()]
    wanted += [Account.recorder()] if recorder else []
    wanted += [Account.visitor(_checked(name)) for name in visitor or []]
    if not wanted:
        raise UsageError("name the agents to admit, as in `parlons admit robot`, or give --scenario FILE")

    administrator = required_broker(broker)
    accounts = None if no_account else Accounts(administrator, system, secrets, management)
    try:
        if remove:
            if accounts:
                accounts.revoke(wanted, replace=replace)
            admission.dismiss(administrator, system, agents)
        else:
            admission.admit(administrator, system, agents)
            for user in accounts.grant(wanted, replace=replace) if accounts else []:
                print(f"Deleted the earlier account {user}")
    except OSError as error:
        raise UsageError(f"cannot keep secrets in {secrets}: {error.strerror}") from None

    for account in wanted:
        members = f" ({len(account.agents)} agents)" if len(account.agents) > 1 else ""
        login = f": PARLONS_BROKER_FILE={account.secret(secrets)}" if accounts and not remove else ""
        print(f"{'Removed' if remove else 'Admitted'} {account.name}{members}{login}")


def _groups(names: list[str], reference: str | None, overrides: list[str], group: str | None) -> dict[str, list[str]]:
    """The agents that share each account."""
    from parlons.scenario.file import load, parse_overrides

    if reference is None:
        if overrides:
            raise UsageError("--set changes a scenario: give --scenario FILE too")
        names = list(dict.fromkeys(map(_checked, names)))
        return {_checked(group): names} if group and names else {name: [name] for name in names}
    if group:
        raise UsageError('--group does not go with --scenario: write group = "NAME" in the scenario')
    scenario = load(reference, parse_overrides(overrides))
    chosen = set(scenario.select(names) if names else scenario.agents)
    return {name: members for name, members in scenario.groups.items() if chosen.intersection(members)}


def _checked(name: str) -> str:
    from parlons_protocols import DIRECTORY, check_name

    if name == DIRECTORY:
        raise UsageError("the directory is part of `parlons record`: admit it with --recorder")
    try:
        return check_name(name)
    except ValueError as error:
        raise UsageError(str(error)) from None
