"""Agents that agents create. One lives in its creator's host, and its mail travels under the name of its `home`.

Its creator saves what it is under "child:NAME", in the same commit as all else that it has done, and starts it again
from that. One that is on its way out saves "retiring", so that a crash cannot keep it alive.
"""

import asyncio
import itertools
import shutil
from collections import Counter
from contextvars import Context
from dataclasses import replace
from typing import Any, Protocol

from parlons.actor.actor import Actor, Surroundings, folder_of
from parlons.actor.lifecycle import Life
from parlons.actor.turn import MOST_LOAD, problem
from parlons.actor.work import CURRENT
from parlons.agent import Agent
from parlons.errors import Failed, Refused, suggest
from parlons.ports import Saved, Store
from parlons_protocols import home

from . import births
from .intake import answer_for_absent
from .stopping import STAGES, Stop

MOST_CREATED = 50_000
"""Under one admitted agent. The directory hears of each at every renewal."""
_CHILD, _RETIRING = "child:", "retiring"


class Hosting(Protocol):
    """What a family needs of its host."""

    actors: dict[str, Actor]
    is_alive: bool

    def start(self, name: str, agent: Agent, saved: Saved, surroundings: Surroundings) -> None: ...
    def erase(self, name: str) -> None: ...
    def commit(self) -> None: ...


class Family:
    def __init__(self, host: Hosting, store: Store, surroundings: Surroundings, kinds: births.Kinds | None) -> None:
        self._host = host
        self._store = store
        self._surroundings = surroundings
        self._kinds = kinds
        self._children: dict[str, dict[str, None]] = {}
        self._counts: Counter[str] = Counter()
        self._births = itertools.count(1)
        self._leaving: dict[str, asyncio.Task[None]] = {}

    def members(self, name: str) -> list[str]:
        """That agent and all below it, each after its creator."""
        names = [name]
        for member in names:
            names += self._children.get(member, ())
        return names

    def restore(self, creator: str, saved: Saved) -> None:
        """Raises ScenarioError."""
        for key in [key for key in saved if key.startswith(_CHILD)]:
            name = f"{creator}/{key.removeprefix(_CHILD)}"
            own = self._store.load(name)
            self._start(name, births.make(name, saved[key], self._kinds), own)
            if _RETIRING in own:
                self._begin_leaving(name, own[_RETIRING].decode())

    def forget(self, name: str) -> None:
        """It has left the host."""
        self._children.pop(name, None)
        if "/" in name:
            self._children.get(_creator(name), {}).pop(name, None)
            self._counts[home(name)] -= 1
        if (task := self._leaving.pop(name, None)) and task is not asyncio.current_task():
            task.cancel()

    def close(self) -> None:
        while self._leaving:
            self._leaving.popitem()[1].cancel()

    # Coming

    async def create(self, creator: Actor, kind: Any, name: str, settings: dict[str, Any]) -> str:
        output = creator.output
        full = births.full_name(output.name, name)
        record = births.record_of(kind, settings, self._kinds)
        agent = births.make(full, record, self._kinds)
        if output.turn.load > MOST_LOAD or output.turn.held_back:
            await output.turn.room()
        await self.until_gone(full)
        if output.life is Life.OVER or not self._surroundings.folder:
            raise Failed(f"{output.name} cannot create agents: it has stopped, or keeps no state")
        if twin := self._host.actors.get(full):
            if (type(twin.output.agent), twin.output.agent._parlons_settings) != (kind, agent._parlons_settings):
                raise Refused(f"the name {full} is in use, by an agent of another class or with other settings")
        elif self._counts[home(full)] >= MOST_CREATED:
            raise Refused(f"{home(full)} already has {MOST_CREATED:,} created agents. Retire some first")
        output.turn.next()  # this is an await, whether or not it had to wait
        if not twin:
            self._start(full, agent, {})
            output.save(_CHILD + name, record)
        return full

    def _start(self, name: str, agent: Agent, saved: Saved) -> None:
        # A name may be given again, and the ids of its messages must still be new.
        tag = f"{self._surroundings.tag}c{next(self._births)}"
        self._host.start(name, agent, saved, replace(self._surroundings, tag=tag, before_first_run=None))
        self._children.setdefault(_creator(name), {})[name] = None
        self._counts[home(name)] += 1

    # Going

    def retire(self, asker: Actor, name: str) -> str | None:
        """Returns whose end the asker is to wait for."""
        own = asker.output.name
        full = name if "/" in name else f"{own}/{name}"
        if full not in self._host.actors or not f"{full}/".startswith(f"{own}/") or asker.output.life is Life.OVER:
            hint = suggest(full, self._children.get(own, ()), "agents that it has created")
            raise Failed(f"{own} can retire those that it has created, but not {name!r:.100}. {hint}")
        asker.output.turn.next()
        work = CURRENT.get() if full == own else None
        if full not in self._leaving:
            self._begin_leaving(full, work.message.id if work and work.message else "")
        return None if full == own else full

    async def until_gone(self, name: str) -> None:
        while leaving := self._leaving.get(name):
            await asyncio.wait([leaving])
            if not leaving.cancelled():
                leaving.result()

    def _begin_leaving(self, name: str, request: str) -> None:
        """It first finishes the action or handler that the message with this id began."""
        actor = self._host.actors[name]
        actor.output.save(_RETIRING, request.encode())
        self._leaving[name] = actor.output.turn.loop.create_task(self._leave(actor, request), context=Context())

    async def _leave(self, actor: Actor, request: str) -> None:
        host, name = self._host, actor.output.name
        if tasks := [job.task for job in actor.jobs.running() if job.task and job.message.id == request]:
            await asyncio.wait(tasks)
        for job in [job for job in actor.lasting.actions.values() if job.message.id == request]:
            await job.until_ended()
        family = [host.actors[member] for member in self.members(name)]
        stop = Stop(family)
        await stop.go_on_to(STAGES)
        family[:] = [host.actors[member] for member in self.members(name)]  # `on_stop` may have changed it
        for member in family:
            _take_leave(member)
        await stop.finish(is_for_good=True)
        assert self._surroundings.folder
        if (folder := folder_of(self._surroundings.folder, name)).exists():
            host.commit()  # so that it cannot come back without its files
            if not host.is_alive:
                return
            shutil.rmtree(folder, ignore_errors=True)
        host.actors[_creator(name)].output.save(_CHILD + name.rpartition("/")[2], None)
        for member_name in self.members(name):
            waiting = host.actors[member_name].inbox.waiting
            while waiting:
                answer_for_absent(host.actors[home(name)], waiting.pop(next(iter(waiting))))
            host.erase(member_name)


def _take_leave(actor: Actor) -> None:
    """So that no one waits for it, works for it or keeps anything about it."""
    actor.lasting.abandon(problem("interrupted", f"it was interrupted, because {actor.output.name} retired"))
    for talk in list(actor.conversations.open.values()):
        talk._give_up()
    for feed in actor.publisher.feeds.values():
        for request in feed.subscribers.values():
            actor.output.insist(request, "failure", problem("gone", "it has retired"))
    actor.publisher.feeds.clear()


def _creator(name: str) -> str:
    return name.rpartition("/")[0]
