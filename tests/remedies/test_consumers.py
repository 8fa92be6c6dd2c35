"""Values that something else uses, in each kind of file: the exact edit that is made, or why none is."""

# ruff: noqa: E501 - one case to a line reads best

from pathlib import Path

import pytest

from kvdoctor.inputs.files import FileSource
from tests.remedies.fixing import TRANSFER, contents
from tests.support import engine, run

SIZE, ALLOCATOR = "LMCACHE_MAX_LOCAL_CPU_SIZE", "PYTORCH_CUDA_ALLOC_CONF"
EXPANDABLE, IMAGE = f"{ALLOCATOR}=expandable_segments:True", "lmcache/vllm-openai:v0.4.7"
ARGUMENTS = f"org/model --kv-transfer-config '{TRANSFER}'"
MP = """vllm serve m --kv-transfer-config '{"kv_connector":"LMCacheMPConnector","kv_role":"kv_both","kv_load_failure_policy":"recompute"}'"""
SERVER = "pip install lmcache==0.5.5\nlmcache server --http-port 8000 --l1-size-gb 6 --eviction-policy LRU &"
UNIT = f"[Unit]\nDescription=Bob's engine\n[Service]\nMemoryMax=16G\nEnvironmentFile=/etc/kv.env\nExecStart=/bin/vllm serve {ARGUMENTS}\n"
SERVICE = f"services:\n  small:\n    image: {IMAGE}\n    command: {ARGUMENTS}\n    mem_limit: 16g\n"
MODEL = "  - name: {0}\n    repository: lmcache/vllm-openai\n    tag: v0.4.7\n    modelURL: org/{0}\n    limitMemory: {1}\n    lmcacheConfig: "
VALUES = f"servingEngineSpec:\n  modelSpec:\n{MODEL.format('a', '256Gi')}&kv {{enabled: true, cpuOffloadingBufferSize: '100'}}\n{MODEL.format('b', '16Gi')}*kv\n"


def script(*lines):
    return "\n".join(["#!/bin/bash", *lines, ""])


def docker(options, memory="16g"):
    return f"docker run --memory {memory} -e PYTHONHASHSEED=0 {options} {IMAGE} {ARGUMENTS}"


def limited(memory):
    return engine("chat", env={SIZE: "100"}, resources={"limits": {"memory": memory}})


