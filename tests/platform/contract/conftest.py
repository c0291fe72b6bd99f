"""Every test in this folder runs twice: in the simulation, and on a real RabbitMQ."""

from contextlib import ExitStack

import pytest

from parlons.testing import Simulation
from support.systems import BrokerSystem


@pytest.fixture(params=["simulation", pytest.param("rabbitmq", marks=pytest.mark.broker)])
def start(request, tmp_path):
    """`start(kettle=Kettle())` gives a running system."""
    if request.param == "rabbitmq":
        url, system = request.getfixturevalue("broker"), request.getfixturevalue("system")
    with ExitStack() as stack:
        if request.param == "simulation":
            yield lambda **agents: stack.enter_context(Simulation(agents))
        else:
            yield lambda **agents: stack.enter_context(BrokerSystem(agents, url, system, tmp_path))


@pytest.fixture
def short_leases(monkeypatch):
    monkeypatch.setattr("parlons.transports.rabbit.link.RENEWAL", 0.2)
    monkeypatch.setattr("parlons.host.commit.RENEWAL", 0.2)
