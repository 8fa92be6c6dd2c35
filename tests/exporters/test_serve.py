"""`kvdoctor serve` as a process."""

import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import httpx
import pytest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest

from kvdoctor_exporters.endpoints import MOST_CLIENTS
from kvdoctor_exporters.service import wants_otlp
from tests.exporters.stand_ins import PATIENCE_SECONDS, Target, log_entries, value, wait_for
from tests.support import run

FULL_STORE = "redis_version:7.0.0\nused_memory:1000\nmaxmemory:1000\nmaxmemory_policy:noeviction\n"
SERVE = [sys.executable, "-m", "kvdoctor", "serve", "info.txt", "--interval=0.2"]


def environment(**variables):
    return {"PATH": os.environ["PATH"], **variables}


@contextmanager
def serving(folder, *arguments, **variables):
    (folder / "info.txt").write_text(FULL_STORE)
    log = folder / "agent.log"
    with log.open("w") as stderr:
        command = [*SERVE, "--listen=127.0.0.1:0", *arguments]
        process = subprocess.Popen(command, cwd=folder, stderr=stderr, env=environment(**variables))

    def logged(event):
        return log_entries(log.read_text().rpartition("\n")[0], event)

    try:
        url = wait_for(lambda: logged("started"), "the agent to start")[0]["url"]
        with httpx.Client(base_url=url, trust_env=False, timeout=PATIENCE_SECONDS) as client:
            wait_for(lambda: client.get("/readyz").is_success, "the first cycle")
            yield SimpleNamespace(process=process, client=client, logged=logged, log=log)
    finally:
        process.kill()
        process.wait()


@pytest.fixture(scope="module")
def collector():
    with Target({"/v1/metrics": ""}) as target:
        yield target


@pytest.fixture(scope="module")
def agent(tmp_path_factory, collector):
    variables = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": collector.url,
        "OTEL_EXPORTER_OTLP_HEADERS": "x-team=llm",
        "OTEL_METRIC_EXPORT_INTERVAL": "200",
        "OTEL_RESOURCE_ATTRIBUTES": "region=north,db.password=hunter22",
    }
    with serving(tmp_path_factory.mktemp("serve"), **variables) as running:
        yield running


def test_the_endpoints_are_read_only(agent):
    client = agent.client
    assert value(client.get("/metrics").text, "kvdoctor_finding", check="redis-full-noeviction") == 1
    assert client.get("/report?any=query").json()["status"] == "critical"
    assert client.head("/healthz").status_code == 200
    assert client.get("/nothing").status_code == 404
    assert client.post("/report").status_code == 405


def test_slow_scrapers_lock_out_no_concurrent_ones(agent):
    address = agent.client.base_url.host, agent.client.base_url.port
    with ExitStack() as stack:
        slow = [stack.enter_context(socket.create_connection(address)) for _ in range(MOST_CLIENTS + 10)]
        slow[-1].sendall(b"GET /metr")
        with ThreadPoolExecutor(8) as pool:
            pages = list(pool.map(lambda _: agent.client.get("/metrics").text, range(32)))
        assert all(value(page, "kvdoctor_source_up") == 1 for page in pages)
        slow[0].settimeout(PATIENCE_SECONDS)
        assert slow[0].recv(1) == b""
    assert "Traceback" not in agent.log.read_text()


def test_otlp_carries_the_same_series(agent, collector):
    body = wait_for(lambda: collector.bodies, "an export")[0]
    (exported,) = ExportMetricsServiceRequest.FromString(body).resource_metrics
    resource = {each.key: each.value.string_value for each in exported.resource.attributes}
    assert {"service.name": "kvdoctor", "region": "north", "db.password": "[redacted]"}.items() <= resource.items()
    assert resource["service.instance.id"] == f"{socket.gethostname()}:0"  # The same at every start.
    assert collector.requests[0][1]["x-team"] == "llm"
    metrics = {metric.name: metric for metric in exported.scope_metrics[0].metrics}
    (point,) = metrics["kvdoctor_finding"].gauge.data_points
    assert ("check", "redis-full-noeviction") in [(each.key, each.value.string_value) for each in point.attributes]
    assert point.as_double == 1
    assert metrics["kvdoctor_cycles_total"].sum.is_monotonic


