"""`parlons reset`."""

from typing import Annotated

import typer

from .options import DEFAULT_SYSTEM, ScenarioArgument, SetOption, SystemOption
from .states import StateOption, state_folder


def reset(
    scenario: ScenarioArgument,
    names: Annotated[
        list[str],
        typer.Argument(metavar="NAME...", help="Agents or groups of the scenario, or the recorder's `directory`."),
    ],
    state: StateOption = None,
    system: SystemOption = DEFAULT_SYSTEM,
    set_: SetOption = None,
) -> None:
    """Let stopped agents start again from their initial values, for instance because their state is lost.

    Their own folders and their mail on the broker stay. What state they had is kept in a folder named replaced-TIME.
    """
    from parlons.output import listed
    from parlons.scenario.file import load, parse_overrides
    from parlons.stores import backup
    from parlons_protocols import DIRECTORY

    agents = names if names == [DIRECTORY] else load(scenario, parse_overrides(set_ or [])).select(names)
    replaced = backup.reset(agents, state_folder(state, system), system)
    print(f"Reset {listed(agents)}" + (f". The earlier state is kept in {replaced}" if replaced else ""))
