"""One time for all the hosts of a system, whatever their machines' clocks say. It is the directory's.

Each host asks for it every few seconds, and in between counts on a clock that never jumps. When the directory's own
machine jumps, the directory announces that before it follows. So while the hosts change over, each can tell a deadline
of the other side of the jump.
"""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextvars import Context

from msgspec import DecodeError, Struct, json

from parlons.ports import RENEWAL, Arrival, Publication
from parlons_protocols import DIRECTORY
from parlons_protocols.wire import VERSION

CLOSE_ENOUGH = 0.05
"""A machine whose clock is within these seconds of the directory's goes by its own."""
_BEATS_OF_NOTICE, _BEATS_OF_DOUBT, _BEATS_OF_SILENCE = 2, 30, 30
_BEGINNING = b'{"version":%d,"asked":' % VERSION


class _Word(Struct):
    version: int
    asked: float
    """When, on the asker's steady clock."""
    now: float | None = None
    jump: float = 0.0
    messages: tuple[()] = ()


class SharedClock:
    virtual = False

    def __init__(
        self,
        publish: Callable[[Sequence[Publication]], None],
        offset: float = 0.0,
        wall: Callable[[], float] = lambda: time.time(),
        steady: Callable[[], float] = time.monotonic,
    ) -> None:
        """`offset` is how far the system was last known to be ahead of this machine."""
        self._publish = publish
        self._wall = wall
        self._steady = steady
        self.offset = offset
        self._base = wall() + offset - steady()
        self.is_set = asyncio.Event()
        """Whether the directory has answered."""
        self.on_offset: Callable[[float], object] = lambda offset: None
        self.on_jump: Callable[[float], object] = lambda seconds: None
        """Told by how much the hosts' times may differ for now, and later 0."""
        self._name = ""
        self._asked: deque[float] = deque(maxlen=_BEATS_OF_SILENCE)
        self._jump = 0.0
        self._silence = self._notice = self._doubt = 0
        self._timer: asyncio.TimerHandle | None = None

    def now(self) -> float:
        return self._steady() + self._base

    def start(self, name: str) -> None:
        """`name` is that of one of the host's mailboxes."""
        self._name = name
        if name == DIRECTORY:
            self.is_set.set()
        self._beat()

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _beat(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(RENEWAL, self._beat, context=Context())
        self._doubt -= 1
        if not self._doubt:
            self._note_jump(0.0)
        if self._name == DIRECTORY:
            self._lead()
            return
        self._silence += 1
        if self._silence > _BEATS_OF_SILENCE and not self.is_set.is_set():
            self._set(self._wall())  # what it remembered may be out of date
        elif self._silence > _BEATS_OF_SILENCE or not (self.is_set.is_set() or self.offset):
            self._set(self._wall() + self.offset)
        self._asked.append(self._steady())
        self._say(DIRECTORY, _Word(VERSION, self._asked[-1]))

    def _lead(self) -> None:
        gap = abs(self._wall() - self.now())
        if gap > CLOSE_ENOUGH and self._notice < _BEATS_OF_NOTICE:
            self._notice += 1
            self._note_jump(gap)
        else:
            self._notice = 0
            self._set(self._wall())

    def _note_jump(self, seconds: float) -> None:
        self._jump = seconds
        self._doubt = _BEATS_OF_DOUBT if seconds else 0
        self.on_jump(seconds)

    def _say(self, to: str, word: _Word) -> None:
        self._publish([Publication(self._name, to, json.encode(word), None)])

    def takes(self, arrival: Arrival) -> bool:
        """Deal with the body if it is about the time."""
        if not arrival.body.startswith(_BEGINNING):
            return False
        try:
            word = json.decode(arrival.body, type=_Word)
        except DecodeError:
            return False
        if word.now is None and self._name == DIRECTORY:
            self._say(arrival.sender, _Word(VERSION, word.asked, self.now(), self._jump))
        elif word.now is not None and arrival.sender == DIRECTORY and word.asked in self._asked:
            self._correct(word.now, word.now + self._steady() - word.asked)
            if word.jump:
                self._note_jump(word.jump)
        return True

    def _correct(self, earliest: float, latest: float) -> None:
        """The system's time now lies between these two."""
        self._silence = 0
        wall, now = self._wall(), self.now()
        is_precise = latest - earliest < 2 * CLOSE_ENOUGH or abs(wall - now) < CLOSE_ENOUGH
        if is_precise and earliest - CLOSE_ENOUGH <= wall <= latest + CLOSE_ENOUGH:
            self._set(wall)
        elif not earliest <= now <= latest:
            self._set((earliest + latest) / 2)
        if self.is_set.is_set() and (step := abs(self.now() - now)) > 1:  # the directory may have moved
            self._note_jump(step)
        self.is_set.set()

    def _set(self, now: float) -> None:
        if abs(now - self.now()) > 0.001:  # below that, the two clocks were only read one after the other
            self._base = now - self._steady()
        if abs((offset := now - self._wall()) - self.offset) > CLOSE_ENOUGH:
            self.offset = offset if abs(offset) > CLOSE_ENOUGH else 0.0
            self.on_offset(self.offset)
