"""The bracketed terms in which FIPA writes both a message and its SL content."""

import re
from collections.abc import Sequence
from typing import TypeAlias

MAX_DEPTH = 64

_TOKEN = re.compile(r'[\x00- ]*(?:(?P<bracket>[()])|(?P<quote>")|#(?P<length>[0-9]{1,9})"|(?P<word>[^\x00- ()]+))')
_CLOSING_QUOTE = re.compile(r'(?<!\\)"')
_PLAIN_WORD = re.compile(r"[A-Za-z][!#-'*-\[\]-~]*")


class Word(str):
    """Text that stands without quotes: a keyword, a name, a number or a date."""

    __slots__ = ()


Term: TypeAlias = str | Sequence["Term"]


class AclError(ValueError):
    """The text is not in FIPA's string encoding."""


def read(text: str) -> list[Term]:
    """The first bracket of `text`, with its words, strings and inner brackets. Raises AclError."""
    unclosed: list[list[Term]] = []
    place = 0
    while token := _TOKEN.match(text, place):
        place = token.end()
        term: Term
        if token["bracket"] == "(":
            if len(unclosed) == MAX_DEPTH:
                raise AclError(f"it is nested more than {MAX_DEPTH} levels deep")
            unclosed.append([])
            continue
        if not unclosed:
            break
        if token["bracket"]:
            term = closed = unclosed.pop()
            if not unclosed:
                return closed
        elif token["quote"]:
            term, place = _string(text, place)
        elif token["length"]:
            term, place = _counted_string(text, place, int(token["length"]))
        else:
            term = Word(token["word"])
        unclosed[-1].append(term)
    raise AclError("a bracket is not closed" if unclosed else "it does not begin with a bracket")


def _string(text: str, start: int) -> tuple[str, int]:
    closing = _CLOSING_QUOTE.search(text, start)
    # JADE writes a final backslash as it is, so the last quote may only look escaped.
    end = closing.start() if closing else text.rfind('"', start)
    if end < 0:
        raise AclError("a string is not closed")
    return text[start:end].replace('\\"', '"'), end + 1


def _counted_string(text: str, start: int, length: int) -> tuple[str, int]:
    """JADE counts UTF-16 units where FIPA counts bytes. For ASCII the two agree."""
    units = _utf16(text[start : start + length])[: 2 * length]
    if len(units) < 2 * length:
        raise AclError(f"a string is shorter than the {length} characters that it announces")
    try:
        string = units.decode("utf-16-le")
    except UnicodeDecodeError:
        raise AclError("the length of a string ends within a character") from None
    return string, start + len(string)


def _utf16(text: str) -> bytes:
    return text.encode("utf-16-le", "surrogatepass")


def write(term: Term) -> str:
    """A `Word` stands as it is, and other text is quoted unless it is a plain word."""
    if not isinstance(term, str):
        return f"({' '.join(map(write, term))})"
    return term if isinstance(term, Word) or _PLAIN_WORD.fullmatch(term) else quoted(term)


def quoted(text: str) -> Word:
    """`text` as a string. A backslash cannot be escaped, so text that ends in one is counted instead."""
    if text.endswith("\\"):
        return Word(f'#{len(_utf16(text)) // 2}"{text}')
    return Word('"' + text.replace('"', '\\"') + '"')


def frame(head: str, **slots: Term | None) -> list[Term]:
    """`(head :some-slot value ...)`, without the slots that are None."""
    terms: list[Term] = [head]
    for name, value in slots.items():
        if value is not None:
            terms += Word(f":{name.replace('_', '-')}"), value
    return terms


def head(term: Term) -> str:
    """The text that opens a bracket, in lower case, or else nothing."""
    return term[0].lower() if term and not isinstance(term, str) and isinstance(term[0], str) else ""


def slots(term: Term, kind: str | None = None) -> dict[str, Term]:
    """The values of `(kind :name value ...)`, by their names as written. Raises AclError."""
    if not head(term) or kind not in (None, head(term)):
        raise AclError(f"({kind or 'name'} ...) should stand in place of {write(term):.80}")
    found = {}
    for place in range(1, len(term), 2):
        name = term[place]
        if not (isinstance(name, Word) and name.startswith(":")) or place + 1 == len(term):
            raise AclError(f"in {head(term):.80}, a :name and its value should stand in place of {write(name):.80}")
        found[name[1:]] = term[place + 1]
    return found


def members(term: Term) -> Sequence[Term]:
    """What `(set ...)` or `(sequence ...)` holds. Raises AclError."""
    if head(term) not in ("set", "sequence"):
        raise AclError(f"(set ...) or (sequence ...) should stand in place of {write(term):.80}")
    return term[1:]
