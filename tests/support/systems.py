"""A system on a real broker, driven like `parlons.testing.Simulation`, so that one suite runs on both."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, contextmanager

from parlons import Agent, AgentFailed, Message
from parlons.clocks.loops import close_loop, new_real_loop
from parlons.deploy.recorder import Recorder
from parlons.deploy.service import Service, Site
from parlons.deploy.visitor import visit
from parlons.testing import Simulation
from parlons.trace.reader import Trace
from parlons.transports.rabbit.address import Broker
from parlons.transports.rabbit.admission import admit


class BrokerSystem:
    """Each agent has its own connections and state file, and they share nothing but the test's loop."""

    what_order, query, request = Simulation.what_order, Simulation.query, Simulation.request
    delegate, send, advance = Simulation.delegate, Simulation.send, Simulation.advance

    def __init__(self, agents, url, system, folder, mailbox_limit=100_000):
        self.broker, self.system, self.folder = Broker(url), system, folder
        self._limit, self._loop = mailbox_limit, new_real_loop()
        self._agents, self._services, self._stack = {}, {}, AsyncExitStack()
        admit(self.broker, system, agents, mailbox_limit)
        self.restart("directory")
        self.visitor = Agent()
        self.call(self._stack.enter_async_context(visit(self.broker, system, self.visitor)))
        for name, agent in agents.items():
            self._start(name, agent)

    def __getitem__(self, name):
        return self._agents[name]

    def call(self, work):
        result = self._loop.run_until_complete(work)
        for service, _ in self._services.values():
            if service.error:
                raise AgentFailed(service.error)
        return result

    def add(self, name, agent):
        admit(self.broker, self.system, [name], self._limit)
        self._start(name, agent)

    def _start(self, name, agent):
        self.start_group({name: agent})

    def start_group(self, agents):
        """These agents share one service, which `stop` and `crash` know by the first of them."""
        service = self.call(_made(Service, Site(self.broker, self.system, self.folder / "agents", known=self._agents)))
        self._host(agents, service, service.hosting(agents))

    def _host(self, agents, service, hosting):
        self.call(hosting.__aenter__())
        self._agents.update(agents)
        self._services[next(iter(agents))] = service, hosting

    def service(self, name):
        return self._services[name][0]

    def stop(self, name):
        self.call(self._services.pop(name)[1].__aexit__(None, None, None))

    def crash(self, name):
        """As in the simulation, between two turns. Then it lets go of its files and sockets, and of nothing else."""
        service, hosting = self._services.pop(name)

        async def die():
            service.host.commit()
            service.host.crash()
            service.transport.close()
            await hosting.__aexit__(None, None, None)

        self.call(die())

    def restart(self, name):
        if name == "directory":
            recorder = self.call(_made(Recorder, self.broker, self.system, self.folder))
            self._host({name: recorder.directory}, recorder.service, recorder.recording({}))
        else:
            self._start(name, self[name]._parlons_anew())

    def messages(self, **fields):
        with Trace(self.folder) as trace:
            messages = [Message.model_validate(record) for record in trace.messages()]
        return [message for message in messages if all(getattr(message, k) == v for k, v in fields.items())]

    def events(self, kind=None):
        with Trace(self.folder) as trace:
            return list(trace.events(kind))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        try:
            self._loop.run_until_complete(self._stack.aclose())
            for name in reversed(list(self._services)):
                self._loop.run_until_complete(self._services[name][1].__aexit__(None, None, None))
        finally:
            close_loop(self._loop)


@contextmanager
def running(agents, url, system, folder):
    """A BrokerSystem that runs by itself in a thread, for a test that talks to it from outside."""
    over = threading.Event()
    with ThreadPoolExecutor(1) as thread:
        live = thread.submit(BrokerSystem, agents, url, system, folder).result()

        def run():
            with live:
                live.call(asyncio.to_thread(over.wait))

        ran = thread.submit(run)
        try:
            yield live
        finally:
            over.set()
            ran.result()


async def _made(kind, *args):
    return kind(*args)


def until(system, check, seconds=30):
    """Let time pass until `check()` is true, and return its value."""
    for _ in range(int(seconds / 0.02)):
        if value := check():
            return value
        system.call(asyncio.sleep(0.02))
    raise AssertionError(f"it never held: {check.__code__.co_filename}, line {check.__code__.co_firstlineno}")
