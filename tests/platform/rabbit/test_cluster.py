"""A URL with several nodes, and the replicated queues that go with it. benchmarks/cluster.py kills real nodes."""

import pytest

from parlons import UsageError
from parlons.deploy.local import free_ports
from support.agents import Kettle
from support.systems import BrokerSystem


@pytest.fixture
def running(broker, system, tmp_path):
    first_is_dead = broker.replace("@", f"@127.0.0.1:{free_ports(1)[0]},")
    with BrokerSystem({"kettle": Kettle()}, first_is_dead, system, tmp_path) as running:
        yield running


def test_agents_go_on_to_the_node_that_answers_and_come_back_after_a_crash(running):
    assert running.request("kettle", "fill", {"amount": 0.25}) == 0.25
    running.crash("kettle")
    running.restart("kettle")
    assert running.request("kettle", "fill", {"amount": 0.25}) == 0.5


@pytest.mark.slow
def test_a_name_has_one_process(running, tmp_path):
    running.folder = tmp_path / "elsewhere"
    with pytest.raises(UsageError, match="the name kettle is in use"):
        running.start_group({"kettle": Kettle()})
    assert running.request("kettle", "fill", {"amount": 0.25}) == 0.25
