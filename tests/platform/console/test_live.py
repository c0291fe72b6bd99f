"""The page in Chromium, on a system that lives on RabbitMQ."""

import re
from contextlib import closing

import pytest
from msgspec import Raw
from playwright.sync_api import expect

from parlons.ports import Event
from parlons.trace.writer import TraceWriter
from parlons.transports.rabbit.address import Broker
from parlons.transports.rabbit.admission import admit
from support.traced import SCENARIO

pytestmark = pytest.mark.browser


@pytest.mark.slow
def test_the_form_talks_to_a_live_agent_whose_life_the_page_follows(page, serve, start, broker, system, tmp_path):
    (tmp_path / "kitchen.toml").write_text(SCENARIO)
    admit(Broker(broker), system, ["kettle"])
    there = {"env": {"PARLONS_BROKER": broker, "PARLONS_SYSTEM": system}, "cwd": tmp_path}
    served = serve(**there)
    page.goto(served.view("view=agents&name=kettle"))
    expect(page.get_by_text("Waiting for a run")).to_be_visible()
    recorder = start("parlons", "record", **there)
    kettle = start("parlons", "agent", "kitchen.toml", "kettle", **there)
    state, answer = page.locator("h2 .badge"), page.locator(".answer")
    expect(state).to_have_text("alive")
    diagram = page.context.new_page()
    diagram.goto(served.link)
    page.bring_to_front()

    def send(performative, choices=None, fields=None):
        for label, value in {"Send": performative, **(choices or {})}.items():
            page.get_by_label(label, exact=True).select_option(value)
        for label, value in (fields or {}).items():
            page.get_by_label(label, exact=True).fill(value)
        page.get_by_role("button", name="Send").click()
        return expect(answer)

    send("request", {"Action": "boil"}).to_contain_text("litres > 0does not hold")
    send("what-order").to_contain_text("fill(amount=...)")
    send("request", {"Action": "fill"}, {"amount": "a lot"}).to_contain_text("Nothing was sent")
    send("request", {"Action": "fill"}, {"amount": "0.5"}).to_contain_text("done")
    expect(page.locator(".values")).to_contain_text("litres0.5")
    expect(page.locator(".action", has_text="boil")).to_contain_text("litres > 0holds")
    send("query", {"Variable": "litres"}).to_contain_text("answered")
    expect(answer.locator("pre")).to_have_text("0.5")
    typed = {"label": "1984", "serial": str(2**53 + 1)}
    send("request", {"Action": "name_it", "ink": '"red"'}, typed).to_contain_text(f'["1984", "red", {2**53 + 1}]')
    send("request", {"Action": "descale"}).to_contain_text("ZeroDivisionError")
    send("request", {"Action": "boil"}, {"Time-out (s)": "1"}).to_contain_text("timed out")

    endings = ["refused", "answered", "done", "answered", "done", "failed", "timed out"]
    expect(diagram.locator(".row .ending .badge")).to_contain_text(endings)
    kettle.kill()
    expect(state).to_have_text("gone", timeout=60_000)
    start("parlons", "agent", "kitchen.toml", "kettle", **there)
    expect(state).to_have_text("alive")
    expect(diagram.locator(".notice").last).to_contain_text("kettle")
    recorder.kill()
    expect(page.locator("#run .badge")).to_have_text("recorder down")
    expect(state).to_have_text("not recorded")
    start("parlons", "record", **there)
    expect(page.locator("#run .badge")).to_have_text("live")
    served.process.terminate()
    assert served.process.wait(30) == 0


@pytest.mark.slow
def test_a_question_to_an_agent_that_has_yet_to_start_gets_its_answer(page, serve, start, broker, system, tmp_path):
    (tmp_path / "kitchen.toml").write_text(SCENARIO)
    admit(Broker(broker), system, ["kettle"])
    there = {"env": {"PARLONS_BROKER": broker, "PARLONS_SYSTEM": system}, "cwd": tmp_path}
    start("parlons", "record", **there)
    page.goto(serve(**there).view("view=agents&name=kettle"))
    page.get_by_role("button", name="Send").click()
    start("parlons", "agent", "kitchen.toml", "kettle", **there)
    expect(page.get_by_label("Send", exact=True)).to_contain_text("request")
    expect(page.locator(".answer")).to_contain_text("fill(amount=...)")


OVEN = """
from parlons import Agent, action

class Oven(Agent):
    @action(durable=True)
    async def roast(self) -> None:
        self.schedule("roast", after=3600, key="<b>again</b>")
        await self.sleep(600)

class Kitchen(Agent):
    async def run(self) -> None:
        await self.delegate(await self.create(Oven, "oven"), "roast")
"""


@pytest.mark.slow
def test_running_work_and_timers_are_shown_and_work_is_cancelled(page, serve, start, broker, system, tmp_path):
    (tmp_path / "cooking.py").write_text(OVEN)
    (tmp_path / "cooking.toml").write_text('[agents.kitchen]\nclass = "cooking:Kitchen"')
    admit(Broker(broker), system, ["kitchen"])
    there = {"env": {"PARLONS_BROKER": broker, "PARLONS_SYSTEM": system}, "cwd": tmp_path}
    start("parlons", "record", **there)
    start("parlons", "agent", "cooking.toml", "kitchen", **there)
    page.goto(serve(**there).view("view=agents&name=kitchen/oven"))
    work, timers = (page.locator(".card", has_text=title) for title in ("Running work", "Pending timers"))
    expect(work).to_contain_text(re.compile(r"roastkitchen.*sleep until .*cooking.py:8"))
    expect(timers).to_contain_text("<b>again</b>")
    page.once("dialog", lambda dialog: dialog.accept())
    work.get_by_role("button", name="Cancel").click()
    expect(page.get_by_text("roast: Cancelled.")).to_be_visible()
    expect(work).to_have_count(0)


def test_the_load_of_an_agent_is_shown_while_it_has_any(page, serve, tmp_path):
    with closing(TraceWriter(tmp_path / "run", {"clock": "real"}, durable=False)) as writer:
        writer.add([], [Event(None, "start", 1.0, "kettle", None, None, Raw(b'{"life": 1, "type": "Kettle"}'))])
        writer.replace_loads({"kettle": {"mailbox": 1200, "outbox_age": 4.0, "turn": 0.25}})
        page.goto(serve(tmp_path / "run").view("view=agents&name=kettle"))
        expect(page.locator(".load")).to_have_text("Mailbox 1,200 · outbox 4.0 s · turn 250 ms")
        writer.replace_loads({})
        expect(page.locator(".load")).to_have_count(0)
