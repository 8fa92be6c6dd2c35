"""Overlays are built in this process, so each is compared with what kubectl builds."""

import shutil
import subprocess

import pytest

from kvdoctor.model import Role
from tests.support import alarms, engine, found, gaps, report_of, report_on, service, snapshot_of

SIZE = "LMCACHE_MAX_LOCAL_CPU_SIZE"
OVER_LIMIT = "cpu-cache-exceeds-memory-limit"
CONFIG = {"LMCACHE_CONFIG_FILE": "/etc/lm/lm.yaml"}
MOUNTED = {
    "volumeMounts": [{"name": "lm", "mountPath": "/etc/lm"}, {"name": "shm", "mountPath": "/dev/shm"}],
    "pod": {
        "volumes": [{"name": "lm", "configMap": {"name": "lm"}}, {"name": "shm", "emptyDir": {"medium": "Memory"}}]
    },
}
BASE = {
    "base/engine.yaml": engine(env={SIZE: "20"} | CONFIG, envFrom=[{"configMapRef": {"name": "tuning"}}], **MOUNTED),
    "base/service.yaml": service("chat", 8000),
    "base/lm.yaml": "chunk_size: 256\nlocal_cpu: true\n",
    "base/kustomization.yaml": (
        "resources: [engine.yaml, service.yaml]\ngeneratorOptions: {disableNameSuffixHash: true}\n"
        "configMapGenerator:\n- {name: lm, namespace: llm, files: [lm.yaml]}\n"
        "- {name: tuning, namespace: llm, literals: [VLLM_A=1, VLLM_B=2]}\n"
    ),
}


def patch(container):
    return (
        "apiVersion: apps/v1\nkind: Deployment\nmetadata: {name: chat, namespace: llm}\n"
        f"spec:\n  template:\n    spec:\n      containers:\n      - name: main\n        {container}\n"
    )


def overlay(text, **files):
    own = {f"prod/{name.replace('__', '/')}.yaml": content for name, content in files.items()}
    return BASE | own | {"prod/kustomization.yaml": f"resources: [../base]\n{text}"}


OVERLAYS = {
    "merge": overlay(
        "patches: [{path: p.yaml}]", p=patch(f"env: [{{name: {SIZE}, value: '300'}}, {{name: X, value: y1}}]")
    ),
    "delete": overlay("patchesStrategicMerge: [p.yaml]", p=patch("env: [{name: PYTHONHASHSEED, $patch: delete}]")),
    "null": overlay("patches: [{path: p.yaml}]", p=patch("resources: null")),
    "json": overlay(
        "patches:\n- target: {kind: Deployment, name: 'ch.*'}\n  patch: |-\n"
        "    - {op: add, path: /spec/template/spec/containers/0/args/-, value: --tensor-parallel-size=4}\n"
        "    - {op: replace, path: /spec/template/spec/containers/0/resources/limits/memory, value: 8Gi}\n"
        "    - {op: remove, path: /spec/template/spec/containers/0/env/0}\n"
    ),
    "other target": overlay("patches:\n- {path: p.yaml, target: {labelSelector: tier=web}}", p=patch("args: [other]")),
    "names": overlay(
        "namePrefix: eu-\nnamespace: prod\ncommonLabels: {site: eu}\nreplicas: [{name: chat, count: 3}]\n"
        "images: [{name: lmcache/vllm-openai, newTag: v0.5.6}]"
    ),
    "generator": overlay(
        "configMapGenerator:\n- {name: tuning, namespace: llm, behavior: merge, literals: [VLLM_B=3]}\n"
        "- {name: lm, namespace: llm, behavior: replace, files: [lm.yaml=big.yaml]}",
        big="chunk_size: 512\nmax_local_disk_size: 9\n",
    ),
    "component": overlay(
        "components: [small]",
        small__kustomization="apiVersion: kustomize.config.k8s.io/v1alpha1\nkind: Component\npatches: [{path: p.yaml}]",
        small__p=patch("resources: {limits: {memory: 4Gi}}"),
    ),
}


def write(files, folder):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def meaning(files):
    snapshot = snapshot_of(files)
    (each,) = snapshot.components
    settings = [(setting.name, setting.value) for setting in (*each.env, *each.flags, *each.config)]
    limit = each.container.memory_limit
    services = [(one.name, one.namespace, one.selector) for one in snapshot.services]
    return each.name, settings, limit and limit.size, each.version("lmcache"), each.replicas, each.labels, services


@pytest.mark.skipif(not shutil.which("kubectl"), reason="kubectl is not installed")
@pytest.mark.parametrize("name", OVERLAYS)
def test_an_overlay_means_what_kubectl_builds(name, tmp_path):
    write(OVERLAYS[name], tmp_path)
    built = subprocess.run(["kubectl", "kustomize", tmp_path / "prod"], capture_output=True, text=True, check=True)
    assert meaning(OVERLAYS[name]) == meaning({"built.yaml": built.stdout})


