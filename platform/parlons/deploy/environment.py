"""Which broker and system a program means when it names none."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from parlons.errors import UsageError

if TYPE_CHECKING:  # `parlons --help` does not wait for pika
    from parlons.transports.rabbit.address import Broker

DEFAULT_SYSTEM = "parlons"


def system_name(given: str | None) -> str:
    return given or os.environ.get("PARLONS_SYSTEM") or DEFAULT_SYSTEM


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
        "this needs a broker: set PARLONS_BROKER, or pass --broker URL (in Python, broker=URL). "
        "Under compose, run a command as `docker compose run cli ...`"
    )
