"""`parlons agent`."""

from typing import Annotated

import typer

from .health import HealthOption
from .options import (
    DEFAULT_SYSTEM,
    BrokerOption,
    ScenarioArgument,
    SeedOption,
    SetOption,
    SystemOption,
    required_broker,
)
from .states import StateOption, state_folder


def agent(
    scenario: ScenarioArgument,
    names: Annotated[list[str], typer.Argument(metavar="NAME...", help="Agents or groups of the scenario.")],
    broker: BrokerOption = None,
    system: SystemOption = DEFAULT_SYSTEM,
    state: StateOption = None,
    seed: SeedOption = 0,
    set_: SetOption = None,
    wait_for_peers: Annotated[
        bool, typer.Option("--wait-for-peers", help="Begin a first `run` once the scenario's agents are alive.")
    ] = False,
    health: HealthOption = None,
) -> None:
    """Run some of a scenario's agents as a service, until it is stopped."""
    from parlons.deploy.service import Site, serve_agents
    from parlons.output import log_to_stderr
    from parlons.scenario.build import build
    from parlons.scenario.file import load, parse_overrides

    log_to_stderr()
    loaded = load(scenario, parse_overrides(set_ or []))
    folder = state_folder(state, system)
    hosted = loaded.select(names)
    site = Site(
        required_broker(broker),
        system,
        folder,
        seed,
        known=loaded.agents,
        groups=loaded.groups.values(),
        waits_for_peers=wait_for_peers,
        scenario=loaded,
        health=health and health.absolute(),
    )
    serve_agents(site, build(loaded, hosted))
