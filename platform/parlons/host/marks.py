"""One name, one agent. Beside each mailbox the transport keeps the last mark that its reader left.

A mark is a serial number, which is saved first under "mark", and the tag of the life that left it. One is left before
any mail is acknowledged. So a state with a lower number has been put back, a mark without a state shows that the state
is missing, and a later life's mark tells a process that it has been replaced.

When agents move to another mailbox, admission leaves there what their old marks said: who has run, and how far.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from msgspec import DecodeError, json

from parlons.actor.actor import Actor
from parlons.actor.turn import Output
from parlons.errors import AgentFailed, UsageError
from parlons.ports import LIFE, REPLACED, RESTORED, Publication, Saved, Store
from parlons_protocols import DIRECTORY, home

_decode = json.Decoder(tuple[int, str]).decode
_decode_handed_on = json.Decoder(dict[str, int]).decode


@dataclass(slots=True, eq=False)
class _Mailbox:
    name: str
    members: Sequence[str]
    keeper: str
    """The member with whom the serial number is saved."""
    serial: int = 0
    first_of_this_life: int = 0
    lived: dict[str, int] | None = None


class Marks:
    def __init__(self, store: Store, tag: str, mailboxes: Mapping[str, Sequence[str]]) -> None:
        self._store = store
        self._tag = tag
        self._of: dict[str, _Mailbox] = {}
        for name, members in mailboxes.items():
            self._of.update(dict.fromkeys(members, _Mailbox(name, members, min(members))))
        self._due: dict[_Mailbox, None] = {}
        self.restored: dict[str, Sequence[str]] = {}
        """The members of the mailboxes whose agents begin a new life, from an older state or from none."""

    def admit(self, output: Output, saved: Saved, left: Mapping[str, bytes]) -> None:
        """`left` are the transport's marks. Raises UsageError for a state that must not be used."""
        name = output.name
        if not (mailbox := self._of.get(name)):
            return
        if mailbox.lived is None:
            mailbox.lived = who_has_lived(left.get(mailbox.name), mailbox.members)
        marked = mailbox.lived.get(name, 0)
        is_precious = name != DIRECTORY  # each trace has a directory of its own, which leases fill again
        if REPLACED in saved and is_precious:
            raise UsageError(_was_replaced(name))
        if name in mailbox.lived and not saved and is_precious:
            raise UsageError(_is_missing(name))
        if RESTORED in saved or marked > saved.get("mark", 0):
            output.save(RESTORED, 1)  # until all have been told
            self.restored[mailbox.name] = mailbox.members
        if name == mailbox.keeper:
            mailbox.serial = max(saved.get("mark", 0), marked)
            mailbox.first_of_this_life = mailbox.serial + 1

    def note(self, changed: Iterable[Output]) -> None:
        for output in changed if self._of else ():
            if mailbox := self._of.get(home(output.name)):
                self._due[mailbox] = None

    def advance(self, actors: Mapping[str, Actor]) -> list[Publication]:
        """Before a commit. Publish these after it, and before all else."""
        due, self._due = self._due, {}
        publications = []
        for mailbox in due:
            if keeper := actors.get(mailbox.keeper):
                mailbox.serial += 1
                keeper.output.save("mark", mailbox.serial)
                publications.append(Publication(mailbox.name, LIFE, json.encode([mailbox.serial, self._tag]), _ignore))
        return publications

    def check(self, left: Mapping[str, bytes]) -> None:
        """After a lost connection. Raises UsageError if another process has taken over meanwhile."""
        for mailbox in dict.fromkeys(self._of.values()):
            serial, tag = _read(left.get(mailbox.name))
            if tag != self._tag and serial >= mailbox.first_of_this_life:
                with suppress(AgentFailed):  # so that a supervisor cannot bring it back
                    self._store.commit({name: {REPLACED: 1} for name in mailbox.members}, sync=True)
                raise UsageError(_was_replaced(mailbox.keeper))
            self._due[mailbox] = None


def who_has_lived(mark: bytes | None, members: Collection[str]) -> dict[str, int]:
    """Those whom a mailbox's mark shows to have run, each with the serial number that its state must have reached."""
    if serial := _read(mark)[0]:
        return dict.fromkeys(members, 0) | {min(members): serial}
    with suppress(DecodeError):
        return _decode_handed_on(mark or b"")
    return {}


def handed_on(lived: Mapping[str, int]) -> bytes:
    """The mark for a mailbox that takes over agents who have run."""
    return json.encode(lived)


def _is_missing(name: str) -> str:
    return (
        f"the state of {name} is missing: it has run in this system before, and this --state folder does not hold it. "
        f"Name the right folder, put a backup back with `parlons restore`, or let it begin anew with "
        f"`parlons reset SCENARIO {name}`, which also takes a group's name. Give either command the same --state"
    )


def _was_replaced(name: str) -> str:
    return (
        f"{name} was replaced: another process took its name while this one was cut off, so this state is out of date. "
        f"Use that process's state, put a backup back with `parlons restore`, or let it begin anew with "
        f"`parlons reset SCENARIO {name}`"
    )


def _read(mark: bytes | None) -> tuple[int, str]:
    with suppress(DecodeError):
        return _decode(mark or b"")
    return 0, ""


def _ignore(verdict: object) -> None:
    """A mark that is lost is left again at the next connection."""
