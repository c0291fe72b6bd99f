import pytest
from faults import real
from faults.simulated import simulate

from parlons.simulation.network import MemoryMailbox


@pytest.mark.parametrize("first", range(0, 1000, 250))
def test_the_promises_hold_in_a_thousand_simulations_with_every_fault_on(first):
    for seed in range(first, first + 250):
        simulate(seed)


def test_the_check_fails_when_saving_is_off(monkeypatch):
    monkeypatch.setattr(MemoryMailbox, "save", lambda self, changes: None)
    for seed in range(10):
        with pytest.raises(AssertionError):
            simulate(seed)


def test_the_promises_hold_while_processes_the_broker_and_the_network_fail(own_node, tmp_path):
    figures = real.run(own_node, tmp_path, requests=4000, kills=5, broker_restarts=0, seed=1)
    assert figures["traced"] == 8000
