"""`parlons console`."""

import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from parlons.errors import UsageError

from .options import BrokerOption, broker_url
from .trace import RunArgument


def console(
    run: RunArgument = None,
    host: Annotated[str, typer.Option(metavar="ADDRESS", help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, metavar="N", help="Default: 8080, or a free one if that is taken.")
    ] = None,
    token_file: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Keep the token here, so that the link stays the same.")
    ] = None,
    broker: BrokerOption = None,
    system: Annotated[str | None, typer.Option(metavar="NAME", help="Default: the one that the trace names.")] = None,
) -> None:
    """Show a finished or a running run, or a sweep, in the browser.

    If there is no run yet, the page waits for one. It needs no network beyond this machine. It reads only the trace,
    and asks agents nothing unless you use its form, which speaks as a visitor.

    Every call needs the token, on loopback too. There is no cookie, calls from another origin are refused, the page
    cannot be framed, and on loopback other host names are refused.

    The Metrics view shows up to 12 pictures, 60 metrics and 8 lines for each, and a graph up to 30,000 edges. Under a
    filter by outcome, a very long conversation shows its first and last 100 messages.
    """
    from parlons.console.guard import token_from
    from parlons.console.server import Console, is_loopback, link, listen, serve
    from parlons.output import printable
    from parlons.trace.folders import SWEEP, find_run_or_sweep, runs_folder
    from parlons.trace.reader import Trace

    if url := broker_url(broker):
        from parlons.transports.rabbit.address import Broker

        Broker(url)  # a wrong URL is refused now, not at the first question
    try:
        folder = find_run_or_sweep(run)
    except UsageError:
        if run and not url:  # beside a broker, the recorder may still be starting
            raise
        subject = f"the run that is to come in {run or runs_folder()}"
    else:
        if not (folder / SWEEP).is_file():
            Trace(folder).close()
        run = subject = str(folder)
    token, listener = token_from(token_file), listen(host, port)
    if not is_loopback(listener):
        print(f"parlons: listening on {host}, without TLS. Whoever has the link can use it.", file=sys.stderr)
    # The server ends by itself on a signal, and then raises it again.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        print(f"The console of {printable(subject)}: {link(listener, token)}", flush=True)
        serve(Console(lambda: find_run_or_sweep(run), url, system), listener, token)
