"""The NVML collector on real GPUs, against nvidia-smi."""

import shutil
import subprocess

import pytest

from kvdoctor.live.host.gpus import Nvml
from kvdoctor.live.host.procfs import Proc
from kvdoctor.model.units import GIB, MIB

pytestmark = pytest.mark.skipif(not shutil.which("nvidia-smi"), reason="needs an NVIDIA GPU")


def nvidia_smi(*fields):
    command = ["nvidia-smi", f"--query-gpu={','.join(fields)}", "--format=csv,noheader,nounits"]
    return [line.split(", ") for line in subprocess.check_output(command, text=True).splitlines()]


@pytest.fixture
def nvml():
    return Nvml(Proc("/proc"))


def test_names_sizes_and_links_agree_with_nvidia_smi(nvml):
    rows = nvidia_smi("uuid", "name", "memory.total", "pcie.link.width.max")
    for gpu, (uuid, name, total, width) in zip(nvml.read().devices, rows, strict=True):
        assert (gpu.uuid, gpu.name, gpu.health.lost) == (uuid, name, "")
        assert gpu.total == pytest.approx(int(total) * MIB, abs=MIB)
        assert (gpu.health.link and gpu.health.link.best_width) == (int(width) if width.isdecimal() else None)


def test_ecc_counts_agree_or_are_not_checked(nvml):
    gpus = nvml.read()
    for gpu, [count] in zip(gpus.devices, nvidia_smi("ecc.errors.uncorrected.volatile.total"), strict=True):
        if count.isdecimal():
            assert gpu.health.uncorrected_errors == int(count)
        else:
            assert any("ECC" in gap.what and gap.what.endswith(f"GPU {gpu.index}") for gap in gpus.gaps)


def test_an_allocation_shows_in_the_next_reading(nvml):
    torch = pytest.importorskip("torch")
    torch.zeros(1, device="cuda")
    torch.cuda.empty_cache()
    before = sum(gpu.used for gpu in nvml.read().devices)
    block = torch.zeros(GIB, dtype=torch.uint8, device="cuda")
    assert sum(gpu.used for gpu in nvml.read().devices) - before == pytest.approx(block.numel(), rel=0.25)
