"""Recorded incidents, cured by `fix --apply --yes` and undone to the byte."""

import shutil
from pathlib import Path

import pytest

from kvdoctor.app.pipeline import take_snapshot
from kvdoctor.diagnosis import diagnose
from kvdoctor.remedies.editing.declared import declared_only
from tests.remedies.fixing import HERE, contents
from tests.support import INCIDENTS, alarms, run

CURED = {
    "core/cache-server-runs-latest": ("values.yaml", "  image:\n    repository: lmcache/vllm-openai\n    tag: v0.4.2"),
    "core/controller-blank-error-a": ("deployment.yaml", "fieldPath: metadata.name"),
    "core/controller-blank-error-b": ("deployment.yaml", "value: 8101,8102,8103,8104\n"),
    "core/launch-script-a": ("launch.sh", "CHUNK=512\n"),
    "core/launch-script-b": ("launch.sh", "EXTRA+=()\n"),
    "core/launch-script-c": ("launch.sh", 'pip install --quiet "lmcache'),
    "core/launch-script-d": ("launch.sh", "CACHE_HTTP=8100\n"),
    "core/launch-script-e": ("launch.sh", 'add_package "lmcache'),
    "core/unlimited-pod-overcommits": ("deployment.yaml", "value: '6'"),
    "reported/aibrix-l1-tp4": ("model.yaml", 'value: "33"'),
    "reported/helm-pod-restart-loop": ("values.yaml", 'cpuOffloadingBufferSize: "90"'),
    "reported/ps-controller-wired-not-used": ("helm-values.yml", "routingLogic: kvaware"),
    "reported/ps-kvaware-index-empties": ("values-prod.yaml", 'workerHeartbeatTime: "10"'),
    "reported/ps-kvaware-router-env": ("stack.yaml", '- name: PYTHONHASHSEED\n          value: "123"'),
    "reported/ps-tp-in-extra-args": ("values.yaml", "tensorParallelSize: 4"),
    "reported/redis-stays-empty": ("wiki-qa.yaml", 'value: "naive"'),
    "reported/replicas-never-share": ("deployment.yaml", "- name: PYTHONHASHSEED"),
    "reported/sglang-hicache-tp8": ("run_sglang.sh", "--hicache-size 182 "),
    "reported/ssd-tier-unused": ("lmcache_config.yaml", "max_local_disk_size: 600"),
    "reported/vllm-k8s-manifests": ("k8s.yaml", "enableServiceLinks: false"),
}
LEFT_TO_THE_USER = {"core/cache-server-runs-latest": ["cache-server-unbounded"]}
ALL = [str(path.parent.relative_to(INCIDENTS)) for path in sorted(INCIDENTS.glob("*/*/broken"))]


def copy(case, side):
    shutil.copytree(INCIDENTS / case / side, ".", dirs_exist_ok=True, copy_function=shutil.copyfile)
    Path().chmod(0o700)
    return contents()


def declared_alarms():
    return alarms(diagnose(declared_only(take_snapshot(HERE))))


@pytest.mark.parametrize("case", CURED)
def test_it_is_cured_and_undone(case):
    original, (name, written) = copy(case, "broken"), CURED[case]
    left = LEFT_TO_THE_USER.get(case, [])

    result = run("fix", ".", "--apply", "--yes")

    assert result.exit_code == len(left), result.output
    assert declared_alarms() == left
    assert [each for each, data in contents().items() if data != original[each]] == [name]
    assert Path(name).read_text().count(written) == original[name].decode().count(written) + 1
    assert run("fix", "--undo", "--yes").exit_code == 0
    assert contents() == original


@pytest.mark.parametrize("case", [each for each in ALL if each not in CURED])
def test_any_other_gets_steps_or_a_verified_edit_and_keeps_its_records(case):
    original = copy(case, "broken")

    result = run("fix", ".", "--apply", "--yes")

    changed = [name for name, data in contents().items() if data != original[name]]
    assert not [name for name in changed if name.endswith((".log", ".txt", ".out", ".prom", ".json"))]
    assert bool(changed) == ("needs a restart" in result.output)
    assert "rolled back" not in result.output and " raised " not in result.output
    run("fix", "--undo", "--yes")
    assert contents() == original
