"""Each likely mistake gives a message that names it and suggests the fix."""

import asyncio

import pytest

from parlons import Agent, AgentFailed, Message, action, bid, every, on, variable
from parlons.testing import Simulation
from support.agents import Kettle


async def not_awaited(cook):
    cook.request("kettle", "fill")


async def result_not_awaited(cook):
    return {"hot": cook.query("kettle", "hot")}


async def result_not_json(cook):
    return {"pot": object()}


async def changed_in_a_thread(cook):
    await cook.offload(setattr, cook, "stirs", 1)


async def stray_cancellation(cook):
    (task := cook.spawn(cook.sleep(1))).cancel()
    await task


async def refused_in_a_task_group(cook):
    async with asyncio.TaskGroup() as group:
        group.create_task(cook.request("kettle", "boil"))


async def socket_on_the_virtual_clock(cook):
    await asyncio.open_connection("127.0.0.1", 9)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda it: it.request("kettle", "boill"), "no action 'boill'. Did you mean 'boil'"),
        (lambda it: it.request("ketle", "boil"), "no agent named 'ketle' was admitted. Did you mean 'kettle'"),
        (lambda it: it.query("kettle", "liters"), "no variable 'liters'. Did you mean 'litres'"),
        (lambda it: it.query("kettle", "capacity"), r"It is a setting: declare it with variable\(\)"),
        (lambda it: it.request("kettle", "fill", {"amont": 1}), "no argument 'amont'. Did you mean 'amount'"),
        (
            lambda it: it.request("kettle", "fill", {"amount": "lots"}),
            r"valid number.*not 'lots'.*\(amount: float = 1.0\)",
        ),
        (lambda it: it.request("kettle", "pour"), "into: Field required"),
        (lambda it: it.request("kettle", "fill", 0.5), "go in a dict"),
        (lambda it: it.request(Kettle(), "fill"), "addressed by its name"),
        (lambda it: it.request("cook", "plain"), "Mark that method with @action"),
        (lambda it: it.request("cook", "serve"), "cannot send the result of serve: .*object is not JSON: use numbers"),
        (lambda it: it.request("cook", "stir"), "declares the effect 'stirs > 0', which does not hold"),
        (not_awaited, r"test_mistakes.py, near line \d+: request\(...\) was not awaited.*Write `await`"),
        (result_not_awaited, r"`await` before"),
        (result_not_json, "cannot report the result of run: .*object is not JSON"),
        (changed_in_a_thread, "changed outside the agent, such as in offloaded code"),
        (stray_cancellation, "a CancelledError ended its work"),
        (refused_in_a_task_group, "cook failed: kettle refused: boil requires"),
        (socket_on_the_virtual_clock, r"self.offload\(...\)`, or run with --clock real"),
    ],
)
def test_at_run_time(mistake, message):
    class Cook(Agent):
        stirs: int = variable(0)

        def plain(self): ...

        @action
        def serve(self):
            return object()

        @action(effects="stirs > 0")
        def stir(self): ...

        async def run(self):
            return await mistake(self)

    with pytest.raises(AgentFailed, match=message), Simulation({"kettle": Kettle(), "cook": Cook()}) as system:
        system.finish()


def test_a_message_that_no_one_handles_is_logged_by_its_sender(caplog):
    with Simulation({"kettle": Kettle()}) as system:
        system.send(Message(performative="inform", receiver="kettle"))
    assert "add a method marked @on('inform')" in caplog.text


@pytest.mark.parametrize(
    ("members", "message"),
    [
        (lambda: {"boil": action(requires="liters > 0")(lambda self: 0)}, "uses 'liters'.*Did you mean 'litres'"),
        (lambda: {"boil": action(requires="self.litres > 0")(lambda self: 0)}, "variable's name alone"),
        (lambda: {"boil": action(requires="litres = 0")(lambda self: 0)}, "compare with =="),
        (lambda: {"boil": action(requires="litres > 0")(lambda self, litres: 0)}, "Rename the argument"),
        (lambda: {"boil": action(requires=lambda self: True)(lambda self: 0)}, "a condition is text"),
        (lambda: {"boil": action("litres > 0")}, r"write @action\(requires="),
        (lambda: {"boil": action(lambda self, *more: 0)}, "named arguments only"),
        (lambda: {"name": variable("")}, "every agent has its own `name`"),
        (lambda: {"_secret": variable(0)}, r"variable\(public=False\)"),
        (lambda: {"hear": on("infrom")(lambda self: 0)}, "Did you mean 'inform'"),
        (lambda: {"tick": every("peroid")(lambda self: 0)}, "names no setting"),
        (lambda: {"quote": bid("fil")(lambda self: 0)}, "Did you mean 'fill'"),
    ],
)
def test_when_the_class_is_defined(members, message):
    with pytest.raises((TypeError, ValueError), match=message):
        type("Mine", (Kettle,), members())
