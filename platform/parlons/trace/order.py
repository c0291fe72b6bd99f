"""Puts causes before their effects, where two machines' clocks or the recorder's batches have swapped them."""

from collections.abc import Iterable, Iterator

from .reader import Said


def causally(messages: Iterable[Said], ahead: Iterable[Said] = ()) -> list[Said]:
    """By time, but each after what it answers and after its sender's earlier ones. These may come from `ahead`."""
    wanted = sorted(messages, key=_time)
    known = sorted([*wanted, *ahead], key=_time)
    by_id = {(said.conversation_id, said.id): said for said in known}
    latest: dict[str, Said] = {}
    before: dict[int, list[Said]] = {}
    for said in known:
        candidates = latest.get(said.sender), by_id.get((said.conversation_id, said.in_reply_to or ""))
        before[said.n] = [earlier for earlier in candidates if earlier]
        latest[said.sender] = said
    ordered, placed = [], set()
    for said in wanted:
        stack = [said]
        while stack:
            if waiting := before.pop(stack[-1].n, None):
                stack += [earlier for earlier in waiting if earlier.n in before]
            elif (ready := stack.pop()).n not in placed:
                placed.add(ready.n)
                ordered.append(ready)
    return ordered


def causal_pages(pages: Iterable[list[Said]]) -> Iterator[list[Said]]:
    """The same over a stream, which it holds back by one page."""
    held: list[Said] = []
    for page in pages:
        ready = causally(held, page)
        taken = {said.n for said in ready}
        held = [said for said in page if said.n not in taken]
        yield ready
    yield causally(held)


def _time(said: Said) -> tuple[float, int]:
    return said.at, said.n
