"""Options that several commands share."""

from typing import Annotated

import typer

from parlons.deploy.environment import DEFAULT_SYSTEM, broker_url, required_broker

__all__ = ["DEFAULT_SYSTEM", "broker_url", "required_broker"]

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
