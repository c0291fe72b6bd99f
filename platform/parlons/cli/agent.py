"""`parlons agent`."""

from pathlib import Path
from typing import Annotated

import typer

from .options import (
    DEFAULT_SYSTEM,
    BrokerOption,
    ScenarioArgument,
    SeedOption,
    SetOption,
    SystemOption,
    required_broker,
)


def agent(
    scenario: ScenarioArgument,
    names: Annotated[list[str], typer.Argument(metavar="NAME...", help="Agents or groups of the scenario.")],
    broker: BrokerOption = None,
    system: SystemOption = DEFAULT_SYSTEM,
    state: Annotated[
        Path | None,
        typer.Option(envvar="PARLONS_STATE", metavar="DIR", help="For the state files. Default: runs/SYSTEM/agents."),
    ] = None,
    seed: SeedOption = 0,
    set_: SetOption = None,
    wait_for_peers: Annotated[
        bool, typer.Option("--wait-for-peers", help="Begin a first `run` once the scenario's agents are alive.")
    ] = False,
) -> None:
    """Run some of a scenario's agents as a service, until it is stopped."""
    from parlons.deploy.service import Site, serve_agents
    from parlons.output import log_to_stderr
    from parlons.scenario.build import build
    from parlons.scenario.file import load, parse_overrides
    from parlons.trace.folders import runs_folder

    log_to_stderr()
    loaded = load(scenario, parse_overrides(set_ or []))
    folder = (state or runs_folder() / system / "agents").absolute()  # an agent may change directory
    hosted = loaded.select(names)
    site = Site(required_broker(broker), system, folder, seed, known=loaded.agents, waits_for_peers=wait_for_peers)
    serve_agents(site, build(loaded, hosted))
