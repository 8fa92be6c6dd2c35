"""The same deployment gives the same model and the same finding, however it is written and saved."""

import codecs
import gzip

import pytest
from msgspec import to_builtins

from kvdoctor.model import Role
from kvdoctor.products.vllm.engine import EngineSettings, Mode
from tests.inputs.samples import ENGINES, SAMPLES, SIZE
from tests.support import found, report_of, run, snapshot_of

SAVED = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "bom": lambda text: codecs.BOM_UTF8 + text.encode(),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "gzip": lambda text: gzip.compress(text.encode()),
    "no final newline": lambda text: text.rstrip("\n"),
}
PASTED = {
    "fence": lambda text: f"Here is the file:\n\n```text\n{text}```\n",
    "prompt": lambda text: f"me@gpu-1:~$ cat the-file\n{text}",
    "blank lines": lambda text: f"\n\n{text}\n\n",
}


def meaning(files):
    snapshot = snapshot_of(files)
    assert snapshot.components and not snapshot.gaps
    return [
        (
            each.role,
            [(setting.name, setting.value) for setting in (*each.env, *each.flags, *(each.config or ()))],
            {name: version.value for name, version in each.versions.items()},
            [instance.name for instance in each.instances],
            (bool(each.machine), list(each.pages), len(each.events)),
        )
        for each in snapshot.components
    ]


@pytest.mark.parametrize("name", ENGINES)
def test_every_format_describes_the_same_engine(name):
    snapshot = snapshot_of({name: ENGINES[name]})
    (component,) = (each for each in snapshot.components if each.role is Role.ENGINE)
    engine, size = EngineSettings(component), component.variable(SIZE)
    assert (engine.mode, engine.world_size, component.flag("model").value) == (Mode.IN_PROCESS, 2, "org/model")
    assert size.value == "40"
    line = ENGINES[name].split("\n")[size.origin.line - 1]
    assert "40" in line or SIZE in line
    assert not snapshot.gaps


@pytest.mark.parametrize("name", [name for name, text in ENGINES.items() if "64" in text or "65536" in text])
def test_a_cache_over_the_limit_is_found_in_every_format_that_has_limits(name):
    assert found(report_of({name: ENGINES[name]}), "cpu-cache-exceeds-memory-limit")
    assert not found(report_of({name: ENGINES[name].replace("40", "4")}), "cpu-cache-exceeds-memory-limit")


@pytest.mark.parametrize("name", SAMPLES)
def test_how_a_file_was_saved_changes_nothing(name):
    clean = to_builtins(snapshot_of({name: SAMPLES[name]}).components)
    for way, save in SAVED.items():
        assert to_builtins(snapshot_of({name: save(SAMPLES[name])}).components) == clean, way


@pytest.mark.parametrize("name", [name for name in SAMPLES if name not in ("fenced.md", "session.txt")])
def test_a_file_means_the_same_when_pasted_under_any_name(name):
    clean = meaning({name: SAMPLES[name]})
    for way, paste in PASTED.items():
        assert meaning({"paste.txt": paste(SAMPLES[name])}) == clean, way


def test_a_report_on_standard_input_joins_its_settings_versions_and_log():
    report = (
        "### Your current environment\n<details>\n\n```text\nPython version               : 3.12.3 (main)\n"
        "vLLM Version                 : 0.11.0\n[pip3] lmcache==0.4.7\n```\n</details>\n\nMy config:\n"
        + ENGINES["deployment.yaml"]
        + "It then dies with this:\nERROR 10-23 05:12:48 [core.py:708] EngineCore failed to start.\n"
    )
    (engine,) = snapshot_of({"report.md": report}).components
    assert (engine.version("python"), engine.version("vllm")) == ((3, 12, 3), (0, 11, 0))
    assert [event.origin.line for event in engine.events] == [report.count("\n")]
    assert "cpu-cache-exceeds-memory-limit" in run("check", "-", input=report).output
