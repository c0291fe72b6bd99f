"""Everything that a class of agents declares, read once when the class is defined."""

import inspect
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from copy import deepcopy
from functools import cached_property
from typing import Any

from pydantic import PydanticUserError, ValidationError
from pydantic.fields import FieldInfo

from parlons.errors import ScenarioError, explain_invalid, suggest
from parlons.values.codec import Codec
from parlons.values.records import SCALARS
from parlons_protocols import Description

from .actions import Action, parse_condition
from .handlers import Handler
from .markers import ActionMark, BidMark, HandlerMark, PeriodicMark, VariableMark, marks_of
from .reading import evaluate, module_names, names_around, names_inside

REQUIRED: Any = object()
_CLASS_VAR = re.compile(r"(\w+\.)?ClassVar\b")


class WrongSetting(ScenarioError):
    def __init__(self, key: str, problem: str) -> None:
        super().__init__(f"{key}: {problem}")
        self.key, self.problem = key, problem


class Field:
    """A setting or a variable."""

    def __init__(self, owner: type, name: str, annotation: Any, default: Any, mark: VariableMark | None) -> None:
        if isinstance(default, FieldInfo):
            raise TypeError(f"{owner.__name__}.{name}: write `{name}: Annotated[TYPE, Field(...)] = DEFAULT`")
        self.owner = owner
        self.name = name
        self.annotation = annotation
        self.default = default
        self.mark = mark
        self.is_secret = False
        """Whether a scenario has filled it from the environment. Then it is never shown, for any agent."""
        self.names: Mapping[str, Any] = {}
        self._in_module = module_names(owner)

    @cached_property
    def kind(self) -> Any:
        try:
            return evaluate(self.annotation, self._in_module, self.names)
        except NameError as error:
            raise WrongSetting(self.name, f"its annotation is read when it runs, and then {error}") from None

    @cached_property
    def codec(self) -> Codec:
        return Codec(self.kind)

    @cached_property
    def check(self) -> Callable[[Any], Any]:
        """The valid value. Raises ValidationError."""
        return self.codec.adapter.validator.validate_python

    def validate(self, value: Any, agents: Collection[str] | None = None) -> Any:
        try:
            return self.codec.read(value, context={"agents": agents})
        except ValidationError as error:
            raise WrongSetting(self.name, explain_invalid(error)) from None

    @cached_property
    def initial(self) -> Any:
        """A variable's default is validated like any later value, so that one that starts can also restart."""
        return self.validate(self.default) if self.mark else self.default

    def schema(self) -> dict[str, Any]:
        try:
            return self.codec.schema()
        except PydanticUserError:
            raise TypeError(f"{self.owner.__name__}.{self.name}: a variable holds what JSON can carry") from None


