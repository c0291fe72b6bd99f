"""Admitting groups that share a mailbox, within the rules of the newest RabbitMQ."""

import random
import string
from contextlib import suppress
from pathlib import Path

import httpx
import pika
import pytest
from typer.testing import CliRunner

from parlons.cli import app
from parlons.errors import UsageError
from parlons.transports.rabbit import admission
from parlons.transports.rabbit.address import Broker
from parlons.transports.rabbit.queues import Queues, queues_of
from parlons.transports.rabbit.topology import Topology
from parlons_protocols.groups import group_address
from support.waiting import eventually

HOMES = [f"home_{number}" for number in range(12)]


def odd_names(count, length=12):
    dice = random.Random(0)
    return ["".join(dice.choices(string.ascii_lowercase, k=length)) for _ in range(count)]


@pytest.fixture
def admit(server, system, tmp_path, monkeypatch):
    """`parlons admit`, whose calls are first held to the checks of rabbit_auth_backend_internal in RabbitMQ 4.3.5."""
    request, restricted = httpx.request, set()

    def checked(method, target, json, **options):
        if method == "PUT" and "permissions/" in target:
            assert max(len(pattern.encode()) for pattern in json.values()) <= 1024
            user = target.rpartition("/")[2]
            if "exchange" in json:
                assert json["exchange"] in server.names("exchanges", system)
                restricted.add(user)
            assert user in restricted, "it could have sent under any name"
        return request(method, target, json=json, **options)

    def admit(*arguments, **groups):
        tables = [f'[agents.{name}]\nclass = "a:B"\ngroup = "{group}"\n' for group in groups for name in groups[group]]
        (tmp_path / "s.toml").write_text("".join(tables))
        arguments += ("--scenario", "s.toml") if groups else ()
        env = {"PARLONS_BROKER": server.url, "PARLONS_SYSTEM": system, "PARLONS_MANAGEMENT": server.management.url}
        return CliRunner().invoke(app, ["admit", *arguments], env=env, catch_exceptions=False).stdout

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(httpx, "request", checked)
    return admit


def post(broker, exchange, *keys, **properties):
    with queues_of(broker, "any") as queues:
        queues.send([(exchange, key, b"%d" % n, pika.BasicProperties(**properties)) for n, key in enumerate(keys)], "")


def mail(broker, system, receiver):
    """The keys and bodies in that mailbox, which stay there."""
    with queues_of(Broker(broker), system) as queues:
        bodies = queues.fetch(queues.topology.mailbox(receiver), 1000)
        queues.channel.basic_nack(0, multiple=True)
        queues.channel.basic_qos()
        return [(method.routing_key, int(body)) for method, _, body in bodies]


def speak(account, exchange, key, **properties):
    with Broker.from_file(Path(f"secrets/{account}/url")).channel() as channel:
        channel.basic_publish(exchange, key, b"0", pika.BasicProperties(**properties))
        channel.basic_qos()


@pytest.mark.slow
@pytest.mark.parametrize("by_scenario", [True, False])
def test_any_names_get_one_mailbox_and_an_account_that_speaks_only_for_them(admit, broker, system, queues, by_scenario):
    names = odd_names(200)
    admit("bank", "--recorder", "--visitor", "me")
    admit(street=names) if by_scenario else admit("--group", "street", *names)
    mailboxes = {queue.rpartition(".")[2] for queue in queues(system) if ".agent." in queue}
    assert mailboxes == {"bank", "directory", group_address(names)}

    exchanges = Topology(system).exchanges_of(names)
    speak("street", exchanges[max(names)], f"{max(names)}.bank")
    speak("bank", f"{system}.mail", f"bank.{names[7]}")
    for exchange in (f"{system}.mail", exchanges[names[0]]):
        with pytest.raises(UsageError, match="ACCESS_REFUSED"):
            speak("street", exchange, "directory.bank", headers={"CC": [f"{names[0]}.bank"]})
    assert eventually(lambda: mail(broker, system, "bank")) == [(f"{max(names)}.bank", 0)]
    assert eventually(lambda: mail(broker, system, group_address(names))) == [(f"bank.{names[7]}", 0)]


@pytest.mark.slow
def test_the_longest_names_of_a_small_group_fit(admit, queues, system):
    admit(street=(names := odd_names(10, length=80)))
    assert {f"{system}.agent.{name}" for name in names} <= set(queues(system))


