"""One small, sound input of each kind. Each engine has 2 workers and a CPU cache of 40 GiB."""

import json

TRANSFER = '{"kv_connector":"LMCacheConnectorV1","kv_role":"kv_both"}'
SERVE = f"vllm serve org/model --tensor-parallel-size 2 --kv-transfer-config '{TRANSFER}'"
SIZE = "LMCACHE_MAX_LOCAL_CPU_SIZE"

CONTAINER = f"""\
name: main
image: lmcache/vllm-openai:v0.4.7
args:
  - org/model
  - --tensor-parallel-size=2
  - --kv-transfer-config
  - '{TRANSFER}'
env:
  - name: {SIZE}
    value: "40"
resources:
  limits:
    memory: 64Gi
"""


def item(text, indent):
    """`text` as an entry of a YAML list."""
    return " " * indent + "- " + text.strip().replace("\n", "\n" + " " * (indent + 2)) + "\n"


def nested(text, indent):
    return "".join(" " * indent + line + "\n" for line in text.splitlines())


def resource(kind, spec):
    return (
        f"apiVersion: example.com/v1\nkind: {kind}\nmetadata:\n  name: chat\n  namespace: llm\nspec:\n{nested(spec, 2)}"
    )


ENGINES = {
    "serve.sh": f"#!/bin/bash\nexport {SIZE}=40\n{SERVE}\n",
    "commands.txt": f"{SIZE}=40 \\\n  {SERVE}\n",
    "job.sbatch": f"#!/bin/bash\n#SBATCH --mem=65536\n#SBATCH --gres=gpu:h100:2\nexport {SIZE}=40\nsrun {SERVE}\n",
    "run.sh": f"""\
#!/bin/sh
sudo docker run -itd --rm --name chat --gpus '"device=0,1"' -m 64g --shm-size=8g \\
  -e {SIZE}=40 -p8000:8000 \\
  lmcache/vllm-openai:v0.4.7 org/model -tp 2 --kv-transfer-config '{TRANSFER}'
""",
    "compose.yaml": f"""\
services:
  chat:
    image: lmcache/vllm-openai:${{TAG:-v0.4.7}}
    mem_limit: 64g
    environment:
      {SIZE}: 40
    command: >
      org/model --tensor_parallel_size 2
      --kv-transfer-config '{TRANSFER}'
""",
    "Dockerfile": f"ARG TAG=v0.4.7\nFROM lmcache/vllm-openai:$TAG\nENV A=1 \\\n  {SIZE}=40\nENTRYPOINT {SERVE}\n",
    "Makefile": f"GIB ?= 40\n.PHONY: serve\nserve:\n\t@echo starting\n\t{SIZE}=$(GIB) \\\n\t  {SERVE}\n",
    "vllm.service": f"""\
[Unit]
Description=The chat model
[Service]
Environment="{SIZE}=40" TP=2
MemoryMax=64G
ExecStart=/opt/venv/bin/vllm serve org/model \\
  -tp ${{TP}} --kv-transfer-config '{TRANSFER}'
""",
    "supervisord.conf": f'[program:chat]\ncommand={SERVE}\nenvironment=\n  A="1,2",\n  {SIZE}="40"\n',
    "offline.py": f"""\
import os
from vllm import LLM
from vllm.config import KVTransferConfig

os.environ["{SIZE}"] = "40"
transfer = KVTransferConfig(kv_connector="LMCacheConnectorV1", kv_role="kv_both")
llm = LLM(model="org/model", tensor_parallel_size=2, kv_transfer_config=transfer)
""",
    "deployment.yaml": resource("Deployment", f"template:\n  spec:\n    containers:\n{item(CONTAINER, 6)}"),
    "containers.yaml": f"containers:\n{item(CONTAINER, 2)}",
    "container.yaml": nested(CONTAINER, 8),
    "values.yaml": """\
servingEngineSpec:
  modelSpec:
    - name: chat
      repository: lmcache/vllm-openai
      tag: v0.4.7
      modelURL: org/model
      limitMemory: 64Gi
      vllmConfig:
        tensorParallelSize: 2
      lmcacheConfig:
        enabled: true
        cpuOffloadingBufferSize: "40"
""",
    "llm-d.yaml": "modelArtifacts:\n  uri: hf://org/model\ndecode:\n  parallelism:\n    tensor: 2\n  containers:\n"
    + item(CONTAINER.replace("  - org/model\n  - --tensor-parallel-size=2\n", "") + "modelCommand: vllmServe", 4),
    "runtime.yaml": resource(
        "VLLMRuntime",
        """\
model: {modelURL: org/model}
vllmConfig: {v1: true, tensorParallelSize: 2}
lmCacheConfig:
  enabled: true
  cpuOffloadingBufferSize: "40"
  diskOffloadingBufferSize: "0"
deploymentConfig:
  image: {registry: docker.io, name: "lmcache/vllm-openai:v0.4.7"}
  resources: {memory: 64Gi, gpu: "2"}
""",
    ),
    "isvc.yaml": resource(
        "InferenceService",
        "predictor:\n  model:\n    storageUri: hf://org/model\n" + nested(CONTAINER.replace("  - org/model\n", ""), 4),
    ),
    "llmisvc.yaml": resource(
        "LLMInferenceService",
        "model: {uri: 'hf://org/model'}\ntemplate:\n  containers:\n"
        + item(CONTAINER.replace("  - org/model\n", ""), 4),
    ),
    "storm.yaml": resource(
        "StormService",
        "template:\n  spec:\n    roles:\n      - name: decode\n        template:\n          spec:\n"
        f"            containers:\n{item(CONTAINER, 14)}",
    ),
    "ray.yaml": resource(
        "RayCluster", f"headGroupSpec:\n  template:\n    spec:\n      containers:\n{item(CONTAINER, 8)}"
    ),
    "dynamo.yaml": resource(
        "DynamoGraphDeployment",
        f"""\
envs:
  - name: {SIZE}
    value: "40"
services:
  Worker:
    resources: {{limits: {{memory: 64Gi, gpu: "2"}}}}
    extraPodSpec:
      mainContainer:
        image: nvcr.io/nvidia/ai-dynamo/vllm-runtime:0.6.1
        command: [/bin/sh, -c]
        args: ["python3 -m dynamo.vllm --model org/model --tensor-parallel-size 2 --connector lmcache"]
""",
    ),
    "describe.txt": f"""\
Name:         chat-6d5c8f97b4-k7r2m
Namespace:    llm
Containers:
  main:
    Image:  lmcache/vllm-openai:v0.4.7
    Args:
      org/model
      --tensor-parallel-size
      2
      --kv-transfer-config
      {TRANSFER}
    Limits:
      memory:  64Gi
    Environment:
      {SIZE}:  40
""",
    "sagemaker.yaml": f"""\
image: registry.example.com/vllm:0.11-gpu-sagemaker
env:
  - {{name: SM_VLLM_MODEL, value: org/model}}
  - {{name: SM_VLLM_TENSOR_PARALLEL_SIZE, value: "2"}}
  - {{name: SM_VLLM_KV_TRANSFER_CONFIG, value: '{TRANSFER}'}}
  - {{name: {SIZE}, value: "40"}}
""",
    "inspect.json": json.dumps(
        [
            {
                "Name": "/chat",
                "Path": "vllm",
                "Args": ["serve", "org/model", "-tp", "2", "--kv-transfer-config", TRANSFER],
                "State": {"Running": True},
                "HostConfig": {"Memory": 2**36, "IpcMode": "host"},
                "Config": {"Image": "lmcache/vllm-openai:v0.4.7", "Env": [f"{SIZE}=40"]},
            }
        ],
        indent=2,
    )
    + "\n",
    "apptainer.sh": f"#!/bin/sh\nconda run -n llm apptainer exec --nv --env {SIZE}=40 vllm.sif {SERVE}\n",
    "fenced.md": f"### My setup\n\nI set this:\n```bash\nexport {SIZE}=40\n```\nand then ran it:\n```\n{SERVE}\n```\n",
    "indented.txt": f"vllm serve never gets any hits.\nCommand:\n\n    export {SIZE}=40\n    {SERVE}\n\nAny ideas?\n",
    "session.txt": f"""\
Here is what I typed.
(venv) me@gpu-1:~/llm$ export {SIZE}=40
(venv) me@gpu-1:~/llm$ {SERVE}
INFO 10-23 05:12:34 [api_server.py:1839] vLLM API server version 0.11.0
INFO 10-23 05:12:35 [api_server.py:1840] Loading
""",
}

