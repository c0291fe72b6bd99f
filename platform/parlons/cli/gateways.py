"""`parlons mcp`, `parlons a2a` and `parlons fipa`."""

from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from parlons.errors import UsageError
from parlons.gateways.extras import needing
from parlons.gateways.limits import RATE

from .options import DEFAULT_SYSTEM, BrokerOption, SeedOption, SetOption, SystemOption

if TYPE_CHECKING:
    import socket

    from parlons.gateways.running import Gateway, Side

Scenario = Annotated[
    str | None,
    typer.Argument(metavar="[SCENARIO]", help="Run it here, with no broker. Default: serve a live system."),
]
Expose = Annotated[
    list[str] | None,
    typer.Option(
        metavar="AGENT.ACTION...",
        help="Actions and variables that can be reached. AGENT alone is all of them, and 'home_*.charge' is a pattern.",
    ),
]
Name = Annotated[str, typer.Option(help="What agents see as `sender`. On a broker, `parlons admit` it first.")]
Host = Annotated[str, typer.Option(metavar="ADDRESS", help="The address to listen on. There is no TLS.")]
Port = Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="The port to listen on. 0 is any free one.")]
TokenFile = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Holds the token that callers must send. It is made if missing.")
]
Rate = Annotated[int, typer.Option(min=1, metavar="N", help="Requests a second, at most.")]
Timeout = Annotated[float, typer.Option(min=0.001, max=1e9, metavar="SECONDS", help="How long to wait for an action.")]
Out = Annotated[Path | None, typer.Option(metavar="DIR", help="Keep the trace of SCENARIO here.")]


