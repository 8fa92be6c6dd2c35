"""Every built-in signature, run from its example through the whole pipeline."""

import re

import pytest

from kvdoctor.checks.registry import all_checks, coded_checks
from kvdoctor.diagnosis import diagnose
from kvdoctor.products.signature_rules import mistakes
from kvdoctor.products.signatures import built_in_signatures, signatures_by_id
from tests.support import CAPTURES, alarms, checked, found, report_of, report_on, snapshot_of

SIGNATURES = built_in_signatures().lines
ROUTINE_LINE = "INFO 03-02 09:59:00 [__init__.py:241] Automatically detected platform cuda."


def log_of(signature):
    earlier = [signatures_by_id()[signature.after].example] if signature.after else []
    lines = [*earlier, *[signature.example.strip("\n")] * signature.min_count]
    return "\n".join([ROUTINE_LINE] * 8 + lines) + "\n"


def test_the_built_in_files_obey_the_rules_for_site_files():
    everything = built_in_signatures()
    assert list(mistakes(everything, everything, coded_checks())) == []


def test_every_cause_and_effect_is_a_check():
    named = {name for check in all_checks().values() for name in (*check.caused_by, *check.explains)}
    assert named - set(all_checks()) == set()


@pytest.mark.parametrize("signature", SIGNATURES, ids=lambda signature: signature.id)
def test_example_matches_and_raises_its_check(signature):
    snapshot = snapshot_of({"server.log": log_of(signature)})
    events = [event for component in snapshot.components for event in component.events]
    assert signature.id in [event.signature for event in events]
    report = checked(diagnose(snapshot))
    if signature.check:
        findings = [finding for finding in report.findings if finding.check == signature.check]
        assert findings
        assert not re.search(r"\{\w+\}", findings[0].summary + findings[0].fix)
        assert not found(report, "unexplained-error")
    if signature.harmless:
        assert report.findings == []


@pytest.mark.parametrize("signature", [each for each in SIGNATURES if each.min_count > 1], ids=lambda each: each.id)
def test_one_occurrence_is_not_enough(signature):
    assert alarms(report_of({"server.log": f"{ROUTINE_LINE}\n{signature.example}\n"})) == []


@pytest.mark.parametrize(
    "line",
    [
        "LMCache WARNING: No LMCache configuration file is set. Trying to read configurations from the environment",
        "LMCache WARNING: remote_url is deprecated and will be removed in a future release.",
        "LMCache WARNING: Controller message sender is not initialized",
        "LMCache INFO: Reqid: a, Total tokens 900, LMCache hit tokens: 0, need to load: -512",
        "LMCache INFO: Reqid: a, Total tokens 12, LMCache hit tokens: 0, need to load: 0",
        "LMCache WARNING: Could not load 'builtin' from vLLM. Using builtin hash.",
        "LMCache INFO: L1 memory usage 0.83 above watermark 0.80; triggering eviction.",
        "LMCache INFO: cache_salt='a' over quota (bytes=900, limit=800, watermark=0.80); evicting ratio=0.20.",
        "LMCache WARNING: cudaHostRegister failed for ptr=0x7f00 size=4096: not supported",
        "WARNING 03-02 10:00:00 [vllm.py:9] Turning off hybrid kv cache manager because `--kv-transfer-config` is set.",
        "WARNING 03-02 10:00:00 [utils.py:9] Found ulimit of 1024. Expect `OSError: [Errno 24] Too many open files`.",
        "WARNING 03-02 10:00:00 [nixl_connector.py:9] NIXL is not available",
        "WARNING 03-02 10:00:00 [importing.py:9] ModuleNotFoundError: No module named 'deep_gemm'",
        "WARNING 03-02 10:00:00 [cuda.py:9] ImportError: libcudart.so.12: cannot open shared object file",
        "W0302 10:00:00.000000  91 topology.cpp:55] No RDMA devices found, check your device installation",
    ],
)
def test_harmless_lines_raise_nothing(line):
    assert report_of({"server.log": f"{ROUTINE_LINE}\n{line}\n"}).findings == []


@pytest.mark.parametrize(
    "capture",
    [
        "vllm-0.32.0/lmcache-inprocess-0.5.6-redis-healthy",
        "vllm-0.32.0/lmcache-mp-round-trip",
        "vllm-0.32.0/lmcache-mp-second-replica",
        "vllm-0.32.0/lmcache-mp-chunk-size-negotiated",
        "lmcache-engine-0.5.7.post1/redis-healthy",
        "lmcache-mp-server-0.5.7.post1/idle",
        "lmcache-mp-server-0.5.7.post1/l1-full-evicting",
    ],
)
def test_logs_and_metrics_of_healthy_servers_are_quiet(capture):
    folder = CAPTURES / capture
    report = report_on(*sorted(folder.glob("*.log")), *sorted(folder.glob("*.prom")))
    assert alarms(report) == []
    assert not found(report, "unexplained-error")


def test_an_error_that_a_warning_only_foretells_is_no_fault():
    error = "OSError: [Errno 24] Too many open files"
    rest_of_warning = f"maximum limit. This can cause fd limit errors like `{error}`. Consider"
    for line, is_fault in ((error, True), (rest_of_warning, False)):
        report = report_of({"a.log": "\n".join([ROUTINE_LINE] * 8 + [line, ""])})
        assert ("system-limit-reached" in alarms(report)) is is_fault
