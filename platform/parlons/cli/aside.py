"""`parlons aside`."""

import time
from typing import Annotated

import typer

from .options import DEFAULT_SYSTEM, BrokerOption, SystemOption, required_broker


def aside(
    resend: Annotated[list[int] | None, typer.Option(metavar="N", help="Send this one again.")] = None,
    resend_all: Annotated[bool, typer.Option("--resend-all", help="Send every one again.")] = False,
    discard: Annotated[list[int] | None, typer.Option(metavar="N", help="Delete this one.")] = None,
    broker: BrokerOption = None,
    system: SystemOption = DEFAULT_SYSTEM,
) -> None:
    """List the messages that agents have set aside, or send them again."""
    from parlons.output import printable
    from parlons.rabbit.aside import review

    resent, discarded = set(resend or ()), set(discard or ())
    entries = review(required_broker(broker), system, resent, discarded, resend_all)
    for entry in entries:
        fate = "sent again" if resend_all or entry.number in resent else "discarded" * (entry.number in discarded)
        when = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(entry.at))
        print(printable(f"{entry.number}  {when}  {entry.sender} -> {entry.receiver}  {entry.reason}"))
        print(printable(f"   {fate or entry.body[:300].decode(errors='replace')}"))
    if not entries:
        print("No message is set aside.")
