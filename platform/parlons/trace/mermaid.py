"""A dialogue as a Mermaid sequence diagram."""

import re
from collections.abc import Iterable, Iterator

from .dialogue import Turn, ending
from .wording import concerned, gist, notice

_NOT_PLAIN = re.compile(r"[^\w ,.()=\[\]/+…?!'-]")


def diagram(turns: Iterable[Turn], settled: bool = True) -> Iterator[str]:
    """Agents go by aliases, since a name such as `end` or `loop` is one of Mermaid's words."""
    yield "sequenceDiagram"
    aliases: dict[str, str] = {}
    for turn in turns:
        names = concerned(turn)[:1] if isinstance(turn, dict) else [turn[0].sender, turn[0].receiver]
        for name in names:
            if name not in aliases:
                aliases[name] = f"a{len(aliases) + 1}"
                yield f"    participant {aliases[name]} as {_text(name)}"
        if isinstance(turn, dict):
            yield f"    Note over {aliases[names[0]]}: {_text(notice(turn))}"
            continue
        said, verdict = turn
        marks = verdict.marks(said)
        arrow = ("--" if said.in_reply_to else "-") + ("x" if {"lost", "undeliverable"} & set(marks) else ">>")
        remarks = [f"[{remark}]" for remark in (*marks, ending(said, verdict, settled)) if remark]
        words = " ".join(word for word in (said.performative, gist(said, 80), *dict.fromkeys(remarks)) if word)
        yield f"    {aliases[said.sender]}{arrow}{aliases[said.receiver]}: {_text(words)}"


def _text(text: str) -> str:
    """Whatever Mermaid, Markdown or HTML could act on becomes a character code."""
    return _NOT_PLAIN.sub(lambda match: f"#{ord(match[0])};" if match[0].isprintable() else " ", text).strip() or "?"
