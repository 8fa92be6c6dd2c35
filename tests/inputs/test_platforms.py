"""One engine, with a cache that is too large for it, in the files of each tool."""

import json

import pytest

from kvdoctor.model import UNKNOWN, Role
from kvdoctor.syntax.jinja import Template
from tests.support import IN_PROCESS, alarms, engine, found, gaps, report_of, snapshot_of

SIZE = "LMCACHE_MAX_LOCAL_CPU_SIZE"
OVER_LIMIT = "cpu-cache-exceeds-memory-limit"
TRANSFER = json.dumps(IN_PROCESS)
SERVE = f"vllm serve org/Llama-8B --kv-transfer-config '{TRANSFER}'"
ARGUMENTS = json.dumps(["--model", "org/Llama-8B", "--kv-transfer-config", TRANSFER])
IMAGE = "lmcache/vllm-openai:v0.4.7"
LIMITED = {
    "ecs": {
        "task.json": json.dumps(
            {
                "family": "chat",
                "containerDefinitions": [
                    {
                        "name": "chat",
                        "image": IMAGE,
                        "memory": 32768,
                        "command": json.loads(ARGUMENTS),
                        "environment": [{"name": SIZE, "value": "77"}],
                    }
                ],
            },
            indent=1,
        )
    },
    "an unknown chart": {
        "values.yaml": f"""serving:
  chat:
    image: {{repository: lmcache/vllm-openai, tag: v0.4.7}}
    extraArgs: {ARGUMENTS}
    extraEnv: [{{name: {SIZE}, value: "77"}}]
    resources: {{limits: {{memory: 32Gi}}}}
"""
    },
    "an unknown chart under Argo CD": {
        "app.yaml": f"""kind: Application
metadata: {{name: chat}}
spec:
  source:
    helm:
      valuesObject:
        command: |
          {SERVE}
        env: {{{SIZE}: 77}}
        resources: {{limits: {{memory: 32Gi}}}}
"""
    },
    "app-template with a ConfigMap": {
        "values.yaml": f"""controllers:
  main:
    containers:
      app:
        image: {{repository: lmcache/vllm-openai, tag: v0.4.7@sha256:abc}}
        args: {ARGUMENTS}
        env: {{LMCACHE_CONFIG_FILE: /config/lm.yaml, TOKEN: {{valueFrom: {{secretKeyRef: {{name: a, key: b}}}}}}}}
        resources: {{limits: {{memory: 32Gi}}}}
configMaps:
  lm: {{data: {{lm.yaml: "max_local_cpu_size: 77"}}}}
persistence:
  config: {{type: configMap, identifier: lm}}
"""
    },
    "an Ansible task": {
        "roles/llm/defaults/main.yml": "cache: 1\nlimit: 32g\nmodel: org/Llama-8B\n",
        "group_vars/all.yml": "cache: 77\n",
        "roles/llm/tasks/main.yml": f"""- name: Start the engine
  community.docker.docker_container:
    name: chat
    image: {IMAGE}
    memory: "{{{{ limit }}}}"
    command: >-
      --model {{{{ model }}}} --kv-transfer-config '{TRANSFER}'
    env:
      {SIZE}: "{{{{ cache | string }}}}"
""",
    },
    "an Ansible unit with conditions": {
        "roles/llm/defaults/main.yml": f"offload: true\nextra: []\nllm_env: {{{SIZE}: 77}}\n",
        "roles/llm/templates/llm.env.j2": "{% for k, v in llm_env.items() %}\n{{ k }}={{ v }}\n{% endfor %}\n",
        "roles/llm/templates/llm.service.j2": f"""[Service]
MemoryMax={{{{ limit | default('32G') }}}}
EnvironmentFile=/etc/llm.env
ExecStart=/opt/bin/vllm serve org/Llama-8B \\
{{% if extra %}}
  --enforce-eager \\
{{% endif %}}
{{% if offload | bool %}}
  --kv-transfer-config '{TRANSFER}' \\
{{% endif %}}
  --port 8000
""",
    },
    "Terraform with variables": {
        "variables.tf": 'variable "cache" {\n  default = 1\n}\nlocals {\n  env = { ' + SIZE + " = var.cache }\n}\n",
        "terraform.tfvars": "cache = 77\n",
        "main.tf": f"""resource "kubernetes_stateful_set" "chat" {{
  metadata {{ name = "chat-${{var.site}}" }}
  spec {{
    template {{
      spec {{
        container {{
          name  = "main"
          image = "{IMAGE}"
          args  = concat(["org/Llama-8B"], ["--kv-transfer-config", jsonencode({TRANSFER})])
          dynamic "env" {{
            for_each = local.env
            content {{
              name  = env.key
              value = tostring(env.value)
            }}
          }}
          resources {{
            limits = {{ memory = "32Gi" }}
          }}
        }}
      }}
    }}
  }}
}}
""",
    },
    "a manifest in Terraform": {
        "main.tf": 'resource "kubectl_manifest" "chat" {\n  yaml_body = <<-YAML\n'
        + engine(env={SIZE: "77"}, resources={"limits": {"memory": "32Gi"}})
        + "  YAML\n}\n"
    },
    "a config file of Compose": {
        "lm/big.yaml": "local_cpu: true\nmax_local_cpu_size: 77\n",
        "compose.yaml": f"""services:
  chat:
    image: {IMAGE}
    command: {ARGUMENTS}
    mem_limit: 32g
    environment: [LMCACHE_CONFIG_FILE=/lm]
    configs: [lm]
configs:
  lm: {{file: ./lm/big.yaml}}
""",
    },
    "Compose's rules for a file of variables": {
        ".env": "GIB=77\n",
        "chat.env": f'NOTE="two\n{SIZE}=1"\n{SIZE}: ${{GIB}} # each rank\nOTHER="two\n{SIZE}=1"\n',
        "compose.yaml": f"services:\n  chat:\n    image: {IMAGE}\n    command: {ARGUMENTS}\n    mem_limit: 32g\n"
        "    env_file: [{path: chat.env}]\n",
    },
    "one key of a ConfigMap": {
        "all.yaml": engine(
            env={"LMCACHE_CONFIG_FILE": "/lm.yaml"},
            resources={"limits": {"memory": "32Gi"}},
            volumeMounts=[{"name": "lm", "mountPath": "/lm.yaml", "subPath": "big.yaml"}],
            pod={"volumes": [{"name": "lm", "configMap": {"name": "lm"}}]},
        )
        + "---\nkind: ConfigMap\nmetadata: {name: lm}\n"
        "data: {lm.yaml: 'max_local_cpu_size: 1', big.yaml: 'max_local_cpu_size: 77'}\n"
    },
}


