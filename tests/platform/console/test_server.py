import json
import shutil
import socket
import stat
from contextlib import closing
from http.client import HTTPConnection

import pytest

from support.brokers import need_a_local_broker
from support.shell import page_steps, sh
from support.traced import event, exchanges, said, write
from support.waiting import eventually

QUESTION = json.dumps({"agent": "kettle", "performative": "what-order"})


def call(served, path, body=None, **headers):
    """The status and the JSON. A header given as None is left out."""
    headers = {"Authorization": f"Bearer {served.token}", **headers}
    with closing(HTTPConnection("127.0.0.1", served.port, timeout=30)) as connection:
        connection.request("POST" if body else "GET", path, body, {k: v for k, v in headers.items() if v})
        response = connection.getresponse()
        return response.status, json.loads(response.read())


def test_it_listens_on_loopback_by_default(kitchen):
    assert kitchen.address.startswith("http://127.0.0.1:")
    with socket.create_server(("127.0.0.2", kitchen.port)):  # this would clash with a wider address
        assert call(kitchen, "/api/run")[0] == 200


@pytest.mark.parametrize(("path", "body"), [("/api/messages", None), ("/api/ask", QUESTION)])
@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Authorization": None}, 401),
        ({"Authorization": "Bearer wröng"}, 401),
        ({"Origin": "http://other.example"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "rebound.example"}, 403),
    ],
)
def test_it_answers_only_its_own_page_with_the_token(kitchen, path, body, headers, status):
    assert call(kitchen, path, body, **headers)[0] == status


@pytest.mark.parametrize(
    ("path", "body", "status", "complaint"),
    [
        ("/api/messages?since=noon", None, 400, "since"),
        ("/api/messages?outcome=finished", None, 400, "not an outcome"),
        (f"/api/message?n={10**30}", None, 400, "n: "),
        ("/api/message?n=999", None, 400, "not in this trace"),
        ("/api/ask", "{", 400, "JSON"),
        ("/api/ask", QUESTION, 409, "simulation"),
    ],
)
def test_a_wrong_call_is_told_why(kitchen, path, body, status, complaint):
    got, answer = call(kitchen, path, body)
    assert got == status
    assert complaint in answer["error"]


def test_as_a_service_it_keeps_its_token_waits_for_the_run_and_ends_on_sigterm(serve, tmp_path):
    options, runs = ("--host", "0.0.0.0", "--token-file", tmp_path / "token"), {"PARLONS_RUNS": str(tmp_path)}
    first = serve(*options, env=runs)
    assert (tmp_path / "token").stat().st_mode & 0o777 == 0o600
    assert call(first, "/api/run", Host="lab.example", Authorization=None)[0] == 401
    assert "no run" in call(first, "/api/run", Host="lab.example")[1]["waiting"]
    write(tmp_path / "late", exchanges(1))
    assert call(first, "/api/run")[1]["messages"] == 2
    first.process.terminate()
    assert first.process.wait(30) == 0
    assert serve(*options, env=runs).token == first.token


@pytest.mark.slow
def test_a_wrong_start_names_its_cause(kitchen, tmp_path):
    run = write(tmp_path / "run")
    (tmp_path / "token").write_text("\n")
    assert "is not a run" in sh("parlons", "console", tmp_path / "nothing", status=2).stderr
    assert "16 to 500" in sh("parlons", "console", run, "--token-file", tmp_path / "token", status=2).stderr
    assert "already in use" in sh("parlons", "console", run, "--port", kitchen.port, status=2).stderr


def test_counts_begin_again_when_another_run_takes_the_folder(serve, tmp_path):
    served = serve(write(tmp_path / "run", [said("1", 0, "a", "b", "refuse", {"reason": "no"})]))
    assert call(served, "/api/problems")[1]["totals"] == {"refusal": 1}
    shutil.rmtree(tmp_path / "run")
    write(tmp_path / "run", exchanges(5))
    assert call(served, "/api/problems")[1]["totals"] == {}


def test_a_long_curve_is_thinned_and_keeps_its_extremes(serve, tmp_path):
    values = [event("metrics", at, "a", values={"heat": 99 if at == 1234 else 1}, tags={}) for at in range(5000)]
    served = serve(write(tmp_path, events=values, clock="virtual"))
    while (metrics := call(served, "/api/metrics")[1])["read"] < 1:
        pass
    points = metrics["charts"][0]["lines"][0]["points"]
    assert 200 <= len(points) <= 400
    assert (points[-1][0], max(most for *_, most in points)) == (4999, 99)


@pytest.mark.slow
def test_records_of_another_shape_break_no_view(serve, tmp_path):
    odd = {"variables": 1, "conditions": [], "picture": {"svg": 3}, "progress": "x", "orders": [1]}
    described = {
        "actions": {"go": {"parameters": {"properties": {"x": {"anyOf": 1, "$ref": 2}, "y": 3}, "required": 4}}}
    }
    events = [
        event("status", 0, "a", **odd),
        event("start", 0, "a", type="T", life="x"),
        event("gone", 1, "a", names=1),
    ]
    events += [event("description", 0, "a", type="T", description=described), event("result", 0, "a")]
    events += [event("metrics", 0, "a", values={"x": None, "y": float("inf"), "z": 1}, tags={"episode": "one"})]
    served = serve(write(tmp_path, [said("1", 0, "a", "b", "failure", {"conditions": [1]}, caused_by=[])], events))
    for view in ("run", "messages", "message", "problems", "traffic", "agents", "agent", "pictures", "metrics"):
        assert call(served, f"/api/{view}?agent=a&n=1")[0] == 200, view


@pytest.mark.slow
def test_the_docs_commands_serve_the_maze(start, tmp_path):
    step = page_steps("docs/guides/console.md", __file__)[0]
    *before, last = step.splitlines()
    sh("bash", "-ec", "\n".join(before), cwd=tmp_path)
    assert "-maze: http://127.0.0.1:" in start("bash", "-c", f"exec {last}", cwd=tmp_path).stdout.readline()


@pytest.mark.slow
@pytest.mark.broker
def test_the_form_reaches_a_run_on_its_local_broker_whose_password_goes_with_the_run(serve, start, tmp_path):
    need_a_local_broker()
    (tmp_path / "alone.toml").write_text('[agents.kettle]\nclass = "support.traced:Kettle"')
    served = serve(cwd=tmp_path)
    run = start("parlons", "run", "alone.toml", "--broker", "local", cwd=tmp_path)
    eventually(lambda: call(served, "/api/run")[1].get("state") == "live", 180)
    assert "fill(amount=...)" in call(served, "/api/ask", QUESTION)[1]["text"]
    [secret] = tmp_path.glob("runs/*/broker.url")
    assert stat.S_IMODE(secret.stat().st_mode) == 0o600
    run.terminate()
    assert (run.wait(60), secret.exists()) == (0, False)
    assert call(served, "/api/ask", QUESTION) == (409, {"error": "This run has ended."})
