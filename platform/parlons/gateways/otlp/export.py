"""Sends a trace to an OTLP/HTTP receiver. The trace is the only buffer, so agents never wait for the receiver."""

import json
import logging
import math
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.metrics import export as metrics
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import SpanContext, SpanKind, Status, StatusCode, TraceFlags

from parlons import UsageError
from parlons.trace.reader import OVER, Trace, parse
from parlons.trace.schema import FILE_NAME

from .spans import GRACE, Place, Span, Spans, rows_between

BOOKMARK = "otlp.json"
_BATCH = 1000
_POLL, _RETRY, _LAST_CHANCE = 0.25, 2.0, 3.0
_SCOPE = InstrumentationScope("parlons")
log = logging.getLogger("parlons.platform")


def checked_url(url: str) -> str:
    """The receiver's base address. Raises UsageError."""
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return url.rstrip("/").removesuffix("/v1/traces")
    raise UsageError("--otlp takes the address of an OTLP/HTTP receiver, such as http://localhost:4318")


class Export:
    """One pass over a trace. If it `follows`, it goes on until the run ends, and waits for a receiver that is down."""

    def __init__(self, trace: Trace, url: str, follows: bool) -> None:
        self._trace = trace
        self._url = checked_url(url)
        self._follows = follows
        self._span_exporter = OTLPSpanExporter(f"{self._url}/v1/traces")
        self._metric_exporter = OTLPMetricExporter(f"{self._url}/v1/metrics")
        self._spans = Spans(trace)
        self._resource = lru_cache(10_000)(self._make_resource)
        self._epoch = _epoch(trace)
        self._read = self._sent = self._metric = 0
        """The `n` of the last message read, of the last whose consequences were sent, and of the last metric."""
        self._patience = math.inf
        """How far past the last message it looks at the end. Calls that are open then are sent as unanswered."""
        self.stop = threading.Event()
        self.spans = self.points = 0

    def run(self, on_progress: Callable[[], None] = lambda: None) -> None:
        """Raises UsageError if the receiver does not take what it is sent."""
        latest, heard = 0.0, time.monotonic()
        while True:
            state = self._trace.state()
            is_last = not self._follows or state in OVER or self.stop.is_set()
            while rows := rows_between(self._trace, self._read, self._sent if self._read < self._sent else math.inf):
                self._spans.add(rows)
                self._read = rows[-1].n
                latest, heard = max(latest, *(row.at for row in rows)), time.monotonic()
                spans = self._spans.take(latest)
                if self._read > self._sent:
                    self._send_spans(spans)
                    self._sent = self._read
                    self._send_metrics()
                    on_progress()
            if state != "live" or self._trace.virtual:  # silence then says nothing of the time
                heard = time.monotonic()
            now = latest + (self._patience if is_last else time.monotonic() - heard)
            self._send_spans(self._spans.take(now))
            self._send_metrics()
            on_progress()
            if is_last:
                return
            self.stop.wait(_POLL)

    def _send_spans(self, spans: list[Span]) -> None:
        for start in range(0, len(spans), _BATCH):
            self._send(self._span_exporter, [self._readable(span) for span in spans[start : start + _BATCH]])
        self.spans += len(spans)

    def _readable(self, span: Span) -> ReadableSpan:
        return ReadableSpan(
            span.name,
            _context(span.place),
            _context(span.parent),
            self._resource(span.agent),
            span.attributes,
            kind=SpanKind[span.kind],
            status=Status(StatusCode.ERROR, span.error) if span.error else Status(),
            start_time=self._nanoseconds(span.start),
            end_time=self._nanoseconds(span.end),
            instrumentation_scope=_SCOPE,
        )

    def _send_metrics(self) -> None:
        query = f"SELECT n, at, agent, metric, value, tags FROM metrics WHERE n > ? ORDER BY n LIMIT {_BATCH}"
        while rows := self._trace.rows(query, (self._metric,)):
            curves: dict[str, dict[str, list[metrics.NumberDataPoint]]] = defaultdict(lambda: defaultdict(list))
            for _, at, agent, name, value, tags in rows:
                labels = {key: it if isinstance(it, str) else json.dumps(it) for key, it in parse(tags).items()}
                when = self._nanoseconds(at)
                point = metrics.NumberDataPoint(labels, when, when, math.nan if value is None else value)
                curves[agent][name].append(point)
            self._send(self._metric_exporter, metrics.MetricsData([self._gauges(*it) for it in curves.items()]))
            self._metric = rows[-1][0]
            self.points += len(rows)

    def _gauges(self, agent: str, curves: dict[str, list[metrics.NumberDataPoint]]) -> metrics.ResourceMetrics:
        gauges = [metrics.Metric(name, None, None, metrics.Gauge(points)) for name, points in curves.items()]
        return metrics.ResourceMetrics(self._resource(agent), [metrics.ScopeMetrics(_SCOPE, gauges, "")], "")

    def _send(self, exporter: Any, batch: Any) -> None:
        while exporter.export(batch).name != "SUCCESS":
            if not self._follows or self._trace.state() in OVER or self.stop.wait(_RETRY):
                where = urlsplit(self._url).netloc.rpartition("@")[2]
                raise UsageError(f"no OTLP/HTTP receiver at {where} took the trace. Their usual port is 4318")

    def _make_resource(self, agent: str) -> Resource:
        run = self._trace.run()
        return Resource({"service.name": agent, "service.namespace": str(run.get("system") or run.get("scenario"))})

    def _nanoseconds(self, at: float) -> int:
        return min(max(0, self._epoch + round(at * 1e9)), 2**63)

    # Going on where an earlier export stopped

    def resume(self, file: Path) -> None:
        self._patience = 2 * GRACE
        with suppress(FileNotFoundError, ValueError, KeyError):  # without a bookmark, all is sent
            mark = json.loads(file.read_bytes())
            if (mark["version"], mark["run"]) == (1, self._trace.run().get("id")):
                self._read = max(mark["read"], self._trace.dropped())
                self._sent = mark["sent"]
                self._metric = mark["metric"]

    def bookmark(self) -> str:
        """Calls that are open now are read again, so that their spans are whole."""
        read = (self._spans.oldest_pending() or self._read + 1) - 1
        run = self._trace.run().get("id")
        return json.dumps({"version": 1, "run": run, "read": read, "sent": self._sent, "metric": self._metric})


