"""The participant's side: the answers that follow from an agent's declarations."""

import asyncio
from collections.abc import Callable, Coroutine, Mapping
from contextlib import nullcontext
from inspect import iscoroutinefunction
from typing import TYPE_CHECKING, Any, TypeVar

from pydantic import ValidationError

from parlons.declaring.actions import Action, unmet
from parlons.errors import Failed, Refused, explain_invalid, suggest
from parlons_protocols import Message
from parlons_protocols.contents import Call, Content, Interest, Question
from parlons_protocols.wire import WireError

from .handlers import NotUnderstood
from .seam import MAX_RUNNING

if TYPE_CHECKING:
    from .endpoint import Endpoint

C = TypeVar("C", bound=Content)


class Responder:
    __slots__ = ("_blueprint", "_endpoint", "_exclusive", "_tasks", "running")

    def __init__(self, endpoint: "Endpoint") -> None:
        self._endpoint, self._blueprint = endpoint, endpoint.variables.blueprint
        self._tasks = 0
        self._exclusive: asyncio.Lock | None = None
        self.running: dict[str, tuple[Message, asyncio.Task[None]]] = {}

    def handle(self, message: Message) -> bool:
        """Deal with a message that belongs to no open conversation. Says whether that started a task."""
        endpoint, performative = self._endpoint, message.performative
        service = _SERVICES.get((message.protocol, performative))
        if service is None or (message.protocol is None and (performative, None) in self._blueprint.handlers):
            return endpoint.handlers.handle(message)
        if message.reply_by is not None and self.has_expired(message):
            return False
        try:
            return bool(service(self, message))
        except NotUnderstood as error:
            endpoint.reply(message, "not-understood", {"code": "not-understood", "reason": str(error)})
        except WireError as error:
            endpoint.reply(message, "failure", {"reason": f"cannot send the answer: {error}"})
        return False

    def has_expired(self, message: Message) -> bool:
        if message.reply_by is None or (late := self._endpoint.host.now() - message.reply_by) < 0:
            return False
        self._endpoint.event("expired", message, late_by=late)
        return True

    def _what_order(self, message: Message) -> None:
        orders = list(self._blueprint.orders(self._endpoint.variables.values))
        self._endpoint.reply(message, "assert-order", {"orders": orders})

    def _describe(self, message: Message) -> None:
        self._endpoint.reply(message, "inform", self._blueprint.description)

    def _query(self, message: Message) -> None:
        name = _content(message, Question).name
        if self._knows(message, [name]):
            self._endpoint.reply(message, "inform", {"name": name, "value": self._endpoint.variables.values[name]})

    def _subscribe(self, message: Message) -> None:
        names = _content(message, Interest).names
        if self._knows(message, names):
            self._endpoint.publisher.add(message, names)

    def _knows(self, message: Message, names: list[str]) -> bool:
        public = self._blueprint.public
        for name in names:
            if name not in public:
                is_setting = name in self._blueprint.fields and name not in self._blueprint.variables
                hint = (
                    "It is a setting: declare it with variable() to show it."
                    if is_setting
                    else suggest(name, public, "variables")
                )
                reason = f"it has no variable {name[:100]!r}. {hint}"
            elif (condition := self._blueprint.public_while.get(name)) and (
                message.performative == "subscribe" or not condition.holds(self._endpoint.variables.values)
            ):
                reason = f"it tells {name} only in answer to a query, while {condition.text}"
            else:
                continue
            self._endpoint.reply(message, "unknown", {"code": "unknown", "reason": reason})
            return False
        return True

    # Actions

    def _read_call(self, message: Message) -> tuple[Action, dict[str, Any]]:
        call, actions = _content(message, Call), self._blueprint.actions
        action = actions.get(call.action)
        if action is None:
            is_method = callable(vars(type(self._endpoint.agent)).get(call.action))
            hint = "Mark that method with @action." if is_method else suggest(call.action, actions, "actions")
            raise NotUnderstood(f"it has no action {call.action[:100]!r}. {hint}")
        try:
            return action, action.validate(call.args)
        except ValueError as error:
            raise NotUnderstood(str(error)) from None

    def _refuses(self, message: Message, action: Action, args: dict[str, Any], saying: str = "impossible") -> bool:
        failed = unmet(action.requires, self._endpoint.variables.values, args)
        if failed:
            public = self._blueprint.public
            conditions = [{"text": c.text, "variables": [name for name in c.names if name in public]} for c in failed]
            reason = f"{action.name} requires {' and '.join(condition.text for condition in failed)}"
            self._endpoint.reply(message, saying, {"code": "impossible", "reason": reason, "conditions": conditions})
        return bool(failed)

    def _request(self, message: Message) -> bool:
        action, args = self._read_call(message)
        if action.awaits or action.exclusive:
            return self._start(message, action.name, self._perform(message, action, args))
        if not (action.requires and self._refuses(message, action, args)):
            delegated = message.protocol == "delegate"
            if delegated:
                self._endpoint.reply(message, "agree")
            try:
                self._finish(message, action, args, action.method(self._endpoint.agent, **args), delegated)
            except Exception as error:
                self.fail(message, action.name, error, delegated)
        return False

    def _start(self, message: Message, what: str, work: Coroutine[Any, Any, None]) -> bool:
        """Run work that awaits. It is noted in the state, so that a later life can say that it was interrupted."""
        endpoint, key = self._endpoint, _key(message)
        if self._tasks >= MAX_RUNNING or key in self.running:
            work.close()
            reason = (
                "that conversation is under way" if key in self.running else f"it already runs {MAX_RUNNING:,} actions"
            )
            endpoint.reply(message, "failure", {"code": "busy", "reason": reason})
            return False
        note = message.model_copy(update={"content": what})
        endpoint.changes[key] = note.model_dump_json(exclude_none=True).encode()
        self.running[key] = note, (task := endpoint.spawn(work))
        self._tasks += 1
        task.add_done_callback(self._task_ended)
        return True

    def _task_ended(self, _task: object) -> None:
        self._tasks -= 1

    def _settle(self, message: Message) -> None:
        """The answer that follows is the last, and is saved in the same commit."""
        if self.running.pop(key := _key(message), None):
            self._endpoint.changes[key] = None
            self._endpoint.wake()

    async def _perform(self, message: Message, action: Action, args: dict[str, Any]) -> None:
        endpoint, delegated = self._endpoint, message.protocol == "delegate"
        if action.exclusive and not self._exclusive:
            self._exclusive = asyncio.Lock()
        async with self._exclusive if action.exclusive and self._exclusive else nullcontext():
            if self.has_expired(message) or self._refuses(message, action, args):
                self._settle(message)
                return
            if delegated:
                self._settle(message)
                endpoint.reply(message, "agree")
            agree = None if delegated else endpoint.loop.call_soon(self._agree, message)
            try:
                result = action.method(endpoint.agent, **args)
                result = await result if action.awaits else result
                if delegated or _key(message) in self.running:
                    self._finish(message, action, args, result, delegated)
            except asyncio.CancelledError:
                # Something inside the action was cancelled, not the action: its caller still needs an answer.
                if _key(message) in self.running and not endpoint.ending:
                    self.fail(message, action.name, Failed("it was cancelled", code="interrupted"), delegated)
                elif delegated and endpoint.stopping:
                    endpoint.log.warning(
                        "%s, which %s delegated, is cut short by the stop", action.name, message.sender
                    )
                raise
            except Exception as error:
                self.fail(message, action.name, error, delegated or _key(message) not in self.running)
            finally:
                if agree:
                    agree.cancel()
                if not endpoint.ending:
                    self._settle(message)

    def _agree(self, message: Message) -> None:
        if _key(message) in self.running:
            self._endpoint.reply(message, "agree")

    def _finish(self, message: Message, action: Action, args: dict[str, Any], result: Any, delegated: bool) -> None:
        endpoint = self._endpoint
        endpoint.publisher.publish()
        checked = action.effects and endpoint.host.simulated
        if checked and (broken := unmet(action.effects, endpoint.variables.values, args)):
            raise AssertionError(f"{action.name} declares the effect {broken[0].text!r}, which does not hold after it")
        if not delegated:
            try:
                endpoint.reply(message, "inform", {"result": result})
            except WireError as error:
                raise WireError(f"cannot send the result of {action.name}: {error}") from None
            if self.running:
                self._settle(message)

    def fail(self, message: Message, where: str, error: Exception, silently: bool) -> None:
        endpoint = self._endpoint
        self._settle(message)
        reason = endpoint.note_error(error, where, message)[:10_000]
        if not isinstance(error, Failed | Refused) or error.peer:
            endpoint.log.error("%s raised %s", where, reason)
        endpoint.publisher.publish()
        if not silently:
            code = error.code if isinstance(error, Failed) and not error.peer else "error"
            endpoint.reply(message, "failure", {"code": code, "reason": reason})

    def _cancel(self, message: Message) -> None:
        if running := self.running.get(_key(message)):
            self._settle(message)
            running[1].cancel()
        if self._endpoint.publisher.remove(message) or running:
            self._endpoint.reply(message, "confirm")

    def interrupt(self, saved: Mapping[str, Any], by: str) -> None:
        """Answer the actions that a stop, or the crash that left `saved`, cut short."""
        notes = [Message.model_validate_json(saved[key]) for key in sorted(saved) if key.startswith("r:")]
        for note in notes + [note for note, _ in self.running.values()]:
            self._endpoint.changes[_key(note)] = None
            reason = f"{note.content} was interrupted by {by}, and is not run again"
            self._endpoint.reply(note, "failure", {"code": "interrupted", "reason": reason})
        self.running.clear()

    # Contract net

    def _cfp(self, message: Message) -> bool:
        action, args = self._read_call(message)
        quote = self._blueprint.bids.get(action.name)
        if quote is None:
            raise NotUnderstood(f"it does not bid for {action.name}: it needs a method marked @bid({action.name!r})")
        if self._refuses(message, action, args, "refuse"):
            return False
        return self._start(message, f"the bid for {action.name}", self._quote(message, quote, args))

    async def _quote(self, message: Message, quote: Callable[..., Any], args: dict[str, Any]) -> None:
        try:
            value = quote(self._endpoint.agent, **args)
            value = await value if iscoroutinefunction(quote) else value
            if value is None:
                self._endpoint.reply(message, "refuse", {"code": "declined", "reason": "it makes no bid"})
            else:
                self._endpoint.reply(message, "propose", {"bid": value})
            self._settle(message)
        except Exception as error:
            self.fail(message, quote.__name__, error, False)

    def _ignore(self, message: Message) -> None:
        """A rejection ends the conversation, and a bidder keeps nothing about its bids."""


