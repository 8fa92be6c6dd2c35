"""Pushing the same series over OTLP/HTTP.

Each export is built from the last page. The SDK's instruments are not used: cumulative ones keep every set of
attributes that they have ever seen, which is a leak when subjects come and go.
"""

import logging
import os
import socket
import threading
import time

from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
from opentelemetry.sdk.metrics import export
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

from kvdoctor import __version__
from kvdoctor.errors import KvdoctorError
from kvdoctor.model.units import parse_number
from kvdoctor.redaction import MASK, Redactor, is_secret_name
from kvdoctor_exporters import catalog
from kvdoctor_exporters.agent import Agent
from kvdoctor_exporters.journal import Trouble

_FIRST_CYCLE_POLL_SECONDS = 0.1


class _LastComplaint(logging.Handler):
    """The exporter logs each retry, in its own format and unredacted. Only the reason is wanted, and only once."""

    text = ""

    def emit(self, record: logging.LogRecord) -> None:
        self.text = record.getMessage()


class OtlpPusher:
    """Runs in its own thread, so that a dead endpoint holds up nothing else."""

    def __init__(self, agent: Agent, port: int) -> None:
        self._complaint = _LastComplaint(logging.WARNING)
        library_log = logging.getLogger("opentelemetry")
        library_log.addHandler(self._complaint)
        library_log.propagate = False
        _require_http()
        self._agent = agent
        self._interval = _interval()
        self._resource = _resource(port)
        self._started = time.time_ns()
        self._trouble = agent.otlp = Trouble("otlp")
        try:
            self._exporter = OTLPMetricExporter()
        except (ValueError, OSError, RuntimeError) as error:
            raise KvdoctorError(f"an OTEL_EXPORTER_OTLP_* variable is not valid: {error}") from None

    def start(self) -> None:
        threading.Thread(target=self._run, name="otlp", daemon=True).start()

    def _run(self) -> None:
        while self._agent.published.report is None:
            time.sleep(_FIRST_CYCLE_POLL_SECONDS)
        while True:
            self._push()
            time.sleep(self._interval)

    def _push(self) -> None:
        self._complaint.text = "the endpoint did not accept the export"
        try:
            result = self._exporter.export(self._data(self._agent.published.page))
        except Exception as error:
            self._trouble.raised(error, Redactor())
            return
        if result is export.MetricExportResult.SUCCESS:
            self._trouble.worked()
        else:
            self._trouble.failed(self._complaint.text)

    def _data(self, page: catalog.Page) -> export.MetricsData:
        now = time.time_ns()
        metrics = []
        for metric, samples in page.items():
            points = [
                export.NumberDataPoint(dict(zip(metric.labels, labels, strict=True)), self._started, now, value)
                for labels, value in samples.items()
            ]
            counter = export.Sum(points, export.AggregationTemporality.CUMULATIVE, is_monotonic=True)
            # With no unit, a collector keeps the name, so the same rules and dashboards work.
            data = counter if metric.is_counter else export.Gauge(points)
            metrics.append(export.Metric(metric.name, metric.help, "", data))
        scope = export.ScopeMetrics(InstrumentationScope("kvdoctor", __version__), metrics, "")
        return export.MetricsData([export.ResourceMetrics(self._resource, [scope], "")])


def _require_http() -> None:
    for name in ("OTEL_EXPORTER_OTLP_METRICS_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL"):
        if protocol := os.environ.get(name, "").strip():
            if protocol != "http/protobuf":
                raise KvdoctorError(
                    f"{name}={protocol}: kvdoctor exports only http/protobuf, which collectors take on port 4318."
                    " Set OTEL_METRICS_EXPORTER=none to export nothing."
                )
            return


def _interval() -> float:
    text = os.environ.get("OTEL_METRIC_EXPORT_INTERVAL") or "60000"
    milliseconds = parse_number(text)
    if milliseconds is None or not 0 < milliseconds <= 86_400_000:
        raise KvdoctorError(f"OTEL_METRIC_EXPORT_INTERVAL={text}: give milliseconds, up to one day")
    return milliseconds / 1000


def _resource(port: int) -> Resource:
    """The SDK's own instance id is random, and would begin new series at every start."""
    instance = f"{socket.gethostname()}:{port}"
    own = {"service.name": "kvdoctor", "service.version": __version__, "service.instance.id": instance}
    attributes = {**Resource.create().attributes, **own, **OTELResourceDetector().detect().attributes}
    redactor = Redactor()
    return Resource({name: MASK if is_secret_name(name) else redactor.redact(v) for name, v in attributes.items()})
