"""`probe cache`: prove that a fresh prompt is stored, and then served by the external cache."""

from kvdoctor.options import Options
from kvdoctor.probes.result import OnLeg, ProbeResult


def probe_cache(
    url: str,
    options: Options,
    *,
    replica: str = "",
    mp_server: str = "",
    reset_local_cache: bool = False,
    on_leg: OnLeg | None = None,
) -> ProbeResult:
    """`url` and `replica` are vLLM addresses; `mp_server` is the MP server's HTTP address."""
    raise NotImplementedError
