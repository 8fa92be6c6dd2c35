"""The output of real servers and charts: quiet where it was healthy, and the root cause first where it was not."""

import re

import pytest

from tests.support import CAPTURES, alarms, report_on


def healthy_scenarios():
    rows = [line.split("|") for line in (CAPTURES / "README.md").read_text().splitlines() if line.startswith("| `")]
    servers = [
        name
        for row in rows
        if row[-2].strip() in ("healthy", "recovered", "misleading")
        for name in re.findall("`(.*?)`", row[1])
    ]
    charts = [
        f"{page.parent.name}/{name}"
        for page in sorted(CAPTURES.glob("production-stack-*/README.md"))
        for name in re.findall(r"\| `(.*?)` \| \*\*yes", page.read_text())
    ]
    return servers + charts


ROOTS = {
    "lmcache-coordinator-0.5.7.post1/default-quota-zero": "unregistered-tenant-wiped",
    "lmcache-coordinator-0.5.7.post1/tenant-over-quota": "tenant-over-quota",
    "lmcache-engine-0.4.1/controller-no-instance-id": "controller-instance-id-unset",
    "lmcache-engine-0.4.7/hyperpod-no-daemon": "daemon-missing",
    "lmcache-engine-0.4.7/hyperpod-shm-is-directory": "daemon-missing",
    "lmcache-engine-0.5.7.post1/controller-too-few-ports": "controller-port-count",
    "lmcache-engine-0.5.7.post1/env-and-config-file": "setting-unparsable",
    "lmcache-engine-0.5.7.post1/redis-killed": "remote-store-unreachable",
    "lmcache-engine-0.5.7.post1/redis-maxmemory-noeviction": "redis-full-noeviction",
    "lmcache-engine-0.5.7.post1/redis-unreachable-at-start": "remote-store-unreachable",
    "lmcache-legacy-server-0.5.6/server-killed": "cache-server-unbounded",
    "lmcache-legacy-server-0.5.6/unbounded-growth": "cache-server-unbounded",
    "lmcache-mp-server-0.5.7.post1/env-ignored": "setting-not-read",
    "lmcache-mp-server-0.5.7.post1/port-in-use": "port-collision",
    "lmcache-mp-server-0.5.7.post1/redis-killed": "l2-stores-failing",
    "lmcache-mp-server-0.5.7.post1/redis-maxmemory-noeviction": "redis-full-noeviction",
    "production-stack-0.1.12/cache-server-dropped": "helm-value-ignored",
    "production-stack-0.1.12/cpu-offload-over-limit": "cpu-cache-exceeds-memory-limit",
    "production-stack-0.1.12/kvaware-reply-port-unexposed": "link-has-no-listener",
    "production-stack-0.1.12/kvaware-too-few-worker-ports": "controller-port-count",
    "vllm-0.32.0/lmcache-inprocess-0.5.6-hyperpod-no-daemon": "daemon-missing",
    "vllm-0.32.0/lmcache-mp-server-absent-at-start": "mp-server-unreachable",
    "vllm-0.32.0/lmcache-mp-server-fast-restart": "worker-not-registered",
    "vllm-0.32.0/lmcache-mp-server-killed": "mp-server-unreachable",
    "vllm-0.32.0/lmcache-mp-transfer-mode-mismatch": "mp-transfer-mode-mismatch",
}


def test_the_healthy_scenarios_are_found():
    assert len(healthy_scenarios()) == 22


@pytest.mark.parametrize("scenario", healthy_scenarios())
def test_healthy_capture_is_quiet(scenario):
    assert alarms(report_on(CAPTURES / scenario)) == []


@pytest.mark.parametrize(("scenario", "root"), ROOTS.items())
def test_faulty_capture_starts_with_its_root(scenario, root):
    assert alarms(report_on(CAPTURES / scenario))[0] == root


@pytest.mark.parametrize(
    "scenario", [name for name in ROOTS if name.startswith("production") and "dropped" not in name]
)
@pytest.mark.parametrize("file", ["values.yaml", "rendered.yaml"])
def test_chart_fault_is_found_from_either_file_alone(scenario, file):
    assert alarms(report_on(CAPTURES / scenario / file)) == [ROOTS[scenario]]
