"""What other files say of a component is kept among its flags, and must not be shown as one."""

import json

from kvdoctor.analysis.scene import Scene
from kvdoctor.analysis.settings_table import settings_table
from kvdoctor.app.options import Options
from tests.support import engine, snapshot_of


def rows(files):
    scene = Scene(snapshot_of(files), Options().rules)
    return [row for component in scene.snapshot.components for row in settings_table(component, scene)]


def test_every_query_of_an_autoscaler_holds():
    triggers = [{"metadata": {"query": query}} for query in ("vllm:a", "vllm:b")]
    spec = {"scaleTargetRef": {"name": "chat"}, "triggers": triggers}
    scaler = {"apiVersion": "keda.sh/v1alpha1", "kind": "ScaledObject", "metadata": {"name": "s"}, "spec": spec}
    shown = rows({"all.yaml": f"{engine()}---\n{json.dumps(scaler)}\n"})
    assert [(row.name, row.value, row.overridden) for row in shown if row.layer == "autoscaler"] == [
        ("scaled by", "vllm:a", []),
        ("scaled by", "vllm:b", []),
    ]


def test_entries_of_config_files_keep_their_names():
    shown = rows(
        {
            "chat.yaml": engine(args=["--config", "/serve.yaml"], env={"MOONCAKE_CONFIG_PATH": "/store.json"}),
            "serve.yaml": "max_model_len: 4096\n",
            "store.json": json.dumps({"master_server_address": "master:50051", "global_segment_size": 1024}),
        }
    )
    layers = {row.name: row.layer for row in shown}
    assert layers["global_segment_size"] == "Mooncake's config file"
    assert layers["max_model_len"] == "config file"
    assert [name for name in layers if name.startswith("--")] == ["--model", "--kv-transfer-config"]


def test_state_that_a_server_reports():
    assert [row.name for row in rows({"info.txt": "redis_version:7.4.0\nrole:master\n"})] == ["role"]
