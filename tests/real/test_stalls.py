"""A real process that is stopped, and one fault that reaches Prometheus twice."""

from tests.exporters.stand_ins import Target
from tests.real import lab

EVICTING = {"maxmemory": "64mb", "maxmemory-policy": "allkeys-lru"}


def test_a_stopped_store_is_there_and_needs_no_restart(start, kvdoctor):
    store = start(lab.Redis(EVICTING))

    def findings():
        report = kvdoctor.check("--host", "--window=0", "--timeout=3s")
        return [each for each in report.findings if str(store.port) in each["subject"] and each["severity"] != "info"]

    with store.frozen():
        (finding,) = findings()

    assert "is there but stopped" in finding["summary"]
    assert f"SIGCONT to process {store.pid}" in finding["fix"] and "restart" not in finding["fix"].lower()
    lab.wait_for(lambda: not findings(), "the store to be found well")


def test_an_agents_finding_and_the_raw_series_are_one_finding(start, kvdoctor):
    page = "vllm:kv_cache_usage_perc 0.3\nvllm:num_requests_running 8\nvllm:num_requests_waiting 40\n"
    engine = start(Target({"/metrics": page}))
    agent = start(kvdoctor.agent("--url", engine.url, "--interval=1s", "--timeout=30s"))
    prometheus = start(lab.Prometheus({"kvdoctor": [agent.address], "vllm": [engine.address]}))
    for series in ("kvdoctor_finding", "vllm:num_requests_waiting"):
        lab.wait_for(lambda: prometheus.query(series), series)  # noqa: B023

    (finding,) = kvdoctor.check("--prometheus", prometheus.url, "--window=0").findings

    assert finding["check"] == "requests-queueing" and "40 requests are waiting" in finding["summary"]
    assert "kvdoctor_finding" in finding["evidence"][-1]["text"]
