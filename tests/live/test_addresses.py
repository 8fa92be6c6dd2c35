"""`--url` against recorded pages served on loopback. tests/real runs the same code against the servers themselves."""

import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from kvdoctor.app.options import Options
from kvdoctor.app.pipeline import check
from kvdoctor.diagnosis import diagnose
from kvdoctor.errors import KvdoctorError
from kvdoctor.live.following import backends
from kvdoctor.live.network import refuse_link_local
from kvdoctor.model import Basis, Component, Contact, Origin, Outcome, Role, Setting, Snapshot
from kvdoctor.products.addresses import Address
from tests.support import CAPTURES, alarms, checked, gaps, run

VLLM = (CAPTURES / "vllm-0.32.0/lmcache-mp-round-trip/vllm-metrics-5.prom").read_text()
WORKER = CAPTURES / "vllm-0.32.0/lmcache-inprocess-0.5.6-redis-healthy"
MP_SERVER = CAPTURES / "lmcache-mp-server-0.5.7.post1/redis-killed"


@pytest.fixture
def serve():
    """Routes map to a body, a status, or a list of bodies to give in turn. Gives the address and its requests."""
    servers = []

    def start(routes):
        requests = []

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                requests.append((self.path, self.headers.get("Authorization")))
                reply = routes.get(self.path, 404)
                reply = reply.pop(0) if isinstance(reply, list) else reply
                self.send_response(reply if isinstance(reply, int) else 200)
                self.send_header("Location", "/elsewhere")
                self.end_headers()
                self.wfile.write(b"" if isinstance(reply, int) else reply.encode())

            def log_message(self, *_):
                pass

        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        servers.append(server)
        return f"127.0.0.1:{server.server_port}", requests

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.fixture
def closed():
    """An address that is ours, and refuses connections."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{reserved.getsockname()[1]}"


def diagnosed(*urls, window=0, **options):
    return checked(check(Options(urls=urls, timeout=30, **options), window))


@pytest.mark.parametrize("form", ["{}", "http://{}", "http://{}/", "http://{}/metrics", "http://{}/v1"])
def test_vllm_is_recognised_and_each_address_is_fetched_once(serve, form):
    address, requests = serve({"/metrics": VLLM, "/health": "", "/version": '{"version": "0.32.0"}'})
    report = diagnosed(form.format(address))
    assert (report.status, report.examined[0].subject, report.examined[0].role) == ("ok", f"http://{address}", "engine")
    assert sorted(path for path, _ in requests) == ["/health", "/metrics", "/version"]


def test_rates_come_from_two_samples(serve):
    pages = [(MP_SERVER / f"metrics-{number}.prom").read_text() for number in (1, 2)]
    address, _ = serve({"/metrics": pages})
    (finding,) = diagnosed(address, window=0.01).findings
    assert (finding.check, finding.severity) == ("l2-stores-failing", "critical")
    assert "in the last" in finding.summary


def test_a_dead_engine_behind_a_live_page(serve):
    address, _ = serve({"/metrics": VLLM, "/health": 503})
    assert alarms(diagnosed(address)) == ["target-unreachable"]


def test_a_dead_address_beside_an_mp_engine_may_be_its_server(serve, closed):
    address, _ = serve({"/metrics": VLLM, "/health": ""})
    (finding,) = diagnosed(address, closed).findings
    assert f"If it is the MP server of http://{address}" in finding.summary


@pytest.mark.parametrize(("scheme", "name"), [("http", "target"), ("redis", "remote-store"), ("lm", "remote-store")])
def test_an_unreachable_target_is_critical(closed, scheme, name):
    (finding,) = diagnosed(f"{scheme}://{closed}").findings
    assert (finding.check, finding.severity) == (f"{name}-unreachable", "critical")
    assert closed in finding.subject


@pytest.mark.parametrize(
    ("routes", "why"),
    [({"/metrics": "go_threads 7\n"}, "not as vLLM"), ({"/metrics": 401}, "--token"), ({"/metrics": 302}, "redirects")],
)
def test_what_cannot_be_examined_is_unknown(serve, routes, why):
    address, requests = serve(routes)
    result = run("check", "--url", address, "--format", "json", "--timeout", "30s")
    report = json.loads(result.stdout)
    assert (result.exit_code, report["status"], report["findings"]) == (2, "unknown", [])
    assert why in report["not_checked"][0]["why"]
    assert "/elsewhere" not in dict(requests)


@pytest.fixture
def engines_are_local(monkeypatch):
    """As if real servers' processes held the ports of the test's own."""
    monkeypatch.setattr("kvdoctor.live.host.listeners.is_served_here", lambda port: True)


def test_the_token_goes_only_to_the_named_address(serve, engines_are_local):
    coordinator, followed = serve({"/quota": '{"by_cache_salt": []}'})
    config = json.dumps({"mp": {}, "storage_manager": {}, "coordinator": {"url": f"http://{coordinator}"}})
    server, named = serve({"/metrics": "lmcache_mp_l1_usage_ratio 0\n", "/config": config})
    report = diagnosed(server, token="s3cret-token")
    assert [each.role for each in report.examined] == ["mp-server", "coordinator"]
    assert {token for _, token in named} == {"Bearer s3cret-token"}
    assert {token for _, token in followed} == {None}


def test_a_backend_in_the_settings_is_followed_unless_told_not_to(serve, closed, engines_are_local):
    conf = (WORKER / "worker-conf.json").read_text().replace("127.0.0.1:6380", closed)
    address, _ = serve({"/metrics": (WORKER / "worker-metrics-2.prom").read_text(), "/conf": conf})
    assert alarms(diagnosed(address)) == ["remote-store-unreachable"]
    assert alarms(diagnosed(address, follow=False)) == []


def test_loopback_is_not_followed_from_a_port_that_no_engine_process_holds(serve):
    coordinator, followed = serve({"/quota": '{"by_cache_salt": []}'})
    config = json.dumps({"mp": {}, "storage_manager": {}, "coordinator": {"url": f"http://{coordinator}"}})
    forwarded, _ = serve({"/metrics": "lmcache_mp_l1_usage_ratio 0\n", "/config": config})

    assert "port-forward" in str(gaps(diagnosed(forwarded))) and followed == []
    assert "port-forward" not in str(gaps(diagnosed(forwarded, coordinator))) and followed


def live(name, role, contact, **fields):
    return Component(name=name, role=role, basis=Basis.SIGNALS, origin=Origin(name), contact=contact, **fields)


def remote_engine(url):
    config = {"remote_url": Setting("remote_url", url, Origin("conf"))}
    return live("engine", Role.ENGINE, Contact("gpu-1:7000", Outcome.ANSWERED), network="gpu-1", reported_config=config)


def test_a_remote_engines_loopback_is_not_followed():
    wanted, skipped = backends(Snapshot(components=[remote_engine("redis://127.0.0.1:6379")]), Options().access)
    assert (wanted, len(skipped)) == ({}, 1)


def test_the_engines_credentials_are_not_reused():
    wanted, _ = backends(Snapshot(components=[remote_engine("redis://:hunter22@cache:6379")]), Options().access)
    assert list(wanted) == ["redis://cache:6379"]


def test_link_local_is_refused_before_any_connection():
    with pytest.raises(KvdoctorError, match="link-local"):
        refuse_link_local(Address("http", "169.254.7.7", 80))


@pytest.mark.parametrize("outcome", [Outcome.UNRESOLVED, Outcome.TIMED_OUT, Outcome.DENIED])
def test_a_followed_address_that_cannot_be_seen_is_no_alarm(outcome):
    store = live("store", Role.STORE, Contact("cache:6379", outcome, "why", named_by="engine"), hostnames=["cache"])
    report = diagnose(Snapshot(components=[remote_engine("redis://cache:6379"), store]))
    assert alarms(report) == []
    assert "state of store: why" in gaps(report)
