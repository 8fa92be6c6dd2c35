"""All of `probe gpu` that is outside torch: the guards, the child process and the explanations.

NVML is a stand-in. So is torch, by a module that hangs or crashes as it is imported.
"""

import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pynvml
import pytest

from kvdoctor.errors import KvdoctorError
from kvdoctor.model.options import Access, HostRoots
from kvdoctor.model.units import GIB, MIB
from kvdoctor.probes import Leg, ProbeResult, Verdict, probe_gpu
from kvdoctor.probes.gpu import room, supervisor
from kvdoctor.probes.gpu.child import Aborted, Progress
from kvdoctor.probes.gpu.explaining import explain_error, explain_unshared
from kvdoctor.probes.recorder import Fault, Unproven
from tests.probes.stand_ins import wait_for
from tests.support import run


def gpu(uuid, **changes):
    answers = {
        "Name": "Test GPU",
        "UUID": uuid,
        "MemoryInfo": SimpleNamespace(free=8 * GIB),
        "MaxPcieLinkGeneration": 4,
        "MaxPcieLinkWidth": 16,
        "CurrPcieLinkWidth": 16,
    }
    return answers | changes


@pytest.fixture
def gpus(monkeypatch):
    """The list of GPUs that NVML shows. It has no answer for what a GPU's dict lacks, and cannot open None."""
    cards = []

    def known(value):
        if value is None:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
        return value

    for query in [*gpu(""), "ComputeMode", "ComputeRunningProcesses", "MigMode", "MaxMigDeviceCount"]:
        monkeypatch.setattr(pynvml, f"nvmlDeviceGet{query}", lambda card, query=query: known(card.get(query)))
    monkeypatch.setattr(pynvml, "nvmlDeviceGetMigDeviceHandleByIndex", lambda card, slot: known(card["mig"][slot]))
    monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByIndex", lambda index: known(cards[index]))
    monkeypatch.setattr(pynvml, "nvmlDeviceGetCount", lambda: len(cards))
    monkeypatch.setattr(pynvml, "nvmlInit", lambda: None)
    monkeypatch.setattr(pynvml, "nvmlShutdown", lambda: None)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return cards


@pytest.fixture
def torch_file(tmp_path, monkeypatch):
    path = tmp_path / "torch.py"
    path.touch()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(room, "available_host_memory", lambda options: 64 * GIB)
    return path


@pytest.fixture
def workers(monkeypatch, torch_file):
    """Each worker that would have started. It reports one copy at 20 GB/s."""
    started = []

    def run_worker(job, variables, time_limit):
        started.append(SimpleNamespace(job=job, variables=variables))
        speed = {"seconds": 0.01, "bytes_per_second": 20e9, "plain_copy_bytes_per_second": 20e9}
        leg = Leg(f"{job.label} bf16 device to host", Verdict.PASSED, **speed)
        yield Progress(ProbeResult(probe="gpu", subject=job.subject, legs=[leg], proven=[job.label]), done=True)

    monkeypatch.setattr(supervisor, "run_worker", run_worker)
    return started


def probed_uuids(workers):
    return [worker.variables["CUDA_VISIBLE_DEVICES"] for worker in workers]


def test_what_is_missing_is_named_and_nothing_falls_back(gpus, workers, monkeypatch):
    no_gpu = run("probe", "gpu")
    monkeypatch.setitem(sys.modules, "torch", None)
    neither, on_cpu = run("probe", "gpu"), run("probe", "gpu", "--device", "cpu")

    assert [each.exit_code for each in (no_gpu, neither, on_cpu)] == [2, 2, 2] and not workers
    assert "no GPU" in no_gpu.output and "no torch" not in no_gpu.output
    assert "no GPU" in neither.output and "no torch" in neither.output
    assert "no GPU" not in on_cpu.output and "no torch" in on_cpu.output


@pytest.mark.parametrize(
    ("device", "visible", "uuids"),
    [
        ("all", None, ["GPU-a", "GPU-b", "MIG-d"]),
        ("all", "GPU-b,0,-1,2", ["GPU-b", "GPU-a"]),
        ("1,cuda:0,1", None, ["GPU-b", "GPU-a"]),
        ("MIG-d", "", ["MIG-d"]),
    ],
)
def test_each_chosen_gpu_gets_a_worker_that_sees_only_it(gpus, workers, monkeypatch, device, visible, uuids):
    gpus += [gpu("GPU-a"), gpu("GPU-b"), gpu("GPU-c", MigMode=[1, 1], MaxMigDeviceCount=2, mig=[None, gpu("MIG-d")])]
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)

    assert probe_gpu(Access(), HostRoots(), device=device).passed
    assert probed_uuids(workers) == uuids


