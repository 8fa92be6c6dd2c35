"""`--agent` and `--prometheus` against real agents and a real Prometheus."""

import itertools

from tests.real import lab
from tests.real.clusters import deploy, serving
from tests.support import DATA, INCIDENTS, deployment, engine

MIB = 2**20
RAW_PAGES = (
    "engine-degraded-metrics-only/broken/worker-metrics-2.prom",
    "mp-store-refuses-writes/broken/metrics-2.prom",
)


def scraped(prometheus, series, count=1):
    lab.wait_for(lambda: len(prometheus.query(series)) >= count, f"Prometheus to scrape {series}")


def test_findings_come_from_agents_directly_and_through_prometheus(start, kvdoctor, tmp_path):
    (tmp_path / "chat.yaml").write_text(engine())
    broken = INCIDENTS / "core/controller-blank-error-b/broken"
    healthy, failing = start(kvdoctor.agent(tmp_path)), start(kvdoctor.agent(broken))
    prometheus = start(lab.Prometheus({"kvdoctor": [healthy.address, failing.address]}))
    expected = kvdoctor.check(broken).checks("warning", "critical")
    scraped(prometheus, "kvdoctor_finding")

    assert kvdoctor.check("--agent", healthy.url).json["status"] == "ok"
    assert kvdoctor.check("--agent", healthy.url, "--agent", failing.url).checks("warning", "critical") == expected
    assert kvdoctor.check("--prometheus", prometheus.url).checks("warning", "critical") == expected

    failing.kill()

    assert kvdoctor.check("--agent", failing.url).checks("critical") == ["target-unreachable"]
    scraped(prometheus, "up == 0")
    lab.wait_for(lambda: not prometheus.query("kvdoctor_finding{severity='critical'}"), "its series to go stale")
    report = kvdoctor.check("--prometheus", prometheus.url).json
    assert any(failing.address in gap["what"] and "fails to scrape" in gap["why"] for gap in report["not_checked"])


def test_raw_series_are_diagnosed_as_their_page_is(start, kvdoctor):
    pages = {lab.free_port(): INCIDENTS / "recorded" / each for each in RAW_PAGES}
    for port, page in pages.items():
        start(serving("127.0.0.1", port, {"/metrics": page.read_text}))
    prometheus = start(lab.Prometheus({"engines": [f"127.0.0.1:{port}" for port in pages]}))
    scraped(prometheus, "up == 1", len(pages))

    result = kvdoctor.check("--prometheus", prometheus.url, "--window=0")

    expected = [check for page in pages.values() for check in kvdoctor.check(page).checks("warning", "critical")]
    assert expected and sorted(result.checks("warning", "critical")) == sorted(expected)
    assert len(result.json["examined"]) == len(pages)


def test_a_cache_server_with_no_sidecar_is_forecast_from_cadvisor(start, kvdoctor, cluster, namespace):
    kubelet = start(lab.Kubelet(cluster))
    image, limit = "lmcache/vllm-openai:v0.4.7", 1024 * MIB
    manifest = deployment(
        "store", image=image, command=["lmcache_server", "0.0.0.0", "8080"], resources={"limits": {"memory": limit}}
    ).replace("  template:", "  selector: {matchLabels: {app: store}}\n  template:")
    (pod,) = deploy(cluster, kubelet, namespace, manifest)
    labels = f'namespace="{namespace}",pod="{pod["metadata"]["name"]}",container="main",image="{image}"'
    readings = itertools.count()

    def cadvisor():
        # A saw-tooth, so that a slow machine that misses one climb meets the next.
        used = 400 * MIB + 15 * MIB * (next(readings) % 40)
        series = {"container_memory_working_set_bytes": used, "container_spec_memory_limit_bytes": limit}
        return "".join(f"{name}{{{labels}}} {value}\n" for name, value in series.items())

    start(serving("127.0.0.1", port := lab.free_port(), {"/metrics": cadvisor}))
    prometheus = start(lab.Prometheus({"cadvisor": [f"127.0.0.1:{port}"]}))

    def forecast(*sources):
        arguments = ("--prometheus", prometheus.url, "--window=0", "--horizon=15s", *sources)
        findings = kvdoctor.check(*arguments, env={"KUBECONFIG": cluster.kubeconfig}).findings
        return [each["workload"] for each in findings if each["check"] == "memory-exhaustion-forecast"]

    assert lab.wait_for(forecast, "a forecast from Prometheus alone", interval=3) == [f"{namespace}/store"]
    assert lab.wait_for(lambda: forecast("-n", namespace), "a forecast for the pod", interval=3) == [
        f"{namespace}/store"
    ]


def test_series_renamed_by_ray_or_a_collector_and_a_partial_answer(start, kvdoctor):
    page = (DATA / "cases/upstream/ray-metric-names/input/metrics.prom").read_text()
    pages = {lab.free_port(): text for text in (page, page.replace("ray_", ""), "vllm_router_requests_total 5\n")}
    for port, text in pages.items():
        start(serving("127.0.0.1", port, {"/metrics": lambda text=text: text}))
    jobs = {"engines": [f"127.0.0.1:{port}" for port in pages]}
    prometheus = start(lab.Prometheus(jobs, remote_read=f"http://127.0.0.1:{lab.free_port()}/read"))
    scraped(prometheus, "up == 1", len(pages))

    report = kvdoctor.check("--prometheus", prometheus.url, "--window=0").json

    engines = {f"127.0.0.1:{port}" for port in list(pages)[:2]}
    assert {each["subject"] for each in report["examined"]} == engines
    assert {each["subject"] for each in report["findings"] if each["severity"] != "info"} == engines
    assert any("may be partial" in gap["why"] and "refused" in gap["why"] for gap in report["not_checked"])
