"""The Starlette app in examples/."""

from concurrent.futures import ThreadPoolExecutor
from importlib import import_module

import pytest
from starlette.testclient import TestClient

from support.shell import CHECKOUT
from support.systems import running


@pytest.fixture
def web_shop(monkeypatch):
    monkeypatch.syspath_prepend(CHECKOUT / "examples")
    monkeypatch.delenv("PARLONS_BROKER", raising=False)
    return import_module("web_shop")


def post(client, key, **order):
    reply = client.post("/orders", json=order, headers={"Idempotency-Key": key})
    return reply.status_code, reply.json()


def test_a_repeated_post_is_one_order(web_shop):
    with TestClient(web_shop.app) as client, ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda _: post(client, "a", title="Dune", copies=2), range(8)))
        assert replies == [(201, {"number": 1, "left": 1})] * 8
        assert post(client, "b", title="Dune") == (201, {"number": 2, "left": 0})
        refusals = [post(client, "a", title="Emma"), post(client, "c", title="Dune"), post(client, "d", title="Zen")]
        assert [status for status, _ in refusals] == [409] * 3
        assert "other arguments" in refusals[0][1]["error"]
        assert (post(client, "", title="Emma")[0], post(client, "e", title="Emma", copies=0)[0]) == (400, 422)
        assert client.get("/stock").json() == {"Dune": 0, "Emma": 1}


def test_a_key_outlasts_a_restart_of_the_web_server(web_shop, broker, system, tmp_path, monkeypatch):
    monkeypatch.setenv("PARLONS_BROKER", broker)
    monkeypatch.setenv("PARLONS_SYSTEM", system)
    with running({"shop": web_shop.Shop()}, broker, system, tmp_path):
        for _ in range(2):
            with TestClient(web_shop.app) as client:
                assert post(client, "a", title="Dune") == (201, {"number": 1, "left": 2})
                assert client.get("/stock").json()["Dune"] == 2