_SERVICES: dict[tuple[str | None, str], Callable[[Responder, Message], bool | None]] = {
    ("what-order", "what-order"): Responder._what_order,
    ("describe", "query-ref"): Responder._describe,
    ("query", "query"): Responder._query,
    ("request", "request"): Responder._request,
    ("request", "cancel"): Responder._cancel,
    ("delegate", "request"): Responder._request,
    ("subscribe", "subscribe"): Responder._subscribe,
    ("subscribe", "cancel"): Responder._cancel,
    ("contract-net", "cfp"): Responder._cfp,
    ("contract-net", "accept-proposal"): Responder._request,
    ("contract-net", "reject-proposal"): Responder._ignore,
    ("contract-net", "cancel"): Responder._cancel,
}
# An agent in another language may leave the protocol out where the performative makes it plain.
_SERVICES.update({(None, name): _SERVICES[name, name] for name in ("what-order", "query", "request", "subscribe")})
_SERVICES[None, "cancel"] = Responder._cancel


def _content(message: Message, kind: type[C]) -> C:
    try:
        content: C = kind.__pydantic_validator__.validate_python(message.content)
    except ValidationError as error:
        raise NotUnderstood(f"the {message.performative} is malformed: {explain_invalid(error)}") from None
    return content


def _key(message: Message) -> str:
    return f"r:{message.sender}:{message.conversation_id}"
