"""`parlons health`."""

import time
from pathlib import Path
from typing import Annotated

import typer

from parlons.errors import AgentFailed

_STALE_AFTER = 20
HealthOption = Annotated[
    Path | None,
    typer.Option(envvar="PARLONS_HEALTH", metavar="FILE", help="Keep its health in this file, for `parlons health`."),
]


def health(
    file: Annotated[Path, typer.Argument(envvar="PARLONS_HEALTH", metavar="FILE", help="The service's --health file.")],
) -> None:
    """Exit with 0 if a service on this machine is healthy, or else say why not and exit with 1.

    It is not while it starts, is cut off from the broker, is held back by the broker's alarm or lacks a mailbox, when
    one turn has taken over a minute, or when it has not written the file for 20 s.
    """
    try:
        verdict, age = file.read_text("utf-8", "replace")[:200], time.time() - file.stat().st_mtime
    except FileNotFoundError:
        raise AgentFailed(f"unhealthy: no service has written {file}") from None
    if verdict == "healthy" and age > _STALE_AFTER:
        verdict = f"it has given no sign of life for {age:.0f} s"
    if verdict != "healthy":
        raise AgentFailed(f"unhealthy: {verdict}")
    print(verdict)
