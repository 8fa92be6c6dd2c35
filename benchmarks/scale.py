"""What ten times the files, pods and series cost, and what planning many remedies costs.

Every workload has a name of its own, and all lie in one folder, since that is where kvdoctor looks for what belongs
together.
"""

import json
import re
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import yaml

from benchmarks.harness import Scoreboard, installed_kvdoctor, side_by_side
from tests.support import CAPTURES, MP, deployment, engine, service

RECORDED = CAPTURES / "vllm-0.32.0/lmcache-inprocess-0.5.6-redis-healthy"
NAME = "chat-NUMBER"
MOST_TIMES, REPEATS, FEW_FAULTS = 12, 3, 10
TRANSFER = """--kv-transfer-config '{"kv_connector":"LMCacheConnectorV1","kv_role":"kv_both"}'"""

Files = dict[str, str]


def copies(text: str, count: int) -> list[str]:
    return [text.replace("NUMBER", f"{number:05}") for number in range(count)]


def numbered(name: str, text: str, count: int) -> Files:
    return dict(zip(copies(name, count), copies(text, count), strict=True))


def faulty_engine() -> str:
    """With a misspelt variable, a secret and a store of its own."""
    variables = {"LMCACHE_CHUNKSIZE": "512", "HF_TOKEN": "NUMBER-s3cr3t", "LMCACHE_REMOTE_URL": f"redis://{NAME}:6379"}
    return engine(NAME, env=variables)


def manifests(count: int) -> Files:
    store = deployment("store-NUMBER", image="redis:7")
    documents = [faulty_engine(), store, service(NAME, 6379, selects="store-NUMBER")]
    return numbered(f"{NAME}.yaml", "---\n".join(documents), count)


def configs(count: int) -> Files:
    command = f"#!/bin/sh\nLMCACHE_CONFIG_FILE={NAME}.yaml vllm serve org/Llama-8B --port 8000\n"
    return numbered(f"{NAME}.sh", command, count) | numbered(
        f"{NAME}.yaml", "chunk_size: 256\nlocal_cpu: true\n", count
    )


def variables(count: int) -> Files:
    return numbered(f"{NAME}.yaml", engine(NAME), count) | numbered(f"{NAME}.env", "LMCACHE_CHUNK_SIZE=256\n", count)


def logs(count: int) -> Files:
    return numbered(f"{NAME}.log", (RECORDED / "vllm.log").read_text(), count)


def pages(count: int) -> Files:
    """Of replicas that started at different times."""
    page = (RECORDED / "vllm-metrics-2.prom").read_text()
    return numbered(f"{NAME}.prom", page + "process_start_time_seconds 17NUMBER000\n", count)


def pods(count: int) -> Files:
    """As `kubectl get pods -o yaml` would give them: MP engines, none a replica of another."""
    workload = yaml.safe_load(engine(NAME, transfer=MP, env={"LMCACHE_CHUNK_SIZE": "NUMBER"}))
    status = {"phase": "Running", "containerStatuses": [{"name": "main", "ready": True, "restartCount": 0}]}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": workload["metadata"], "status": status}
    item = f"- {json.dumps(pod | {'spec': workload['spec']['template']['spec']})}\n"
    return {"pods.yaml": "apiVersion: v1\nkind: List\nitems:\n" + "".join(copies(item, count))}


def replicas(count: int) -> Files:
    """`kubectl get pods -o yaml` of 40 workloads, in 15 MB for 10,000 pods."""
    spec = yaml.safe_load(engine(env={f"VLLM_SETTING_{each}": "1" for each in range(15)}))["spec"]["template"]["spec"]
    status = {"phase": "Running", "containerStatuses": [{"name": "main", "ready": True, "restartCount": 0}]}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": NAME}, "spec": spec, "status": status}
    item = yaml.safe_dump([pod])
    items = (item.replace("NUMBER", f"{each % 40}-7d9f8b6c5d-{each:05}") for each in range(count))
    return {"pods.yaml": "apiVersion: v1\nkind: List\nitems:\n" + "".join(items)}


