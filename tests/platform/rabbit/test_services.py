"""A live system made of `parlons admit`, `record` and `agent`, and the commands that talk to it."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import ExitStack

import pytest

from parlons.transports.rabbit.address import Broker
from parlons.transports.rabbit.admission import admit
from support.shell import CHECKOUT, sh
from support.waiting import eventually

AGENTS = '''
import os, signal, time
from pathlib import Path
from parlons import Agent, action, every, variable

class Shop(Agent):
    """Sells books."""
    stock: dict[str, int] = variable({"1984": 1})

    @action(requires="stock[title] >= copies")
    def sell(self, title: str, copies: int = 1) -> int:
        self.stock[title] -= copies
        return self.stock[title]

    @every(0.05)
    def pump(self) -> None:
        if log := os.environ.get("PUMP"):
            Path(log).write_text(repr(time.time()))

    @action
    def block(self, seconds: float) -> str:
        Path("blocking").touch()
        time.sleep(seconds)
        return "back"

    @action
    def poison(self) -> None:
        if not Path("antidote").exists():
            os.kill(os.getpid(), signal.SIGKILL)
        self.stock["cured"] = 1

    @action
    async def pay(self) -> None:
        await self.saved()
        with open("payments", "a") as payments:
            payments.write("paid")
        print("paying")
        os.kill(os.getpid(), signal.SIGKILL)
'''


class Live:
    def __init__(self, url, system, folder, stack):
        self.folder, self._stack = folder, stack
        self.env = {"PARLONS_BROKER": url, "PARLONS_SYSTEM": system}
        (folder / "shop.py").write_text(AGENTS)
        (folder / "shop.toml").write_text('[agents.shop]\nclass = "shop:Shop"\n[agents.stranger]\nclass = "shop:Shop"')
        admit(Broker(url), system, ["shop", "lamp"])

    def start(self, *command, **env):
        environment = os.environ | self.env | env
        process = subprocess.Popen(
            command, cwd=self.folder, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
        self._stack.enter_context(process)
        self._stack.callback(process.kill)
        return process

    def shop(self, **env):
        return self.start("parlons", "agent", "shop.toml", "shop", **env)

    def parlons(self, *words, status=0):
        done = sh("parlons", *words, cwd=self.folder, env=self.env, status=status)
        return (done.stderr if status else done.stdout).strip()


@pytest.fixture
def live(broker, system, tmp_path):
    with ExitStack() as stack:
        yield Live(broker, system, tmp_path, stack)


@pytest.mark.slow
def test_agents_and_ask_talk_to_a_live_system(live):
    live.start("parlons", "record")
    shop = live.shop()
    assert live.parlons("ask", "shop", "what-order").splitlines()[0] == "sell(title=..., copies=...)"
    listing = eventually(lambda: "shop" in (text := live.parlons("agents")) and text)
    assert "shop  # Sells books.\n  sell(title: str, copies: int = 1)  requires stock[title] >= copies" in listing
    assert live.parlons("ask", "shop", "request", "sell", "title=1984", "copies=1") == "0"
    refusal = live.parlons("ask", "shop", "request", "sell", "title=1984", status=1)
    assert 'does not hold: stock[title] >= copies  (stock is {"1984": 0})' in refusal
    assert "Did you mean 'shop'" in live.parlons("ask", "shopp", "query", "stock", status=2)
    assert "no system named elsewhere" in live.parlons("agents", "--system", "elsewhere", status=2)
    shop.terminate()
    assert shop.wait(20) == 0
    eventually(lambda: live.parlons("agents", "--json") == "{}")


@pytest.mark.slow
def test_a_name_that_is_in_use_or_was_not_admitted_is_refused_clearly(live):
    live.shop()
    live.parlons("ask", "shop", "what-order")
    twins = [live.shop(), live.shop(PARLONS_STATE="elsewhere")]
    stranger = live.start("parlons", "agent", "shop.toml", "stranger")
    for twin in twins:
        assert "the name shop is in use" in twin.communicate(timeout=60)[0]
        assert twin.returncode == 2
    assert "Admit it first: parlons admit stranger" in stranger.communicate(timeout=60)[0]
    assert live.parlons("ask", "shop", "query", "stock") == '{"1984": 1}'


@pytest.mark.slow
def test_a_handler_that_blocks_for_many_heartbeats_costs_neither_the_connection_nor_the_message(live, broker):
    shop = live.shop(PARLONS_BROKER=broker.rstrip("/") + "/%2F?heartbeat=1")
    assert live.parlons("ask", "shop", "request", "block", "seconds=5") == '"back"'
    shop.terminate()
    assert "trying again" not in shop.communicate(timeout=20)[0]


@pytest.mark.slow
def test_a_frozen_process_that_was_replaced_does_nothing_more_when_it_thaws(live, broker):
    first = live.shop(PARLONS_BROKER=broker.rstrip("/") + "/%2F?heartbeat=1", PARLONS_STATE="first", PUMP="pump")
    live.parlons("ask", "shop", "what-order")
    time.sleep(0.5)
    first.send_signal(signal.SIGSTOP)
    shutil.copytree(live.folder / "first", live.folder / "second")
    time.sleep(3)
    live.shop(PARLONS_STATE="second")
    assert live.parlons("ask", "shop", "request", "sell", "title=1984") == "0"
    thawed = time.time()
    first.send_signal(signal.SIGCONT)
    assert "shop was replaced" in first.communicate(timeout=30)[0]
    assert float((live.folder / "pump").read_text()) < thawed


@pytest.mark.slow
def test_a_stop_has_a_deadline_and_names_who_was_late(live):
    shop = live.shop()
    live.start("parlons", "ask", "shop", "request", "block", "seconds=1000")
    eventually((live.folder / "blocking").exists)
    shop.terminate()
    assert "did not stop in time: shop" in shop.communicate(timeout=60)[0]


@pytest.mark.slow
def test_a_message_that_keeps_killing_its_receiver_is_set_aside_and_can_be_sent_again(live):
    asking, deaths = live.start("parlons", "ask", "shop", "request", "poison", "--timeout", "120"), 0
    while asking.poll() is None:
        shop = live.shop()
        eventually(lambda shop=shop: shop.poll() or asking.poll())
        deaths += shop.poll() is not None
    assert (deaths, "set aside" in asking.stdout.read()) == (4, True)
    assert "-> shop  shop died 3 times" in (listing := live.parlons("aside"))
    (live.folder / "antidote").touch()
    assert "sent again" in live.parlons("aside", "--resend", listing.split()[0])
    assert "cured" in json.loads(live.parlons("ask", "shop", "query", "stock"))
    assert live.parlons("aside") == "No message is set aside."


@pytest.mark.slow
def test_an_effect_after_saved_happens_at_most_once(live):
    asking = live.start("parlons", "ask", "shop", "request", "pay")
    live.shop().wait(60)
    live.shop()
    assert "pay was interrupted by a crash" in asking.communicate(timeout=60)[0]
    assert (live.folder / "payments").read_text() == "paid"


def test_what_a_service_prints_shows_although_it_is_killed(live):
    live.start("parlons", "ask", "shop", "request", "pay")
    assert "paying" in live.shop(PYTHONUNBUFFERED="").communicate(timeout=60)[0].splitlines()


@pytest.mark.slow
def test_an_agent_written_with_plain_pika_joins(live):
    example = CHECKOUT / "examples" / "plain_pika_agent.py"
    assert len(example.read_text().splitlines()) < 60
    assert "import parlons" not in example.read_text()
    live.start("parlons", "record")
    live.start(sys.executable, example)
    assert live.parlons("ask", "lamp", "what-order") == "light()"
    assert live.parlons("ask", "lamp", "request", "light") == '"lit"'
    assert live.parlons("ask", "lamp", "query", "lit") == "true"
    assert "not lit  (lit is true)" in live.parlons("ask", "lamp", "request", "light", status=1)
    assert "light()  requires not lit" in live.parlons("agents")
    assert "assert-order" in live.parlons("trace", "--agent", "lamp")
