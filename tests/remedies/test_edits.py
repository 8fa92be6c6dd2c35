"""Each kind of change in each kind of file: exactly these characters change, and no others."""

# ruff: noqa: E501 - one edit to a line reads best

from pathlib import Path

import pytest

from kvdoctor.model import Action
from tests.remedies.fixing import TRANSFER, make, remedy_for, write

SET, FLAG, FIELD = Action.SET_VARIABLE, Action.SET_FLAG, Action.SET_TRANSFER_FIELD
REPLACE, RENAME, REMOVE = Action.REPLACE_VALUE, Action.RENAME, Action.REMOVE
SHM = (Action.SET_SHARED_MEMORY, "/dev/shm", str(8 * 2**30))
POLICY = (FIELD, "kv_load_failure_policy", "recompute")
SIZE = "LMCACHE_MAX_LOCAL_CPU_SIZE"

MANIFEST = f"""\
# Café chat
apiVersion: apps/v1
kind: Deployment
metadata: {{name: chat}}
spec:
  template:
    spec:
      containers:
        - name: vllm
          image: lmcache/vllm-openai:v0.4.7
          args:
            - org/model
            - --max-model-len
            - "4096"  # tokens
            - --port=8000
            - --no-enable-prefix-caching
            - --kv-transfer-config
            - '{TRANSFER}'
          env:
            - name: {SIZE}
              value: '4'  # GiB
            - {{name: LMCACHE_CHUNKSIZE, value: "512"}}

          # Generous.
          livenessProbe:
            exec:
              command: [python, probe.py]
            periodSeconds: 30
"""
SHELL_IN_MANIFEST = f"""\
kind: Deployment
metadata:
  name: chat
spec:
  template:
    spec:
      containers:
      - name: vllm
        image: lmcache/vllm-openai:v0.4.7
        command: [bash, -c]
        args:
        - |
          export {SIZE}=4
          vllm serve org/model \\
            --kv-transfer-config '{TRANSFER}'
        env:
        - name: LMCACHE_CONFIG_FILE
          value: /etc/kv/lmcache.yaml
        volumeMounts:
        - {{name: dshm, mountPath: /dev/shm}}
        - {{name: config, mountPath: /etc/kv}}
      volumes:
      - name: dshm
        emptyDir:
          medium: Memory
          sizeLimit: 1Gi
      - name: config
        configMap: {{name: kv}}
---
kind: ConfigMap
metadata:
  name: kv
data:
  lmcache.yaml: |
    chunk_size: 256  # tokens
    local_cpuu: true
"""
JSON = """\
{
  "kind": "Pod",
  "metadata": {"name": "chat"},
  "spec": {
    "containers": [
      {
        "name": "vllm",
        "image": "lmcache/vllm-openai:v0.4.7",
        "args": ["org/model", "--kv-transfer-config", "{\\"kv_connector\\": \\"LMCacheConnectorV1\\"}"],
        "env": [
          {"name": "A", "value": "1"}
        ]
      }
    ]
  }
}
"""
VALUES = """\
# vllm-stack 0.1.11
servingEngineSpec:
  modelSpec:
    - name: chat
      repository: lmcache/vllm-openai
      tag: v0.4.7
      modelURL: org/model
      vllmConfig:
        extraArgs: ["--tensor-parallel-size=2", "--seed=1"]
      lmcacheConfig:
        enabled: true
        instanceId: default1
        cpuOffloadingBufferSize: "4"  # each
cacheserverSpec:
  enabled: true
  tag: "v0.4.7"
"""
COMPOSE = f"""\
x-common: &common
  image: lmcache/vllm-openai:v0.4.7
services:
  chat:
    <<: *common
    command: >
      org/model --max-model-len 4096
      --kv-transfer-config '{TRANSFER}'
    environment:
      {SIZE}: ${{CPU_GB:-4}}
      LMCACHE_CHUNKSIZE: 512
"""
COMPOSE_LISTS = f"""\
services:
  chat:
    image: lmcache/vllm-openai:v0.4.7
    shm_size: 1g
    command: [org/model, --enforce-eager]
    environment:
      - {SIZE}=4
      - A=1
"""
SCRIPT = f"""\
#!/bin/bash
# {SIZE}=4 is plenty
LENGTH=${{LENGTH:-4096}}
export {SIZE}="4" LMCACHE_CHUNKSIZE=512
export A=1  # unused
if true; then
  vllm serve org/model --max-model-len "$LENGTH" \\
    --enforce-eager \\
    --kv-transfer-config "{{\\"kv_connector\\":\\"LMCacheConnectorV1\\"}}" 2>&1 | tee log
fi
"""
DOCKER = f"""\
#!/bin/sh
docker run --gpus all -e "{SIZE}=4" lmcache/vllm-openai:v0.4.7 org/model
"""
HERE_DOCUMENT = f"""\
#!/bin/sh
cat > kv.yaml <<EOF
chunk_size: 256
max_local_cpu_size: 4
EOF
LMCACHE_CONFIG_FILE=kv.yaml vllm serve org/model --kv-transfer-config '{TRANSFER}'
"""
CONFIG = "# Tuned.\nchunk_size: 256\nmax_local_cpu_size: 4GB  # each\nlocal_cpuu: true"
MAKEFILE = "serve:\n\tvllm serve org/model\n"
DOCKERFILE = f'FROM lmcache/vllm-openai:v0.4.7\nENV {SIZE} 4\nENTRYPOINT ["vllm", "serve", "org/model"]\n'
UNIT = f'[Service]\nEnvironment="{SIZE}=4"\nExecStart=/opt/bin/vllm serve org/model\n'
FILES = {
    "manifest.yaml": MANIFEST,
    "shell.yaml": SHELL_IN_MANIFEST,
    "pod.json": JSON,
    "values.yaml": VALUES,
    "compose.yaml": COMPOSE,
    "lists.yaml": COMPOSE_LISTS,
    "serve.sh": SCRIPT,
    "docker.sh": DOCKER,
    "here.sh": HERE_DOCUMENT,
    "lmcache.yaml": CONFIG,
    "Makefile": MAKEFILE,
    "Dockerfile": DOCKERFILE,
    "vllm.service": UNIT,
}
EDITS = [
    ("manifest.yaml", (REPLACE, SIZE, "2"), "'4'  # GiB", "'2'  # GiB"),
    ("manifest.yaml", (SET, "PYTHONHASHSEED", "0"), '"512"}\n', '"512"}\n            - name: PYTHONHASHSEED\n              value: "0"\n'),
    ("manifest.yaml", (RENAME, "LMCACHE_CHUNKSIZE", "LMCACHE_CHUNK_SIZE"), "CHUNKSIZE", "CHUNK_SIZE"),
    ("manifest.yaml", (REMOVE, SIZE), f"            - name: {SIZE}\n              value: '4'  # GiB\n", ""),
    ("manifest.yaml", (REMOVE, "max-model-len"), '            - --max-model-len\n            - "4096"  # tokens\n', ""),
    ("manifest.yaml", (FLAG, "max-model-len", "2048"), '"4096"', '"2048"'),
    ("manifest.yaml", (FLAG, "port", "8100"), "--port=8000", "--port=8100"),
    ("manifest.yaml", (FLAG, "enable-prefix-caching", "true"), "--no-enable", "--enable"),
    ("manifest.yaml", (FLAG, "seed", "1"), "}'\n", '}\'\n            - --seed\n            - "1"\n'),
    ("manifest.yaml", POLICY, '"kv_both"', '"kv_both","kv_load_failure_policy":"recompute"'),
    ("manifest.yaml", (Action.DISABLE_SERVICE_LINKS,), "Seconds: 30\n", "Seconds: 30\n      enableServiceLinks: false\n"),
    (
        "manifest.yaml",
        (Action.USE_TCP_PROBE, "liveness", "8000"),
        "exec:\n              command: [python, probe.py]\n            periodSeconds: 30",
        "periodSeconds: 30\n            tcpSocket:\n              port: 8000",
    ),
    (
        "manifest.yaml",
        SHM,
        "Seconds: 30\n",
        "Seconds: 30\n          volumeMounts:\n            - name: shm\n              mountPath: /dev/shm\n"
        "      volumes:\n        - name: shm\n          emptyDir:\n            medium: Memory\n"
        "            sizeLimit: 8Gi\n",
    ),
    ("shell.yaml", SHM, "1Gi", "8Gi"),
    ("shell.yaml", (REPLACE, SIZE, "2"), "SIZE=4", "SIZE=2"),
    ("shell.yaml", (FLAG, "seed", "1"), "}'\n", "}' \\\n            --seed 1\n"),
    ("shell.yaml", POLICY, '"kv_both"', '"kv_both","kv_load_failure_policy":"recompute"'),
    ("shell.yaml", (REPLACE, "chunk_size", "512"), "256", "512"),
    ("shell.yaml", (RENAME, "local_cpuu", "local_cpu"), "local_cpuu", "local_cpu"),
    ("shell.yaml", (SET, "LMCACHE_REMOTE_SERDE", "naive"), "    chunk_size", "    remote_serde: naive\n    chunk_size"),
    ("pod.json", (SET, "B", "2"), '"1"}\n', '"1"},\n          {"name": "B", "value": "2"}\n'),
    ("pod.json", POLICY, 'V1\\"', 'V1\\", \\"kv_load_failure_policy\\": \\"recompute\\"'),
    ("pod.json", (FLAG, "enforce-eager", "true"), '}"]', '}", "--enforce-eager"]'),
    ("values.yaml", (REPLACE, SIZE, "2"), '"4"', '"2"'),
    ("values.yaml", (SET, "LMCACHE_LMCACHE_WORKER_PORTS", "8001"), "# each\n", '# each\n        workerPorts: "8001"\n'),
    ("values.yaml", (SET, "PYTHONHASHSEED", "0"), "# each\n", '# each\n      env:\n        - name: PYTHONHASHSEED\n          value: "0"\n'),
    ("values.yaml", (Action.SET_VARIABLE_TO_POD_NAME, "LMCACHE_LMCACHE_INSTANCE_ID"), "        instanceId: default1\n", ""),
    ("values.yaml", (FLAG, "max-model-len", "4096"), '=1"]\n', '=1"]\n        maxModelLen: 4096\n'),
    ("values.yaml", (RENAME, "cacheserverSpec.tag", "cacheserverSpec.image.tag", "legacy-server"), '  tag: "v0.4.7"', "  image:\n    tag: v0.4.7"),
    ("compose.yaml", (REPLACE, SIZE, "2"), ":-4}", ":-2}"),
    ("compose.yaml", (RENAME, "LMCACHE_CHUNKSIZE", "LMCACHE_CHUNK_SIZE"), "CHUNKSIZE", "CHUNK_SIZE"),
    ("compose.yaml", (SET, "PYTHONHASHSEED", "0"), "512\n", '512\n      PYTHONHASHSEED: "0"\n'),
    ("compose.yaml", (FLAG, "max-model-len", "2048"), "4096", "2048"),
    ("compose.yaml", (FLAG, "seed", "1"), "}'\n", "}'\n      --seed 1\n"),
    ("compose.yaml", SHM, "512\n", "512\n    shm_size: 8gb\n"),
    ("lists.yaml", (REPLACE, SIZE, "2"), "SIZE=4", "SIZE=2"),
    ("lists.yaml", (SET, "PYTHONHASHSEED", "0"), "A=1\n", "A=1\n      - PYTHONHASHSEED=0\n"),
    ("lists.yaml", (REMOVE, "enforce-eager"), ", --enforce-eager", ""),
    ("lists.yaml", SHM, "1g", "8gb"),
    ("serve.sh", (REPLACE, SIZE, "2"), '"4"', '"2"'),
    ("serve.sh", (FLAG, "max-model-len", "2048"), "4096", "2048"),
    ("serve.sh", (RENAME, "LMCACHE_CHUNKSIZE", "LMCACHE_CHUNK_SIZE"), "CHUNKSIZE", "CHUNK_SIZE"),
    ("serve.sh", (REMOVE, "LMCACHE_CHUNKSIZE"), " LMCACHE_CHUNKSIZE=512", ""),
    ("serve.sh", (REMOVE, "A"), "export A=1  # unused\n", ""),
    ("serve.sh", (REMOVE, "enforce-eager"), "    --enforce-eager \\\n", ""),
    ("serve.sh", (SET, "B", "$(reboot) 'x'"), "  vllm", "  B='$(reboot) '\"'\"'x'\"'\"'' vllm"),
    ("serve.sh", (FLAG, "seed", "1"), " 2>&1", " \\\n    --seed 1 2>&1"),
    ("serve.sh", POLICY, 'V1\\"', 'V1\\",\\"kv_load_failure_policy\\":\\"recompute\\"'),
    ("docker.sh", (REPLACE, SIZE, "2"), "SIZE=4", "SIZE=2"),
    ("docker.sh", (SET, "PYTHONHASHSEED", "0"), "run ", "run -e PYTHONHASHSEED=0 "),
    ("docker.sh", (FLAG, "seed", "1"), "org/model", "org/model --seed 1"),
    ("docker.sh", SHM, "run ", "run --shm-size 8g "),
    ("here.sh", (REPLACE, "max_local_cpu_size", "2"), "size: 4", "size: 2"),
    ("lmcache.yaml", (REPLACE, "max_local_cpu_size", "4"), "4GB", "4"),
    ("lmcache.yaml", (RENAME, "local_cpuu", "local_cpu"), "local_cpuu", "local_cpu"),
    ("lmcache.yaml", (REMOVE, "local_cpuu"), "\nlocal_cpuu: true", ""),
    ("lmcache.yaml", (SET, "LMCACHE_REMOTE_SERDE", "naive"), "true", "true\nremote_serde: naive"),
    ("Makefile", (SET, "PYTHONHASHSEED", "0"), "vllm", "PYTHONHASHSEED=0 vllm"),
    ("Dockerfile", (REPLACE, SIZE, "2"), "SIZE 4", "SIZE 2"),
    ("Dockerfile", (SET, "PYTHONHASHSEED", "0"), "ENTRYPOINT", "ENV PYTHONHASHSEED=0\nENTRYPOINT"),
    ("vllm.service", (REPLACE, SIZE, "2"), "SIZE=4", "SIZE=2"),
    ("vllm.service", (SET, "PYTHONHASHSEED", "0"), "ExecStart", "Environment=PYTHONHASHSEED=0\nExecStart"),
]  # fmt: skip


