"""`parlons aside`: choosing messages, and what becomes of each."""

import json

import pytest

from parlons.deploy.accounts import Account, Accounts
from parlons.transports.rabbit.address import Broker
from parlons.transports.rabbit.admission import admit, dismiss
from support.shell import sh
from support.waiting import eventually

MESSAGES = {"first": ("buyer", "shop"), "second": ("clerk", "bank"), "third": ("buyer", "shop")}


@pytest.fixture
def aside(broker, system):
    """`aside(*words)` runs the command where MESSAGES are set aside, and gives the text or fate under each id."""
    admit(Broker(broker), system, ["shop"])
    admit(Broker(broker), system, ["bank"], mailbox_limit=1)
    with Broker(broker).channel() as channel:
        # An agent that dies just after setting a message aside publishes it again.
        for text, (sender, receiver) in [*MESSAGES.items(), ("first", MESSAGES["first"])]:
            label = json.dumps({"version": 1, "at": 0, "sender": sender, "reason": "it was odd"})
            channel.basic_publish(f"{system}.mail", f"{receiver}._aside", f"{label}\n{text}".encode())
        eventually(lambda: channel.queue_declare(f"{system}.aside", passive=True).method.message_count == 4)

    def aside(*words, url=broker, error=None):
        env = {"PARLONS_BROKER": url}
        done = sh("parlons", "aside", "--system", system, *words, env=env, status=2 if error else 0)
        if error:
            [line] = done.stderr.splitlines()
            assert error in line
        lines = done.stdout.splitlines()
        return {head.split()[0]: text.strip() for head, text in zip(lines[::2], lines[1::2], strict=False)}

    return aside


@pytest.fixture
def delivered(broker, system):
    def delivered(name):
        with Broker(broker).channel() as channel:
            return list(iter(lambda: channel.basic_get(f"{system}.agent.{name}", auto_ack=True)[2], None))

    return delivered


@pytest.mark.slow
def test_what_is_discarded_is_not_sent_with_the_rest(aside, delivered):
    first, second, third = aside()
    fates = aside("--resend-all", "--discard", second)
    assert fates == {first: "sent again", second: "discarded", third: "sent again"}
    assert (delivered("shop"), delivered("bank"), aside()) == ([b"first", b"third"], [], {})


def test_an_id_means_one_message_whatever_has_left_since(aside):
    first, second, third = aside()
    aside("--resend", first)
    aside("--discard", first, error=f"no message with the id {first}")
    aside("--discard", "2", error="no message with the id 2")
    aside("--discard", second)
    assert aside() == {third: "third"}


@pytest.mark.slow
def test_contrary_orders_change_nothing(aside):
    first, second, _ = before = aside()
    aside("--resend", first, "--resend", second, "--discard", second, error=f"{second} cannot be both")
    assert aside() == before


def remove_the_receiver(server, system, folder):
    dismiss(Broker(server.url), system, ["bank"])
    return server.url


def fill_the_mailbox(server, system, folder):
    with Broker(server.url).channel() as channel:
        channel.basic_publish(f"{system}.mail", "buyer.bank", b"earlier")
        eventually(lambda: channel.queue_declare(f"{system}.agent.bank", passive=True).method.message_count)
    return server.url


def speak_only_for_the_buyer(server, system, folder):
    account = Account("buyer", ("buyer",))
    Accounts(Broker(server.url), system, folder, server.management_url).grant([account])
    rights = {"configure": "^$", "write": f"^{system}.mail$", "read": f"^{system}.aside$"}
    login = Broker.from_file(account.secret(folder))
    server.management.call("PUT", "permissions", login.vhost, login.user, body=rights)
    return login.url


@pytest.mark.slow
@pytest.mark.parametrize(
    ("hinder", "cause"),
    [
        (remove_the_receiver, "no agent named 'bank'"),
        (fill_the_mailbox, "full"),
        (speak_only_for_the_buyer, "this account may not send as clerk"),
    ],
)
def test_one_that_cannot_be_sent_stays_aside_and_the_rest_go(aside, delivered, server, system, tmp_path, hinder, cause):
    first, second, third = aside()
    fates = aside("--resend-all", url=hinder(server, system, tmp_path), error="1 of the 3")
    assert fates[first] == fates[third] == "sent again"
    assert fates[second].startswith("stays aside: ")
    assert cause in fates[second]
    assert (delivered("shop"), aside()) == ([b"first", b"third"], {second: "second"})


@pytest.mark.slow
def test_a_visitor_may_list_but_not_speak_for_the_sender(aside, server, system, tmp_path):
    visitor = Account.visitor("cli")
    Accounts(Broker(server.url), system, tmp_path, server.management_url).grant([visitor])
    first, *_ = before = aside()
    fates = aside("--resend", first, url=visitor.secret(tmp_path).read_text(), error="1 of the 3")
    assert fates[first].startswith("stays aside: this account may not send as buyer")
    assert aside() == before
