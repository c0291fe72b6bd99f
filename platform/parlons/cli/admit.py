"""`parlons admit`: mailboxes and accounts on a broker."""

from pathlib import Path
from typing import Annotated

import typer

from parlons.errors import UsageError

from .options import DEFAULT_SYSTEM, BrokerOption, SetOption, SystemOption, required_broker


def admit(
    names: Annotated[list[str] | None, typer.Argument(metavar="NAME...", help="The agents to admit or remove.")] = None,
    scenario: Annotated[
        str | None, typer.Option(metavar="FILE", help="Admit this scenario's agents, with an account for each group.")
    ] = None,
    overrides: SetOption = None,
    group: Annotated[str | None, typer.Option(metavar="NAME", help="Add the NAMEs to this one account.")] = None,
    recorder: Annotated[bool, typer.Option("--recorder", help="Also make the account of `parlons record`.")] = False,
    visitor: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Also make an account for `ask`, `agents` and `console`.")
    ] = None,
    gateway: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="With --scenario: also admit this gateway, such as mcp.")
    ] = None,
    secrets: Annotated[
        Path, typer.Option(metavar="DIR", envvar="PARLONS_SECRETS", help="Where each account's URL is kept.")
    ] = Path("secrets"),
    states: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            envvar="PARLONS_STATES",
            help="With --scenario: each group's state is in DIR/GROUP, and follows an agent that is regrouped.",
        ),
    ] = None,
    no_account: Annotated[bool, typer.Option("--no-account", help="Make only the mailboxes.")] = False,
    replace: Annotated[bool, typer.Option("--replace", help="Take these names from whoever holds them.")] = False,
    remove: Annotated[bool, typer.Option("--remove", help="Remove the NAMEs or --group, with their mail.")] = False,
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
    from parlons.deploy.accounts import Account, Accounts

    from .roster import Roster

    if overrides and scenario is None:
        raise UsageError("--set changes a scenario: give --scenario FILE too")
    if gateway and (scenario is None or remove):
        raise UsageError("--gateway adds to a --scenario. Otherwise, name a gateway like any agent")
    if states and not states.is_dir():
        raise UsageError(f"--states: there is no folder {states}")
    if group and scenario is not None:
        raise UsageError('--group does not go with --scenario: write group = "NAME" in the scenario')
    if scenario is None:
        names = list(dict.fromkeys(map(_checked, names or [])))
        groups = {_checked(group): names} if group and names else {name: [name] for name in names}
    else:
        names, groups = _chosen(scenario, overrides or [], names or [])
    services = [Account.recorder()] if recorder else []
    services += [Account.visitor(_checked(name)) for name in visitor or []]
    whole_groups = [_checked(group)] if remove and group and not names else []
    if not (names or services or whole_groups):
        raise UsageError("name the agents to admit, as in `parlons admit robot`, or give --scenario FILE")
    if no_account and (services or whole_groups):
        raise UsageError("--no-account deals only in mailboxes: name their agents, and no account")

    administrator = required_broker(broker)
    accounts = None if no_account else Accounts(administrator, system, secrets, management)
    roster = Roster(administrator, system, accounts, secrets)
    try:
        if remove:
            whole = [*whole_groups, *(account.name for account in services)]
            roster.remove(names, whole, replace=replace, skip_absent=scenario is not None)
        else:
            if states and scenario is not None:
                roster.move_states(groups, states)
            groups |= {name: [name] for name in map(_checked, gateway or [])}
            roster.admit(groups, services, replace=replace, by_scenario=scenario is not None)
    except OSError as error:
        raise UsageError(f"cannot keep secrets in {secrets}: {error.strerror}") from None


def _chosen(reference: str, overrides: list[str], words: list[str]) -> tuple[list[str], dict[str, list[str]]]:
    """The scenario's agents that `words` name, and their groups in full."""
    from parlons.scenario.file import load, parse_overrides

    scenario = load(reference, parse_overrides(overrides))
    # A group may bear the name of one of its agents, and removing that one must spare the others.
    meant = ([word] if word in scenario.agents else scenario.select([word]) for word in words or scenario.agents)
    chosen = dict.fromkeys(name for names in meant for name in names)
    return list(chosen), {name: members for name, members in scenario.groups.items() if chosen.keys() & members}


def _checked(name: str) -> str:
    from parlons_protocols import DIRECTORY, check_name

    if name == DIRECTORY:
        raise UsageError("the directory is part of `parlons record`: admit it with --recorder")
    try:
        return check_name(name)
    except ValueError as error:
        raise UsageError(str(error)) from None
