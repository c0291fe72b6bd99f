import runpy

import pytest

import parlons
from parlons.testing import Simulation
from parlons_agents.street.model import clear
from support.shell import CHECKOUT


def test_all_that_can_trade_do_so_at_one_price_and_the_last_in_part():
    bids = {"a": (5, 30), "b": (4, 22), "c": (-6, 18), "d": (-6, 25), "e": (0, 99)}
    assert clear(bids) == (20, {"a": 5, "b": 1, "c": -6}, 6)
    assert clear({"a": (1, 10), "b": (-1, 11)})[1] == {}


@pytest.mark.slow
def test_trade_saves_the_street_what_the_grid_would_have_kept():
    home = {"market.days": 1}
    trading = parlons.run("street", set=home, trace="light").results["market"]
    with Simulation("street", set=home) as street:
        homes = [street[f"home_{number}"] for number in range(1, 51)]
        for one in homes:
            one.prices["no one buys at this"] = 9.0
        alone = street.finish()["market"]
    assert alone["traded_kwh"] == 0 < trading["traded_kwh"]
    assert alone["paid"] - trading["paid"] == pytest.approx(trading["traded_kwh"] * (0.30 - 0.08))


@pytest.mark.slow
def test_crashes_at_any_point_change_no_result():
    few = {"market.days": 0.55}
    assert parlons.run("street", set=few, chaos=0.0002, trace="light").results == parlons.run("street", set=few).results


@pytest.mark.parametrize(
    ("name", "outcome"),
    [
        ("english", {"winner": "bob", "price": 95}),
        ("second_price", {"winner": "bob", "price": 90}),
        ("dutch", [{"buyer": "ann", "crates": 4, "price": 80}, {"buyer": "bob", "crates": 6, "price": 60}]),
        ("double", {"price": 20.0, "sacks": {"ann": 5, "cy": -6, "bob": 1}}),
    ],
)
def test_the_auctions_end_as_their_rules_say(name, outcome, capsys):
    file = CHECKOUT / "examples" / "auctions" / f"{name}.py"
    runpy.run_path(str(file), run_name="__main__")
    assert capsys.readouterr().out == f"{outcome}\n"
    assert len(file.read_text().splitlines()) < 60
