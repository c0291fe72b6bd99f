import json
import re

import pytest

import parlons
from support.containers import running_stack
from support.shell import CHECKOUT
from support.waiting import eventually

pytestmark = [pytest.mark.docker, pytest.mark.broker, pytest.mark.slow]


def test_the_results_are_the_simulations_though_containers_are_killed_half_way(tmp_path):
    simulated = parlons.run("street", set={"market.days": 2}, trace="light").results["market"]
    shorter = {"services": {"market": {"command": ["agent", "street", "market", "--set", "market.days=2"]}}}
    (override := tmp_path / "shorter.yml").write_text(json.dumps(shorter))
    with running_stack(CHECKOUT, COMPOSE_FILE=f"compose/street.yml:{override}") as street:

        def auctions():
            return max(map(int, re.findall(r"(\d+) of 192", street.logs("market"))), default=0)

        eventually(lambda: auctions() > 50, timeout=240, every=0.3)
        street.compose("kill", "north", "market")
        assert auctions() < 192
        street.wait_for_log("recorder", "(down or blocked)")
        street.compose("start", "north", "market")
        street.wait_for_log("market", "result: ")
        assert json.loads(street.logs("market").partition("result: ")[2].splitlines()[0]) == simulated
        assert "2027-06-02 23:45:00.000+02:00" in street.cli("trace", "--last", "1")