class Blueprint:
    def __init__(self, cls: type, reserved: Collection[str] = ()) -> None:
        self.name, self.doc = f"{cls.__module__}:{cls.__qualname__}", inspect.cleandoc(cls.__doc__ or "")
        self.fields: dict[str, Field] = {}
        for base in reversed(cls.__mro__[1:]):
            is_agent = "_blueprint" in vars(base)
            self.fields.update(vars(base)["_blueprint"].own_fields if is_agent else self._read_fields(base))
        self.own_fields = self._read_fields(cls)
        self.fields.update(self.own_fields)
        self._names = {base: self._read_names(base) for base in cls.__mro__}
        for field in self.fields.values():
            field.names = self._names[field.owner]
        self.variables = {name: field for name, field in self.fields.items() if field.mark}
        for name, field in self.fields.items():
            if not field.mark and isinstance(inspect.getattr_static(cls, name, None), property):
                setattr(cls, name, field.default)  # or a setting named `seed` would read as the run's
        self.public = [name for name, field in self.variables.items() if field.mark and field.mark.public]
        self.public_while = {
            name: parse_condition(field.mark.public, f"{cls.__name__}.{name}", self.fields)
            for name, field in self.variables.items()
            if field.mark and isinstance(field.mark.public, str)
        }
        self.persistent = {name for name, field in self.variables.items() if field.mark and field.mark.persist}
        self.actions: dict[str, Action] = {}
        self.handlers: dict[tuple[str, str | None], list[Handler]] = {}
        self.periodic: list[tuple[str, PeriodicMark]] = []
        self.bids: dict[str, Callable[..., Any]] = {}
        self._read_methods(cls)
        for name in (*self.fields, *self.actions):
            if name in reserved:
                raise TypeError(f"{cls.__name__}.{name}: every agent has its own `{name}`. Choose another name.")
        self._check_references(cls)

    def _read_names(self, cls: type) -> dict[str, Any]:
        """What its annotations can name, besides what its module has."""
        if inherited := vars(cls).get("_blueprint"):
            return dict(inherited._names.get(cls, {}))
        return names_around(cls) | names_inside(cls, self.fields)

    def _read_fields(self, cls: type) -> dict[str, Field]:
        annotations, members, fields = inspect.get_annotations(cls), dict(vars(cls)), {}
        for name in {**annotations, **members}:
            value, inherited = members.get(name, REQUIRED), self.fields.get(name)
            mark = value if isinstance(value, VariableMark) else None
            if mark and name.startswith("_"):
                raise TypeError(f"{cls.__name__}.{name}: to keep a variable to yourself, write variable(public=False)")
            if name.startswith("_") or _CLASS_VAR.match(str(annotations.get(name))):
                continue
            if mark or inherited or name in annotations:
                default, mark = mark.default if mark else value, mark or (inherited.mark if inherited else None)
                if inherited and name not in annotations:
                    fields[name] = Field(inherited.owner, name, inherited.annotation, default, mark)
                else:
                    is_plain = type(default) in (*SCALARS, dict, list, set, tuple)
                    annotation = annotations.get(name, Any if is_plain else type(default))
                    fields[name] = Field(cls, name, annotation, default, mark)
        return fields

    def _read_methods(self, cls: type) -> None:
        # A method that overrides a marked one keeps its marks, unless it has its own.
        marked = {
            name: marks for base in reversed(cls.__mro__) for name, m in vars(base).items() if (marks := marks_of(m))
        }
        for name, marks in marked.items():
            method = getattr(cls, name)
            names = next(self._names[base] for base in cls.__mro__ if name in vars(base))
            for mark in marks if callable(method) else ():
                if isinstance(mark, ActionMark):
                    self.actions[name] = Action(name, method, mark, self.fields, names)
                    vars(method)["_parlons_action"] = self.actions[name]
                elif isinstance(mark, HandlerMark):
                    handler = Handler(method, mark, names)
                    self.handlers.setdefault((mark.performative, mark.topic), []).append(handler)
                elif isinstance(mark, PeriodicMark):
                    self.periodic.append((name, mark))
                elif isinstance(mark, BidMark):
                    self.bids[mark.action] = method

    def _check_references(self, cls: type) -> None:
        for name in self.bids.keys() - self.actions.keys():
            raise TypeError(f"{cls.__name__}: @bid({name!r}) names no action. {suggest(name, self.actions, 'actions')}")
        for name, mark in self.periodic:
            if (period := mark.setting) and period not in self.fields:
                hint = suggest(period, self.fields, "settings")
                raise TypeError(f"{cls.__name__}.{name}: @every({period!r}) names no setting. {hint}")

    def validate(self, given: Mapping[str, Any], agents: Collection[str] | None = None) -> dict[str, Any]:
        """A value for every setting and variable. Raises WrongSetting."""
        for key in given:
            if key not in self.fields:
                raise WrongSetting(key, f"{self.name} has no such setting. {suggest(key, self.fields, 'settings')}")
        values = {}
        for name, field in self.fields.items():
            if name in given:
                values[name] = field.validate(given[name], agents)
            elif field.default is REQUIRED:
                raise WrongSetting(name, f"{self.name} needs this setting, which has no default")
            else:
                initial = field.initial
                values[name] = initial if type(initial) in SCALARS else deepcopy(initial)
        return values

    def orders(self, state: Mapping[str, Any], sender: str | None = None) -> Iterator[dict[str, Any]]:
        """The answer to what-order."""
        return (order for action in self.actions.values() for order in action.orders(state, sender))

    @cached_property
    def description(self) -> Description:
        return Description(
            doc=self.doc,
            actions={name: action.description for name, action in self.actions.items()},
            variables={name: self.variables[name].schema() for name in self.public},
            topics=sorted({topic for _, topic in self.handlers if topic}),
            bids=list(self.bids),
        )