class Command(TyperCommand):
    """Lets one --expose take several words."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        words: list[str] = []
        for word in args:
            if words[-2:-1] == ["--expose"] and not word.startswith("-") and not word.endswith(".toml"):
                words.append("--expose")
            words.append(word)
        return super().parse_args(ctx, words)


def mcp(
    scenario: Scenario = None,
    expose: Expose = None,
    port: Annotated[int | None, typer.Option(min=0, max=65535, metavar="N", help="Serve HTTP, and not stdio.")] = None,
    token_file: TokenFile = None,
    host: Host = "127.0.0.1",
    name: Name = "mcp",
    timeout: Timeout = 600,
    rate: Rate = RATE,
    broker: BrokerOption = None,
    system: SystemOption = DEFAULT_SYSTEM,
    seed: SeedOption = 0,
    set_: SetOption = None,
    out: Out = None,
) -> None:
    """Offer agents to an MCP host: actions as tools, and variables as resources.

    A request may have 1 MiB. At most 1,000 calls and 1,000 subscriptions are under way at once. Past --rate, HTTP
    answers 429, and stdio makes requests wait. Over stdio, what agents print goes to stderr.
    """
    with needing("mcp"):
        from parlons.gateways.mcp import over_http, over_stdio
        from parlons.gateways.stdio import Pipes

    if port is None and token_file:
        raise UsageError("--token-file guards HTTP, so it goes with --port")
    if port is None:
        side = partial(over_stdio, timeout=timeout, rate=rate, pipes=Pipes())
    gateway = _gateway(scenario, expose, name, broker, system, seed=seed, set_=set_, out=out)
    if port is not None:
        side = partial(over_http, timeout=timeout, rate=rate, token=_token(token_file), listener=_listen(host, port))
    _run(gateway, side)


def a2a(
    scenario: Scenario = None,
    expose: Expose = None,
    port: Port = 9999,
    token_file: TokenFile = None,
    host: Host = "127.0.0.1",
    url: Annotated[
        str | None, typer.Option("--url", metavar="URL", help="For the card. Default: the one it is fetched under.")
    ] = None,
    state: Annotated[
        Path | None,
        typer.Option(envvar="PARLONS_STATE", metavar="DIR", help="For the tasks. Default: runs/SYSTEM/agents."),
    ] = None,
    name: Name = "a2a",
    timeout: Timeout = 3600,
    rate: Rate = RATE,
    broker: BrokerOption = None,
    system: SystemOption = DEFAULT_SYSTEM,
    seed: SeedOption = 0,
    set_: SetOption = None,
    out: Out = None,
) -> None:
    """Offer agents to A2A clients, over JSON-RPC and HTTP+JSON: actions as skills, and requests as tasks.

    The card is public, and all else needs the token. A request may have 1 MiB, and 1,000 tasks may be under way at
    once. Past --rate it answers 429. A task, and the id of the message that began it, are kept for 7 days after its
    last change, and the latest 100,000 at most. After a restart, a live system's tasks go on. Those of a SCENARIO fail,
    since its agents begin afresh.
    """
    with needing("a2a"):
        from parlons.gateways.a2a.server import over_http
    from parlons.trace.folders import make_folder, runs_folder

    gateway = _gateway(scenario, expose, name, broker, system, seed=seed, set_=set_, out=out)
    folder = (state or runs_folder() / gateway.title / "agents").absolute() / name
    side = partial(over_http, timeout=timeout, folder=folder, rate=rate, url=url, token=_token(token_file))
    make_folder(folder)
    _run(gateway, partial(side, listener=_listen(host, port)))


def fipa(
    scenario: Scenario = None,
    expose: Expose = None,
    platform: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=URL", help="A platform to talk to, such as market=http://localhost:7778/acc."),
    ] = None,
    service: Annotated[
        list[str] | None,
        typer.Option(metavar="TYPE=AGENT", help="List exposed agents under this type in each platform's df."),
    ] = None,
    name: Annotated[str | None, typer.Option(help="This platform's name. Default: the system's.")] = None,
    port: Port = 7779,
    host: Host = "127.0.0.1",
    url: Annotated[
        str | None, typer.Option("--url", metavar="URL", help="Where other platforms reach this one, if not at --port.")
    ] = None,
    rate: Rate = RATE,
    broker: BrokerOption = None,
    system: SystemOption = DEFAULT_SYSTEM,
    seed: SeedOption = 0,
    set_: SetOption = None,
    out: Out = None,
) -> None:
    """Be a FIPA platform to JADE, over HTTP. Its agents and yours then reach each other as NAME@PLATFORM.

    That transport has no authentication: whoever reaches the port can speak as any agent of a --platform. On a broker,
    `parlons admit fipa` first. A message may have 1 MiB, and a call for bids or a request to df 10,000 characters. Past
    --rate it answers 429. It remembers the latest 20,000 conversations until it stops, and never posts a message twice.
    """
    from parlons.gateways.fipa.platforms import Platforms, read_peers
    from parlons.gateways.fipa.relay import Relay
    from parlons.gateways.fipa.server import over_http
    from parlons.gateways.web import address_of
    from parlons_protocols import FIPA

    peers = read_peers(platform or (), name or system)
    relay = Relay()
    gateway = _gateway(scenario, expose, FIPA, broker, system, seed=seed, set_=set_, out=out, agent=relay)
    listener = _listen(host, port)
    platforms = Platforms(name or system, url or f"{address_of(listener)}/acc", peers)
    _run(
        gateway,
        partial(over_http, relay=relay, platforms=platforms, services=service or [], rate=rate, listener=listener),
    )


def _gateway(
    scenario: str | None,
    expose: list[str] | None,
    name: str,
    broker: str | None,
    system: str,
    set_: list[str] | None,
    **choices: Any,
) -> "Gateway":
    from parlons import aconnect
    from parlons.gateways.exposure import Exposure
    from parlons.gateways.running import Gateway
    from parlons.output import log_to_stderr
    from parlons.scenario.file import parse_overrides

    log_to_stderr()
    if not expose and "agent" not in choices:  # FIPA's also serves agents that only call out
        raise UsageError("nothing is reachable until you name it: add --expose AGENT.ACTION, or --expose AGENT")
    exposure = Exposure([pattern for words in expose or () for pattern in words.replace(",", " ").split()], name)
    connection = aconnect(broker, system, name=name, scenario=scenario, set=parse_overrides(set_ or []), **choices)
    return Gateway(connection, exposure, Path(scenario).stem if scenario else system, not scenario)


def _run(gateway: "Gateway", side: "Side") -> None:
    import asyncio

    from parlons.clocks.loops import on_stop_signal, run_briefly
    from parlons.gateways.running import serve

    async def until_stopped() -> None:
        task = asyncio.current_task()
        assert task
        with on_stop_signal(lambda: gateway.over.set() if gateway.up.is_set() else task.cancel()):
            await serve(gateway, side)

    with suppress(asyncio.CancelledError):
        run_briefly(until_stopped())


def _token(file: Path | None) -> str:
    from parlons.console.guard import token_from

    if file is None:
        raise UsageError("a token guards HTTP, on this machine too: add --token-file FILE. It is made if it is missing")
    return token_from(file)


def _listen(host: str, port: int) -> "socket.socket":
    from parlons.console.server import is_loopback, listen
    from parlons.gateways.running import log

    listener = listen(host, port)
    if not is_loopback(listener):
        log.warning("listening on %s, without TLS", host)
    return listener