@pytest.mark.parametrize(("name", "change", "old", "new"), EDITS, ids=[f"{e[0]}-{'-'.join(e[1][:2])}" for e in EDITS])
def test_an_edit_changes_only_what_it_must(name, change, old, new):
    text = FILES[name]
    assert text.count(old) == 1
    write({name: text})

    make(*change)

    assert Path(name).read_text() == text.replace(old, new)


def test_the_chart_gets_its_shared_memory_through_the_key_that_mounts_it():
    write({"values.yaml": VALUES})

    make(*SHM)

    expected = VALUES.replace('"--tensor-parallel-size=2", "--seed=1"]', '"--seed=1"]\n        tensorParallelSize: 2')
    assert Path("values.yaml").read_text() == expected.replace("# each\n", "# each\n      shmSize: 8Gi\n")


def test_a_variable_that_feeds_an_unrelated_setting_is_left_alone():
    script = "#!/bin/sh\nN=4\nvllm serve org/model --max-num-seqs $N --max-model-len $((N * 1024))\n"
    write({"serve.sh": script})

    make(FLAG, "max-num-seqs", "8")

    assert Path("serve.sh").read_text() == script.replace("seqs $N", "seqs 8")


def test_a_new_variable_does_not_hide_those_that_a_merge_brings():
    compose = (
        "x-base: &base\n  image: lmcache/vllm-openai:v0.4.7\n  environment:\n    A: '1'\n"
        "services:\n  chat:\n    <<: *base\n    command: org/model\n"
    )
    write({"compose.yaml": compose})

    make(SET, "B", "2")

    assert Path("compose.yaml").read_text() == compose.replace("'1'\n", "'1'\n    B: \"2\"\n")


@pytest.mark.parametrize(
    ("name", "change", "reason"),
    [
        ("values.yaml", POLICY, "the chart writes --kv-transfer-config itself"),
        ("values.yaml", (Action.DISABLE_SERVICE_LINKS,), "no setting for enableServiceLinks"),
        ("serve.sh", (Action.SET_VARIABLE_TO_POD_NAME, "ID"), "no small edit"),
        ("manifest.yaml", (Action.RESTART,), "only workloads in a cluster"),
        ("manifest.yaml", (REPLACE, SIZE, "4"), "no small edit"),
    ],
)
def test_what_a_file_cannot_say_is_left_to_the_user(name, change, reason):
    write({name: FILES[name]})

    remedy = remedy_for(*change)

    assert not remedy.automatic
    assert remedy.manual[0] == "Change it." and reason in remedy.manual[1]


def test_an_edit_that_brings_a_critical_fault_is_refused():
    write({"manifest.yaml": MANIFEST + "          resources: {limits: {memory: 16Gi}}\n"})

    remedy = remedy_for(REPLACE, SIZE, "400")

    assert not remedy.automatic
    assert "a new fault appears" in remedy.manual[1]
