from queue import SimpleQueue

import pytest
from pika.spec import Basic

from parlons.errors import UsageError
from parlons.transports.rabbit.address import Broker
from parlons.transports.rabbit.admission import admit, remove
from parlons.transports.rabbit.topology import Topology


def post(broker, system, key, count=1):
    """Whether the broker took each of `count` bodies."""
    confirms = SimpleQueue()
    with Broker(broker).channel() as channel:
        channel.confirm_delivery(confirms.put)
        taken = []
        for _ in range(count):
            channel.basic_publish(Topology(system).exchange, key, b"hello")
            taken.append(isinstance(confirms.get(timeout=10).method, Basic.Ack))
        return taken


def waiting(broker, queue):
    with Broker(broker).channel() as channel:
        return channel.queue_declare(queue, passive=True).method.message_count


def test_admission_makes_the_mailboxes_and_removal_leaves_nothing(broker, system, server, queues):
    admit(Broker(broker), system, ["robot", "élève"])
    expected = ["agent.directory", "agent.robot", "agent.élève", "aside"]
    expected += ["life.directory", "life.robot", "life.élève", "trace"]
    assert queues(system) == [f"{system}.{name}" for name in expected]

    remove(Broker(broker), system, ["robot", "élève"])
    assert queues(system) == server.names("exchanges", system) == []


def test_admitting_again_keeps_the_mail(broker, system):
    admit(Broker(broker), system, ["robot", "learner"])
    post(broker, system, "learner.robot")
    admit(Broker(broker), system, ["robot"])
    assert waiting(broker, f"{system}.agent.robot") == 1
    assert waiting(broker, f"{system}.agent.learner") == 0


def test_a_full_mailbox_refuses_mail(broker, system):
    admit(Broker(broker), system, ["robot"], mailbox_limit=2)
    assert post(broker, system, "learner.robot", 3) == [True, True, False]


def test_a_mailbox_is_not_given_another_limit_in_silence(broker, system):
    admit(Broker(broker), system, ["robot"], mailbox_limit=2)
    with pytest.raises(UsageError, match="robot already has another limit"):
        admit(Broker(broker), system, ["robot"], mailbox_limit=3)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["a.b", "*", "#", "_trace", "", "2nd", "x" * 300, "visitor_1f"])
def test_a_name_that_could_catch_the_mail_of_others_is_refused(broker, system, queues, name):
    with pytest.raises(UsageError, match="name"):
        admit(Broker(broker), system, ["robot", name])
    assert queues(system) == []


@pytest.mark.parametrize("system", ["", "a.b", "amq", "a b", "x" * 65, "a\n"])
def test_a_system_name_that_could_run_into_another_is_refused(system):
    with pytest.raises(UsageError, match="cannot name a system"):
        Topology(system)
