"""The bundled bank under faults. Money must be conserved to the cent, and each transfer must end once.

python -m faults.bank simulated [FIRST_SEED [HOW_MANY]]
python -m faults.bank real [SIGKILLS]
"""

import logging
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from random import Random
from typing import Any

from parlons import Agent, action, connect
from parlons.deploy.local import Node, local_node
from parlons.testing import Simulation
from parlons.trace.reader import Trace
from parlons.transports.rabbit.address import Broker
from parlons.transports.rabbit.admission import admit
from parlons_agents import bank, scenarios

from .real import Service

ACCOUNTS = [f"account_{number}" for number in (1, 2, 3, 4)]
TELLERS = ["teller_1", "teller_2"]
OPENING_BALANCE = 10_000


class ForgetfulTeller(bank.Teller):
    """The same code, without durable=True."""

    @action(requires="source != target")
    async def transfer(self, order: str, source: str, target: str, cents: int) -> str:
        return await super().transfer(order, source, target, cents)


def check(query: Callable[[str, str], Any], seed: int, transfers: int, told: dict[str, int] | None) -> None:
    """Each balance must be just what the transfers that ended as done make it."""
    ended = [entry for teller in TELLERS for entry in query(teller, "ended").items()]
    balances = {name: query(name, "balance") for name in ACCOUNTS}
    assert sum(balances.values()) == OPENING_BALANCE * len(ACCOUNTS), "money is conserved"
    assert sorted(int(order) for order, _ in ended) == list(range(transfers)), "each transfer ends once"
    expected = dict.fromkeys(ACCOUNTS, OPENING_BALANCE)
    for order in [order for order, outcome in ended if outcome == "done"]:
        chance = Random(f"{seed}/{order}")
        chance.choice(TELLERS)
        source, target = chance.sample(ACCOUNTS, 2)
        cents = chance.randint(1, 6000)
        expected[source] -= cents
        expected[target] += cents
    assert balances == expected, "each transfer moves its money once"
    assert told == Counter(outcome for _, outcome in ended), "the customer hears how each ended"


def agents(teller: type[bank.Teller], transfers: int) -> dict[str, Agent]:
    return {
        **{name: bank.Account(tellers=TELLERS) for name in ACCOUNTS},
        **{name: teller() for name in TELLERS},
        "customer": bank.Customer(accounts=ACCOUNTS, tellers=TELLERS, transfers=transfers, pause=0.2),
    }


def simulate(seed: int, teller: type[bank.Teller] = bank.Teller, transfers: int = 20) -> Counter[str]:
    """Returns how many events of each kind there were."""
    chance = Random(seed)
    faults = {"chaos": chance.choice([0.005, 0.02, 0.05]), "mailbox_limit": chance.choice([2, 5, 1000])}
    with Simulation(
        agents(teller, transfers), seed=seed, loss=0.05, duplicate=0.1, delay=(0, 0.05), **faults
    ) as system:
        system.finish(within=10)
        system.calm()
        told = system.finish(within=1000).get("customer")
        system.advance(30)
        check(lambda name, variable: getattr(system[name], variable), seed, transfers, told)
        return Counter(event["kind"] for event in system.events())


def on_processes(node: Node, folder: Path, kills: int) -> dict[str, Any]:
    """A process for each agent. The broker is restarted half way."""
    chance, names = Random(kills), [*ACCOUNTS, *TELLERS, "customer"]
    text = (Path(scenarios.__file__).parent / "bank.toml").read_text() + "pause = 0.04\n"
    (folder / "bank.toml").write_text(
        f"{text}transfers = {500 * kills + 2000}\n"
    )  # more than the faults leave time for
    admit(Broker(node.url), "parlons", names)
    with ExitStack() as stack:
        services = {name: Service(name, folder, node.url, "bank.toml") for name in ("recorder", *names)}
        for service in services.values():
            stack.callback(service.kill)
        system = stack.enter_context(connect(node.url, "parlons"))
        for kill in range(kills):
            victim = chance.choice([*names, *TELLERS])
            system.describe(victim, timeout=120)
            time.sleep(chance.uniform(0.2, 0.8))
            services[victim].kill()
            services[victim].start()
            if kill == kills // 2:
                node.stop()
                node.start()
        transfers = system.query("customer", "placed", timeout=120) + 150
        services["customer"].kill()
        assert transfers < 500 * kills + 2000, "the work outlasted the faults"
        (folder / "bank.toml").write_text(f"{text}transfers = {transfers}\n")
        services["customer"].start()
        told = _result(folder / "runs" / "parlons")
        check(lambda name, variable: system.query(name, variable, timeout=120), 0, transfers, told)
    return {"sigkills": kills, **told}


def _result(folder: Path) -> dict[str, int]:
    for _ in range(600):
        with Trace(folder) as trace:
            for event in trace.events("result"):
                return event["detail"]["result"]
        time.sleep(1)
    raise AssertionError("the customer did not finish")


def main(where: str = "simulated", *numbers: str) -> None:
    if where == "real":
        with local_node() as node, tempfile.TemporaryDirectory() as folder:
            print(on_processes(node, Path(folder), int(numbers[0]) if numbers else 50))
        return
    logging.disable()
    first, how_many = [*map(int, numbers), *(0, 1000)[len(numbers) :]]
    events = sum(map(simulate, range(first, first + how_many)), Counter())
    print(f"The books balanced in {how_many:,} runs, with these events: {dict(events.most_common())}")


if __name__ == "__main__":
    main(*sys.argv[1:])
