"""`parlons aside`, when a message cannot be sent again."""

import json

import pytest

from parlons.rabbit.accounts import Account, Accounts
from parlons.rabbit.address import Broker
from parlons.rabbit.admission import admit, dismiss
from support.shell import sh
from support.waiting import eventually


@pytest.fixture
def aside(broker, system):
    """`aside(*words)` runs the command, on a system in which shop has set aside two messages from buyer."""
    admit(Broker(broker), system, ["shop"], mailbox_limit=1)
    label = json.dumps({"version": 1, "at": 0, "sender": "buyer", "reason": "it was odd"})
    with Broker(broker).channel() as channel:
        for text in ("first", "second"):
            channel.basic_publish(f"{system}.mail", "shop._aside", f"{label}\n{text}".encode())
        eventually(lambda: channel.queue_declare(f"{system}.aside", passive=True).method.message_count == 2)

    def aside(*words, url=broker, status=0):
        done = sh("parlons", "aside", "--system", system, *words, env={"PARLONS_BROKER": url}, status=status)
        return done.stderr if status else [line.strip() for line in done.stdout.splitlines()[1::2]]

    return aside


def test_an_account_that_may_not_speak_for_the_sender_is_told_so(aside, server, system, tmp_path):
    visitor = Account.visitor("cli")
    Accounts(Broker(server.url), system, tmp_path, server.management_url).grant([visitor])
    [line] = aside("--resend", "1", url=visitor.secret(tmp_path).read_text(), status=2).splitlines()
    assert "message 1 stays aside: this account may not send as buyer" in line
    assert aside() == ["first", "second"]


def test_a_message_whose_receiver_was_removed_stays_aside(aside, broker, system):
    dismiss(Broker(broker), system, ["shop"])
    assert "message 1 stays aside: no agent named 'shop'" in aside("--resend", "1", status=2)
    assert aside() == ["first", "second"]


def test_when_the_mailbox_fills_only_what_was_not_sent_stays_aside(aside):
    assert "message 2 stays aside" in aside("--resend-all", status=2)
    assert aside() == ["second"]
