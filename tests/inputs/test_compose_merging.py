"""Compose files that build on one another."""

import pytest

from kvdoctor.model.units import GIB
from tests.support import alarms, gaps, report_of, snapshot_of

MAIN = """services:
  chat:
    image: vllm/vllm-openai:v0.28.0
    command: org/m --kv-offloading-size 8
    shm_size: 1g
    environment: [A=main, B=main]
    volumes: ['./old:/cache', '${DATA:-./data}:/data']
"""


def only(files):
    (component,) = snapshot_of(files).components
    return component


def values(component):
    return {setting.name: setting.value for setting in component.env}


@pytest.mark.parametrize("name", ["compose.override.yaml", "docker-compose.override.yml", "compose.prod.yaml"])
def test_an_override_is_laid_over_the_main_file(name):
    override = """services:
  chat:
    command: [org/m, --kv-offloading-size, "4"]
    environment: {B: override}
    volumes: ['./new:/cache', './more:/data']
"""
    component = only({"compose.yaml": MAIN, name: override})
    assert values(component) == {"A": "main", "B": "override"}
    assert [str(component.variable(each).origin) for each in "AB"] == ["compose.yaml:6", f"{name}:4"]
    assert component.flag("kv-offloading-size").value == "4"
    assert [mount.source for mount in component.container.mounts if mount.path != "/dev/shm"] == ["./new", "./more"]


def test_an_override_can_cure_the_main_file():
    assert alarms(report_of({"compose.yaml": MAIN})) == ["shm-too-small"]
    cure = "services:\n  chat:\n    shm_size: 16g\n"
    assert alarms(report_of({"compose.yaml": MAIN, "compose.override.yaml": cure})) == []


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        ("!reset []", {}),
        ("!reset null", {}),
        ("!override [C=1]", {"C": "1"}),
        ("{A: !reset null}", {"B": "main"}),
    ],
)
def test_reset_and_override_tags(entry, expected):
    override = f"services:\n  chat:\n    environment: {entry}\n"
    assert values(only({"compose.yaml": MAIN, "compose.override.yaml": override})) == expected


def test_a_whole_project_beside_the_main_file_stays_apart():
    files = {"compose.yaml": MAIN, "compose.other.yaml": MAIN.replace("A=main", "C=other")}
    assert sorted(sorted(values(each)) for each in snapshot_of(files).components) == [["A", "B"], ["B", "C"]]


def test_extends_follows_a_chain_into_another_folder():
    component = only(
        {
            "compose.yaml": "services:\n  big:\n    extends: {file: lib/common.yaml, service: sized}\n"
            "    environment: [B=own]\n",
            "lib/common.yaml": MAIN + "  sized:\n    extends: chat\n    mem_limit: 20g\n    env_file: more.env\n",
            "lib/more.env": "C=lib\n",
        }
    )
    assert (component.name, component.env_complete) == ("compose.yaml:big", True)
    assert values(component) == {"A": "main", "B": "own", "C": "lib"}
    assert component.container.memory_limit.size == 20 * GIB


@pytest.mark.parametrize("target", ["{file: absent.yaml, service: base}", "absent", "chat"])
def test_a_base_that_is_missing_or_circular_may_set_anything(target):
    report = report_of({"compose.yaml": MAIN.replace("shm_size: 1g", f"extends: {target}")})
    assert alarms(report) == []
    assert "extends" in gaps(report)


def test_an_included_file_takes_the_variables_of_its_entry_and_of_the_project():
    files = {
        "compose.yaml": "include:\n  - path: [chat.yaml, tuning.yaml]\n    env_file: chat.env\n",
        "chat.yaml": MAIN.replace("A=main", "'A=${A}', 'C=${C}'"),
        "tuning.yaml": "services:\n  chat:\n    environment: {B: tuned}\n",
        "chat.env": "A=entry\nC=entry\n",
        ".env": "C=project\n",
    }
    assert values(only(files)) == {"A": "entry", "B": "tuned", "C": "project"}


@pytest.mark.parametrize("path", ["compose.yaml", "absent.yaml", "parts/chat.yaml"])
def test_an_include_that_is_not_beside_the_file_adds_nothing_and_loses_nothing(path):
    only({"compose.yaml": f"include: [{path}]\n", "parts/chat.yaml": MAIN})


def test_files_that_include_each_other_are_still_read():
    assert snapshot_of({"a.yaml": f"include: [b.yaml]\n{MAIN}", "b.yaml": "include: [a.yaml]\n"}).components
