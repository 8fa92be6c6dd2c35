"""`probe gpu`: the way of a KV tensor from a GPU to the host and back, and to a second process."""

import importlib.util
import socket

from msgspec.structs import replace

from kvdoctor.errors import KvdoctorError
from kvdoctor.model.options import Access, HostRoots
from kvdoctor.model.units import MIB, format_bytes
from kvdoctor.probes.gpu.job import LARGEST_BLOCK_BYTES, LAYOUTS, Job
from kvdoctor.probes.recorder import Recorder
from kvdoctor.probes.result import OnLeg, ProbeResult
from kvdoctor.probes.stores import open_slot

__all__ = ["DEFAULT_SIZE", "LAYOUTS", "TIME_LIMIT", "probe_gpu"]

DEFAULT_SIZE = 256 * MIB
TIME_LIMIT = 180.0


def probe_gpu(
    access: Access,
    roots: HostRoots,
    *,
    device: str = "all",
    size: int = DEFAULT_SIZE,
    layouts: tuple[str, ...] = LAYOUTS,
    store: str = "",
    allow_data_loss: bool = False,
    allocator: str | None = None,
    time_limit: float = TIME_LIMIT,
    on_leg: OnLeg | None = None,
) -> ProbeResult:
    """`device` is `all`, `cpu`, or indexes and UUIDs. Raises KvdoctorError with no GPU or no torch.

    `allocator` replaces this environment's PYTORCH_CUDA_ALLOC_CONF. `time_limit` is for each GPU.
    """
    from kvdoctor.probes.gpu.cards import chosen_cards
    from kvdoctor.probes.gpu.supervisor import Supervisor

    if size < LARGEST_BLOCK_BYTES:
        raise KvdoctorError(f"the size must be at least one KV block, {format_bytes(LARGEST_BLOCK_BYTES)}")
    if store:
        open_slot(store, access).close()  # A mistake in its address is an error now, before any GPU is touched.
    host = socket.gethostname()
    job = Job(
        device="cpu",
        label="CPU",
        subject=f"{host} CPU",
        size=size,
        layouts=tuple(dict.fromkeys(layouts)),
        store=store,
        allow_data_loss=allow_data_loss,
        timeout=access.timeout,
        ca_file=access.ca_file,
    )
    recorder = Recorder("cpu" if device == "cpu" else "gpu", host, on_leg)
    supervisor = Supervisor(recorder, roots, allocator, time_limit)
    _require_torch(device)
    if device == "cpu":
        recorder.not_checked("GPU", "no GPU result: --device cpu uses no GPU, no pinned memory and no CUDA IPC")
        supervisor.run_on_cpu(job)
    else:
        with chosen_cards(device) as cards:
            for card in cards:
                supervisor.run_on(card, replace(job, device="cuda", label=card.label, subject=f"{host} {card.label}"))
    return recorder.result


def _require_torch(device: str) -> None:
    """torch is not imported here: that takes seconds, and only the child needs it."""
    from kvdoctor.probes.gpu.cards import chosen_cards

    if importlib.util.find_spec("torch"):
        return
    missing = "no torch: run kvdoctor in the engine's own environment, or install torch beside it"
    try:
        if device != "cpu":
            with chosen_cards(device):
                pass
    except KvdoctorError as error:
        missing += f". Also, {error}"
    raise KvdoctorError(missing)