PODS = """\
NAME                    READY   STATUS      RESTARTS      AGE   IP          NODE     NOMINATED NODE   READINESS GATES
chat-6d5c8f97b4-k7r2m   0/1     OOMKilled   4 (96s ago)   13m   192.0.2.7   node-1   <none>           <none>
shop-7c66d9f5b8-4hh2d   0/1     Error       9 (2m ago)    14m   192.0.2.8   node-1   <none>           <none>
"""
GPUS = """\
|=========================================+========================+======================|
|   0  NVIDIA L40S                    On  |   00000000:34:00.0 Off |                    0 |
| N/A   41C    P0             82W /  350W |    9421MiB /  46068MiB |      0%      Default |
+-----------------------------------------+------------------------+----------------------+
|    0   N/A  N/A           20417      C   /opt/asr/bin/python                   9412MiB |
"""
KILLED = "[8123.4] Memory cgroup out of memory: Killed process 4242 ({}) total-vm:9000kB, anon-rss:8000kB\n"
OTHERS = {
    "pods.txt": PODS,
    "gpus.csv": "index, name, memory.used [MiB], memory.total [MiB]\n3, NVIDIA A10, 100 MiB, 23028 MiB\n",
    "ps.txt": "root  812  9.1  2.0 91234 8123 ?  Ssl  08:29  12:01 vllm serve m\n",
    "flags.txt": f"--tensor-parallel-size 2 \\\n--kv-transfer-config '{TRANSFER}'\n",
    "nvidia-smi.txt": GPUS,
    "dmesg.txt": KILLED.format("VLLM::EngineCor"),
    "free.txt": "  total used free shared buff/cache available\nMem:  125Gi  21Gi  90Gi  0B  14Gi  100Gi\n",
    "df.txt": "Filesystem  1K-blocks  Used  Available  Use%  Mounted on\ntmpfs  65536  0  65536  0%  /dev/shm\n",
    "pip.txt": "lmcache==0.4.7\nvllm==0.22.0\n",
    "settings.env": f"{SIZE}=40\n",
    "lmcache.yaml": "chunk_size: 256\nmax_local_cpu_size: 40\n",
    "vllm.yaml": "model: org/model\ntensor_parallel_size: 2\n",
    "redis.conf": "# The cache\nmaxmemory 8gb\nmaxmemory-policy noeviction\n",
    "info.txt": "# Memory\nused_memory:1024\nmaxmemory:2048\nmaxmemory_policy:noeviction\n",
    "metrics.prom": 'vllm:num_requests_running{model_name="m"} 3.0\n',
    "quota.json": '{"users": {"a": {"limit_gb": 1, "current_usage_gb": 2}}}\n',
    "engine.yaml": resource("LMCacheEngine", "l1: {sizeGB: 60}\nl2Backend:\n  resp: {host: redis, port: 6379}\n"),
}
SAMPLES = ENGINES | OTHERS
