"""The page in Chromium, on simulated runs."""

from contextlib import closing
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest
from playwright.sync_api import expect

import parlons
from parlons.trace.writer import TraceWriter
from support.traced import MARKUP, add, event, exchanges, said, write

pytestmark = pytest.mark.browser


def arrows(page):
    return page.locator("button.row")


def part(page, title):
    return page.locator("section", has=page.locator("h3, header", has_text=title))


@pytest.mark.slow
def test_the_first_view_shows_the_dialogue_and_what_went_wrong(page, kitchen):
    page.goto(kitchen.link)
    expect(arrows(page)).to_have_count(22)
    expect(page.locator(".lane")).to_have_text(["cook", "kettle", "oven", "platform"], use_inner_text=True)
    expect(arrows(page).nth(1)).to_contain_text("boil requires litres > 0")
    expect(arrows(page).nth(1).locator(".ending")).to_have_text("refused")
    expect(page.locator(".notice")).to_contain_text("cook stops waiting for kettle")
    part(page, "What went wrong").get_by_text("ZeroDivisionError").click()
    expect(page.locator(".detail .traceback")).to_contain_text("return 1 / 0")
    expect(arrows(page)).to_have_count(2)
    assert kitchen.token not in page.url


@pytest.mark.slow
def test_an_arrow_runs_from_its_senders_lane_to_its_receivers(page, kitchen):
    page.goto(kitchen.link)
    arrow = arrows(page).first.locator(".arrow").bounding_box()
    cook, kettle = (page.locator(".lane", has_text=name).bounding_box() for name in ("cook", "kettle"))
    assert arrow["x"] == pytest.approx(cook["x"] + cook["width"] / 2, abs=2)
    assert arrow["x"] + arrow["width"] == pytest.approx(kettle["x"] + kettle["width"] / 2, abs=2)


@pytest.mark.slow
def test_a_click_shows_the_message_its_conversation_its_wait_and_its_cause(page, kitchen):
    page.goto(kitchen.link)
    arrows(page).nth(4).click()
    expect(page.locator(".detail pre.content")).to_contain_text('"action": "boil"')
    expect(page.locator(".detail dl").first).to_contain_text("Reply took90 s")
    expect(part(page, "Its conversation").locator("b")).to_have_text(["request", "agree", "inform"])
    row_of_the_last_view = arrows(page).first.element_handle()
    part(page, "Caused by").get_by_text("0.5").click()
    row_of_the_last_view.wait_for_element_state("hidden")
    expect(page.locator(".detail h2")).to_have_text("inform")
    page.locator(".row.chosen").press("ArrowUp")
    page.keyboard.press("ArrowUp")
    expect(part(page, "Failed conditions")).to_contain_text("litres > 0")


@pytest.mark.slow
def test_each_filter_narrows_the_diagram_and_has_its_own_url(page, kitchen):
    page.goto(kitchen.link)
    for label, value, count in [
        ("Agent", "oven", 1),
        ("Performative", "agree", 2),
        ("Outcome", "timed out", 3),
        ("Conversation", "cook-2", 2),
        ("Episode", "1", 7),
        ("From (s)", "190", 2),
        ("To (s)", "10", 6),
        ("Text in the content", "colour", 2),
    ]:
        expect(arrows(page)).to_have_count(22)
        field = page.get_by_label(label, exact=True)
        if label in ("Performative", "Outcome"):
            field.select_option(value)
        else:
            field.fill(value)
            field.press("Enter")
        expect(arrows(page)).to_have_count(count)
        if label in ("Outcome", "Agent"):
            page.reload()
            expect(field).to_have_value(value)
            expect(arrows(page)).to_have_count(count)
        page.go_back()


@pytest.mark.slow
def test_the_problems_come_gravest_first(page, kitchen):
    page.goto(kitchen.view("view=problems"))
    kinds = ["failure", "undeliverable", "time-out", "late reply", "unknown", "refusal"]
    expect(page.locator(".card header .badge")).to_have_text(kinds)
    expect(part(page, "failure")).to_contain_text("return 1 / 0")
    expect(part(page, "refusal")).to_contain_text("boil requires litres > 0")


