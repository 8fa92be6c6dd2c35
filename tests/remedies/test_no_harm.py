"""Faults planted in seeded scripts and manifests: `fix` cures them or gives steps, and changes nothing else.

What a script does is taken from bash, and what a manifest says from PyYAML, so neither rests on kvdoctor's readers.
Set SEEDS for a longer run.
"""

import os
import random
import subprocess
from pathlib import Path

import pytest
import yaml

from tests.remedies.fixing import TRANSFER, contents, write
from tests.support import report_on, run

SIZE, ALLOCATOR = "LMCACHE_MAX_LOCAL_CPU_SIZE", "PYTORCH_CUDA_ALLOC_CONF"
IMAGE = "lmcache/vllm-openai:v0.4.7"
MP = '{"kv_connector":"LMCacheMPConnector","kv_role":"kv_both","kv_load_failure_policy":"recompute"}'
FAULTS = [
    (ALLOCATOR, "expandable_segments:True", MP),
    (SIZE, "8Gi", TRANSFER),
    ("LMCACHE_CHUNKSIZE", "512", TRANSFER),
]
"""One that is cured by removing a variable, one by changing it and one by renaming it."""
SETTINGS = [
    "export {name}={value}",
    'export OTHER=1 {name}="{value}"',
    "{name}={value}\nexport {name}",
    "declare -x {name}='{value}'  # tuned",
    'VALUE={value}\nexport {name}="$VALUE"',
    'VALUE={value}\nexport {name}=$VALUE\ntool "$VALUE"',
    "export {name}=${{UNSET:-{value}}}",
]
PLACES = [
    "{}",
    "if [ $TP -gt 1 ]; then\n{}\nfi",
    "if [ $TP -gt 4 ]; then\n  tool big\nelse\n{}\nfi",
    "[ $TP -gt 1 ] &&\n  {}",
    "[ $TP -gt 4 ] || {}",
    "{{\n{}\n}} && tool after",
    "for attempt in 1; do\n{}\ndone",
    "case $TP in\n2)\n{}\n;;\nesac",
    "tune() {{\n{}\n}}\ntune",
    "tune() {{\n[ $TP -gt 4 ] && tool big\n{}\n}}\ntune || exit",
    "source ./common.sh",
]
BYSTANDERS = [
    "",
    "",
    'tool "${name}/*"',
    "echo ${{{name}}} | tool",
    "trap 'tool ${name}' EXIT",
    'COPY="${name}"\ntool "$COPY"',
    '[[ -n "${name}" ]] && tool set',
    "python3 train.py",
    "sh ./child.sh",
]
LAUNCHES = ["{}", "{} 2>&1 | cat", "cd . && {}", "nohup {} &\nwait", "serve() {{\n  {}\n}}\nserve", "( exec {} )"]
RECORDER = '#!/bin/sh\necho "${0##*/} $* |" $(env | grep -E "^(LMCACHE|PYTORCH|OTHER)" | sort) >> "$RECORD"\n'


def alarms_by_id():
    return {each.id for each in report_on(".", lmcache_version="0.4.7").findings if each.severity != "info"}


def fix():
    """Whether it changed anything. If so, a fault has gone and none has come."""
    before, faults = contents(), alarms_by_id()
    result = run("fix", ".", "--apply", "--yes", "--lmcache-version", "0.4.7")
    assert faults and "rolled back" not in result.output.lower() and " raised " not in result.output, result.output
    assert contents() == before or alarms_by_id() < faults
    return contents() != before


