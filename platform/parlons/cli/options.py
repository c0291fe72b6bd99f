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


def read_timeout(written: str) -> float:
    """A `parser` for typer."""
    from parlons.times.durations import seconds

    try:
        length = seconds(written)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None
    if not 0 <= length <= 10**9:
        raise typer.BadParameter(f"it is from 0 to 1,000,000,000 seconds, not {written}")
    return length
