"""`probe gpu` on a real GPU. Without one, or without a CUDA build of torch, these fail and say which is missing."""

from pathlib import Path

import pynvml
import pytest

from kvdoctor.model.options import Access, HostRoots
from kvdoctor.model.units import MIB, TIB
from kvdoctor.probes import Verdict, probe_gpu
from kvdoctor.probes.gpu.cards import chosen_cards
from tests.probes.proxy import bit_flipping_proxy
from tests.probes.stand_ins import LegacyStore, wait_for

WELL_INSIDE_THE_VALUE = 500_000


@pytest.fixture(scope="module")
def card():
    with chosen_cards("all") as cards:
        yield cards[0]


def probe(card, **how):
    return probe_gpu(Access(timeout=60), HostRoots(), device=card.uuid, **{"allocator": ""} | how)


def legs_named(result, ending):
    return [leg for leg in result.legs if leg.name.endswith(ending)]


def processes_on(card):
    return {process.pid for process in pynvml.nvmlDeviceGetComputeRunningProcesses(card.handle)}


def shared_memory_files():
    return set(Path("/dev/shm").glob("torch_*"))


def test_both_layouts_come_back_whole_and_a_tensor_is_shared(card):
    result = probe(card)

    assert result.passed and not result.gaps, result
    assert result.proven == [f"{card.label} {what}" for what in ("bf16 round trip", "fp8 round trip", "CUDA IPC")]
    copies = legs_named(result, ("device to host", "host to device"))
    assert [leg.size_bytes for leg in copies] == [256 * MIB] * 4
    # Events that did not wait for the side streams would time a whole tensor like the smallest copy.
    assert all(leg.seconds > leg.latency_seconds > 0 for leg in copies)


def test_a_last_partial_chunk_passes_through_shared_memory(card):
    result = probe(card, size=34 * MIB, store="/dev/shm")

    assert result.passed, result
    assert [leg.size_bytes for leg in legs_named(result, "store read")] == [34 * MIB] * 2


def test_one_flipped_bit_is_found_on_the_device(card):
    with LegacyStore().running() as store, bit_flipping_proxy(store.port, WELL_INSIDE_THE_VALUE) as port:
        result = probe(card, size=8 * MIB, store=f"lm://127.0.0.1:{port}")

    assert "store-corrupts-data" in [finding.check for finding in result.findings]
    assert legs_named(result, "bf16 compare")[0].detail.startswith("1 of ")


def test_an_allocator_without_ipc_is_named(card):
    result = probe(card, size=8 * MIB, allocator="backend:cudaMallocAsync")

    assert [leg.verdict for leg in legs_named(result, "compare")] == [Verdict.PASSED] * 2
    assert "Remove backend:cudaMallocAsync" in result.findings[-1].fix


def test_expandable_segments_never_pass_without_a_word(card):
    result = probe(card, size=8 * MIB, allocator="expandable_segments:True")

    said = [*(finding.summary for finding in result.findings), *(gap.why for gap in result.gaps)]
    assert any("expandable segments" in each for each in said), result


def test_too_large_a_tensor_is_refused_before_any_context_is_made(card):
    result = probe(card, size=TIB)

    assert [(leg.name, leg.verdict) for leg in result.legs] == [(f"{card.label} room", Verdict.UNPROVEN)]


def test_nothing_stays_on_the_gpu_or_in_shared_memory(card):
    processes, files = processes_on(card), shared_memory_files()

    assert probe(card, size=8 * MIB).passed

    wait_for(lambda: processes_on(card) <= processes)
    assert shared_memory_files() <= files
