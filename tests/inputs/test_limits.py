"""Bad and oversized input is refused by name, and costs no other file its reading."""

import gzip
import json
import os
import subprocess
import sys

import pytest

from kvdoctor.model import limits
from tests.inputs.samples import ENGINES
from tests.support import snapshot_of

CAPPED = """
import resource
resource.setrlimit(resource.RLIMIT_DATA, (2**29, 2**29))
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
from kvdoctor.cli import main
main()
"""
FAILURE = b"ERROR 10-23 05:12:48 [core.py:708] EngineCore failed to start.\n"


def doubling(line):
    return "".join(line.format(new=f"V{n + 1}", old=f"V{n}") + "\n" for n in range(40))


def test_a_huge_number_of_workers_costs_no_memory(tmp_path):
    variables = "LMCACHE_ENABLE_CONTROLLER=true LMCACHE_LMCACHE_WORKER_PORTS=8101,8102"
    script = ENGINES["commands.txt"].replace("--tensor-parallel-size 2", f"--tensor-parallel-size {10**10}")
    (tmp_path / "run.sh").write_text(f"{variables} {script}")

    done = subprocess.run([sys.executable, "-c", CAPPED, "check", tmp_path], capture_output=True, text=True)

    assert "controller-address-unset" in done.stdout and "MemoryError" not in done.stdout


REFUSED = {
    "deep.json": ("[" * 100_000, "nested"),
    "deep.yaml": ("a: " + "[" * 100_000, "nest"),
    "aliases.yaml": ("V0: &V0 [x]\n" + doubling("{new}: &{new} [*{old}, *{old}]"), "aliases"),
    "doubling.sh": ("#!/bin/sh\nV0=x\n" + doubling("{new}=${old}${old}") + "vllm serve $V40\n", "limit"),
    "doubling.env": ("VLLM_A=1\nV0=x\n" + doubling("{new}=${old}${old}"), "expand"),
    "Dockerfile": ("FROM x\nENV V0=x\n" + doubling("ENV {new}=${old}${old}"), "expand"),
    "Makefile": ("V0 := x\n" + doubling("{new} := $({old})$({old})") + "a:\n\tvllm serve\n", "expand"),
    "doubling.py": ("V0 = 'x'\n" + doubling("{new} = [{old}, {old}, {old}, {old}]") + "LLM(V40)\n", "expand"),
    "large.gz": (gzip.compress(b"x" * limits.MIB) * 70, "larger than 64 MiB"),
    "binary": (b"\x7fELF\x02\x01\0\0\0\0", "not a text file"),
    "empty": ("\n", "empty"),
    "template.yaml": ("kind: Pod\nimage: {{ .Values.image }}\n{{- if .Values.x }}\n", "unrendered Helm template"),
    "broken.yaml": ("kind: Pod\n a: [\n", "line 2: not valid YAML"),
}
"""Each file, and a word of the reason for which it is refused."""
AWKWARD = ("a", " ", "\n", "${", "$(", '"', "`", "(", "a: ", "1 ", "A ", "# ", "-", "vllm ", "\\\n", "| 0 ", "=")
SIGNS = (
    "",
    "FROM x\nENV ",
    "[Service]\nExecStart=",
    "a:\n\t",
    "VLLM_A=",
    "vllm:a{",
    "Name: a\nNamespace: b\n",
    "NAME  READY\n",
)


def capped_check(folder):
    command = [sys.executable, "-c", CAPPED, "check", "--format", "json", "."]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert result.returncode in (0, 1, 2) and "Traceback" not in result.stderr, result
    return json.loads(result.stdout)


def test_input_past_a_limit_is_refused_by_name_under_a_cap_on_memory_and_time(tmp_path):
    for name, (content, _) in REFUSED.items():
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    (tmp_path / "good.yaml").write_text(ENGINES["deployment.yaml"])
    report = capped_check(tmp_path)
    reasons = {gap["what"]: gap["why"] for gap in report["not_checked"]}
    assert {name: reasons.get(name) for name, (_, word) in REFUSED.items() if word not in reasons.get(name, "")} == {}
    assert report["findings"]


def test_long_runs_of_one_token_take_no_pattern_long(tmp_path):
    for number, text in enumerate(sign + token * (20_000 // len(token)) for sign in SIGNS for token in AWKWARD):
        (tmp_path / str(number)).write_text(text)
    (tmp_path / "good.yaml").write_text(ENGINES["deployment.yaml"])
    assert not [gap for gap in capped_check(tmp_path)["not_checked"] if " raised " in gap["why"]]


@pytest.mark.parametrize("reason", ["cut short", "decompresses to more than"])
def test_a_log_counts_up_to_where_its_gzip_data_fails(reason, monkeypatch):
    data = gzip.compress(FAILURE + b"INFO 10-23 05:12:49 [a.py:1] fine\n" * 100_000)
    if reason == "cut short":
        data = data[:-20]
    else:
        monkeypatch.setattr(limits, "DECOMPRESSED_BYTES", 2 * limits.MIB)
    snapshot = snapshot_of({"log.gz": data})
    assert snapshot.components[0].events
    assert [(gap.what, reason in gap.why) for gap in snapshot.gaps] == [("log.gz", True)]


def test_a_log_with_latin_1_bytes_is_read():
    assert snapshot_of({"log": b"INFO 10-23 05:12:47 [a.py:1] caf\xe9\n" + FAILURE}).components[0].events


def test_many_files_that_are_passed_over_for_one_reason_share_a_line():
    assert [gap.why for gap in snapshot_of({str(number): "" for number in range(20)}).gaps] == ["it is empty"]


def test_only_so_many_files_are_read(monkeypatch):
    monkeypatch.setattr(limits, "FILES", 2)
    snapshot = snapshot_of({f"{number}.sh": ENGINES["serve.sh"] for number in range(3)})
    assert len(snapshot.components) == 2 and "only the first 2 files" in snapshot.gaps[0].why


@pytest.mark.parametrize("terminal", [True, False])
def test_check_shows_progress_at_a_terminal_only_and_then_clears_it(terminal, tmp_path):
    (tmp_path / "a\x1bb.log").write_bytes(FAILURE * 32)
    at_once = "from kvdoctor.inputs import progress; progress.INTERVAL_SECONDS = 0" + CAPPED
    reading, writing = os.openpty() if terminal else os.pipe()

    subprocess.run([sys.executable, "-c", at_once, "check", "a\x1bb.log"], cwd=tmp_path, stderr=writing)
    os.write(writing, b"end")
    shown = b""
    while not shown.endswith(b"end"):
        shown += os.read(reading, 4096)

    assert shown.startswith(b"\r\x1b[KReading a?b.log: 1.97 KiB\r\x1b[K" if terminal else b"end")
