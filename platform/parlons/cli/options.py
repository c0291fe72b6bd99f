"""Options that several commands share."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from parlons.errors import UsageError

if TYPE_CHECKING:
    from parlons.transports.rabbit.address import Broker

DEFAULT_SYSTEM = "parlons"

ScenarioArgument = Annotated[
    str, typer.Argument(metavar="SCENARIO", help="A scenario file, or the name of a bundled one.", show_default=False)
]
BrokerOption = Annotated[
    str | None,
    typer.Option(metavar="URL", help="Default: PARLONS_BROKER, or the URL in the file PARLONS_BROKER_FILE."),
]
SystemOption = Annotated[str, typer.Option(envvar="PARLONS_SYSTEM", help="Which set of agents on the broker.")]
SeedOption = Annotated[int, typer.Option(help="Seeds every agent's `random`.")]
SetOption = Annotated[
    list[str] | None,
    typer.Option(
        "--set", metavar="AGENT.KEY=VALUE", help="Change a setting. AGENT may be a pattern, such as 'home_*'."
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON on stdout.")]


def broker_url(given: str | None) -> str | None:
    if url := given or os.environ.get("PARLONS_BROKER"):
        return url
    if file := os.environ.get("PARLONS_BROKER_FILE"):
        from parlons.transports.rabbit.address import Broker

        try:
            return Broker.from_file(Path(file)).url
        except UsageError as error:
            raise UsageError(f"PARLONS_BROKER_FILE: {error}") from None
    return None


def required_broker(given: str | None) -> "Broker":
    from parlons.transports.rabbit.address import Broker

    if url := broker_url(given):
        return Broker(url)
    raise UsageError(
        "this command needs a broker: pass --broker URL or set PARLONS_BROKER. "
        "Under compose, run it as `docker compose run cli ...`"
    )
