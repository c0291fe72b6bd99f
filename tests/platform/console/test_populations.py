"""The views of a population, a network and a sweep, in Chromium."""

import gzip
import json
import re
import statistics
from urllib.request import Request, urlopen

import pytest
from playwright.sync_api import expect

import parlons
from support.shell import CHECKOUT, sh
from support.traced import MARKUP

pytestmark = pytest.mark.browser

AGENTS = """
from contextlib import suppress
from typing import Literal
from parlons import Agent, Refused, action, variable

class Tank(Agent):
    size: int = 0
    label: Literal["", MARKUP] = ""
    level: int = variable(0)
    mood: str = variable("dry")

    @action(requires="level + litres <= size")
    def fill(self, litres: int) -> None:
        self.level += litres
        self.mood = "full" if self.level == self.size else "wet"
        self.log.info("%s at %d", self.label, self.level)
        self.tags = {"odd": self.level % 2 == 1}
        self.record(level=self.level)
        self.tags = {}

class Pump(Agent):
    litres: int = 1

    async def run(self):
        if self.litres == 3 and self.seed == 1:
            raise ValueError("the hose burst")
        for hour in range(1, 7):
            await self.sleep(3600)
            self.tags = {"hour": hour}
            for number in range(1, 13):
                with suppress(Refused):
                    await self.request(f"tank_{number}", "fill", {"litres": self.litres})
        await self.sleep(3600)
        return {"noise": self.litres + self.seed}
""".replace("MARKUP", repr(MARKUP))
# Summer time ends three hours in.
SCENARIO = """
clock = {start = 2027-10-31, zone = "Europe/Berlin"}
agents.pump = {class = "tanks:Pump"}
agents.tank = {class = "tanks:Tank", each = "tanks.csv"}
networks.pipes = {agents = "tank", kind = "ring"}
"""


