"""What a message that belongs to no open conversation leads to: an answer from the declarations, or a job."""

from collections.abc import Callable
from typing import Any, TypeVar

from pydantic import ValidationError

from parlons.declare.actions import Action, unmet
from parlons.declare.handlers import candidates
from parlons.declare.reading import awaits
from parlons.errors import explain_invalid, suggest
from parlons_protocols import BUILT_IN, DIRECTORY, PLATFORM
from parlons_protocols.contents import ACTIVITY, AFRESH, GONE, Call, Cancellation, Content, Interest, Question
from parlons_protocols.encoding import decode
from parlons_protocols.envelope import Envelope

from .activity import Cancelling, activity
from .conversations import STOPPING, Conversations, error_from
from .jobs import NOT_ANSWERED, TIMER, Acting, Bidding, Handling, Job, has_expired
from .keys import check_key
from .lasting import Lasting
from .running import Jobs
from .schedule import Firing
from .subscriptions import Publisher, cancel_stray, end_subscriptions, subscribe_again
from .work import Worker

C = TypeVar("C", bound=Content)


class _NotUnderstood(Exception):
    pass


class Answers:
    __slots__ = ("_blueprint", "_conversations", "_jobs", "_lasting", "_output", "_publisher", "_worker")

    def __init__(
        self, worker: Worker, jobs: Jobs, conversations: Conversations, publisher: Publisher, lasting: Lasting
    ) -> None:
        self._worker = worker
        self._output = worker.output
        self._blueprint = worker.output.variables.blueprint
        self._jobs = jobs
        self._conversations = conversations
        self._publisher = publisher
        self._lasting = lasting

    def handle(self, message: Envelope) -> None:
        service = _SERVICES.get((message.protocol, message.performative))
        try:
            if not service or (not message.protocol and (message.performative, None) in self._blueprint.handlers):
                self._other(message)
            elif (message.reply_by or 0) > self._output.turn.now() or not has_expired(self._output, message):
                service(self, message)
        except _NotUnderstood as error:
            self._output.complain(message, "not-understood", "not-understood", str(error))
        except Exception as error:  # from a user's validator, or an answer that cannot be sent
            self._output.turn.next()
            self._worker.end_badly(Job(self._worker, message.performative, message), error)

    # What follows from the declarations

    def _what_order(self, message: Envelope) -> None:
        orders = list(self._blueprint.orders(self._output.variables.values, message.sender))
        self._output.reply(message, "assert-order", {"orders": orders})

    def _describe(self, message: Envelope) -> None:
        self._output.reply(message, "inform", self._blueprint.description)

    def _query(self, message: Envelope) -> None:
        name = _valid(message, Question).name
        if name == ACTIVITY:
            self._output.reply(message, "inform", {"name": name, "value": activity(self._actor(), message.sender)})
        elif self._tells(message, name):
            self._output.reply(message, "inform", {"name": name, "value": self._output.variables.values[name]})

    def _actor(self) -> Any:
        return vars(self._output.agent)["_parlons"]

    def _subscribe(self, message: Envelope) -> None:
        names = _valid(message, Interest).names
        if all(self._tells(message, name) for name in names):
            self._publisher.add(message, names)

    def _tells(self, message: Envelope, name: str) -> bool:
        blueprint, condition = self._blueprint, self._blueprint.public_while.get(name)
        if name in blueprint.fields and name not in blueprint.variables:
            reason = f"it has no variable {name!r}. It is a setting: declare it with variable() to show it."
        elif name not in blueprint.public:
            reason = f"it has no variable {name[:100]!r}. {suggest(name, blueprint.public, 'variables')}"
        elif condition and (
            message.performative == "subscribe" or unmet([condition], self._output.variables.values, {}, message.sender)
        ):
            reason = f"it tells {name} only in answer to a query, while {condition.text}"
        else:
            return True
        self._output.complain(message, "unknown", "unknown", reason)
        return False

    def _request(self, message: Envelope) -> None:
        action, args, call = self._read_call(message)
        if action.awaits or action.exclusive or "key" in call:
            self._start(Acting(self._worker, action.name, message, action, args), call)
        else:
            self._worker.do(Acting(self._worker, action.name, message, action, args))

    def _start(self, job: Acting, call: dict[str, Any]) -> None:
        action, message = job.action, job.message
        try:
            key = None if call.get("key") is None else check_key(call["key"])
        except ValueError as error:
            raise _NotUnderstood(str(error)) from None
        if key:
            job.claim = self._lasting.keys.claim(message, call)
        if key and not job.claim:
            return
        if not (action.awaits or action.exclusive):
            self._worker.do(job)
        elif self._has_room_for(job, self._lasting if action.durable else self._jobs):
            (self._lasting if action.durable else self._jobs).start(job)

    def _has_room_for(self, job: Job, holder: Jobs | Lasting) -> bool:
        if obstacle := holder.obstacle(job.message):
            self._output.complain(job.message, "failure", "busy", obstacle)
            if job.claim:
                job.claim.give_back()
        return not obstacle

    def _timer(self, message: Envelope) -> None:
        if message.sender != self._output.name:
            raise _NotUnderstood("only an agent's own timers use this protocol")
        timers = self._lasting.timers
        try:
            action, args, call = self._read_call(message)
        except Exception as error:  # the code has changed since the timer was set
            if timers.fire(message):
                self._output.complain(message, "failure", "error", f"a timer cannot fire: {error}")
            return
        if action.exclusive and not action.durable:
            timers.hold(message)
            self._jobs.start(Firing(self._worker, action.name, message, action, args, timers=timers))
        elif timers.fire(message):
            self._start(Acting(self._worker, action.name, message, action, args), call)

    def _cfp(self, message: Envelope) -> None:
        action, args, _ = self._read_call(message)
        quote = self._blueprint.bids.get(action.name)
        if quote is None:
            raise _NotUnderstood(f"it does not bid for {action.name}: it needs a method marked @bid({action.name!r})")
        job = Bidding(self._worker, quote.__name__, message, action, args, quote=quote)
        if not awaits(quote):
            self._worker.do(job)
        elif self._has_room_for(job, self._jobs):
            self._jobs.start(job)

    def _read_call(self, message: Envelope) -> tuple[Action, dict[str, Any], dict[str, Any]]:
        """The action, its valid arguments, and the content as it came."""
        call = decode(message.content)
        if type(call) is not dict or type(call.get("action")) is not str or type(call.get("args")) is not dict:
            usual = vars(_valid(message, Call))  # the model is too slow for the usual case
            call = {**call, **usual}
        name, actions = call["action"], self._blueprint.actions
        if (action := actions.get(name)) is None:
            is_method = callable(vars(type(self._output.agent)).get(name))
            hint = "Mark that method with @action." if is_method else suggest(name, actions, "actions")
            raise _NotUnderstood(f"it has no action {name[:100]!r}. {hint}")
        try:
            return action, action.validate(call["args"]), call
        except ValueError as error:
            raise _NotUnderstood(str(error)) from None

    def _cancel_work(self, message: Envelope) -> None:
        job = Cancelling(self._worker, "cancel", message, actor=self._actor(), wanted=_valid(message, Cancellation))
        if (message.sender, message.conversation_id) not in self._jobs.actions:  # a full agent must take it too
            self._jobs.start(job)

    def _cancel(self, message: Envelope) -> None:
        conversation = message.sender, message.conversation_id
        durable = self._lasting.actions.get(conversation) if decode(message.content) != STOPPING else None
        if job := durable or self._jobs.actions.get(conversation):
            job.cancel(by=message.sender)
        if self._publisher.remove(message):
            self._output.reply(message, "confirm")

    def _ignore(self, message: Envelope) -> None:
        """A rejection ends the conversation, and a bidder keeps nothing about its bids."""

    # All other messages

    def _other(self, message: Envelope) -> None:
        output, protocol = self._output, message.protocol
        if message.sender == DIRECTORY and message.ontology in (GONE, AFRESH):
            self._heed_directory(message)
        elif message.sender == PLATFORM or (protocol == "delegate" and message.performative == "failure"):
            self._hand_to_user(message)
        elif message.in_reply_to and (protocol in BUILT_IN or protocol in self._conversations.protocols):
            output.event("late", message)
            if protocol == "contract-net" and message.performative == "propose":
                output.complain(message, "reject-proposal", "late", "the bid came too late")
            elif protocol == "subscribe" and message.performative == "inform":
                cancel_stray(self._conversations, message)
        elif protocol in BUILT_IN:
            reason = f"{protocol} does not open with {message.performative}"
            output.event("violation", message, reason=reason)
            if message.performative not in NOT_ANSWERED:
                output.complain(message, "not-understood", "violation", reason)
        elif not has_expired(output, message):
            self._hand_to_user(message)

    def _heed_directory(self, notice: Envelope) -> None:
        """The notice may have waited in our mailbox: it says nothing of subscriptions made after it."""
        names, own = set(_valid(notice, Interest).names), self._output.name
        if notice.ontology == AFRESH:
            subscribe_again(self._conversations, names)
            return
        self._publisher.drop(names - {own}, notice.at)
        if own in names:  # we were cut off, and our publishers have dropped us
            subscribe_again(self._conversations)
        else:
            end_subscriptions(self._conversations, names, notice.at)

    def _hand_to_user(self, message: Envelope) -> None:
        complaint = ""
        for handler in candidates(self._blueprint.handlers.get((message.performative, message.topic), ()), message):
            if handler.protocol and (handler.protocol.name != message.protocol or message.in_reply_to):
                continue
            try:
                arguments = handler.arguments(message)
            except ValidationError as error:
                complaint = f"the content does not fit {handler.name}: {explain_invalid(error)}"
                continue
            talk = self._conversations.converse(message.sender, handler.protocol, message) if handler.protocol else None
            job = Handling(self._worker, handler.name, message, handler=handler, arguments=arguments, talk=talk)
            return self._jobs.start(job) if handler.awaits or talk else self._worker.do(job)
        if message.performative in NOT_ANSWERED:
            return self._output.log.warning("%s", error_from(message, message.sender))
        if message.in_reply_to:
            return self._output.event("late", message)
        what = f"{message.performative} of {message.ontology}" if message.ontology else message.performative
        hint = f"add a method marked @on({message.performative!r})"
        raise _NotUnderstood(complaint or f"it has no handler for {what}: {hint}")


