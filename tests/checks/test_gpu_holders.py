"""What `nvidia-smi` shows to be held, against what an engine asks for."""

import pytest

from tests.support import DATA, found, report_of

TABLE = (DATA / "cases/upstream/gpu-held-by-unlisted-process/input/nvidia-smi.txt").read_text()
MIG = """
| MIG devices:                                                                            |
|  0    1   0   0  |           12000MiB / 40192MiB    | 60      0 |  3   0    3    0    3 |
|                  |                 0MiB / 65535MiB  |           |                       |
"""
MIG_PROCESS = "|    0    1    0             4242      C   python3                               11990MiB |\n"
QUERIED = "index, memory.total [MiB], memory.reserved [MiB], memory.used [MiB]\n0, 23028 MiB, 500 MiB, 2300 MiB\n"


def finding(table, share):
    script = f"pip install vllm==0.32.0\nvllm serve m --gpu-memory-utilization {share}\n"
    return found(report_of({"run.sh": script, "gpu.txt": table}), "gpu-memory-unavailable")


@pytest.mark.parametrize(
    ("table", "share", "said"),
    [
        (TABLE, 0.9, "not listed, such as one in another container, holds 29.3 GiB"),
        (QUERIED, 0.9, "asks for 19.8 GiB of GPU 0"),
        (TABLE + MIG + MIG_PROCESS, 0.9, "of GPU 0:0, which has 27.5 GiB free. Another process (python3, pid 4242)"),
    ],
    ids=["unlisted", "reserved", "mig"],
)
def test_too_little_is_free(table, share, said):
    assert said in finding(table, share).summary


@pytest.mark.parametrize(
    ("table", "share"),
    [(TABLE, 0.6), (TABLE.replace("30000MiB", "74000MiB"), 0.9), (TABLE + MIG, 0.68)],
    ids=["it fits", "the engine itself", "it fits its MIG device"],
)
def test_enough_is_free(table, share):
    assert finding(table, share) is None
