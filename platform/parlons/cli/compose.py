"""`parlons compose`: a scenario as one container per agent."""

from pathlib import Path
from typing import Annotated

import typer

from .options import ScenarioArgument, SetOption
from .quoting import quoted


def compose(
    scenario: ScenarioArgument,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Default: docker-compose.yml, or join.yml with --join.")
    ] = None,
    overrides: SetOption = None,
    seed: Annotated[int | None, typer.Option(help="Seeds every agent's `random`.")] = None,
    name: Annotated[
        str | None, typer.Option(metavar="STACK", help="The stack's name, which prefixes its containers and volumes.")
    ] = None,
    join: Annotated[
        str | None, typer.Option(metavar="STACK", help="Only the agents, to be added to this running stack.")
    ] = None,
    brokers: Annotated[
        int | None, typer.Option(metavar="N", help="1, or a cluster of 3 or 5. Default: as in the earlier file, or 1.")
    ] = None,
    former: Annotated[
        list[str] | None,
        typer.Option(metavar="GROUP", help="A group that the stack once had, if the earlier file is gone."),
    ] = None,
    gateway: Annotated[
        list[str] | None,
        typer.Option(
            metavar="COMMAND",
            help="Add a gateway, such as 'mcp --expose kettle'. Its token is in its container's /state/token, and its "
            "port on this machine is PARLONS_MCP_PORT (8000), PARLONS_A2A_PORT (9999) or PARLONS_FIPA_PORT (7779).",
        ),
    ] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Overwrite a file that was written for something else.")
    ] = False,
) -> None:
    """Write a docker compose file that runs each agent in a container of its own."""
    from parlons.deploy.compose.writer import write_compose_file

    file = out or Path("join.yml" if join else "docker-compose.yml")
    stack = write_compose_file(
        scenario,
        file,
        overrides or [],
        seed=seed,
        name=name,
        join=join,
        former=former or [],
        brokers=brokers,
        gateways=gateway or [],
        force=force,
    )
    option = "" if file == Path("docker-compose.yml") else f" -f {quoted(file)}"
    print(f"Wrote {file}, the stack {stack}. Start it with: docker compose{option} up")