@contextmanager
def exporting(folder: Path, url: str) -> Iterator[None]:
    """Follow a recorder's trace in a thread, from where its last life stopped."""
    export = Export(trace := Trace(folder), url, follows=True)
    export.resume(file := folder / BOOKMARK)
    saved = ""

    def save() -> None:
        nonlocal saved
        if (mark := export.bookmark()) != saved:
            file.with_suffix(".new").write_text(saved := mark)
            file.with_suffix(".new").replace(file)

    def follow() -> None:
        with trace:
            try:
                export.run(save)
            except (UsageError, OSError) as error:
                log.warning("%s", error)

    thread = threading.Thread(target=follow, name="parlons-otlp", daemon=True)
    thread.start()
    try:
        yield
    finally:
        export.stop.set()
        thread.join(_LAST_CHANCE)


def _context(place: Place) -> SpanContext | None:
    if place.span_id is None:
        return None
    return SpanContext(place.trace_id, place.span_id, is_remote=False, trace_flags=TraceFlags(TraceFlags.SAMPLED))


def _epoch(trace: Trace) -> int:
    """Receivers drop what is from 1970, so a simulation is shown as having ended when its trace was last written."""
    if not trace.virtual:
        return 0
    last = trace.rows("SELECT coalesce((SELECT at FROM messages ORDER BY n DESC LIMIT 1), 0)")[0][0]
    return (trace.folder / FILE_NAME).stat().st_mtime_ns - int(last * 1e9)
