"""The exceptions that users meet, and the hints that go into their messages."""

import signal
import traceback
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError

    from parlons_protocols import FailedCondition


class UsageError(ValueError):
    """A wrong call or file. The command line prints it without a traceback and exits with 2."""


class ScenarioError(UsageError):
    """A scenario, or a setting in it, is wrong."""


class AgentFailed(RuntimeError):
    """An agent's own code raised, or the run could not go on. The command line exits with 1."""


class Refused(Exception):
    """The peer did nothing: a condition does not hold, or it does not know what was asked.

    Raise it in an action to refuse. What the action changed since its last await is undone, and the caller gets
    `Refused` if the action had not awaited yet, and else `Failed`.
    """

    def __init__(
        self,
        reason: str,
        peer: str = "",
        performative: str = "impossible",
        conditions: Sequence["FailedCondition"] = (),
    ) -> None:
        super().__init__(f"{peer} refused: {reason}" if peer else reason)
        self.reason = str(reason)
        """Why, in words."""
        self.peer = peer
        """Who refused."""
        self.performative = performative
        """"impossible" for a failed condition, or else "refuse", "unknown" or "not-understood"."""
        self.conditions = list(conditions)
        """The conditions that failed, each with its `text` and its `variables`."""

    @property
    def variables(self) -> list[str]:
        """The peer's variables that the failed conditions mention. Each can be queried."""
        return list(dict.fromkeys(name for condition in self.conditions for name in condition.variables))


class Failed(Exception):
    """The work went wrong, or the message was not delivered.

    Raise it in an action to answer with a failure. Unlike an unexpected exception, it keeps what the action has
    changed, and no traceback is logged.
    """

    def __init__(self, reason: str, peer: str = "", code: str = "error") -> None:
        super().__init__(f"{peer} failed: {reason}" if peer and code != "undeliverable" else reason)
        self.reason = str(reason)
        """Why, in words."""
        self.peer = peer
        """Who failed."""
        self.code = str(code)
        """The kind of failure, for programs: "error", or for instance "undeliverable", "interrupted" or "gone"."""


class TimedOut(TimeoutError):
    """The TimeoutError of a call, as against one from other code."""


def exit_failure(error: SystemExit) -> AgentFailed:
    call = traceback.extract_tb(error.__traceback__)[-1]
    return AgentFailed(
        f"{call.filename}, line {call.lineno}: sys.exit({'' if error.code is None else repr(error.code)}) was called. "
        "An agent ends by returning from run, or by raising Failed"
    )


def ends_the_program(error: BaseException) -> bool:
    """Ctrl-C does, and so does an exit from a signal's handler. Any other exit is only its agent's failure."""
    if not isinstance(error, SystemExit):
        return isinstance(error, KeyboardInterrupt)
    handlers = {getattr(signal.getsignal(number), "__code__", None) for number in signal.valid_signals()}
    return any(frame.f_code in handlers for frame, _ in traceback.walk_tb(error.__traceback__))


def suggest(wrong: str, known: Iterable[str], what: str = "choices") -> str:
    """A sentence that offers the closest known name, or else lists the known ones."""
    names = list(known)
    if close := get_close_matches(wrong[:100], names, n=1):
        return f"Did you mean {close[0]!r}?"
    if not names:
        return f"There are no {what}."
    return f"The {what} are {', '.join(names[:12])}{', ...' if len(names) > 12 else ''}."


def explain_invalid(error: "ValidationError") -> str:
    """pydantic's complaints on one line, without its links."""
    complaints = []
    for problem in error.errors(include_url=False)[:3]:
        where = ".".join(str(part) for part in problem["loc"])
        text = problem["msg"].removeprefix("Value error, ")
        if problem["type"] not in ("missing", "value_error", "extra_forbidden", "json_invalid"):
            given = repr(problem["input"])
            # A long value is left out whole: a cut one could show half a secret that masking would miss.
            text += f", not {given}" if len(given) <= 60 else f", not a {type(problem['input']).__name__}"
        complaints.append(f"{where}: {text}" if where else text)
    return "; ".join(complaints)