def test_a_finding_cites_the_patch_and_the_base():
    finding = found(report_of(OVERLAYS["component"]), OVER_LIMIT)
    assert {each.source for each in finding.evidence} == {"base/engine.yaml", "prod/small/p.yaml"}


@pytest.mark.parametrize("named", ["prod", "prod/p.yaml"])
def test_an_overlay_or_its_patch_that_is_named_alone_is_read_with_its_base(named, tmp_path):
    write(OVERLAYS["merge"], tmp_path)
    assert alarms(report_on(tmp_path / named)) == [OVER_LIMIT]


def test_each_overlay_is_a_deployment_and_the_base_is_none():
    files = OVERLAYS["merge"] | {"staging/kustomization.yaml": "resources: [../base]"}
    assert [each.name for each in snapshot_of(files).components if each.role is Role.ENGINE] == [
        "prod:llm/chat",
        "staging:llm/chat",
    ]
    assert found(report_of(files), OVER_LIMIT).deployment == "prod"


def test_a_patch_of_a_remote_base_is_partial():
    files = {
        "kustomization.yaml": "resources: ['https://example.org/base?ref=v1']\npatches: [{path: p.yaml}]",
        "p.yaml": engine(env={"PYTHONHASHSEED": None}, args=["-tp", "4"], pod={}, volumeMounts=[]),
    }
    report = report_of(files)
    assert not alarms(report) and "remote or missing" in gaps(report)


def test_bases_in_a_circle_are_refused():
    files = {f"{one}/kustomization.yaml": f"resources: [../{other}]" for one, other in ("ab", "bc", "cb")}
    assert "in a circle" in gaps(report_of(files))


@pytest.mark.parametrize(
    ("text", "why"),
    [
        (patch("image: other").replace("name: chat", "name: caht"), "prod/p.yaml:1 matches no object"),
        (f"```yaml\n{patch('image: other')}```\n", "prod/p.yaml is not valid YAML"),
    ],
)
def test_a_patch_that_cannot_be_applied_is_named(text, why):
    assert why in gaps(report_of(overlay("patches: [{path: p.yaml}]", p=text)))


UNAPPLIED = "patch-matches-nothing"
RESIZE = "- {op: replace, path: /spec/template/spec/containers/0/resources/limits/memory, value: 99Gi}"


def targeted(target, operations=RESIZE):
    return f"patches:\n- target: {target}\n  patch: '{operations}'\n"


MISSES = {
    "json": (overlay(targeted("{kind: Deployment, name: chats}")), True),
    "merge with a target": (
        overlay("patches: [{path: p.yaml, target: {name: old}}]", p=patch(f"env: [{{name: {SIZE}, value: '300'}}]")),
        True,
    ),
    "merge": (overlay("patches: [{path: p.yaml}]", p=patch("image: other").replace("name: chat", "name: caht")), False),
}


@pytest.mark.parametrize(("files", "builds"), MISSES.values(), ids=MISSES)
def test_a_patch_for_the_stack_that_names_no_object_is_a_finding(files, builds):
    report = report_of(files)
    finding = found(report, UNAPPLIED)
    assert alarms(report) == [UNAPPLIED] and "such as chat," in finding.fix
    assert ("drops it" if builds else "refuses to build") in finding.summary


@pytest.mark.skipif(not shutil.which("kubectl"), reason="kubectl is not installed")
@pytest.mark.parametrize(("files", "builds"), MISSES.values(), ids=MISSES)
def test_kubectl_drops_or_refuses_a_patch_that_names_no_object(files, builds, tmp_path):
    write(files, tmp_path)
    built, base = (
        subprocess.run(["kubectl", "kustomize", tmp_path / each], capture_output=True) for each in ("prod", "base")
    )
    assert (built.returncode, built.stdout) == ((0, base.stdout) if builds else (1, b""))


RENAME = "- {op: replace, path: /metadata/name, value: chat2}"
NO_MISSES = {
    "another workload": overlay(targeted("{kind: Deployment, name: billing}")),
    "another kind": overlay(targeted("{kind: Secret, name: chats}")),
    "a pattern": overlay(targeted("{kind: Deployment, name: 'chat[0-9]*'}")),
    "a selector": overlay(targeted("{kind: Deployment, name: chat, labelSelector: tier=web}")),
    "a generator": overlay("generators: [more.yaml]\n" + targeted("{kind: Deployment, name: chats}")),
    "a chart": overlay("helmCharts: [{name: more}]\n" + targeted("{kind: Deployment, name: chats}")),
    "renamed": overlay(
        targeted("{kind: Deployment}", RENAME) + targeted("{kind: Deployment, name: chat2}").removeprefix("patches:\n")
    ),
    "a component": overlay(
        "components: [big]", big__kustomization="kind: Component\n" + targeted("{kind: Deployment, name: chats}")
    ),
}


@pytest.mark.parametrize("name", NO_MISSES)
def test_a_patch_that_may_be_meant_to_miss_or_may_match_is_no_finding(name):
    report = report_of(NO_MISSES[name])
    assert report.examined and not alarms(report)