def test_bad_usage_starts_no_worker(gpus, workers, monkeypatch):
    gpus.append(gpu("GPU-a"))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")

    for how, words in [
        ({}, "hides"),
        ({"device": "3"}, "no such GPU"),
        ({"size": 1}, "block"),
        ({"store": "x://y"}, "x"),
    ]:
        with pytest.raises(KvdoctorError, match=words):
            probe_gpu(Access(), HostRoots(), **how)
    assert not workers


@pytest.mark.parametrize(
    ("card", "words"),
    [
        (gpu("GPU-a", MemoryInfo=SimpleNamespace(free=GIB)), "1 GiB of GPU memory is free and 1.75 GiB is needed"),
        (gpu("GPU-a", MemoryInfo=None), "not safe"),
        (gpu("GPU-a", ComputeMode=3, ComputeRunningProcesses=["engine"]), "compute mode"),
        (None, "cannot open"),
    ],
)
def test_a_gpu_without_room_is_refused_and_hides_no_other(gpus, workers, card, words):
    gpus += [card, gpu("GPU-b")]

    alone = run("probe", "gpu", "--device", "0", "--format", "json")
    assert (alone.exit_code, workers) == (2, []) and words in alone.output

    assert probe_gpu(Access(), HostRoots()).proven == ["GPU 1"]


def test_no_second_process_is_started_without_room_for_its_context(gpus, workers):
    gpus += [gpu("GPU-a", MemoryInfo=SimpleNamespace(free=1900 * MIB)), gpu("GPU-b", ComputeMode=3), gpu("GPU-c")]

    probe_gpu(Access(), HostRoots())

    assert [bool(worker.job.why_no_sharing) for worker in workers] == [True, True, False]


