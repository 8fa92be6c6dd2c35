"""Charts and operators: what they would render, and how a declaration is joined to what was rendered."""

import json

import pytest
import yaml

from kvdoctor.model import Basis, MountKind, Role
from kvdoctor.model.units import GIB
from kvdoctor.products.vllm.engine import EngineSettings
from tests.inputs.samples import ENGINES, OTHERS, SIZE, nested, resource
from tests.support import CAPTURES, snapshot_of

CHART_CAPTURES = sorted(path.parent for path in CAPTURES.glob("production-stack-0.*/*/rendered.yaml"))
COMPARED = (
    SIZE,
    "LMCACHE_MAX_LOCAL_DISK_SIZE",
    "LMCACHE_ENABLE_CONTROLLER",
    "LMCACHE_LMCACHE_WORKER_PORTS",
    "PYTHONHASHSEED",
)


def essentials(component):
    container = component.container
    return (
        component.role,
        container.image.value if component.role is not Role.ROUTER else "",
        container.memory_limit.size if container.memory_limit and component.role is not Role.ROUTER else None,
        [mount.size.size for mount in container.mounts if mount.path == "/dev/shm"],
        [setting.value.lower() if (setting := component.variable(name)) else None for name in COMPARED],
        bool(component.variable("LMCACHE_REMOTE_URL")),
        (EngineSettings(component).mode, EngineSettings(component).world_size),
    )


@pytest.mark.parametrize("folder", CHART_CAPTURES, ids=lambda folder: f"{folder.parent.name}/{folder.name}")
def test_values_predict_what_helm_rendered(folder):
    version = folder.parent.name.removeprefix("production-stack-")
    values = f"# vllm-stack {version}\n{(folder / 'values.yaml').read_text()}"
    predicted = snapshot_of({"values.yaml": values}).components
    rendered = snapshot_of({"rendered.yaml": folder / "rendered.yaml"}).components
    assert sorted(map(essentials, predicted), key=repr) == sorted(map(essentials, rendered), key=repr)
    together = snapshot_of({"values.yaml": values, "rendered.yaml": folder / "rendered.yaml"}).components
    assert len(together) == len(rendered) and all(each.owner for each in together)


@pytest.mark.parametrize(
    ("name", "labels"),
    [
        ("runtime.yaml", {"app": "chat"}),
        ("isvc.yaml", {"serving.kserve.io/inferenceservice": "chat"}),
        (
            "llmisvc.yaml",
            {"app.kubernetes.io/name": "chat", "app.kubernetes.io/component": "llminferenceservice-workload"},
        ),
        ("storm.yaml", {"storm-service-name": "chat", "role-name": "decode"}),
        ("dynamo.yaml", {"nvidia.com/dynamo-graph-deployment-name": "chat", "nvidia.com/dynamo-component": "Worker"}),
        ("llm-d.yaml", {"llm-d.ai/role": "decode"}),
    ],
)
def test_a_declaration_is_adopted_only_by_what_was_rendered_from_it(name, labels):
    rendered = yaml.safe_load(ENGINES["deployment.yaml"])
    assert len(snapshot_of({name: ENGINES[name], "other.json": json.dumps(rendered)}).components) == 2
    rendered["spec"]["template"]["metadata"] = {"labels": labels}
    (engine,) = snapshot_of({name: ENGINES[name], "rendered.json": json.dumps(rendered)}).components
    assert engine.owner.basis is Basis.DECLARATION
    assert engine.variable(SIZE).origin.source == name


def test_two_values_files_in_one_folder_are_two_releases():
    services = snapshot_of({"a.yaml": ENGINES["values.yaml"], "b.yaml": ENGINES["values.yaml"]}).services
    assert len({service.name for service in services}) == 2


def test_the_runtimes_default_sizes_reach_the_variables_unconverted():
    (engine,) = snapshot_of({"a.yaml": ENGINES["runtime.yaml"].replace("cpuOffloadingBufferSize", "other")}).components
    assert engine.variable(SIZE).value == "4Gi"


def test_the_operators_servers_are_behind_port_80():
    image = "image: {registry: docker.io, name: lmcache/vllm-openai}\n"
    snapshot = snapshot_of({"a.yaml": resource("CacheServer", image), "b/r.yaml": resource("VLLMRouter", "port: 81")})
    assert [each.role for each in snapshot.components] == [Role.LEGACY_SERVER, Role.ROUTER]
    assert [(each.ports[0].port, each.ports[0].target) for each in snapshot.services] == [(80, "8000"), (80, "81")]


def test_lmcaches_operator_runs_an_mp_server_on_the_hosts_shared_memory():
    (server,) = snapshot_of({"a.yaml": OTHERS["engine.yaml"]}).components
    assert (server.role, server.integer_flag("l1-size-gb")) == (Role.MP_SERVER, 60)
    assert json.loads(server.flag("l2-adapter").value) == {"type": "resp", "host": "redis", "port": 6379}
    assert server.container.memory_limit.size == 98 * GIB
    assert [(mount.path, mount.kind) for mount in server.container.mounts] == [("/dev/shm", MountKind.HOST)]


@pytest.mark.parametrize(
    "text",
    [
        "vllm-stack:\n" + nested(ENGINES["values.yaml"], 2),
        resource("HelmRelease", "values:\n" + nested(ENGINES["values.yaml"], 2)),
        f"#!/bin/sh\nhelm install rag vllm/vllm-stack -f - <<EOF\n{ENGINES['values.yaml']}EOF\n",
        ENGINES["values.yaml"] + "extraObjects: ['{{ .Release.Name }}']\n",
        "USER-SUPPLIED VALUES:\n" + ENGINES["values.yaml"],
        ENGINES["values.yaml"].partition("\n")[2],
    ],
)
def test_values_are_found_where_people_keep_them(text):
    assert snapshot_of({"paste": text}).components[0].variable(SIZE).value == "40"