_SERVICES: dict[tuple[str | None, str], Callable[[Answers, Envelope], None]] = {
    ("what-order", "what-order"): Answers._what_order,
    ("describe", "query-ref"): Answers._describe,
    ("query", "query"): Answers._query,
    ("request", "request"): Answers._request,
    ("request", "cancel"): Answers._cancel,
    ("delegate", "request"): Answers._request,
    ("cancel-work", "request"): Answers._cancel_work,
    (TIMER, "request"): Answers._timer,
    ("subscribe", "subscribe"): Answers._subscribe,
    ("subscribe", "cancel"): Answers._cancel,
    ("contract-net", "cfp"): Answers._cfp,
    ("contract-net", "accept-proposal"): Answers._request,
    ("contract-net", "reject-proposal"): Answers._ignore,
    ("contract-net", "cancel"): Answers._cancel,
}
# An agent in another language may leave the protocol out where the performative makes it plain.
_SERVICES.update({(None, name): _SERVICES[name, name] for name in ("what-order", "query", "request", "subscribe")})
_SERVICES[None, "cancel"] = Answers._cancel


def _valid(message: Envelope, kind: type[C]) -> C:
    try:
        return kind.model_validate(decode(message.content))
    except ValidationError as error:
        raise _NotUnderstood(f"the {message.performative} is malformed: {explain_invalid(error)}") from None
