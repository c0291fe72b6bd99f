import asyncio

import pytest
from faults import bank

import parlons
from parlons.testing import Simulation
from parlons_agents.bank import Teller


def test_the_scenario_ends_each_transfer(tmp_path):
    assert parlons.run("bank", out=tmp_path).results == {"customer": {"done": 112, "refunded": 67, "declined": 21}}


@pytest.mark.parametrize("seed", [*range(3), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(3, 40))])
def test_the_books_balance_under_every_fault(seed):
    assert bank.simulate(seed)["lost"]


def test_they_do_not_without_durable_actions():
    """The customer does not stop here, so that it is the books that fail."""
    with Simulation(bank.agents(bank.ForgetfulTeller, transfers=1), delay=1) as system:
        system.advance(2.5)
        system.crash("customer")
        for name in bank.TELLERS:
            system.crash(name)
            system.restart(name)
        system.advance(60)
        with pytest.raises(AssertionError, match="money is conserved"):
            bank.check(lambda name, variable: getattr(system[name], variable), 0, 1, None)


@pytest.mark.slow
def test_the_books_balance_on_processes_that_are_killed(own_node, tmp_path):
    assert bank.on_processes(own_node, tmp_path, kills=4)["done"]


def test_a_transfer_that_is_cancelled_half_way_loses_nothing():
    agents = bank.agents(Teller, transfers=0)
    with Simulation(agents, delay=1) as system:
        order = {"order": "0", "source": "account_1", "target": "account_2", "cents": 100}
        with pytest.raises(TimeoutError):
            system.call(asyncio.wait_for(system.visitor.request("teller_1", "transfer", order), 1.5))
        system.advance(10)
        assert [system[name].balance for name in bank.ACCOUNTS[:2]] == [9_900, 10_100]
