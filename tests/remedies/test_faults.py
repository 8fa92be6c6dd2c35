"""Faults that no recorded incident cures in a file, from the check that finds them to the edit."""

from pathlib import Path

import pytest

from tests.remedies.fixing import TRANSFER, write
from tests.support import alarms, deployment, engine, report_on, run

PROBE = {"exec": {"command": ["python3", "/workspace/LMCache/examples/kubernetes/health_probe.py"]}}
SERVER = {"image": "lmcache/vllm-openai:v0.4.2", "command": ["lmcache_server", "0.0.0.0", "8080"]}
TWO_ENGINES = f"""\
#!/bin/sh
pip install lmcache==0.4.7
export LMCACHE_CONFIG_FILE=kv.yaml PYTHONHASHSEED=0 PROMETHEUS_MULTIPROC_DIR=/tmp
CUDA_VISIBLE_DEVICES=0 vllm serve org/model --port 8000 --kv-transfer-config '{TRANSFER}' &
CUDA_VISIBLE_DEVICES=1 vllm serve org/model --port 8001 --kv-transfer-config '{TRANSFER}'
"""
FAULTS = {
    "metrics directory": (engine(env={"PROMETHEUS_MULTIPROC_DIR": None}), "name: PROMETHEUS_MULTIPROC_DIR"),
    "misspelt setting": (engine(env={"LMCACHE_MAX_LOCAL_CPU_SIZ": "8"}), "name: LMCACHE_MAX_LOCAL_CPU_SIZE\n"),
    "unit in a size": (engine(env={"LMCACHE_MAX_LOCAL_CPU_SIZE": "8Gi"}), 'value: "8"'),
    "shared memory": (engine(args=["-tp", "4"], volumeMounts=[], pod={}), "mountPath: /dev/shm"),
    "probe": (deployment(**SERVER, livenessProbe=PROBE), "tcpSocket:\n            port: 8080"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_the_fault_is_found_and_cured(fault):
    text, written = FAULTS[fault]
    write({"app.yaml": text})
    (curable,) = [finding for finding in report_on(".").findings if finding.changes and "unbounded" not in finding.id]

    result = run("fix", "./app.yaml", "--apply", "--yes", "--only", curable.check)

    assert result.exit_code == 0, result.output
    assert written not in text and written in Path("app.yaml").read_text()
    assert curable.id not in [finding.id for finding in report_on(".").findings]


def test_a_config_file_that_two_engines_share_is_edited_once(folder):
    write({"serve.sh": TWO_ENGINES, "kv.yaml": "chunk_size: 256\nmax_local_cpu_siz: 8\n"})
    assert alarms(report_on(".")) == ["setting-unknown"] * 2

    result = run("fix", f"{folder}/", "--apply", "--yes")

    assert result.exit_code == 0, result.output
    assert Path("kv.yaml").read_text() == "chunk_size: 256\nmax_local_cpu_size: 8\n"
