"""What users write in an agent's class: `variable`, `action`, `on`, `every`, `bid` and `Peer`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar, cast, overload

from pydantic import AfterValidator, ValidationInfo

from parlons.errors import suggest
from parlons.times.durations import Duration, seconds
from parlons_protocols import PERFORMATIVES, Performative, Protocol

T = TypeVar("T")
Method = TypeVar("Method", bound=Callable[..., Any])


@dataclass(frozen=True)
class VariableMark:
    default: Any
    persist: bool
    public: bool | str


@dataclass(frozen=True)
class ActionMark:
    requires: tuple[str, ...]
    effects: tuple[str, ...]
    exclusive: bool
    durable: bool


@dataclass(frozen=True)
class HandlerMark:
    performative: Performative
    topic: str | None
    protocol: Protocol | None


@dataclass(frozen=True)
class PeriodicMark:
    period: Duration
    align: bool

    @property
    def setting(self) -> str | None:
        return self.period if isinstance(self.period, str) and self.period.isidentifier() else None


@dataclass(frozen=True)
class BidMark:
    action: str


def variable(default: T, *, persist: bool = True, public: bool | str = True) -> T:
    """Declare a variable. It is saved across restarts, and others can query it and subscribe to it.

    If `public` is a condition, a query is answered only while it holds, and no one can subscribe.

    It holds numbers, text, bytes, enums, dates and times, decimals, UUIDs, paths, tuples, lists, deques, dicts (also
    `Counter`, `OrderedDict`, and `defaultdict` of a built-in type), sets, and frozen models and dataclasses. Each
    assignment and each change in place is validated, and raises TypeError if it does not fit. What depends on a whole
    container, such as `max_length`, is validated at the next await or return.

    A variable stores a copy of an ordinary container, or of another variable. If the work that stored it goes on to
    change the original, it fails. A container from inside a variable moves, and stays the same object. A variable's
    sets iterate in sorted order. What goes round a container's methods, as `list.append(self.log, 1)` does, is found by
    comparison when the turn ends. If the agent's containers take over 8 kB, that may come a turn later for each kB.

    After a restart each value is back as it was, with its type, and is not validated again. Of a model or a dataclass
    the fields are saved, and its other attributes are derived again. Once you have changed the code:

    | Change | The saved value |
    |---|---|
    | An annotation, or the fields of a record | is validated, and so converted; a new field takes its default |
    | The initial value | stays |
    | A class has moved | is found, if the annotation names the class |
    | A class or an enum's member has a new name | needs the old name as an alias: `Sell = Sale` |

    If a value no longer fits, the agent says which and does not start, and its state file keeps the value.
    """
    return cast(T, VariableMark(default, persist, public))


@overload
def action(method: Method, /) -> Method: ...
@overload
def action(
    *,
    requires: str | Sequence[str] = (),
    effects: str | Sequence[str] = (),
    exclusive: bool = False,
    durable: bool = False,
) -> Callable[[Method], Method]: ...
def action(
    method: Any = None,
    /,
    *,
    requires: str | Sequence[str] = (),
    effects: str | Sequence[str] = (),
    exclusive: bool = False,
    durable: bool = False,
) -> Any:
    """Let others request this method while every condition in `requires` holds.

    `effects` describe what holds afterwards. An `exclusive` action first waits for the other exclusive ones. A
    `durable` one goes on after a crash from where it was, and may touch variables only inside `Agent.step`.

    A condition may use variables, settings, arguments and `sender`, the caller's name, with comparisons, `in`,
    indexing, attributes, `+ - * / // %`, `and`, `or`, `not`, `abs`, `len`, `max`, `min`, `round` and `sum`. It is
    checked when the class is defined, and judged when the action starts. Where Python would raise, as for a missing
    key, it does not hold. An action whose effects do not hold after it fails. Exclusive actions that call each other
    wait until one times out, whose failure names the cycle.

    What-order lists each combination of the `Literal`, `Enum` and `bool` arguments whose conditions hold, up to 10,000,
    and gives the JSON Schema of the others. Import the arguments' types outside `if TYPE_CHECKING:`.
    """
    mark = _marker(ActionMark(_texts(requires), _texts(effects), exclusive, durable))
    if method is not None and not callable(method):
        raise TypeError(f"write @action(requires={method!r}), not @action({method!r})")
    return mark if method is None else mark(method)


def on(
    performative: Performative, *, topic: str | None = None, protocol: Protocol | None = None
) -> Callable[[Method], Method]:
    """Handle other messages. The method's one parameter gets the content, validated by its annotation.

    Annotate it with `Message` to get the whole message. With `protocol`, it opens `self.conversation`.

    A model or a dataclass goes to the handler of its own class, else of its nearest base class, else to one that takes
    any content, and never to the handler of another class. `self.reply` answers.
    """
    if callable(performative):
        raise TypeError('write @on("inform"), with the performative to handle')
    check_performative(performative)
    if protocol and performative not in protocol.openers:
        raise ValueError(f"{protocol.name} opens with {' or '.join(sorted(protocol.openers))}, not {performative}")
    return _marker(HandlerMark(performative, topic, protocol))


def every(period: Duration, *, align: bool = False) -> Callable[[Method], Method]:
    """Call this method once in each `period`: seconds, a `timedelta`, text such as "15m", or the name of a setting.

    The first call comes one period after the start. With `align`, calls come whenever the clocks of the scenario's zone
    show a multiple of the period, the start included: on the hour, at midnight, or on Mondays at midnight. Periods of
    up to an hour go on evenly when summer time begins or ends. Longer ones follow the local time, so a daily call stays
    at midnight.

    Calls never overlap: those that fall due while one runs are skipped. They keep their times across restarts, and if
    the agent missed any while it was down, it makes one at once. A peer's refusal, failure or time-out in a call is
    logged; any other exception fails the agent.
    """
    if callable(period):
        raise TypeError("write @every(5), with the period in seconds")
    mark = PeriodicMark(period, align)
    if not mark.setting:
        seconds(period)  # a wrong one fails where it is written
    return _marker(mark)


def bid(action: str) -> Callable[[Method], Method]:
    """Answer calls for proposals to do `action`. The method takes its arguments, and returns a bid or None.

    The agent is not asked while the action's conditions fail, and they are judged again at the award.
    """
    if callable(action):
        raise TypeError('write @bid("deliver"), with the action to bid for')
    return _marker(BidMark(action))


def check_performative(performative: str) -> None:
    if performative not in PERFORMATIVES:
        raise ValueError(f"{performative!r} is not a performative. {suggest(performative, PERFORMATIVES)}")


def marks_of(member: object) -> tuple[object, ...]:
    is_method = hasattr(member, "__code__") or hasattr(member, "__wrapped__")  # as under `functools.cache`
    return getattr(member, "__dict__", {}).get("_parlons_marks", ()) if is_method else ()


def _marker(mark: object) -> Callable[[Method], Method]:
    def decorate(method: Method) -> Method:
        if isinstance(method, staticmethod | classmethod):
            raise TypeError(f"{method.__qualname__}: mark an ordinary method, which takes self")
        vars(method)["_parlons_marks"] = (*marks_of(method), mark)
        return method

    return decorate


def _texts(conditions: str | Sequence[str]) -> tuple[str, ...]:
    if callable(conditions):
        raise TypeError('a condition is text, such as requires="litres > 0", so that it can be told to others')
    return (conditions,) if isinstance(conditions, str) else tuple(conditions)


def _in_scenario(name: str, info: ValidationInfo) -> str:
    names = info.context and info.context.get("agents")
    if names and name not in names:
        raise ValueError(f"there is no agent named {name!r}. {suggest(name, names, 'agents')}")
    return name


Peer = Annotated[str, AfterValidator(_in_scenario)]
"""A setting that names another agent. `parlons run` checks it against the scenario."""
