"""What an account can and cannot do, tried with plain AMQP as any program that holds its secret could."""

import re
import stat

import pika
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from parlons.deploy.accounts import Account, Accounts, Change
from parlons.deploy.permissions import any_of
from parlons.errors import UsageError
from parlons.transports.rabbit.address import Broker
from parlons.transports.rabbit.admission import admit
from support.waiting import eventually

ROBOT = Account("robot", ("robot",))
ROBOT_2 = Account("robot_2", ("robot_2",))
TEAM = Account("team", ("élève", "éleveur", "learner"))
RECORDER = Account.recorder()
CLI = Account.visitor("cli")
CLI_2 = Account.visitor("cli_2")
EVERYONE = [ROBOT, ROBOT_2, TEAM, RECORDER, CLI, CLI_2]
VISITOR = "visitor_cli_0123abcd"


@pytest.fixture
def accounts(server, system, tmp_path):
    accounts = Accounts(Broker(server.url), system, tmp_path / "secrets", server.management_url)
    admit(Broker(server.url), system, [name for account in EVERYONE for name in account.agents])
    accounts.grant(EVERYONE)
    return accounts


@pytest.fixture
def login(accounts, tmp_path):
    return lambda account: Broker(account.secret(tmp_path / "secrets").read_text())


def publish(login, exchange, key, **properties):
    with login.channel() as channel:
        channel.basic_publish(exchange, key, b"hello", pika.BasicProperties(**properties))
        # The broker's answer to a forbidden publish is to close the channel, which the next call meets.
        channel.basic_qos(prefetch_count=1)


def take(login, queue):
    with login.channel() as channel:
        return channel.basic_get(queue, auto_ack=True)[2]


def refused():
    return pytest.raises(UsageError, match="ACCESS_REFUSED")


@pytest.mark.slow
def test_agents_send_under_their_own_names_and_read_their_own_mail(login, system):
    publish(login(ROBOT), f"{system}.mail", "robot.élève")
    assert eventually(lambda: take(login(TEAM), f"{system}.agent.élève")) == b"hello"
    publish(login(TEAM), f"{system}.mail", "éleveur._trace")
    assert eventually(lambda: take(login(RECORDER), f"{system}.trace")) == b"hello"


@pytest.mark.slow
@pytest.mark.parametrize("claimed", ["learner", "robot_2", "robo", "directory", VISITOR, ""])
def test_an_agent_cannot_claim_another_name(login, system, broker, claimed):
    with refused():
        publish(login(ROBOT), f"{system}.mail", f"{claimed}.learner")
    assert take(Broker(broker), f"{system}.agent.learner") is None


@pytest.mark.slow
def test_an_agent_cannot_go_round_the_exchange(login, system):
    with refused():
        publish(login(ROBOT), "", f"{system}.agent.learner")


@pytest.mark.slow
@pytest.mark.parametrize("queue", ["agent.learner", "agent.robot_2", "agent.directory", "trace", "aside"])
def test_an_agent_can_neither_read_nor_empty_nor_delete_another_queue(login, system, queue):
    for attempt in ("basic_get", "queue_purge", "queue_delete"):
        with refused(), login(ROBOT).channel() as channel:
            getattr(channel, attempt)(f"{system}.{queue}")


@pytest.mark.slow
def test_an_agent_cannot_tap_the_exchange(login, system):
    with refused(), login(ROBOT).channel() as channel:
        channel.queue_bind(f"{system}.agent.robot", f"{system}.mail", "*.learner")
    with refused(), login(ROBOT).channel() as channel:
        channel.queue_declare("", exclusive=True)


@pytest.mark.slow
def test_an_agent_cannot_make_accounts(login, system, server, tmp_path):
    with pytest.raises(UsageError, match="needs an administrator"):
        Accounts(login(ROBOT), system, tmp_path / "more", server.management_url).grant([Account("spy", ("spy",))])


@pytest.mark.slow
def test_a_name_without_an_account_cannot_log_in(login, system):
    with pytest.raises(UsageError, match="wrong login"):
        publish(login(ROBOT).with_login(f"{system}.spy", login(ROBOT).password), f"{system}.mail", "spy.learner")