@pytest.mark.slow
def test_waiting_mail_follows_its_receivers_through_every_regrouping(admit, broker, system, server):
    left, right = HOMES[:1], HOMES[1:]
    admit(*HOMES)
    post(Broker(broker), f"{system}.mail", *["a.home_0", "b.home_5"] * 120)
    admit("--replace", street=HOMES)
    post(Broker(broker), f"{system}.mail", f"c.{group_address(HOMES)}")
    admit("--replace", home_0=left, street=right)
    assert mail(broker, system, "home_0") == [*(("a.home_0", n) for n in range(0, 240, 2)), ("c.home_0", 0)]
    for_home_5 = [("b.home_5", n) for n in range(1, 240, 2)]
    assert mail(broker, system, group_address(right)) == [*for_home_5, (f"c.{group_address(right)}", 0)]

    assert "Took home_1 out of the account street, which keeps home_10" in admit("home_1", "--remove")
    assert mail(broker, system, "home_5") == [*for_home_5, ("c.home_5", 0)]
    speak("street", f"{system}.mail", "home_5.home_0")
    assert not [name for kind in ("queues", "exchanges") for name in server.names(kind, system) if "_group_" in name]


@pytest.mark.slow
def test_a_member_that_is_admitted_again_stays_and_one_that_is_taken_over_leaves(admit, broker, system):
    admit(street=HOMES)
    post(Broker(broker), f"{system}.mail", "a.home_3")
    admit("home_3", "--no-account")
    admit("home_3", "--group", "street")
    assert admission.shared_mailboxes(Broker(broker), system) == {group_address(HOMES): sorted(HOMES)}
    admit("home_3", "--replace")
    assert mail(broker, system, "home_3") == [("a.home_3", 0)]
    rest = [name for name in HOMES if name != "home_3"]
    speak("street", Topology(system).exchanges_of(rest)["home_4"], "home_4.home_3")


def test_a_mailbox_is_not_taken_from_a_running_service(broker, system):
    admission.admit(Broker(broker), system, HOMES, groups=[HOMES])
    with Broker(broker).channel() as channel, pytest.raises(UsageError, match="Stop that service first"):
        channel.basic_consume(Topology(system).mailbox(group_address(HOMES)), lambda *_: None)
        admission.admit(Broker(broker), system, HOMES, groups=[HOMES[:6]])


@pytest.mark.slow
@pytest.mark.parametrize("steps", [1, 4, 8])
@pytest.mark.parametrize("then", [[HOMES], [HOMES[:1], HOMES[1:]]])
def test_a_regrouping_that_was_cut_short_is_finished_or_undone(broker, system, monkeypatch, steps, then):
    admission.admit(Broker(broker), system, HOMES, groups=[HOMES])
    post(Broker(broker), f"{system}.mail", "a.home_5")
    bind, left = Queues.bind, iter(range(steps + 4))
    with monkeypatch.context() as patch, suppress(StopIteration):
        patch.setattr(Queues, "bind", lambda *args: (next(left), bind(*args)))
        admission.admit(Broker(broker), system, HOMES, groups=[HOMES[:1], HOMES[1:]])
    admission.admit(Broker(broker), system, HOMES, groups=then)
    post(Broker(broker), f"{system}.mail", "b.home_5")
    assert mail(broker, system, group_address(then[-1])) == [("a.home_5", 0), ("b.home_5", 0)]


def test_a_groups_deleted_mailbox_is_made_again(broker, system, queues):
    admission.admit(Broker(broker), system, HOMES, groups=[HOMES])
    with Broker(broker).channel() as channel:
        channel.queue_delete(Topology(system).mailbox(group_address(HOMES)))
    admission.admit(Broker(broker), system, HOMES, groups=[HOMES])
    post(Broker(broker), f"{system}.mail", "a.home_5")
    assert mail(broker, system, group_address(HOMES)) == [("a.home_5", 0)]
    admission.remove(Broker(broker), system, HOMES)
    assert queues(system) == []


@pytest.mark.slow
def test_on_a_cluster_every_queue_is_replicated_and_keeps_the_mail_that_it_had(broker, system, server):
    admission.admit(Broker(broker), system, ["bank", *HOMES], groups=[HOMES])
    post(Broker(broker), f"{system}.mail", "a.bank", "a.home_5", "a.bank")
    address = broker.rpartition("@")[2].partition("/")[0]
    admission.admit(Broker(broker.replace("@", f"@{address},")), system, ["bank", *HOMES], groups=[HOMES])
    admission.admit(Broker(broker), system, ["bank", "late"])
    post(Broker(broker), f"{system}.mail", "b.home_6")
    listed = server.management.call("GET", "queues", Broker(broker).vhost)
    assert {queue["type"] for queue in listed if queue["name"].startswith(f"{system}.")} == {"quorum"}
    assert mail(broker, system, "bank") == [("a.bank", 0), ("a.bank", 2)]
    assert mail(broker, system, group_address(HOMES)) == [("a.home_5", 1), ("b.home_6", 0)]