@pytest.fixture(scope="module")
def scenario(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tanks")
    (folder / "tanks.py").write_text(AGENTS)
    (folder / "tanks.toml").write_text(SCENARIO)
    (folder / "tanks.csv").write_text("size\n" + "\n".join(map(str, range(1, 13))))
    parlons.run(folder / "tanks.toml", set={"tank_3.label": MARKUP}, out=folder / "run")
    return folder / "tanks.toml"


@pytest.fixture(scope="module")
def tanks(scenario, serve_for_a_module):
    return serve_for_a_module(scenario.parent / "run")


def api(served, call):
    request = Request(f"{served.address}/api/{call}", headers={"Authorization": f"Bearer {served.token}"})
    with urlopen(request) as answer:
        return json.load(answer)


def column(page, number):
    return page.locator(f".sheet tbody td:nth-child({number})")


@pytest.mark.slow
def test_a_population_is_one_lane_until_it_is_unfolded(page, tanks):
    page.goto(tanks.link)
    expect(page.locator(".lane")).to_have_text(["pump", "tank"])
    rows = page.locator("button.row")
    expect(rows).to_have_count(17)
    expect(rows.nth(0)).to_contain_text("12 ×request")  # noqa: RUF001
    expect(rows.nth(3)).to_contain_text("tank_1 → pumpimpossible")
    expect(page.locator(".row .time").nth(2)).to_have_attribute("title", "2027-10-31 02:00:00.000 GMT+02:00")
    expect(page.locator(".row .time").nth(5)).to_have_attribute("title", "2027-10-31 02:00:00.000 GMT+01:00")
    page.get_by_role("button", name="tank (12)").click()
    expect(page.locator(".lane")).to_have_count(13)


@pytest.mark.parametrize("backward", ["", "&backward=true"])
def test_the_arrows_of_folded_lanes_stand_for_every_message_once(tanks, backward):
    rows = api(tanks, f"messages?fold=tank{backward}")["rows"]
    assert sum(row.get("count", 1) for row in rows) == api(tanks, "run")["messages"] == 144
    assert [row["n"] for row in rows[:5]] == [1, 2, 25, 26, 28]


@pytest.mark.slow
def test_a_refusal_shows_the_values_that_made_its_condition_fail(page, tanks):
    page.goto(tanks.view("agent=tank_4&performative=impossible"))
    page.locator("button.row").first.click()
    expect(page.locator("dl.then > *")).to_have_text(["level was", "4", "litres was", "1", "size was", "4"])


@pytest.mark.slow
def test_tags_filter_messages_and_metrics(page, tanks, scenario):
    page.goto(tanks.link)
    page.get_by_label("Tag").fill("hour=2")
    page.get_by_label("Tag").press("Enter")
    expect(page.locator("button.row")).to_have_count(3)
    assert (
        sh("parlons", "trace", scenario.parent / "run", "--tag", "hour=2", "--format", "jsonl").stdout.count("\n") == 24
    )
    [line] = api(tanks, "metrics?tag=odd%3Dtrue")["charts"][0]["lines"]
    assert (line["name"], [point[1] for point in line["points"]]) == ("tank (mean)", [1, 3, 5])


@pytest.mark.slow
def test_the_table_sorts_by_any_column_and_follows_the_zoom(page, tanks):
    page.goto(tanks.view("view=populations"))
    expect(page.locator(".sheet th")).to_have_text(["agent", "level", "mood", "size", "label"])
    expect(column(page, 2)).to_have_text([str(min(size, 6)) for size in range(1, 13)])
    page.get_by_role("link", name="size").click()
    expect(column(page, 1)).to_have_text([f"tank_{size}" for size in range(12, 0, -1)])
    page.get_by_label("To", exact=True).fill("2027-10-31T01:30")
    page.get_by_label("To", exact=True).press("Enter")
    expect(column(page, 2)).to_have_text(["1"] * 12)
    page.get_by_label("Find an agent").fill("_3")
    expect(column(page, 5)).to_contain_text(["<img src=x"])
    assert page.evaluate("window.hacked") is None


def test_a_populations_history_has_its_mean_and_spread_or_the_count_of_each_value(tanks):
    points = api(tanks, "history?population=tank&variable=level")["chart"]["lines"][0]["points"]
    for hour, (at, mean, least, most, *_) in enumerate(points[:7]):
        levels = [min(size, hour) for size in range(1, 13)]
        assert [at, mean, least, most] == pytest.approx(
            [hour * 3600, statistics.mean(levels), min(levels), max(levels)]
        )
    assert points[6][4:] == [4, 6]
    lines = api(tanks, "history?population=tank&variable=mood&since=8000&until=9000")["chart"]["lines"]
    assert {line["name"]: line["points"] for line in lines} == {
        "wet": [[8000, 10], [9000, 10]],
        "full": [[8000, 2], [9000, 2]],
    }


@pytest.mark.slow
def test_a_drag_zooms_every_view(page, tanks):
    page.goto(tanks.link)
    strip = page.get_by_label("Messages over time").bounding_box()
    page.mouse.move(strip["x"] + strip["width"] * 3.5 / 7, strip["y"] + 5)
    page.mouse.down()
    page.mouse.move(strip["x"] + strip["width"] * 4.5 / 7, strip["y"] + 5)
    page.mouse.up()
    expect(page.locator(".row .time")).to_have_text(["31 Oct 03:00:00"] * 3)
    page.get_by_role("link", name="Agents").click()
    page.locator(".name", has_text="tank_9").click()
    expect(page.locator(".log code")).to_have_text([" at 4"])
    page.get_by_role("button", name="Whole run").click()
    expect(page.locator(".log code")).to_have_count(6)


@pytest.mark.slow
def test_an_agents_page_has_its_settings_history_and_log(page, tanks):
    page.goto(tanks.view("view=agents&name=tank_3"))
    expect(page.locator(".card", has_text="Settings")).to_contain_text("size3")
    expect(page.locator(".changes code")).to_have_text(["3", "2", "1", "0"])
    expect(page.locator(".log code").first).to_have_text(f"{MARKUP} at 3")
    page.get_by_role("button", name="mood").click()
    expect(page.locator(".changes code")).to_have_text(['"full"', '"wet"', '"dry"'])


@pytest.mark.slow
def test_the_graph_is_coloured_by_a_variable_at_a_time(page, tanks):
    page.goto(tanks.view("view=network"))
    node = page.locator("[data-agent=tank_2]")
    expect(node).to_have_attribute("style", re.compile("--share: 20%"))
    expect(page.locator(".options")).to_contain_text("12 agents, 12 edges")
    page.get_by_label("Time", exact=True).fill("11000")
    expect(node).to_have_attribute("style", re.compile("--share: 50%"))
    page.get_by_label("Colour").select_option("mood")
    expect(page.locator(".legend .key")).to_have_text(["full", "wet"])
    page.get_by_label("Edges").select_option("who talks to whom")
    page.locator("[data-agent=pump]").hover()
    expect(page.locator(".pointed")).to_contain_text("12 neighbours")
    node.click()
    expect(page.locator("h2")).to_contain_text("tank_2")


@pytest.mark.slow
def test_a_sweeps_results_stand_side_by_side_and_lead_to_its_runs(page, serve, scenario, tmp_path):
    served = serve(parlons.sweep(scenario, vary={"pump.litres": [1, 3]}, seeds=range(3), out=tmp_path).folder)
    page.goto(served.link)
    expect(page.locator(".sheet tbody td")).to_have_text(["1", "2 ± 2.5", "3", "4 ± 13"])
    expect(page.locator(".card", has_text="level").locator(".key")).to_contain_text(["litres = 1", "litres = 3"])
    page.get_by_role("link", name="2-seed1").click()
    expect(page.locator(".problem")).to_contain_text("the hose burst")
    page.get_by_role("link", name="Sweep").click()
    page.get_by_role("link", name="1-seed2").click()
    page.get_by_role("link", name="Populations").click()
    expect(column(page, 2).last).to_have_text("6")
    assert "no such run" in api(served, "run?run=../../x")["waiting"]


@pytest.mark.slow
def test_every_view_opens_a_trace_of_the_release(serve, tmp_path):
    released = CHECKOUT / "tests/platform/trace/released/recorded.sqlite.gz"
    (tmp_path / "trace.sqlite").write_bytes(gzip.decompress(released.read_bytes()))
    served = serve(tmp_path)
    assert api(served, "graph")["edges"]
    assert len(api(served, "population?until=5")["rows"]) == len(api(served, "agents"))
    assert sum(api(served, "activity")["bars"]) == api(served, "run")["messages"]
    assert api(served, "history?variable=litres&since=1")["chart"] is None
