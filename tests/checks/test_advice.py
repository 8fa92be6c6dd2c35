"""Every flag and variable that advice names, held to the catalogue."""

import ast
import re
import tomllib

import pytest

from kvdoctor.analysis.scene import Scene
from kvdoctor.cli import COMMANDS as OWN
from kvdoctor.diagnosis.advice import with_cautions
from kvdoctor.model import Certainty, Finding, Severity
from kvdoctor.model.options import Rules
from kvdoctor.products.catalogue import catalogue
from kvdoctor.products.catalogue.flags import CommandLine
from tests.support import ROOT, run, snapshot_of

COMMANDS = [CommandLine("vllm"), CommandLine("sglang")]
COMMANDS += [CommandLine("lmcache", "server_flags"), CommandLine("lmcache", "coordinator_flags")]
OTHER_PROGRAMS = {
    *("gpus", "ipc", "shm-size", "ulimit"),  # Docker
    *("no-deps", "no-build-isolation"),  # pip
    "cluster",  # redis-cli
    *("connector", "no-router-kv-events"),  # Dynamo
    *("decode-model-labels", "prefill-model-labels", "k8s-label-selector", "session-key"),  # production-stack's router
    *("gpu-reset", "kv-cache-usage-percentage-metric", "previous", "mem", "sort", "tiered-storage-config"),
}
ONLY_FOR_OLD_RELEASES = {"VLLM_USE_V1", "LMCACHE_USE_EXPERIMENTAL", "swap-space", "mamba-cache-mode"}
"""Advice names these only to a user who has set them, or about an error that no later release prints."""
REWRITTEN = set(catalogue("sglang").section("successors", None))
"""Diagnosis puts the successor in the place of these."""
FLAG = re.compile(r"(?<![\w-])--([a-z][a-z0-9-]*[a-z0-9])(?![\w-])")
VARIABLE = re.compile(r"\b(?:VLLM|SGLANG|LMCACHE)_[A-Z0-9_]*[A-Z0-9]\b")


def texts():
    """Each with its place: the strings of checks and of the products' advice, and signatures' fixes."""
    package = ROOT / "kvdoctor"
    for path in [*package.glob("checks/**/*.py"), *package.glob("products/*/product.py")]:
        tree = ast.parse(path.read_text())
        docstrings = {node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)}
        for node in ast.walk(tree):
            if isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in docstrings:
                yield f"{path.name}:{node.lineno}", node.value
    for path in package.glob("products/**/*.toml"):
        tables = (table for table in tomllib.loads(path.read_text()).values() if isinstance(table, list))
        for entry in (entry for table in tables for entry in table):
            yield f"{path.name}:{entry['id']}", f"{entry.get('fix', '')} {entry.get('remedy', '')}"


def has_flag(name, newest):
    versions = ((command, command.catalogue.newest if newest else None) for command in COMMANDS)
    return name in ("tp", "dp") or any(name in command.spellings(version) for command, version in versions)


def has_variable(name, newest):
    package, _, key = name.lower().partition("_")
    known = catalogue(package)
    version = known.newest if newest else None
    return name in known.section("variables", version) or key in known.section("keys", version)


def faults(text, elsewhere=frozenset()):
    for pattern, exists in ((FLAG, has_flag), (VARIABLE, has_variable)):
        for name in set(pattern.findall(text)) - elsewhere:
            is_dated = name in ONLY_FOR_OLD_RELEASES or re.search(r"(through|up to|before) \w+ \d", text)
            if not exists(name, newest=not is_dated):
                yield name


def test_advice_names_only_flags_and_variables_that_exist():
    helps = [
        run(*words, "--help").output for words in [*([name] for name in OWN), ("probe", "cache"), ("probe", "gpu")]
    ]
    elsewhere = OTHER_PROGRAMS | REWRITTEN | set(FLAG.findall(" ".join(helps)))
    assert [(place, name) for place, text in texts() for name in faults(text, elsewhere)] == []


@pytest.mark.parametrize(
    ("text", "wrong"),
    [
        ("Pass --max-model-len, and set LMCACHE_CHUNK_SIZE.", []),
        ("Pass --max-model-length.", ["max-model-length"]),
        ("Pass --disable-log-requests.", ["disable-log-requests"]),
        ("Pass --disable-log-requests, through vLLM 0.16.", []),
        ("Set LMCACHE_CHUNKSIZE.", ["LMCACHE_CHUNKSIZE"]),
    ],
)
def test_a_misspelt_or_removed_name_would_be_caught(text, wrong):
    assert list(faults(text)) == wrong


@pytest.mark.parametrize(
    ("launch", "flag", "fix"),
    [
        ("vllm==0.34.0", "--mamba-cache-mode", "Pass --mamba-cache-mode."),
        (
            "vllm==0.35.0",
            "--mamba-cache-mode",
            "Pass --mamba-cache-mode. Leave out --mamba-cache-mode, which vLLM 0.35",
        ),
        ("sglang==0.5.9", "--disable-cuda-graph", "Pass --disable-cuda-graph."),
        ("sglang==1.0.1", "--disable-cuda-graph", "Pass --disable-decode-cuda-graph --disable-prefill-cuda-graph."),
        ("sglang", "--disable-cuda-graph", "Pass --disable-cuda-graph (--disable-decode-cuda-graph"),
    ],
)
def test_a_fix_is_made_to_suit_the_release(launch, flag, fix):
    snapshot = snapshot_of({"run.sh": f"pip install {launch}\n{launch.partition('=')[0]} serve m\n"})
    finding = Finding(
        id="site",
        check="site",
        severity=Severity.WARNING,
        certainty=Certainty.OBSERVED,
        subject="engine",
        workload=snapshot.components[0].workload,
        summary="It fails.",
        fix=f"Pass {flag}.",
    )
    [suited] = with_cautions([finding], Scene(snapshot, Rules()))
    assert suited.fix == fix if fix.endswith(".") else suited.fix.startswith(fix)