EDITED = {
    "one use": ({"a.sh": script("N=100", docker(f"-e {SIZE}=$N"))}, "N=100", "N=14"),
    "arithmetic": ({"a.sh": script("N=100", docker(f'-e "{SIZE}=$N"'), "fallocate -l $((N+1))G f")}, "=$N", "=14"),
    "argument": ({"a.sh": script("go() {", "truncate -s ${1}G f", docker(f"-e {SIZE}=$1"), "}", "go 100")}, "=$1", "=14"),
    "array": ({"a.sh": script(f"E=(-e {SIZE}=100)", docker('"${E[@]}"'), 'docker run "${E[@]}" warm')}, '" lmcache', f'" -e {SIZE}=14 lmcache'),
    "healthy branch": ({"a.sh": script("N=100", 'if [ "$1" ]; then', docker(f"-e {SIZE}=$N", "256g"), "else", docker(f'-e "{SIZE}=$N"'), "fi")}, '=$N"', '=14"'),
    "sourced by one": ({"env.sh": f"export A=1\nexport {EXPANDABLE}\n", "a.sh": script(". ./env.sh", MP)}, f"export {EXPANDABLE}\n", ""),
    "sourced by two": ({"a.sh": script(". ./env.sh", MP), "env.sh": f"export {EXPANDABLE}\n", "b.sh": script(". ./env.sh", "torchrun t.py")}, "vllm", f"env -u {ALLOCATOR} vllm"),
    "status of a function": ({"a.sh": script("f() {", "[ -d x ] && cd x", f"export {EXPANDABLE}", "}", "f", MP)}, f"export {EXPANDABLE}", ":"),
    "unit": ({"a.service": f'[Service]\nEnvironment="{EXPANDABLE}"\nExecStart=/bin/{MP}\n'}, f'Environment="{EXPANDABLE}"\n', ""),
    "file of one unit": ({"kv.env": f"{SIZE}=100\n", "a.service": UNIT}, "100", "14"),
    "file of two units": ({"a.service": UNIT, "kv.env": f"{SIZE}=100\n", "b.service": "[Service]\nEnvironmentFile=/etc/kv.env\nExecStart=/bin/warm\n"}, "=/bin", f"=/usr/bin/env {SIZE}=14 /bin"),
    "Makefile": ({"Makefile": f"SIZE := 100\nserve:\n\t{docker(f'-e {SIZE}=$(SIZE)')}\ndisk:\n\ttruncate -s $(SIZE)G f\n"}, "=$(SIZE)", "=14"),
    "Dockerfile": ({"Dockerfile": f"FROM {IMAGE}\nENV LMCACHE_LOCAL_DISC=/d\nRUN mkdir $LMCACHE_LOCAL_DISC\nENTRYPOINT vllm serve {ARGUMENTS}\n"}, "DISC", "DISK"),
    "interpolation": ({"compose.yaml": f"{SERVICE}    env_file: .env\n  b:\n    image: w\n    command: x ${{{SIZE}}}\n", ".env": f"{SIZE}=100\n"}, ".env\n", f'.env\n    environment:\n      {SIZE}: "14"\n'),
    "Helm anchor": ({"values.yaml": VALUES}, " *kv\n", '\n      <<: *kv\n      cpuOffloadingBufferSize: "14"\n'),
    "healthy namesake": ({"staging/a.yaml": limited("16Gi"), "prod/a.yaml": limited("256Gi")}, "'100'", "'14'"),
}  # fmt: skip
REFUSED = {
    "loop": ({"a.sh": script("for m in 16 256; do", docker(f"--name e$m -e {SIZE}=100", "${m}g"), "done")}, "does not have the fault"),
    "empty argument": ({"a.sh": script("pip install lmcache==0.5.5", "E=--enable-cumem-allocator", f'{MP} "$E"')}, "other settings"),
    "port in another script": ({"a.sh": script(SERVER, MP), "wait.sh": script("curl localhost:8000/healthcheck")}, "wait.sh may expect it"),
    "name in a program": ({"a.sh": script("pip install lmcache==0.4.7", "export LMCACHE_CHUNKSIZE=512", "python w.py", f"vllm serve {ARGUMENTS}"), "w.py": "import os\nos.environ['LMCACHE_CHUNKSIZE']\n"}, "also used at w.py:2"),
    "hook": ({"a.yaml": engine(env={"LMCACHE_LOCAL_DISC": "/d"}, lifecycle={"preStop": {"exec": {"command": ["sh", "-c", "rm -r $LMCACHE_LOCAL_DISC/*"]}}})}, "uses LMCACHE_LOCAL_DISC"),
    "extended": ({"compose.yaml": f"{SERVICE}    environment: [{SIZE}=100]\n  b:\n    extends: small\n    mem_limit: 256g\n"}, "b extends small"),
}  # fmt: skip


def fixed(files):
    for name, text in files.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    output = run("fix", ".", "--apply", "--yes", env={"COLUMNS": "400"}).output
    return {name: data.decode() for name, data in contents().items()}, output


@pytest.mark.parametrize("case", EDITED)
def test_only_the_faulty_workload_changes(case):
    files, old, new = EDITED[case]
    first = next(iter(files))

    after, output = fixed(files)

    assert old in files[first] and after == files | {first: files[first].replace(old, new)}, output


@pytest.mark.parametrize("case", REFUSED)
def test_an_edit_that_would_reach_something_else_gives_way_to_steps(case):
    files, reason = REFUSED[case]

    after, output = fixed(files)

    assert after == files and reason in output


def test_many_faults_are_planned_in_as_many_readings_as_one(monkeypatch):
    readings, collect = [], FileSource.collect
    monkeypatch.setattr(FileSource, "collect", lambda self: readings.append(self) or collect(self))
    counts = []
    for faults in (1, 20):
        engines = (engine(f"chat-{number}", env={"LMCACHE_CHUNKSIZE": "512"}) for number in range(faults))
        Path("all.yaml").write_text("---\n".join(engines))
        readings.clear()
        assert f"to make {faults} change" in run("fix", ".").output
        counts.append(len(readings))

    assert counts[0] == counts[1]
