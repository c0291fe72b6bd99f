"""`parlons aside`."""

import time
from typing import Annotated

import typer

from parlons.errors import UsageError

from .options import DEFAULT_SYSTEM, BrokerOption, SystemOption, required_broker


def aside(
    resend: Annotated[list[str] | None, typer.Option(metavar="ID", help="Send this one again.")] = None,
    resend_all: Annotated[bool, typer.Option("--resend-all", help="Send again all that are not discarded.")] = False,
    discard: Annotated[list[str] | None, typer.Option(metavar="ID", help="Delete this one.")] = None,
    broker: BrokerOption = None,
    system: SystemOption = DEFAULT_SYSTEM,
) -> None:
    """List the messages that agents have set aside, or send them again."""
    from parlons.output import printable
    from parlons.transports.rabbit.aside import review

    listed = unsent = 0
    for entry, fate in review(required_broker(broker), system, set(resend or ()), set(discard or ()), resend_all):
        when = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(entry.at))
        print(printable(f"{entry.id}  {when}  {entry.sender} -> {entry.receiver}  {entry.reason}"))
        print(printable(f"   {fate.text if fate else entry.body[:300].decode(errors='replace')}"))
        listed += 1
        unsent += bool(fate and fate.failed)
    if not listed:
        print("No message is set aside.")
    if unsent:
        raise UsageError(f"{unsent} of the {listed} listed could not be sent again")