def test_an_agents_page_shows_its_variables_and_which_conditions_hold(page, kitchen):
    page.goto(kitchen.view("view=agents"))
    expect(page.locator("tr", has_text="cook → kettle")).to_contain_text("90 s")
    page.locator(".name", has_text="kettle").click()
    expect(part(page, "Variables")).to_contain_text("litres0.75")
    conditions = ["litres + amount <= 2depends on arguments", "litres > 0holds", "litres == 0does not hold"]
    expect(page.locator(".condition")).to_have_text(conditions)
    expect(page.locator(".grid .chart figcaption")).to_contain_text("kettle 0.75")
    expect(page.get_by_role("button", name="Send")).to_have_count(0)


@pytest.mark.slow
def test_markup_stays_text_and_a_picture_runs_no_script(page, serve, kitchen, tmp_path):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(kitchen.view("view=metrics"))
    expect(page.locator("img.picture")).to_have_js_property("complete", True)
    assert page.locator("img.picture").evaluate("image => image.naturalWidth") > 0
    assert page.evaluate("window.hacked") is None
    refusal = said(MARKUP, 0, MARKUP, "b", "impossible", {"reason": MARKUP})
    events = [event("start", 0, MARKUP, type=MARKUP), event("metrics", 0, MARKUP, values={MARKUP: 1}, tags={})]
    served = serve(write(tmp_path, [refusal], events))
    for view in ("", "message=1", "view=problems", "view=agents", "view=metrics"):
        page.goto(served.view(view))
        expect(page.locator("main")).to_contain_text('<img src=x onerror="window.hacked=1">')
        assert (page.locator("main img").count(), page.evaluate("window.hacked")) == (0, None)
    assert not [url for url in requests if url.endswith(("/x", "/from-the-picture"))]


def test_without_the_token_it_shows_nothing_and_says_what_to_do(page, kitchen):
    page.goto(kitchen.address)
    expect(page.get_by_role("alert")).to_contain_text("Open the link")
    expect(arrows(page)).to_have_count(0)
    page.goto(kitchen.link)
    expect(arrows(page)).to_have_count(22)


@pytest.mark.slow
def test_another_site_in_the_same_browser_can_neither_read_nor_send_nor_frame(page, kitchen, tmp_path):
    page.goto(kitchen.link)
    expect(arrows(page)).to_have_count(22)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as site:
        Thread(target=site.serve_forever, args=(0.01,), daemon=True).start()
        page.goto(f"http://127.0.0.1:{site.server_port}/")
        site.shutdown()
    attempt = "([url, options]) => fetch(url, options).then(reply => reply.text(), () => 'blocked')"
    for options in ({"credentials": "include"}, {"headers": {"Authorization": f"Bearer {kitchen.token}"}}):
        assert page.evaluate(attempt, [f"{kitchen.address}/api/messages", options]) == "blocked"
    statuses = []
    session = page.context.new_cdp_session(page)
    session.on("Network.responseReceivedExtraInfo", lambda info: statuses.append(info["statusCode"]))
    session.send("Network.enable")
    page.evaluate(attempt, [f"{kitchen.address}/api/ask", {"method": "POST", "mode": "no-cors", "body": "{}"}])
    page.set_content(f'<iframe src="{kitchen.link}"></iframe>')
    assert statuses[0] in (401, 403)
    assert page.frames[1].locator("#tabs").count() == 0


@pytest.mark.slow
def test_it_follows_a_growing_trace_and_can_be_paused(page, serve, tmp_path):
    with closing(TraceWriter(tmp_path, {}, durable=False)) as writer:
        page.goto(serve(tmp_path).link)
        expect(page.get_by_role("status")).to_have_text("No messages yet.")
        question, answer = exchanges(1)
        add(writer, [answer])
        expect(arrows(page)).to_have_count(1)
        add(writer, [question])
        expect(arrows(page).locator("b")).to_have_text(["request", "inform"])
        add(writer, exchanges(300, start=1))
        expect(arrows(page).last).to_contain_text("inform300")
        expect(arrows(page).last).to_be_in_viewport()
        page.get_by_role("button", name="Pause").click()
        in_sight = arrows(page).filter(has_text="inform298")
        place = in_sight.bounding_box()
        add(writer, exchanges(300, start=301), [event("metrics", 1, "a", values={"score": 7}, tags={})])
        expect(page.locator(".chart")).to_contain_text("a 7")
        assert in_sight.bounding_box() == place
        page.get_by_role("button", name="Follow").click()
        expect(arrows(page).last).to_contain_text("inform600")
    expect(page.locator("#run")).to_contain_text("ended")


