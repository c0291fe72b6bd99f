"""`parlons ask`."""

import json
from contextlib import suppress
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

import typer

from parlons.errors import AgentFailed, Failed, Refused, UsageError, suggest

from .options import DEFAULT_SYSTEM, BrokerOption, SystemOption, read_timeout
from .schemas import alternatives

if TYPE_CHECKING:
    from parlons.connection import Connection

_USAGE = "parlons ask AGENT what-order | query NAME | request ACTION [KEY=VALUE]..."


class Act(StrEnum):
    what_order = "what-order"
    query = "query"
    request = "request"


def ask(
    agent: Annotated[str, typer.Argument(metavar="AGENT", help="Whom to ask.")],
    act: Annotated[Act, typer.Argument(metavar="what-order|query|request", help="What kind of question.")],
    words: Annotated[
        list[str] | None,
        typer.Argument(metavar="[NAME | ACTION [KEY=VALUE]...]", help="A query's variable, or what to request."),
    ] = None,
    broker: BrokerOption = None,
    system: SystemOption = DEFAULT_SYSTEM,
    timeout: Annotated[float, typer.Option(metavar="TIME", parser=read_timeout, help="Such as 90 or 5m.")] = 30.0,
) -> None:
    """Talk to a live agent. Exits with 1 if it refuses, fails or does not answer."""
    from parlons.connection import connect
    from parlons.output import printable
    from parlons_protocols.encoding import WireError

    words = words or []
    fits = {Act.what_order: not words, Act.query: len(words) == 1, Act.request: bool(words)}
    if not fits[act] or not all("=" in word for word in words[1:]):
        raise UsageError(f"write {_USAGE}")
    for word in (agent, *words):
        try:
            word.encode()
        except UnicodeEncodeError:
            raise UsageError(f"the argument {word[:100]} is not UTF-8 text") from None

    with connect(broker, system) as visitor:
        try:
            answer = _answer(visitor, agent, act, words, timeout)
        except Failed as failure:
            if failure.code != "undeliverable" or "admitted" not in failure.reason:
                raise AgentFailed(str(failure)) from None
            with suppress(TimeoutError):
                alive = visitor.query("directory", "alive", timeout=2)
                raise UsageError(f"{failure} {suggest(agent, alive, 'live agents')}") from None
            raise UsageError(str(failure)) from None
        except WireError as error:
            raise UsageError(str(error)) from None
        except Refused as refusal:
            raise AgentFailed(_explained(visitor, refusal)) from None
        except TimeoutError:
            raise AgentFailed(
                f"{agent} did not answer within {timeout:g} s. `parlons agents` shows who is alive"
            ) from None
    print(printable(answer))


def _answer(visitor: "Connection", agent: str, act: Act, words: list[str], timeout: float) -> str:
    if act == Act.what_order:
        return "\n".join(map(str, visitor.what_order(agent, timeout=timeout))) or "(nothing is possible now)"
    if act == Act.query:
        return json.dumps(visitor.query(agent, words[0], timeout=timeout), ensure_ascii=False)
    args = _arguments(visitor, agent, words[0], dict(word.split("=", 1) for word in words[1:]), timeout)
    return json.dumps(visitor.request(agent, words[0], args, timeout=timeout), ensure_ascii=False)


def _arguments(visitor: "Connection", agent: str, action: str, texts: dict[str, str], timeout: float) -> dict[str, Any]:
    """Each value is TOML or JSON, or else text. `title=1984` stays text if the action takes text there."""
    from parlons.scenario.text import read_value

    args = {key: read_value(text) for key, text in texts.items()}
    if not all(isinstance(value, str) for value in args.values()):
        with suppress(Refused, KeyError, TimeoutError):  # an agent in another language need not describe itself
            schema = visitor.describe(agent, timeout=min(timeout, 2)).actions[action].parameters
            for key in args.keys() & schema["properties"].keys():
                kinds = {option.get("type") for option in alternatives(schema["properties"][key], schema)}
                understood = isinstance(args[key], str) or (args[key] is None and "null" in kinds)
                if kinds - {"null"} == {"string"} and not understood:
                    args[key] = texts[key]
    return args


def _explained(visitor: "Connection", refusal: Refused) -> str:
    lines = [str(refusal)]
    for condition in refusal.conditions:
        values = []
        for name in condition.variables:
            with suppress(Refused, Failed, TimeoutError):
                values.append(f"{name} is {json.dumps(visitor.query(refusal.peer, name, timeout=2))[:200]}")
        lines.append(f"  does not hold: {condition.text}" + (f"  ({', '.join(values)})" if values else ""))
    return "\n".join(lines)
