"""NVIDIA's real binding against a C stand-in for the driver's library."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.live.host.machine import write

pytestmark = pytest.mark.skipif(not shutil.which("gcc"), reason="the stand-in for the driver needs gcc")
GPUS_AS_JSON = """
import sys, msgspec
from kvdoctor.app.options import Options
from kvdoctor.app.pipeline import take_snapshot
print(msgspec.json.encode(take_snapshot(Options(proc_root=sys.argv[1])).components[0]).decode())
"""


def build(folder, *flags):
    source = Path(__file__).with_name("nvml_shim.c")
    subprocess.run(["gcc", "-shared", "-fPIC", *flags, "-o", folder / "libnvidia-ml.so.1", source], check=True)
    return folder


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    return build(tmp_path_factory.mktemp("driver"))


def python(driver, fault, *arguments):
    env = os.environ | {"LD_LIBRARY_PATH": str(driver), "FAULT": fault}
    result = subprocess.run([sys.executable, *arguments], env=env, capture_output=True, text=True, timeout=300)
    assert "Traceback" not in result.stderr
    return json.loads(result.stdout)


def check(machine, driver, fault, timeout="60s"):
    roots = ("--proc-root", machine.proc, "--shm-root", machine.shm)
    options = ("--window", "1ms", "--format", "json", "--timeout", timeout)
    report = python(driver, fault, "-m", "kvdoctor", "check", *roots, *options)
    findings = {(each["check"], each["severity"], each["summary"].split()[1]) for each in report["findings"]}
    return findings, " | ".join(f"{gap['what']}: {gap['why']}" for gap in report["not_checked"])


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        ("idle gen1", []),  # Also nearly full, at its power cap, and with old and corrected errors.
        ("lost other-warm", [("gpu-lost", "critical", "0"), ("gpu-throttled", "warning", "1")]),
        ("no-handle other-warm", [("gpu-lost", "critical", "0"), ("gpu-throttled", "warning", "1")]),
        ("xid=48 ecc", [("gpu-xid-error", "critical", "0"), ("gpu-memory-errors", "critical", "0")]),
        ("xid=43 idle narrow", [("gpu-xid-error", "info", "0"), ("gpu-link-degraded", "info", "0")]),
        ("remap-pending gen1", [("gpu-memory-errors", "warning", "0"), ("gpu-link-degraded", "warning", "0")]),
        ("remap-failed hot", [("gpu-memory-errors", "critical", "0"), ("gpu-throttled", "warning", "0")]),
    ],
)
def test_faults(machine, driver, fault, expected):
    findings, gaps = check(machine, driver, fault)
    assert findings == set(expected) and "GPU" not in gaps


@pytest.mark.parametrize(
    ("fault", "timeout", "gap"),
    [
        ("no-driver", "60s", "GPUs: no NVIDIA driver"),
        ("unsupported", "60s", "ECC errors of GPU 0: NVML says: Not Supported"),
        ("hang", "100ms", "NVML gave no answer"),
    ],
)
def test_what_cannot_be_read_is_not_checked(machine, driver, fault, timeout, gap):
    findings, gaps = check(machine, driver, fault, timeout)
    assert not findings and gap in gaps


def test_a_driver_that_lacks_most_functions(machine, tmp_path):
    findings, gaps = check(machine, build(tmp_path, "-DOLD_DRIVER"), "lost")
    assert findings == {("gpu-lost", "critical", "0")}
    assert "throttling" in gaps and "Xid errors of GPU 1" in gaps


def test_memory_by_device_and_process(machine, driver):
    write(machine.proc, {"4242/comm": "VLLM::Worker\n"})
    host = python(driver, "", "-c", GPUS_AS_JSON, machine.proc)
    assert host["machine"]["gpus"][1]["processes"] == [{"pid": 4242, "name": "VLLM::Worker", "used": 79 << 30}]
    usage = [each for each in host["usage"] if each["resource"] == "gpu_memory"]
    assert [(each["name"], each["limit"], each["readings"][0][1]) for each in usage] == [
        (index, 79.75 * 2**30, 79.25 * 2**30) for index in "01"
    ]


def test_each_mig_device_has_its_own_memory(machine, driver):
    host = python(driver, "mig", "-c", GPUS_AS_JSON, machine.proc)
    limits = {each["name"]: each["limit"] / 2**30 for each in host["usage"] if each["resource"] == "gpu_memory"}
    assert limits == {"0:0": 40, "0:1": 40, "1": 79.75}


def test_a_pid_of_another_namespace_does_not_name_the_process_that_has_it_here(machine, driver):
    write(machine.proc, {"4242/comm": "sshd\n", "4242/maps": "7f00-7f01 r-xp 0 08:01 1 /usr/lib/libc.so.6\n"})
    host = python(driver, "", "-c", GPUS_AS_JSON, machine.proc)
    assert host["machine"]["gpus"][1]["processes"][0]["name"] == ""