@pytest.mark.slow
def test_a_live_filter_by_outcome_takes_up_a_conversation_that_ends_later(page, serve, tmp_path):
    with closing(TraceWriter(tmp_path, {}, durable=False)) as writer:
        question = said("1", 0, "a", "b", "request", {"action": "slow"})
        add(writer, [question, *exchanges(3)])
        page.goto(serve(tmp_path).view("outcome=timed+out"))
        expect(page.get_by_role("status")).to_have_text("No message matches.")
        add(writer, events=[event("timeout", 5, "a", question)])
        expect(arrows(page)).to_contain_text(["slow()"])


@pytest.mark.slow
def test_scrolling_reaches_every_message_of_many_agents_once(page, serve, tmp_path):
    messages = [said(str(n), n, f"a{n % 200}", f"a{n * 7 % 200}", "inform", n, protocol=None) for n in range(1200)]
    page.goto(serve(write(tmp_path, messages, clock="virtual")).link)
    expect(arrows(page).first).to_be_visible()
    seen = set()
    while 1199 not in seen:
        shown = [int(text) for text in page.locator(".gist").all_text_contents()]
        assert shown == list(range(shown[0], shown[-1] + 1))
        seen.update(shown)
        page.locator(".scroller").evaluate("box => box.scrollTo(0, box.scrollHeight)")
    assert (len(seen), len(shown) < 1000) == (1200, True)
    assert page.locator(".lane").count() < 50
    for button, edge, text in (("First", "first", "0"), ("Latest", "last", "1199"), ("Latest", "last", "1199")):
        page.locator(".scroller").evaluate("box => box.scrollBy(0, -1000)")
        page.get_by_role("button", name=button).click()
        expect(getattr(page.locator(".gist"), edge)).to_have_text(text)
        expect(getattr(page.locator(".gist"), edge)).to_be_in_viewport()


@pytest.mark.slow
def test_it_says_when_the_oldest_messages_were_dropped(page, serve, tmp_path, monkeypatch):
    monkeypatch.setenv("PARLONS_TRACE_LIMIT", "1MB")
    page.goto(serve(write(tmp_path, exchanges(2000, padding="." * 500))).view("message=1"))
    expect(page.locator("#dropped")).to_contain_text("within 1 MB")
    expect(page.locator(".detail")).to_contain_text("Message 1 was dropped")
    expect(arrows(page).first).to_be_visible()


@pytest.mark.slow
def test_the_maze_shows_its_picture_and_its_learning_curve(page, serve, tmp_path):
    page.goto(serve(parlons.run("maze", out=tmp_path).folder).link)
    expect(page.get_by_alt_text("The picture of robot")).to_be_visible()
    expect(part(page, "episode_return").locator("figcaption")).to_contain_text("learner 100")


@pytest.mark.slow
def test_a_message_shows_the_work_that_sent_it(page, serve, tmp_path):
    page.goto(serve(write(tmp_path, [said("1", 0, "a", "b", "request", work="sell:buyer-12")])).view("message=1"))
    expect(part(page, "Envelope")).to_contain_text("worksell:buyer-12")


@pytest.mark.slow
def test_a_light_trace_says_how_to_get_its_messages_and_shows_its_counts(page, serve, tmp_path):
    messages = [*exchanges(3), said("no", 9, "b", "a", "impossible", {"reason": "go requires fuel"})]
    served = serve(write(tmp_path, messages, clock="virtual", light=True, seed=7))
    page.goto(served.link)
    expect(page.locator("#dropped")).to_contain_text("run it again with --seed 7 and without --trace light")
    expect(page.get_by_role("status")).to_have_text("This trace keeps no messages.")
    expect(page.locator("#run")).to_contain_text("7 messages")
    expect(part(page, "What went wrong")).to_contain_text("go requires fuel")
    page.goto(served.view("view=agents"))
    expect(page.locator("tr", has_text="b → a")).to_contain_text("4")