def notebook(*cells):
    listed = [{"cell_type": "code", "outputs": [], "source": each.splitlines(keepends=True)} for each in cells]
    return {"deploy.ipynb": json.dumps({"cells": listed, "nbformat": 4}, indent=1)}


RAY = f"model_loading_config: {{model_id: chat}}\nengine_kwargs: {{kv_transfer_config: {TRANSFER}}}\n"
UNLIMITED = {
    "SkyPilot": {"task.yaml": f"envs: {{{SIZE}: 77}}\nresources: {{accelerators: {{L4: 1}}}}\nrun: |\n  {SERVE}\n"},
    "dstack": {"s.yml": f"type: service\nenv:\n- {SIZE}=77\ncommands:\n- uv pip install vllm\n- >-\n  {SERVE}\n"},
    "a workflow": {"ci.yml": f"env: {{{SIZE}: 77}}\njobs:\n  a:\n    steps:\n    - run: |\n        {SERVE} &\n"},
    "one model of Ray": {"model.yaml": f"{RAY}runtime_env: {{env_vars: {{{SIZE}: '77'}}}}\n"},
    "a RayService": {
        "ray.yaml": f"""kind: RayService
metadata: {{name: chat}}
spec:
  serveConfigV2: |
    applications:
    - runtime_env: {{env_vars: {{{SIZE}: "77"}}}}
      args:
        llm_configs:
        - {RAY.replace(chr(10), chr(10) + " " * 10)}
"""
    },
    "Ray in Python": {
        "serve.py": f"config = LLMConfig(\n  model_loading_config=dict(model_id='chat'),\n"
        f"  engine_kwargs=dict(kv_transfer_config={TRANSFER}),\n  runtime_env={{'env_vars': {{'{SIZE}': '77'}}}},\n)\n"
    },
    "a notebook's commands": notebook(
        "import os\n%pip install vllm", f"%env {SIZE}=77", f"!{SERVE} \\\n  --port {{port}}"
    ),
    "a notebook's script": notebook(f"%%bash\nexport {SIZE}=77\n{SERVE}\n"),
    "a notebook's Python": notebook(
        "!ls\nnot python at all",
        f"transfer = {TRANSFER}",
        f"env = {{\n  'SM_VLLM_KV_TRANSFER_CONFIG': json.dumps(transfer),\n  '{SIZE}': '77',\n}}",
    ),
    "srt-slurm": {
        "recipe.yaml": f"model: {{path: chat}}\nresources: {{agg_workers: 1}}\nenvironment: {{{SIZE}: '77'}}\n"
        "backend: {type: vllm, connector: lmcache}\n"
    },
}


