"""Messages as the lines of a dialogue, in which a conversation's last message names its outcome."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

from parlons.times.calendar import Calendar

from .order import causal_pages
from .outcomes import OPEN, Judge, Verdict
from .reader import Record, Said, Trace
from .selection import Selection
from .wording import IS_NOTICE, concerned, duration, gist, notice, shorten

Turn = tuple[Said, Verdict] | Record
"""A message with the verdict on its conversation, or an event."""


def turns(trace: Trace, pages: Iterable[list[Said]], wanted: Selection, only_new: bool = False) -> Iterator[Turn]:
    """The messages of `pages`, and among them the time-outs, crashes and the like that go with the selection."""
    judge, notices = Judge(trace), _Notices(trace, wanted)
    for page in pages:
        judge.learn_tables()
        verdicts = judge.verdicts(page)
        notices.look()
        for said in page:
            for event in notices.before(said.at):
                if not only_new:
                    yield event
            only_new = False
            yield said, verdicts[said.n]
        if not page and not only_new and notices.after_the_last_message:
            yield from notices.before(float("inf"))
        notices.after_the_last_message = not page
    notices.look()
    yield from notices.before(float("inf"))


def notices_sql(trace: Trace, wanted: Selection) -> tuple[str, Record]:
    """A condition on `events`. A selection by what messages say shows none."""
    if wanted.performatives or wanted.text or wanted.episode or wanted.tags or wanted.outcome:
        return "0", {}
    where, values = Selection(conversation=wanted.conversation, since=wanted.since, until=wanted.until).sql(trace)
    return f"{IS_NOTICE} AND {where}", values


def concerns(event: Record, wanted: Selection) -> bool:
    involved = [*concerned(event), *([event["detail"].get("peer")] if event["kind"] == "timeout" else [])]
    test = all if len(wanted.agents) > 1 and event["kind"] == "timeout" else any
    return not wanted.agents or test(name in wanted.agents for name in involved)


class _Notices:
    def __init__(self, trace: Trace, wanted: Selection) -> None:
        self._trace, self._wanted, self._seen = trace, wanted, 0
        self._waiting: deque[Record] = deque()
        self.after_the_last_message = False

    def look(self) -> None:
        where, values = notices_sql(self._trace, self._wanted)
        while not self._waiting and self._seen < (last := self._trace.last("events")):
            upto = min(last, self._seen + 2000)
            found = self._trace.some_events(
                f"WHERE n > {self._seen} AND n <= {upto} AND +{where} ORDER BY at, n", values
            )
            self._waiting.extend(event for event in found if concerns(event, self._wanted))
            self._seen = upto

    def before(self, at: float) -> Iterator[Record]:
        while self._waiting and self._waiting[0]["at"] <= at:
            yield self._waiting.popleft()
            self.look()


def ending(said: Said, verdict: Verdict, settled: bool = True) -> str:
    """The outcome, if this is the conversation's last message. An open one is named only once it is `settled`."""
    if not verdict.outcome or not verdict.ends_with(said):
        return ""
    if verdict.outcome == OPEN:
        return f"open: {verdict.state}" if settled else ""
    took = said.at - verdict.messages[0].at
    return (
        f"{verdict.outcome} in {duration(took)}" if took > 0 and verdict.outcome == verdict.state else verdict.outcome
    )


@dataclass
class Table:
    """Columns widen as longer names come, since the rows are never all in memory."""

    began: float
    width: int | None = None
    """Of the terminal. Without it, contents are cut only when they are very long."""
    settled: bool = True
    calendar: Calendar | None = None
    names: int = 6
    ids: int = 12

    def fit(self, names: Iterable[str]) -> None:
        self.names = min(24, max([self.names, *map(len, names)]))
        self.ids = max(self.ids, self.names + 6)

    def heading(self) -> str:
        return f"{self._lead('time', 'conversation', 'from', ' ', 'to')}{'says':<{self._room()}}  outcome"

    def row(self, turn: Turn) -> tuple[str, str]:
        """A line, in two parts: the second is the outcome."""
        if isinstance(turn, dict):
            conversation = turn["conversation_id"] or ""
            return f"{self._time(turn['at']):>9}  {conversation:<{self.ids}}  ({notice(turn)})", ""
        said, verdict = turn
        self.names = min(24, max(self.names, len(said.sender), len(said.receiver)))
        self.ids = min(40, max(self.ids, len(said.conversation_id)))
        marks = "".join(f" [{mark}]" for mark in verdict.marks(said))
        room = self._room()
        words = f"{said.performative} {gist(said)}".rstrip()
        words = (shorten(words, max(20, room - len(marks))) if self.width else words) + marks
        lead = self._lead(self._time(said.at), said.conversation_id, said.sender, "→", said.receiver)
        outcome = ending(said, verdict, self.settled)
        return (f"{lead}{words:<{room}}  ", outcome) if outcome else (lead + words, "")

    def _time(self, at: float) -> str:
        """A date has its offset, since an hour comes twice when summer time ends."""
        return self.calendar.date(at).isoformat(" ", "milliseconds") if self.calendar else f"{at - self.began:.3f}"

    @property
    def _times(self) -> int:
        return 29 if self.calendar else 9

    def _lead(self, time: str, conversation: str, sender: str, arrow: str, receiver: str) -> str:
        who = f"{sender:>{self.names}} {arrow} {receiver:<{self.names}}"
        return f"{time:>{self._times}}  {conversation:<{self.ids}}  {who}  "

    def _room(self) -> int:
        return min(90, max(40, self.width - self.ids - 2 * self.names - self._times - 29)) if self.width else 50


def opening_lines(trace: Trace, count: int) -> list[str]:
    """The run's first messages."""
    first = list(islice((said for page in causal_pages(trace.pages()) for said in page), count))
    verdicts = Judge(trace).verdicts(first)
    width = max((len(name) for said in first for name in (said.sender, said.receiver)), default=0)
    lines = []
    for said in first:
        words = shorten(f"{said.performative} {gist(said)}".replace("\n", " "), 56)
        outcome = ending(said, verdicts[said.n])
        lines.append(f"  {said.sender:>{width}} → {said.receiver:<{width}}  {words:<56}  {outcome}".rstrip())
    return lines
