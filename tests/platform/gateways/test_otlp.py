import socket
import subprocess
import threading
from collections import Counter, defaultdict
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from typer.testing import CliRunner

import parlons
from parlons import Agent, UsageError, action
from parlons.cli import app
from parlons.trace.writer import TraceWriter
from parlons_protocols.acl import parse
from support.agents import Kettle
from support.gateways import environment
from support.shell import page_steps, sh
from support.traced import SCENARIO, add, said, write
from support.waiting import eventually

KINDS = {1: "internal", 2: "server", 3: "client", 4: "producer", 5: "consumer"}


class Collector(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.server.is_down:
            return self.send_error(404)
        if self.path == "/v1/traces":
            for group in ExportTraceServiceRequest.FromString(body).resource_spans:
                self.server.spans += [_plain(group, span) for span in group.scope_spans[0].spans]
        else:
            for group in ExportMetricsServiceRequest.FromString(body).resource_metrics:
                for metric in group.scope_metrics[0].metrics:
                    self.server.values[_agent(group), metric.name] += [it.as_double for it in metric.gauge.data_points]
        self.send_response(200)
        return self.end_headers()

    def log_message(self, *_):
        self.server.requests += 1


def _agent(group):
    return next(it.value.string_value for it in group.resource.attributes if it.key == "service.name")


def _plain(group, span):
    return SimpleNamespace(
        label=f"{_agent(group)} {KINDS[span.kind]} {span.name}",
        trace=span.trace_id.hex(),
        id=span.span_id.hex(),
        parent=span.parent_span_id.hex(),
        seconds=round((span.end_time_unix_nano - span.start_time_unix_nano) / 1e9, 3),
        error=span.status.message,
        attributes={it.key for it in span.attributes},
    )


@pytest.fixture
def collector():
    with ThreadingHTTPServer(("127.0.0.1", 0), Collector) as server:
        vars(server).update(spans=[], values=defaultdict(list), is_down=False, requests=0)
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def trace(*words):
    return CliRunner().invoke(app, ["trace", *map(str, words)], catch_exceptions=False).stdout


def chain(spans, label):
    """The labels from the root down to that span."""
    by_id, [span] = {it.id: it for it in spans}, [it for it in spans if it.label == label]
    labels = [span.label]
    while span := by_id.get(span.parent):
        labels.insert(0, span.label)
    return labels


@pytest.fixture(scope="module")
def kitchen(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kitchen")
    (folder / "kitchen.toml").write_text(SCENARIO)
    return parlons.run(folder / "kitchen.toml", out=folder / "run").folder


def test_each_call_is_a_client_span_over_a_server_span_with_its_time_and_its_error(kitchen, collector):
    assert trace(kitchen, "--otlp", collector.url) == "Sent 20 spans and 2 values of metrics.\n"
    boils = [(it.label, it.seconds, it.error) for it in collector.spans if "boil" in it.label]
    assert sorted(boils) == [
        ("cook client request boil", 0, "boil requires litres > 0"),
        ("cook client request boil", 5, "timed out"),
        ("cook client request boil", 90, ""),
        ("kettle server request boil", 0, "boil requires litres > 0"),
        *[("kettle server request boil", 90, "")] * 2,
    ]
    assert "oven" in next(it.error for it in collector.spans if it.label == "cook client request bake")
    assert collector.values == {("kettle", "litres"): [0.5, 0.75]}


def test_the_market_has_one_tree_for_each_sale(tmp_path, collector):
    run = parlons.run("market", out=tmp_path / "run", set={"shipper_*.parcels": 3})
    trace(run.folder, "--otlp", collector.url)
    trees = defaultdict(list)
    for span in collector.spans:
        trees[span.trace].append(span)
    sales = [tree for tree in trees.values() if any("parlons.winner" in span.attributes for span in tree)]
    assert len(sales) == sum(result["delivered"] for result in run.results.values()) > 8
    for sale in sales:
        kinds = Counter(span.label.partition(" ")[2] for span in sale)
        assert kinds["client cfp deliver"] == kinds["server cfp deliver"] == 16
        assert kinds["server accept-proposal deliver"] >= 1
        [root] = [span for span in sale if span.parent not in {it.id for it in sale}]
        assert (root.label.partition(" ")[2], root.parent) == ("internal contract-net deliver", "")
        assert root.seconds >= max(span.seconds for span in sale)


@pytest.mark.slow
def test_the_guides_commands(tmp_path, collector):
    script = "".join(page_steps("docs/guides/gateways.md", __file__)).replace("http://localhost:4318", collector.url)
    printed = sh("bash", "-ec", script, cwd=tmp_path).stdout
    assert f"Sent {len(collector.spans):,} spans" in printed


class Butler(Agent):
    @action
    async def tea(self) -> None:
        await self.request("kettle", "fill")
        await self.request("kettle", "boil")


def test_nested_calls_go_below_their_work_and_a_traceparent_joins_the_callers_trace(tmp_path, collector):
    with parlons.connect(scenario={"butler": Butler(), "kettle": Kettle()}, name="web", out=tmp_path) as system:
        system.with_tags(traceparent=f"00-{'a' * 32}-{'b' * 16}-01").request("butler", "tea")
        system.with_tags(traceparent="nonsense").query("kettle", "hot")
    trace(tmp_path, "--otlp", collector.url)
    assert chain(collector.spans, "kettle server request boil") == [
        *("web client request tea", "butler server request tea"),
        *("butler client request boil", "kettle server request boil"),
    ]
    assert [span.trace == "a" * 32 for span in collector.spans].count(True) == 6
    assert {it.label: it.parent for it in collector.spans if it.label.startswith("web")} == {
        "web client request tea": "b" * 16,
        "web client query hot": "",
    }


def test_records_that_reach_the_trace_before_their_causes_still_make_one_tree(tmp_path, collector):
    outer = said("a-1", 1, "a", "b", "request", {"action": "tea"}, work="run")
    inner = said("b-1", 2, "b", "c", "request", {"action": "boil"}, work="tea:a-1")
    answers = said("c-1", 3, "c", "b", "inform", to=inner), said("b-2", 4, "b", "a", "inform", to=outer)
    trace(write(tmp_path, [*answers, inner, outer]), "--otlp", collector.url)
    assert len(chain(collector.spans, "c server request boil")) == 4
    assert sorted(span.seconds for span in collector.spans) == [1, 1, 3, 3]


@contextmanager
def background(*words, **options):
    with subprocess.Popen(["parlons", *map(str, words)], env=environment(), **options) as process:
        try:
            yield process
        finally:
            process.terminate()


@pytest.mark.slow
def test_following_waits_for_a_collector_that_is_down_and_ends_with_the_run(tmp_path, collector):
    writer = TraceWriter(tmp_path, {"clock": "real"}, durable=False)
    question = said("a-1", 1, "a", "b", "request", {"action": "go"})
    collector.is_down = True
    with background("trace", tmp_path, "--follow", "--otlp", collector.url) as follower:
        add(writer, [question, said("b-1", 2, "b", "a", "inform", to=question)])
        eventually(lambda: collector.requests)
        collector.is_down = False
        eventually(lambda: collector.spans)
        writer.close()
        assert follower.wait(30) == 0
    assert [span.label for span in collector.spans] == ["a client request go", "b server request go"]


@pytest.mark.slow
def test_a_recorder_serves_while_its_collector_is_down_and_sends_each_span_once(broker, system, tmp_path, collector):
    def searches():
        return [span.id for span in collector.spans if span.label == "directory server request search"]

    sh("parlons", "admit", "web", "--no-account", "--broker", broker, "--system", system)
    command = "record", "--broker", broker, "--system", system, "--out", tmp_path, "--otlp", collector.url
    for life, is_down in enumerate([False, True, False], 1):
        collector.is_down, before = is_down, collector.requests
        with background(*command), parlons.connect(broker, system, name="web") as live:
            live.request("directory", "search")
            eventually(lambda: collector.requests > before if is_down else len(searches()) >= life)  # noqa: B023
    assert len(searches()) == len(set(searches())) == 3


def test_a_collector_that_is_missing_is_an_error(kitchen, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "0.1")
    with socket.socket() as unused, pytest.raises(UsageError, match="no OTLP/HTTP receiver at 127"):
        unused.bind(("127.0.0.1", 0))
        trace(kitchen, "--otlp", f"http://127.0.0.1:{unused.getsockname()[1]}")
    with pytest.raises(UsageError, match="such as http://localhost:4318"):
        trace(kitchen, "--otlp", "localhost:4318")


def test_a_trace_can_be_printed_in_fipas_string_encoding(kitchen):
    request, refusal = map(parse, trace(kitchen, "--format", "acl", "--conversation", "cook-1").splitlines())
    assert (request.sender.name, request.content) == ("cook@parlons", '{"action":"boil","args":{}}')
    assert (refusal.performative, refusal.extensions["performative"]) == ("refuse", "impossible")
    assert refusal.in_reply_to == request.reply_with == "cook-1"