def commands_run(tools):
    """Each command that bash starts, with its arguments and the variables that matter."""
    record = tools / "record"
    record.write_text("")
    variables = {"PATH": f"{tools}:{os.environ['PATH']}", "RECORD": str(record)}
    done = subprocess.run(["bash", "serve.sh"], env=variables, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert (done.returncode, done.stderr) == (0, ""), contents()
    return [*record.read_text().splitlines(), done.stdout]


def plant_in_script(chance):
    name, value, transfer = chance.choice(FAULTS)
    place = chance.choice(PLACES)
    setting = chance.choice([each for each in SETTINGS if not (each.startswith("declare") and "tune" in place)])
    setting = setting.format(name=name, value=value)
    launch = f"vllm serve org/model \\\n  --kv-transfer-config '{transfer}'"
    bystander = chance.choice(BYSTANDERS).format(name=name)
    lines = ["#!/bin/bash", "set -u", "TP=2", "export PYTHONHASHSEED=0", place.format(setting), bystander]
    write({"serve.sh": "\n".join([*lines, chance.choice(LAUNCHES).format(launch), ""])})
    write({"common.sh": f"{setting}\n"} if "common" in place else {})
    write({"child.sh": f'tool "${name}"\n'} if "child" in bystander else {})
    return name


def test_a_script_runs_every_other_command_as_before(tmp_path, monkeypatch):
    tools = tmp_path / "tools"
    tools.mkdir()
    for program in ("vllm", "tool", "python3"):
        (tools / program).write_text(RECORDER)
        (tools / program).chmod(0o755)
    seeds, cured = int(os.environ.get("SEEDS", 40)), 0
    for seed in range(seeds):
        (tmp_path / str(seed)).mkdir()
        monkeypatch.chdir(tmp_path / str(seed))
        name = plant_in_script(random.Random(seed))
        before = commands_run(tools)

        if not fix():
            continue

        cured += 1
        after = commands_run(tools)
        assert len(after) == len(before), (seed, contents())
        for old, new in zip(before, after, strict=True):
            if old.startswith("vllm"):
                kept = [[word for word in each.split() if not word.startswith(name[:13])] for each in (old, new)]
                assert old != new and kept[0] == kept[1], (seed, contents())
            else:  # A misspelt name is corrected for everyone.
                assert new in (old, old.replace("CHUNKSIZE", "CHUNK_SIZE")), (seed, contents())
    assert cured >= 0.9 * seeds


def compose_project(chance):
    """A small engine whose tier does not fit, and others that take the size from the same place."""
    way = chance.choice(["alias", "list alias", "merge", "service merge", "env_file", "extends", "config"])
    variables = {"PYTHONHASHSEED": "0", SIZE: "100", "LMCACHE_LOCAL_CPU": "true"}
    start, shared, files = f"x-env: &env {yaml.safe_dump(variables, default_flow_style=True, width=200)}", "", {}
    match way:
        case "alias":
            shared = "environment: *env"
        case "list alias":
            start, shared = f"x-env: &env [PYTHONHASHSEED=0, {SIZE}=100]\n", "environment: *env"
        case "merge":
            shared = "environment:\n      <<: *env\n      OTHER: x"
        case "service merge":
            start, shared = f"x-base: &base\n  environment:\n    PYTHONHASHSEED: 0\n    {SIZE}: 100\n", "<<: *base"
        case "env_file":
            shared, files = "env_file: kv.env", {"kv.env": f"PYTHONHASHSEED=0\n{SIZE}=100\n"}
        case "extends":
            shared = "extends: {file: common.yaml, service: base}"
            files = {"common.yaml": yaml.safe_dump({"services": {"base": {"environment": variables}}})}
        case "config":
            shared = (
                "environment: [PYTHONHASHSEED=0, LMCACHE_CONFIG_FILE=/c/kv.yaml]\n    volumes: [./kv.yaml:/c/kv.yaml]"
            )
            files = {"kv.yaml": "chunk_size: 256\nmax_local_cpu_size: 100\n"}
    engine = f"image: {IMAGE}\n    command: org/model --kv-transfer-config '{TRANSFER}'\n    mem_limit: "
    others = {"large": f"{engine}256g", "warmer": "image: org/warmer:1"}
    services = [("small", f"{engine}16g"), *chance.sample(sorted(others.items()), chance.randint(1, 2))]
    chance.shuffle(services)
    body = "".join(f"  {name}:\n    {own}\n    {shared}\n" for name, own in services)
    write({"compose.yaml": f"{start}services:\n{body}", **files})


def kubernetes_objects(chance):
    way = chance.choice(["envFrom", "key", "config"])
    data, seed = {SIZE: "100"}, {"name": "PYTHONHASHSEED", "value": "0"}
    shared, volumes = {"envFrom": [{"configMapRef": {"name": "kv"}}], "env": [seed]}, []
    if way == "key":
        shared = {"env": [seed, {"name": SIZE, "valueFrom": {"configMapKeyRef": {"name": "kv", "key": SIZE}}}]}
    elif way == "config":
        data, volumes = {"kv.yaml": "max_local_cpu_size: 100\n"}, [{"name": "c", "configMap": {"name": "kv"}}]
        path = {"name": "LMCACHE_CONFIG_FILE", "value": "/c/kv.yaml"}
        shared = {"env": [seed, path], "volumeMounts": [{"name": "c", "mountPath": "/c"}]}

    def workload(kind, name, **container):
        pod = {"containers": [{"name": "main", **shared, **container}], "volumes": volumes}
        return {"kind": kind, "metadata": {"name": name}, "spec": {"template": {"spec": pod}}}

    def engine(name, memory):
        arguments = [f"org/{name}", "--kv-transfer-config", TRANSFER]
        return workload("Deployment", name, image=IMAGE, args=arguments, resources={"limits": {"memory": memory}})

    others = chance.sample(
        [engine("large", "256Gi"), workload("Job", "warmer", image="org/warmer:1")], chance.randint(1, 2)
    )
    objects = [engine("small", "16Gi"), {"kind": "ConfigMap", "metadata": {"name": "kv"}, "data": data}, *others]
    chance.shuffle(objects)
    if chance.random() < 0.5:
        write({"all.yaml": yaml.safe_dump_all(objects)})
    else:
        write({f"{each['metadata']['name']}.yaml": yaml.safe_dump(each) for each in objects})


def all_but_the_small_engine():
    found = {name: data for name, data in contents().items() if not name.endswith(".yaml")}
    for path in Path().glob("*.yaml"):
        for index, document in enumerate(yaml.safe_load_all(path.read_text())):
            document.get("services", {}).pop("small", None)
            if document.get("metadata") != {"name": "small"}:
                found[path.name, index] = document
    return found


@pytest.mark.parametrize("seed", range(int(os.environ.get("SEEDS", 12))))
@pytest.mark.parametrize("plant", [compose_project, kubernetes_objects])
def test_a_shared_value_is_overridden_for_the_faulty_workload_alone(plant, seed):
    plant(random.Random(seed))
    before = all_but_the_small_engine()

    assert fix(), contents()

    assert all_but_the_small_engine() == before
