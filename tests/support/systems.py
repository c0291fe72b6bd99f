"""A system on a real broker, driven like `parlons.testing.Simulation`, so that one suite runs on both."""

import asyncio
from contextlib import AsyncExitStack

from parlons import AgentFailed, Message
from parlons.clocks.loops import close_loop, new_real_loop
from parlons.transports.rabbit.address import Broker
from parlons.transports.rabbit.admission import admit
from parlons.deploy.recorder import Recorder
from parlons.rabbit.station import Station
from parlons.deploy.visitor import visit
from parlons.testing import Simulation
from parlons.trace.reader import Trace


class BrokerSystem:
    """Each agent has its own connections and state file, and they share nothing but the test's loop."""

    what_order, query, request = Simulation.what_order, Simulation.query, Simulation.request
    delegate, send, advance = Simulation.delegate, Simulation.send, Simulation.advance

    def __init__(self, agents, url, system, folder, mailbox_limit=100_000):
        self.broker, self.system, self.folder = Broker(url), system, folder
        self._limit, self._loop = mailbox_limit, new_real_loop()
        self._agents, self._stations, self._stack = {}, {}, AsyncExitStack()
        admit(self.broker, system, agents, mailbox_limit)
        self.restart("directory")
        self.visitor = self.call(self._stack.enter_async_context(visit(self.broker, system)))
        for name, agent in agents.items():
            self._start(name, agent)

    def __getitem__(self, name):
        return self._agents[name]

    def call(self, work):
        result = self._loop.run_until_complete(work)
        for station, _ in self._stations.values():
            if station.error:
                raise AgentFailed(station.error)
        return result

    def add(self, name, agent):
        admit(self.broker, self.system, [name], self._limit)
        self._start(name, agent)

    def _start(self, name, agent):
        station = self.call(_made(Station, self.broker, self.system, self.folder / "agents", 0, self._agents))
        self._host(name, agent, station, station.hosting({name: agent}))

    def _host(self, name, agent, station, hosting):
        self.call(hosting.__aenter__())
        self._agents[name], self._stations[name] = agent, (station, hosting)

    def stop(self, name):
        self.call(self._stations.pop(name)[1].__aexit__(None, None, None))

    def crash(self, name):
        station, hosting = self._stations.pop(name)
        station.office.mailboxes[name].endpoint.kill()
        self.call(station.office.close(0))
        if name == "directory":
            self._recorder._writer._lock.release()  # as the end of its process would
        self._stack.callback(lambda: hosting)  # collecting it would run the orderly stop

    def restart(self, name):
        if name == "directory":
            self._recorder = recorder = self.call(_made(Recorder, self.broker, self.system, self.folder))
            self._host(name, recorder.directory, recorder.station, recorder.recording({}))
        else:
            self._start(name, type(self[name])(**self[name]._settings))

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
            for name in reversed(list(self._stations)):
                self._loop.run_until_complete(self._stations[name][1].__aexit__(None, None, None))
        finally:
            close_loop(self._loop)


async def _made(kind, *args):
    return kind(*args)


def until(system, check, seconds=30):
    """Let time pass until `check()` is true, and return its value."""
    for _ in range(int(seconds / 0.02)):
        if value := check():
            return value
        system.call(asyncio.sleep(0.02))
    raise AssertionError(f"it never held: {check.__code__.co_filename}, line {check.__code__.co_firstlineno}")
