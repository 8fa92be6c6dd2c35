"""`probe gpu`: the way of a KV tensor from a GPU to the host and back."""

from kvdoctor.options import Options
from kvdoctor.probes.result import OnLeg, ProbeResult


def probe_gpu(options: Options, *, device: str = "all", store: str = "", on_leg: OnLeg | None = None) -> ProbeResult:
    """Raises KvdoctorError with no GPU or no torch."""
    raise NotImplementedError