def with_size(files, size):
    return {name: text.replace("77", size) for name, text in files.items()}


@pytest.mark.parametrize("name", LIMITED)
def test_a_cache_over_the_limit_is_found(name):
    assert OVER_LIMIT in alarms(report_of(LIMITED[name]))
    assert not alarms(report_of(with_size(LIMITED[name], "7")))


@pytest.mark.parametrize("name", UNLIMITED)
def test_a_size_that_cannot_be_parsed_is_found_on_its_line(name):
    files = with_size(UNLIMITED[name], "77GB")
    evidence = found(report_of(files), "setting-unparsable").evidence[0]
    assert "77GB" in files[evidence.source].split("\n")[evidence.line - 1]
    assert not alarms(report_of(UNLIMITED[name]))


@pytest.mark.parametrize(("nodes", "expected"), [(1, ["too-few-gpus"]), (2, [])])
def test_ranks_are_set_against_the_gpus_of_all_nodes(nodes, expected):
    task = f"num_nodes: {nodes}\nresources: {{accelerators: [L4:2, A10:4]}}\nrun: vllm serve m -tp 8\n"
    group = engine(transfer=None, args=["-tp", "8"], resources={"limits": {"nvidia.com/gpu": 4}}).replace(
        "kind: Deployment", "kind: LeaderWorkerSet"
    )
    start, _, template = group.partition("  template:\n")
    indented = "".join(f"  {line}\n" for line in template.splitlines())
    group = f"{start}  leaderWorkerTemplate:\n    size: {nodes}\n    workerTemplate:\n{indented}"
    assert alarms(report_of({"task.yaml": task})) == alarms(report_of({"group.yaml": group})) == expected


def test_each_variant_of_a_recipe_is_a_deployment():
    recipe = """base:
  model: {path: chat}
  resources: {prefill_workers: 1, decode_workers: 1}
  backend:
    sglang_config: {prefill: {page-size: 64}, decode: {page-size: 64}}
zip_override_pages:
  backend:
    sglang_config: {prefill: {page-size: [16, 32]}, decode: {page-size: [16, 128]}}
"""
    assert found(report_of({"r.yaml": recipe}), "replicas-disagree").deployment == "r.yaml:zip_override_pages[1]"


def test_an_image_that_is_only_listed_is_no_engine():
    report = report_of({"matrix.yaml": f"h100:\n  image: {IMAGE}\n  model: chat\n"})
    assert not report.examined and "seems to launch an engine" in gaps(report)


def test_a_condition_that_cannot_be_decided_leaves_the_unit_partial():
    unit = "[Service]\n{% if seeded %}\nEnvironment=PYTHONHASHSEED=0\n{% endif %}\nExecStart=" + SERVE + "\n"
    (process,) = (each for each in snapshot_of({"a.service.j2": unit}).components if each.role is Role.ENGINE)
    assert not process.env_complete and process.origin.line == 5


def test_a_template_is_never_run():
    text = "{{ ''.__class__ }} {{ 9 ** 9 ** 9 }} {{ lookup('pipe', 'id') }} {{ a }}"
    assert Template({"a": "{{ a }}"}).render(text) == " ".join([UNKNOWN] * 4)


@pytest.mark.parametrize(
    ("name", "text", "reason"),
    [
        ("a.tf", 'resource "a" "b" {\n  image = "vllm/vllm-openai\n', "not valid Terraform"),
        (
            "b.tf",
            'locals {\n  v0 = "vllm"\n'
            + "".join(f"  v{n + 1} = [local.v{n}, local.v{n}]\n" for n in range(40))
            + '}\nresource "a" "b" {\n  c = local.v40\n}\n',
            "expand",
        ),
        ("c.sh.j2", "{% set a = 'vllm' %}" + "{% set a = a ~ a %}" * 40, "expand"),
        ("d.ipynb", '{"cells": [', "not valid JSON"),
        ("e.jsonl.json", '{"a": 1}\n{"a": 2}\n{"a": \n', "line 3: not valid JSON lines"),
    ],
)
def test_a_bad_file_is_refused_with_its_reason(name, text, reason):
    assert reason in gaps(report_of({name: text}))


def test_json_may_have_comments_above_it():
    files = {name: f"// Exported on Monday\n{text}" for name, text in LIMITED["ecs"].items()}
    assert OVER_LIMIT in alarms(report_of(files))