def test_a_dead_otlp_endpoint_is_reported_once_and_holds_up_neither_cycles_nor_sigterm(tmp_path):
    with Target({"/v1/metrics": ""}, "reset") as collector, Target(fault="hang") as hung:
        variables = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://user:hunter22@{collector.address}",
            "OTEL_EXPORTER_OTLP_TIMEOUT": "1",
            "OTEL_METRIC_EXPORT_INTERVAL": "100",
        }
        with serving(tmp_path, f"--url={hung.url}", "--timeout=1h", **variables) as agent:

            def failures():
                return value(agent.client.get("/metrics").text, "kvdoctor_otlp_failures_total")

            wait_for(lambda: failures() >= 2, "two failed exports")
            assert len(agent.logged("otlp_failing")) == 1
            collector.fault = None
            wait_for(lambda: agent.logged("otlp_recovered"), "exports to recover")

            collector.fault = "hang"
            wait_for(lambda: collector.connections, "an export to hang")
            agent.process.terminate()
            assert agent.process.wait(PATIENCE_SECONDS) == 0
            assert "hunter22" not in agent.log.read_text()


def test_a_plug_in_that_raises_is_not_checked_and_stops_nothing(tmp_path):
    (tmp_path / "faulty.py").write_text("raise RuntimeError('oops')")
    package = tmp_path / "faulty-1.0.dist-info"
    package.mkdir()
    (package / "METADATA").write_text("Name: faulty\nVersion: 1.0\n")
    (package / "entry_points.txt").write_text("[kvdoctor.checks]\nfaulty = faulty\n")
    with serving(tmp_path, PYTHONPATH=str(tmp_path)) as agent:
        report = agent.client.get("/report").json()
    assert {"what": "plug-in faulty", "why": "loading it raised RuntimeError: oops"} in report["not_checked"]
    assert report["findings"][0]["check"] == "redis-full-noeviction"


@pytest.mark.parametrize(
    ("variables", "wanted"),
    [
        ({}, False),
        ({"OTEL_EXPORTER_OTLP_METRICS_ENDPOINT": "x"}, True),
        ({"OTEL_METRICS_EXPORTER": "prometheus, otlp"}, True),
        ({"OTEL_EXPORTER_OTLP_ENDPOINT": "x", "OTEL_METRICS_EXPORTER": "none"}, False),
        ({"OTEL_EXPORTER_OTLP_ENDPOINT": "x", "OTEL_SDK_DISABLED": "TRUE"}, False),
    ],
)
def test_when_otlp_is_on(variables, wanted):
    assert wants_otlp(variables) is wanted


@pytest.mark.parametrize("listen", ["localhost", "127.0.0.1:99999", "127.0.0.1:"])
def test_a_bad_listen_address_is_refused(listen):
    result = run("serve", "info.txt", "--listen", listen)
    assert (result.exit_code, "HOST:PORT" in result.output) == (2, True)


@pytest.mark.parametrize(
    ("variables", "words"),
    [
        ({}, "cannot listen on"),
        ({"KVDOCTOR_LISTEN": "127.0.0.1:0", "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}, "only http/protobuf"),
    ],
)
def test_what_prevents_a_start_is_named(tmp_path, variables, words):
    (tmp_path / "info.txt").write_text("")
    with Target() as taken:
        variables = environment(KVDOCTOR_LISTEN=taken.address, OTEL_EXPORTER_OTLP_ENDPOINT=taken.url) | variables
        result = subprocess.run(SERVE, cwd=tmp_path, env=variables, capture_output=True, text=True, timeout=120)
    assert (result.returncode, words in result.stderr) == (2, True), result.stderr


@pytest.mark.parametrize(
    ("arguments", "timeout"),
    [((), 5), (("--interval=2s",), 3), (("--interval=0.2s",), 1.5), (("--interval=1s", "--timeout=5s"), 5)],
)
def test_the_default_time_out_follows_the_interval(monkeypatch, arguments, timeout):
    opened = []
    monkeypatch.setattr("kvdoctor.app.sources.open_sources", lambda options: opened.append(options) or [])
    monkeypatch.setattr("kvdoctor_exporters.service.serve", lambda *_: None)
    assert run("serve", *arguments).exit_code == 0
    assert [options.timeout for options in opened] == [timeout]
