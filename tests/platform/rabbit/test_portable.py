"""A service on a loop that offers only what the default loop of Windows does."""

import asyncio

from support import systems
from support.agents import Kettle


class PlainLoop(asyncio.SelectorEventLoop):
    def add_reader(self, *_):
        raise NotImplementedError

    remove_reader = add_writer = remove_writer = add_signal_handler = add_reader


def test_agents_talk_and_restart_on_it(broker, system, tmp_path, monkeypatch):
    monkeypatch.setattr(systems, "new_real_loop", PlainLoop)
    with systems.BrokerSystem({"kettle": Kettle()}, broker, system, tmp_path) as running:
        assert running.request("kettle", "fill", {"amount": 0.25}) == 0.25
        running.crash("kettle")
        running.restart("kettle")
        assert running.request("kettle", "fill", {"amount": 0.25}) == 0.5