def series(count: int) -> Files:
    """One page, with the series of many data-parallel engines."""
    samples = re.findall(r'^.*engine="0".*\n', (RECORDED / "vllm-metrics-2.prom").read_text(), re.MULTILINE)
    one_engine = "".join(samples).replace('engine="0"', 'engine="NUMBER"')
    return {"metrics.prom": "".join(copies(one_engine, count // len(samples)))}


def faulty_files(count: int) -> Files:
    return numbered(f"{NAME}.yaml", engine(NAME, env={"LMCACHE_CHUNKSIZE": "512"}), count)


def faulty_documents(count: int) -> Files:
    return {"engines.yaml": "---\n".join(faulty_files(count).values())}


def faulty_services(count: int) -> Files:
    """Each needs a value of its own in place of the anchor's, which a healthy service keeps."""
    start = "x-env: &env\n  PYTHONHASHSEED: '0'\n  LMCACHE_MAX_LOCAL_CPU_SIZE: '100'\nservices:\n"
    body = f"    image: lmcache/vllm-openai:v0.4.7\n    command: org/NUMBER {TRANSFER}\n    environment: *env\n"
    faulty = copies(f"  {NAME}:\n{body}    mem_limit: 16g\n", count)
    return {"compose.yaml": f"{start}  healthy:\n{body}    mem_limit: 256g\n{''.join(faulty)}"}


def faulty_commands(count: int) -> Files:
    options = f"--name {NAME} --memory 16g -e PYTHONHASHSEED=0 -e LMCACHE_MAX_LOCAL_CPU_SIZE=100"
    command = f"docker run -d {options} lmcache/vllm-openai:v0.4.7 org/NUMBER {TRANSFER}\n"
    return {"serve.sh": "#!/bin/sh\n" + "".join(copies(command, count))}


INPUTS = {manifests: 200, configs: 200, variables: 200, logs: 50, pages: 200, pods: 200, replicas: 1000, series: 50_000}
"""The smaller size of each."""
MOST_MIB = {pages: 150, replicas: 200, series: 100}


def written(files: Files, folder: str) -> str:
    for name, text in files.items():
        Path(folder, name).write_text(text)
    return folder


def grow(board: Scoreboard, make: Callable[[int], Files], count: int) -> None:
    print(f"kvdoctor check on {make.__name__}, median of {REPEATS}")
    with tempfile.TemporaryDirectory() as few, tempfile.TemporaryDirectory() as many:
        folders = written(make(count), few), written(make(10 * count), many)
        commands = ([installed_kvdoctor(), "check", folder, "--format=json"] for folder in folders)
        small, large = side_by_side(*commands, repeats=REPEATS)
    examined = json.loads(large.output)["examined"]
    board.require("it was examined, and nothing raised", bool(examined) and " raised " not in large.output)
    board.show(f"{count:,}, CPU", small.cpu_seconds, "s")
    board.show(f"{10 * count:,}, CPU", large.cpu_seconds, "s")
    board.show(f"{10 * count:,}, peak memory", large.peak_mib, "MiB", most=MOST_MIB.get(make))
    board.show("CPU for ten times the input", large.cpu_seconds / small.cpu_seconds, "x", most=MOST_TIMES)


def plan_remedies(board: Scoreboard, make: Callable[[int], Files]) -> None:
    print(f"kvdoctor fix on {make.__name__.replace('_', ' ')}, median of {REPEATS}")
    with tempfile.TemporaryDirectory() as few, tempfile.TemporaryDirectory() as many:
        folders = written(make(FEW_FAULTS), few), written(make(10 * FEW_FAULTS), many)
        small, large = side_by_side(*([installed_kvdoctor(), "fix", folder] for folder in folders), repeats=REPEATS)
    board.require("each has its change", f"to make {10 * FEW_FAULTS} changes" in large.output)
    board.show(f"{FEW_FAULTS}, CPU", small.cpu_seconds, "s")
    board.show(f"{10 * FEW_FAULTS}, CPU", large.cpu_seconds, "s")
    board.show("CPU for ten times the faults", large.cpu_seconds / small.cpu_seconds, "x", most=MOST_TIMES)


def main() -> int:
    board = Scoreboard()
    for make, count in INPUTS.items():
        grow(board, make, count)
    for make in (faulty_files, faulty_documents, faulty_services, faulty_commands):
        plan_remedies(board, make)
    return board.exit_status


if __name__ == "__main__":
    sys.exit(main())
