"""`parlons record`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from .options import DEFAULT_SYSTEM, BrokerOption, SystemOption, required_broker


def record(
    broker: BrokerOption = None,
    system: SystemOption = DEFAULT_SYSTEM,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Default: runs/SYSTEM.")] = None,
) -> None:
    """Write a system's trace and host its directory, as a service."""
    from parlons.deploy.recorder import Recorder
    from parlons.deploy.service import serve
    from parlons.output import log_to_stderr
    from parlons.trace.folders import runs_folder

    log_to_stderr()
    address, folder = required_broker(broker), out or runs_folder() / system

    def prepare() -> Any:
        recorder = Recorder(address, system, folder)
        return recorder.service, recorder.recording({})

    serve(prepare, "the recorder", f"recording the system {system} in {folder}")
