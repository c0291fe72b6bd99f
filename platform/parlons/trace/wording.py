"""Messages and events in a few words, the same in the terminal, in Mermaid and in the console."""

import json
import shlex
from typing import Any

from .folders import RECORD, shortened
from .reader import Record, Said, Trace

_NOTICES = {
    "timeout": "{who} stops waiting for {peer} to answer {subject}",
    "crash": "{who} crashes",
    "power-cut": "{who} loses power",
    "restored": "{who} begins a new life from an older state",
    "broker-loss": "the broker is put back to an older copy",
    "start": "{who} starts again",
    "failed": "{who} fails: {reason}",
    "gone": "the lease of {who} lapses",
    "back": "{who} is back",
    "partition": "{who} is cut off",
    "heal": "{who} is connected again",
    "disconnect": "{who} loses its connection, and makes a new one",
    "waiting": "{reason}",
    "set-aside": "{who} sets a message aside: {reason}",
}
IS_NOTICE = f"kind IN {tuple(_NOTICES)} AND (kind != 'start' OR json_extract(detail, '$.life') > 1)"
"""The events that are shown among the messages."""
_compact = json.JSONEncoder(ensure_ascii=False).encode


def gist(said: Said, most: int = 200) -> str:
    """The content on one line. A built-in protocol's reads as a call, a value or a reason."""
    content = said.others()["content"]
    try:
        text = _reading(said.performative, content)
    except (AttributeError, KeyError, TypeError):
        text = _compact(content)
    return shorten(text, most)


def _reading(performative: str, content: Any) -> str:
    if content is None:
        return ""
    match sorted(content.keys()):
        case ["action"] | ["action", "args"] | ["action", "args", "key" | "timer"]:
            return call(content)
        case ["orders"]:
            return ", ".join(map(call, content["orders"])) or "nothing"
        case ["name"] if performative == "query":
            return str(content["name"])
        case ["names"] if performative == "subscribe":
            return ", ".join(content["names"])
        case ["name", "value"]:
            return f"{content['name']} = {_compact(content['value'])}"
        case ["values", "version"]:
            return ", ".join(f"{name} = {_compact(value)}" for name, value in content["values"].items())
        case ["actions", "bids", "doc", "topics", "variables"]:
            return "; ".join(f"{key}: {', '.join(content[key]) or 'none'}" for key in ("actions", "variables"))
        case ["result"]:
            return "done" if content["result"] is None else _compact(content["result"])
        case ["bid"]:
            return _compact(content["bid"])
        case ["reason"] | ["code", "reason"] | ["code", "conditions", "reason"]:
            return str(content["reason"])
    return _compact(content)


def call(order: Record) -> str:
    fixed = [f"{name}={_compact(value)}" for name, value in order.get("args", {}).items()]
    return f"{order['action']}({', '.join(fixed + [f'{name}=...' for name in order.get('open', ())])})"


def notice(event: Record) -> str:
    who, detail = ", ".join(concerned(event)), event["detail"]
    reason = str(detail.get("reason", "")).partition("\n")[0]
    sentence = _NOTICES[event["kind"]]
    return shorten(sentence.format(who=who, reason=reason, peer=detail.get("peer"), subject=detail.get("subject")), 300)


def concerned(event: Record) -> list[str]:
    """Whom an event is about: the directory tells of others."""
    names = event["detail"].get("names") if event["kind"] in ("gone", "back") else None
    return [str(name) for name in names] if isinstance(names, list) and names else [event["agent"]]


def shorten(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


def duration(seconds: float) -> str:
    """A reply cannot take less than no time, whatever two clocks say."""
    if seconds < 1:
        return f"{max(0.0, seconds) * 1000:.3g} ms" if seconds < 0.9995 else "1 s"
    return f"{seconds:.3g} s" if seconds < 999 else f"{seconds:,.0f} s"


def missing_note(trace: Trace) -> str:
    """What the trace does not hold, if anything."""
    run = trace.run()
    notes = []
    if trace.light and (trace.folder / RECORD).is_file():
        again = f"parlons run --like {shlex.quote(str(shortened(trace.folder)))}"
        notes.append(f"This is a light trace, which keeps no messages. To get them, use `{again}`.")
    elif trace.light:
        how = f"with --seed {run['seed']} and without" if "seed" in run else "without"
        notes.append(f"This is a light trace, which keeps no messages. To get them, run it again {how} --trace light.")
    messages, events = trace.dropped(), run.get("events_dropped", 0)
    if messages or events:
        notes.append(
            f"The oldest {messages:,} messages and {events:,} events were dropped, to keep the trace within "
            f"{run['limit'] / 1e6:,.0f} MB (PARLONS_TRACE_LIMIT). Results and metrics are all there."
        )
    if run.get("history_dropped"):
        notes.append("The oldest history of variables was dropped, for the size limit.")
    return " ".join(notes)
