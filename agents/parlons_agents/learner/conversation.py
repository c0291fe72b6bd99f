"""Everything that the learner says: it turns a method's choice into messages, and the replies into a step."""

import math
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Literal, TypeVar

from parlons import Description, Failed, Refused

from .acts import Act, label
from .base import LearnerBase
from .methods.steps import WAIT, Choice, Kind, Step
from .observer import Observer
from .task import ANY_PEER, Target, Task, spell

T = TypeVar("T")

NOT_A_REPLY = ("undeliverable", "gone", "interrupted")
"""Failures that say nothing about the act, like a time-out."""
OWN_ACTIONS = ("achieve", "explain")
"""Not choices, even when the learner is its own peer."""


class OutOfActs(Exception):
    """The training budget is spent."""


@dataclass(frozen=True)
class Reply:
    verdict: Literal["positive", "refused", "failed", "timeout"] = "positive"
    requests: tuple[str, ...] = ()
    queries: tuple[str, ...] = ()
    answer: tuple[str, str] | None = None


class Conversation:
    def __init__(self, learner: LearnerBase, task: Task, acts: dict[str, Act]) -> None:
        self._learner = learner
        self._task = task
        self._acts = acts
        self.observer = Observer(learner, task)
        self.peers: list[str] = []
        self.training = False
        self.lacking_values: dict[str, None] = {}
        """Offered actions that could not be tried, for want of values for their open arguments."""
        self.reset_refusals: dict[str, str | None] = {}
        """Why each reset was refused, or None once it has been carried out."""
        self._silent: dict[str, tuple[float, int]] = {}
        self._starts: set[str] = set()
        self._lossy = False
        self._needless_resets: set[str] = set()
        """Refusals of a reset that outlasted any job, such as closing a door that is closed."""

    # Before and between episodes

    async def find_peers(self) -> list[str]:
        """Add the peers that the task names or that the directory now lists, and return their what-order acts."""
        task = self._task
        learner = self._learner
        found = task.peers
        if found is None:
            found = [entry.peer for entry in task.allow or () if entry.peer != ANY_PEER]
            wanted = [None] if task.allow is None else [entry.name for entry in task.allow if entry.peer == ANY_PEER]
            for action in wanted:
                with suppress(TimeoutError):  # asked again before the next episode
                    found += await learner.find(action=action, at_least=0, timeout=learner.timeout)
        self.peers += [peer for peer in dict.fromkeys(found) if peer not in self.peers]
        return [self._build(Act("what-order", peer)) for peer in self.peers]

    async def describe(self, peer: str) -> Description:
        return await self._insist(peer, partial(self._learner.describe, peer, timeout=self._learner.timeout))

    async def look(self) -> None:
        """Get the observed values afresh."""
        for peer in self._task.watched:
            await self._insist(peer, partial(self.observer.watch, peer, self._learner.timeout))

    async def reset(self) -> None:
        """Request each reset, and let it finish before the next."""
        learner = self._learner
        observer = self.observer
        patience = learner.effect_patience
        skipped = ""
        for reset in self._task.reset:
            if refusal := await self._insist(reset.peer, partial(self._request_reset, reset), reset):
                skipped += f" ({refusal})"
                self.reset_refusals.setdefault(reset.action, refusal)
            else:
                self.reset_refusals[reset.action] = None
        if self._lossy or observer.unwatched or observer.ending or observer.observation not in self._starts:
            # The reset may have to spread from one agent to the next, or its inform may be lost.
            await learner.sleep(learner.tick)
            await self.look()
        if observer.ending:
            observer.forget()
            await observer.wait_for_change(patience)
            await self.look()
        if ending := observer.ending:
            remedy = "Check that reset undoes it" if self._task.reset else "Give reset the actions that undo it"
            raise Failed(
                f"no episode can start, because {ending.trigger!r} already holds and ends it. {remedy}{skipped}"
            )
        self._starts.add(observer.observation)

    @property
    def _longest_reset(self) -> float:
        learner = self._learner
        patience = self._learner.effect_patience
        if learner.virtual_clock:
            return 10 * patience
        return patience if learner.simulated else max(patience, learner.give_up_after)

    async def _request_reset(self, reset: Target) -> str | None:
        """A refused reset may only be early, so ask again. Return a refusal that lasts: there is nothing to undo."""
        learner = self._learner
        longest = self._longest_reset
        deadline = learner.now + longest
        pause = longest / 1000
        while True:
            self._spend(reset.peer)
            try:
                await learner.request(reset.peer, reset.name, reset.args, timeout=learner.timeout + longest)
            except Refused as refusal:
                if refusal.performative != "impossible":
                    raise
                if str(refusal) not in self._needless_resets and learner.now >= deadline:
                    learner.log.info("%s. I take it that this reset has nothing to undo", refusal)
                    self._needless_resets.add(str(refusal))
                if str(refusal) in self._needless_resets:
                    return str(refusal)
            else:
                return None
            await learner.sleep(pause)
            pause *= 2

    # One act

    async def perform(self, choice: Choice) -> Step:
        learner = self._learner
        observer = self.observer
        tick = self._learner.tick
        observer.forget()
        started = learner.now
        act = None if choice.act == WAIT else self._acts[choice.act]
        reply = await self._say(act) if act else Reply()
        awaits_effect = choice.patience > 0 and reply.verdict in ("positive", "timeout")
        if awaits_effect:
            await observer.wait_for_change(choice.patience * tick)
        effect_ticks = None if observer.changed_at is None else round((observer.changed_at - started) / tick, 1)
        ticks = max(1, math.ceil((learner.now - started) / tick - 1e-6))
        await learner.sleep(started + ticks * tick - learner.now)

        # Silence may mean that nothing happened, or that the inform was lost.
        silent = awaits_effect and observer.changed_at is None
        surprising = act is not None and not choice.often_silent
        if observer.unwatched or (silent and (surprising or self._lossy)):
            await self.look()
            self._lossy |= silent and observer.changed_at is not None
        self._lossy |= observer.missed_an_inform

        kind: Kind = act.performative if act else "wait"
        changed = observer.changed_at is not None
        attempted = kind == "request" and reply.verdict in ("positive", "failed")
        return Step(
            act=choice.act,
            observation=observer.observation,
            kind=kind,
            reply=reply.verdict,
            ticks=ticks,
            rewards=self._rewards(started, ticks),
            ended=any(payment.reward.ends for payment in observer.paid),
            changed=changed,
            decision=changed or (attempted and not self._task.objective.paid_by_step),
            requests=reply.requests,
            queries=reply.queries,
            answer=reply.answer,
            effect_ticks=effect_ticks,
            free=act is None or act.peer == learner.name,
            trusted=not observer.missed_an_inform,
        )

    def _rewards(self, started: float, ticks: int) -> tuple[tuple[int, float], ...]:
        """What was paid during a step, up to the end of the episode."""
        paid = self.observer.paid
        end = next((payment.at for payment in paid if payment.reward.ends), math.inf)
        rewards = []
        for at, reward, amount in paid:
            if not math.isfinite(amount):
                names = self._task.amounts[reward.amount or ""].names
                values = "".join(f"; {name} is {spell(self.observer.values[name])}" for name in names)
                raise Failed(f"rewards: the amount {reward.amount!r} is not a finite number{values}")
            if at <= end:
                rewards.append((min(ticks - 1, int((at - started) / self._learner.tick)), amount))
        return tuple(rewards)

    async def _say(self, act: Act) -> Reply:
        learner = self._learner
        self._spend(act.peer)
        asked_at = learner.now
        try:
            reply = await self._send(act)
        except Refused as refusal:
            if refusal.performative == "not-understood" and act.performative == "request":
                raise Failed(f"cannot {act}: {refusal.reason}") from None
            names = refusal.variables if learner.queries else ()
            unobserved = [name for name in names if f"{act.peer}.{name}" not in self._task.observe]
            reply = Reply("refused", queries=tuple(self._build(Act("query", act.peer, name)) for name in unobserved))
        except (TimeoutError, Failed) as error:
            if isinstance(error, TimeoutError) or error.code in NOT_A_REPLY:
                await self._note_silence(act.peer, asked_at, error)
                return Reply("timeout")
            reply = Reply("failed")
        self._silent.pop(act.peer, None)
        return reply

    async def _send(self, act: Act) -> Reply:
        learner = self._learner
        if act.performative == "request":
            await learner.delegate(act.peer, act.name, act.args, timeout=learner.timeout)
            return Reply()
        if act.performative == "query":
            value = await learner.query(act.peer, act.name, timeout=learner.timeout)
            return Reply(answer=(label(act, self._acts), spell(value)))
        requests: list[str] = []
        for order in await learner.what_order(act.peer, timeout=learner.timeout):
            if order.action in OWN_ACTIONS and act.peer == learner.name:
                continue
            calls = list(self._task.calls(act.peer, order))
            requests += [self._build(Act("request", act.peer, order.action, args)) for args in calls]
            if order.required and not calls and self._task.allow is None:
                self.lacking_values[f"{act.peer}.{order.action}"] = None
        return Reply(requests=tuple(requests))

    def _build(self, act: Act) -> str:
        words = str(act)
        self._acts.setdefault(words, act)
        return words

    def _spend(self, peer: str) -> None:
        learner = self._learner
        if self.training and peer != learner.name:
            if learner.acts >= learner.max_acts:
                raise OutOfActs
            learner.acts += 1

    # Peers that do not answer

    async def _insist(self, peer: str, call: Callable[[], Awaitable[T]], reset: Target | None = None) -> T:
        while True:
            asked_at = self._learner.now
            try:
                result = await call()
            except (TimeoutError, Failed, Refused) as error:
                if isinstance(error, Refused) and error.performative != "impossible":
                    raise Failed(str(error)) from None
                await self._note_silence(peer, asked_at, error, reset)
            else:
                self._silent.pop(peer, None)
                return result

    async def _note_silence(self, peer: str, asked_at: float, error: Exception, reset: Target | None = None) -> None:
        learner = self._learner
        self._lossy = True
        since, attempts = self._silent.get(peer, (asked_at, 0))
        self._silent[peer] = since, attempts + 1
        # Only the simulation loses messages, and there a run of time-outs can be bad luck.
        if learner.now - since >= learner.give_up_after and attempts >= (20 if learner.simulated else 1):
            if isinstance(error, TimeoutError):
                tries = f"{attempts + 1} tries in a row timed out"
                if reset:
                    raise Failed(
                        f"{peer} never answers, or the reset {reset.action} takes over {self._longest_reset:g} s: "
                        f"{tries}. If it is that slow, raise patience"
                    )
                raise Failed(f"{peer} never answers: {tries}. The last: {error}")
            what = f"the reset {reset.action}" if reset else f"talking to {peer}"
            raise Failed(f"{what} failed {attempts + 1} times in a row. The last: {error}")
        if not isinstance(error, TimeoutError):
            await learner.sleep(learner.give_up_after / 100)