def test_the_containers_memory_limit_is_respected(tmp_path):
    files = {
        "proc/meminfo": "MemTotal: 67108864 kB\nMemAvailable: 33554432 kB",
        f"proc/{os.getpid()}/cgroup": "0::/pod",
        "cgroup/pod/memory.max": str(8 * GIB),
        "cgroup/pod/memory.stat": f"anon {4 * GIB}\nfile {4 * GIB}\nshmem {3 * GIB}",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    options = HostRoots(proc=str(tmp_path / "proc"), cgroup=str(tmp_path / "cgroup"))

    room.check_host_room("cpu", 64 * MIB, options)
    with pytest.raises(Unproven, match="1 GiB of host memory is left"):
        room.check_host_room("cuda", 64 * MIB, options)


def test_the_given_allocator_settings_replace_the_environments(gpus, workers, monkeypatch):
    gpus.append(gpu("GPU-a"))
    monkeypatch.setenv("PYTORCH_ALLOC_CONF", "max_split_size_mb:64")

    for allocator in (None, "expandable_segments:True", ""):
        probe_gpu(Access(), HostRoots(), allocator=allocator)

    assert [[value for name, value in each.variables.items() if "ALLOC_CONF" in name] for each in workers] == [
        ["max_split_size_mb:64"],
        ["expandable_segments:True"],
        [],
    ]


@pytest.mark.parametrize(
    ("changes", "limit", "checks"),
    [
        ({}, 16 * 1.969e9, []),
        ({"CurrPcieLinkWidth": 8}, 16 * 1.969e9, ["gpu-link-degraded"]),
        ({"MaxPcieLinkWidth": 1}, None, []),
        ({"MaxPcieLinkGeneration": None}, None, []),
    ],
)
def test_a_copy_is_shown_beside_its_link(gpus, workers, changes, limit, checks):
    gpus.append(gpu("GPU-a", **changes))

    result = probe_gpu(Access(), HostRoots())

    assert result.legs[-1].link_bytes_per_second == limit
    assert result.passed and [finding.check for finding in result.findings] == checks


@pytest.mark.parametrize(
    ("running", "verdict", "checks"),
    [
        ("GPU 0 fp8 host to device", "failed", ["gpu-round-trip-failed"]),
        ("GPU 0 CUDA IPC", "failed", ["cuda-ipc-failed"]),
        ("GPU 0 fp8 through the store", "unproven", []),
    ],
)
def test_a_hang_is_put_down_to_the_leg_that_was_running(gpus, torch_file, monkeypatch, running, verdict, checks):
    def run_worker(job, *_):
        so_far = ProbeResult(probe="gpu", subject=job.subject, legs=[Leg("start", Verdict.PASSED)])
        yield Progress(so_far, running=running)
        raise Aborted("not done after 3 min", timed_out=True)

    gpus.append(gpu("GPU-a"))
    monkeypatch.setattr(supervisor, "run_worker", run_worker)

    result = probe_gpu(Access(), HostRoots())

    assert (result.legs[-1].name, result.legs[-1].verdict) == (running, verdict)
    assert [finding.check for finding in result.findings] == checks


def test_the_time_limit_ends_a_hung_worker(torch_file):
    torch_file.write_text("import time; time.sleep(3600)")

    result = probe_gpu(Access(), HostRoots(), device="cpu", time_limit=0.2)

    assert not result.passed and "not done after 0.2 s" in result.legs[-1].detail
    children = Path(f"/proc/self/task/{os.getpid()}/children")
    assert not children.exists() or not any(map(is_worker, children.read_text().split()))


def is_worker(pid):
    try:
        return b"gpu.worker" in Path(f"/proc/{pid}/cmdline").read_bytes()
    except OSError:
        return False


def test_a_worker_ends_when_kvdoctor_is_killed(torch_file):
    pid_file = torch_file.with_name("pid")
    torch_file.write_text(f"import os, time; open({str(pid_file)!r}, 'w').write(str(os.getpid())); time.sleep(3600)")
    command = [sys.executable, "-m", "kvdoctor", "probe", "gpu", "--device=cpu", "--size=2MiB"]
    with subprocess.Popen(command, env=os.environ | {"PYTHONPATH": str(torch_file.parent)}) as kvdoctor:
        try:
            pid = wait_for(lambda: pid_file.exists() and pid_file.read_text())
            assert is_worker(pid)
        finally:
            kvdoctor.kill()

    wait_for(lambda: not is_worker(pid))


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("print('noise'); raise ImportError('libcudart.so.12: not found')", "libcudart.so.12"),
        ("import os; os.write(2, b'last words'); os._exit(7)", "exited with 7: last words"),
        ("import os; os.kill(os.getpid(), 9)", "host memory"),
    ],
)
def test_a_torch_that_does_not_start_is_no_verdict_on_the_gpu(torch_file, source, words):
    torch_file.write_text(source)

    result = probe_gpu(Access(), HostRoots(), device="cpu")

    assert not result.passed and not result.findings and words in result.gaps[-1].why


@pytest.mark.parametrize(
    ("message", "started", "kind"),
    [
        ("CUDA error: uncorrectable ECC error encountered\nCompile with TORCH_USE_CUDA_DSA", False, Fault),
        ("CUDA error: an illegal memory access was encountered", True, Fault),
        ("CUDA out of memory. Tried to allocate 256.00 MiB", True, Unproven),
        ("CUDA error: no kernel image is available for execution on the device", False, Unproven),
        ("Unrecognized CachingAllocator option: expandable", False, Unproven),
    ],
)
def test_only_the_gpus_own_errors_are_faults(message, started, kind):
    outcome = explain_error(RuntimeError(message), "GPU 0", started)

    assert type(outcome) is kind and str(outcome).endswith(message.partition("\n")[0])


@pytest.mark.parametrize(
    ("message", "allocator", "words"),
    [
        ("pidfd_getfd: Operation not permitted", "max_split_size_mb:64,expandable_segments:True", "Remove expandable"),
        ("cudaMallocAsync does not yet support shareIpcHandle", "backend:cudaMallocAsync", "Remove backend"),
        ("unable to open shared memory object </torch_1_2_0> in read-write mode", "", "writable /dev/shm"),
        ("CUDA error: operation not supported", "expandable_segments:False", "in-process connector"),
        ("CUDA error: invalid argument", "", "default allocator"),
    ],
)
def test_a_failure_to_share_is_explained(message, allocator, words):
    fault = explain_unshared(message, allocator, "GPU 0", "node GPU 0")

    assert fault.check.id == "cuda-ipc-failed" and words in fault.fix and fault.detail == message
