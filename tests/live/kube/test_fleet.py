"""`--agent` and `--prometheus` against canned replies. tests/real has the real servers."""

import pytest

from kvdoctor.app.options import Options
from kvdoctor.app.pipeline import check
from kvdoctor.live.monitoring.prometheus_api import one_of
from kvdoctor.output.json_report import as_data
from tests.live.kube.fake_api import oversized
from tests.support import alarms, checked, engine, gaps, report_of, run

OVER_LIMIT = "cpu-cache-exceeds-memory-limit"


def from_agents(api, *replies):
    for number, reply in enumerate(replies):
        api.routes[f"/{number}/report"] = lambda _, reply=reply: reply
    return checked(check(Options(agents=tuple(f"{api.url}/{number}" for number in range(len(replies))))))


def from_prometheus(api, series, warnings=(), **options):
    """`series` maps the start of a query to its (labels, value) pairs."""

    def answer(query):
        found = next((pairs for start, pairs in series.items() if query["query"].startswith(start)), [])
        found = [({}, 1e9)] if query["query"] == "vector(time())" else found
        result = [{"metric": labels, "value": [1e9, str(value)]} for labels, value in found]
        return 200, {"status": "success", "data": {"result": result}, "warnings": warnings}

    api.routes["/api/v1/query"] = answer
    return checked(check(Options(prometheus=api.url, **options)))


def test_a_healthy_agent_counts_as_examined(api):
    report = from_agents(api, (200, as_data(report_of({"chat.yaml": engine()}))))

    assert (report.status, [each.subject for each in report.examined]) == ("ok", ["llm/chat"])


def test_two_agents_that_see_one_workload_give_one_finding(api):
    reply = 200, as_data(report_of({"chat.yaml": oversized()}))

    assert alarms(from_agents(api, reply, reply)) == [OVER_LIMIT]


def test_sidecars_that_each_say_loopback_are_told_apart(api):
    data = as_data(report_of({"chat.yaml": oversized()}))
    local = "http://127.0.0.1:8000"
    data["findings"] = [data["findings"][0] | {"id": f"x:{local}", "subject": local, "workload": local}]

    subjects = [finding.subject for finding in from_agents(api, (200, data), (200, data)).findings]

    assert sorted(subjects) == [f"{local} at {api.url}/0", f"{local} at {api.url}/1"]


@pytest.mark.parametrize(
    ("reply", "said"),
    [
        ((503, "stalled"), "no current report: stalled"),
        ((200, "<html>"), "not a kvdoctor report"),
        ((200, {"schema": 2}), "schema 2"),
        ((200, {"schema": 1, "status": "unknown"}), "examined nothing"),
        ((401, ""), "--token"),
    ],
)
def test_an_agent_without_a_report_is_not_healthy(api, reply, said):
    report = from_agents(api, reply)

    assert report.status == "unknown" and said in gaps(report)


def sidecar_findings():
    labels = {"check": OVER_LIMIT, "severity": "critical", "subject": "http://127.0.0.1:8000", "namespace": "llm"}
    pods = [f"chat-7d9c6b5f48-x2lq{n}" for n in range(2, 5)]
    return {"kvdoctor_finding": [(labels | {"pod": pod, "instance": pod}, 1) for pod in pods]}


def test_one_fault_on_every_sidecar_is_one_finding(api):
    (finding,) = from_prometheus(api, sidecar_findings()).findings

    assert (finding.check, finding.replicas) == (OVER_LIMIT, 3) and "llm/chat" in finding.subject


def test_an_agent_does_not_read_findings_back(api):
    assert from_prometheus(api, sidecar_findings(), relay=False).findings == []


@pytest.mark.parametrize(("age", "up", "status"), [(10, 1, "ok"), (3600, 1, "unknown"), (10, 0, "unknown")])
def test_an_agent_in_prometheus_counts_only_while_it_runs_and_sees(api, age, up, status):
    agent = {"instance": "agent:9817"}
    series = {"time() - kvdoctor_last": [(agent, age)], "kvdoctor_source_up": [(agent | {"source": "host"}, up)]}

    assert from_prometheus(api, series).status == status


def test_something_else_than_prometheus_is_named(api):
    api.routes["/api/v1/query"] = lambda _: (404, "no such page")

    result = run("check", "--prometheus", api.url, "--format=json")

    assert result.exit_code == 2 and "not as Prometheus does" in result.output


@pytest.mark.parametrize("flag", ["--agent", "--prometheus"])
def test_only_http_addresses_are_taken(flag):
    result = run("check", flag, "redis://127.0.0.1:1")

    assert result.exit_code == 2 and "use an http://" in result.output


def test_label_values_stay_text_in_a_query():
    assert one_of(['a"}', "10.0.0.1:80"]) == r'"10\\.0\\.0\\.1:80|a\"\\}"'


def test_a_warning_is_reported_once_and_without_the_header(api):
    warnings = ["store 10.0.0.7 of tenant team-blue is down", "PromQL info: metric might not be a counter"]

    report = from_prometheus(api, {}, warnings, prometheus_headers=("X-Scope-OrgID: team-blue",))

    assert [gap.why for gap in report.not_checked if "partial" in gap.why] == [
        "its answer may be partial: store 10.0.0.7 of tenant [redacted] is down"
    ]


def test_a_header_goes_to_prometheus_alone(api):
    from_prometheus(api, {})
    api.requests.clear()
    variables = {"KVDOCTOR_PROMETHEUS_HEADER": "X-Scope-OrgID: a\nAuthorization: Basic aHVudGVyMjI="}

    result = run("check", "--prometheus", api.url, "--agent", f"{api.url}/agent", env=variables)

    sent = {path.split("/")[1]: authorization for path, _, authorization in api.requests}
    assert sent == {"api": "Basic aHVudGVyMjI=", "agent": None} and "aHVudGVyMjI" not in result.output


@pytest.mark.parametrize("header", ["hunter22", "A: hunter22\r\nB: c", "A: hunter22\u00e9", "hunter22:"])
def test_a_malformed_header_is_refused_without_being_shown(api, header):
    result = run("check", "--prometheus", api.url, "--prometheus-header", header)

    assert result.exit_code == 2 and "NAME: VALUE" in result.output and "hunter22" not in result.output
    assert not api.requests