@pytest.mark.slow
def test_a_visitor_gets_answers_but_neither_listens_in_nor_poses_as_an_agent(login, system):
    mailbox, exchange = f"{system}.agent.{VISITOR}", f"{system}.mail"
    with login(CLI).channel() as channel:
        channel.queue_declare(mailbox, exclusive=True)
        channel.queue_bind(mailbox, exchange, f"*.{VISITOR}")
        publish(login(ROBOT), exchange, f"robot.{VISITOR}")
        assert eventually(lambda: channel.basic_get(mailbox)[2]) == b"hello"
    for key in ("#", "*.robot", "*.*"):
        with pytest.raises(UsageError, match="read access to topic"), login(CLI).channel() as channel:
            channel.queue_declare(f"{mailbox[:-1]}{len(key)}", exclusive=True)
            channel.queue_bind(f"{mailbox[:-1]}{len(key)}", exchange, key)
    with refused():
        publish(login(CLI), exchange, "robot.learner")
    with refused():
        take(login(CLI), f"{system}.agent.robot")


@pytest.mark.slow
@pytest.mark.parametrize(("own", "other"), [("cli", "cli_2"), ("cli_2", "cli")])
def test_a_visitor_neither_poses_as_another_nor_hears_its_answers(login, system, own, other):
    me, exchange = login(Account.visitor(own)), f"{system}.mail"
    publish(me, exchange, f"visitor_{own}_0123abcd.robot")
    with refused():
        publish(me, exchange, f"visitor_{other}_0123abcd.robot")
    with refused(), me.channel() as channel:
        channel.queue_declare(f"{system}.agent.visitor_{other}_0123abcd", exclusive=True)
    with me.channel() as channel:
        channel.queue_declare(mailbox := f"{system}.agent.visitor_{own}_0123abcd", exclusive=True)
        with pytest.raises(pika.exceptions.ChannelClosedByBroker, match="read access to topic"):
            channel.queue_bind(mailbox, exchange, f"*.visitor_{other}_0123abcd")


@pytest.mark.slow
def test_secrets_differ_are_private_and_survive_another_admission(accounts, login, tmp_path):
    passwords = [login(account).password for account in EVERYONE]
    assert len(set(passwords)) == len(EVERYONE)
    assert stat.S_IMODE(ROBOT.secret(tmp_path / "secrets").stat().st_mode) == 0o600
    assert accounts.grant(EVERYONE) == []
    assert [login(account).password for account in EVERYONE] == passwords


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "holder", "change", "refusal"),
    [
        ("robot", ROBOT, Change("robot", new_secret=True), "wrong login"),
        ("learner", TEAM, Change("team", lost=("learner",), kept=("éleveur", "élève")), "ACCESS_REFUSED"),
    ],
)
def test_a_name_is_taken_over_only_on_request(login, server, system, tmp_path, name, holder, change, refusal):
    newcomers = Accounts(Broker(server.url), system, tmp_path / "elsewhere", server.management_url)
    newcomer = Account(name, (name,))
    for attempt in (lambda: newcomers.grant([newcomer]), lambda: newcomers.revoke([name])):
        with pytest.raises(UsageError, match=f"{system}.{holder.name}.*--replace"):
            attempt()
    publish(login(holder), f"{system}.mail", f"{name}.robot_2")

    assert newcomers.grant([newcomer], replace=True) == [change]
    publish(Broker(newcomer.secret(tmp_path / "elsewhere").read_text()), f"{system}.mail", f"{name}.robot_2")
    with pytest.raises(UsageError, match=refusal):
        publish(login(holder), f"{system}.mail", f"{name}.robot_2")


@pytest.mark.slow
def test_an_account_that_loses_an_agent_loses_its_open_connections(accounts, login, system):
    with login(TEAM).channel() as channel:
        channel.basic_publish(f"{system}.mail", "learner.robot", b"hello")
        channel.basic_qos()
        accounts.revoke(["learner"])
        assert eventually(lambda: channel.is_closed)


@pytest.mark.slow
def test_the_secrets_of_another_system_are_not_overwritten(accounts, server, system, tmp_path):
    with pytest.raises(UsageError, match=f"holds the secret of {system}.robot"):
        Accounts(Broker(server.url), f"{system}-b", tmp_path / "secrets", server.management_url).grant([ROBOT])


@pytest.mark.slow
def test_one_account_can_serve_twenty_thousand_agents(accounts, login, system):
    homes = Account("homes", tuple(f"home_{number}" for number in range(1, 20_001)))
    accounts.grant([homes])
    publish(login(homes), f"{system}.mail", "home_19999.robot")
    with refused():
        publish(login(homes), f"{system}.mail", "home_20001.robot")


names = st.text("abé_1", min_size=1, max_size=3)


@settings(derandomize=True, database=None, deadline=None)
@given(st.sets(names, min_size=1, max_size=30), st.lists(names, max_size=30))
def test_a_permission_pattern_matches_its_names_and_no_others(chosen, others):
    pattern = re.compile(any_of(chosen).encode())
    assert {name for name in [*chosen, *others] if pattern.fullmatch(name.encode())} == chosen
