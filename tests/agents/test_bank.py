import pytest
from faults import bank

import parlons
from parlons.testing import Simulation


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
