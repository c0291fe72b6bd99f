"""`parlons record`."""

from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from .health import HealthOption
from .options import DEFAULT_SYSTEM, BrokerOption, SystemOption, required_broker


def record(
    broker: BrokerOption = None,
    system: SystemOption = DEFAULT_SYSTEM,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Default: runs/SYSTEM.")] = None,
    otlp: Annotated[
        str | None, typer.Option(metavar="URL", envvar="PARLONS_OTLP", help="Also send it to this OTLP/HTTP receiver.")
    ] = None,
    health: HealthOption = None,
) -> None:
    """Write a system's trace and host its directory, as a service.

    With --otlp, spans and metrics wait in the trace while the receiver is down. After a restart it goes on from the
    place that it noted in DIR/otlp.json, and a few spans may be sent twice, under the same ids.
    """
    from parlons.deploy.recorder import Recorder
    from parlons.deploy.service import serve
    from parlons.gateways.extras import needing
    from parlons.output import log_to_stderr
    from parlons.trace.folders import runs_folder

    log_to_stderr()
    address, folder = required_broker(broker), out or runs_folder() / system
    if otlp:
        with needing("otlp"):
            from parlons.gateways.otlp.export import checked_url, exporting
        checked_url(otlp)

    @asynccontextmanager
    async def recording(recorder: Recorder) -> AsyncIterator[None]:
        with ExitStack() as afterwards:
            async with recorder.recording({}):
                if otlp:
                    afterwards.enter_context(exporting(folder, otlp))
                yield

    def prepare() -> Any:
        recorder = Recorder(address, system, folder, health=health)
        return recorder.service, recording(recorder)

    serve(prepare, "the recorder", f"recording the system {system} in {folder}")
