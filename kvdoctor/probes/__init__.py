"""Active round trips. Health endpoints say that a process runs; only a round trip shows that a cache works.

Each probe blocks until it is done, so run it in a thread where a screen or a loop must go on. A fault of the
target is a failed leg with a finding. Bad usage, or nothing to run on, raises `KvdoctorError`.
"""

from kvdoctor.probes.cache import probe_cache
from kvdoctor.probes.choosing import RoundTrip, round_trips_for
from kvdoctor.probes.gpu import probe_gpu
from kvdoctor.probes.result import Leg, OnLeg, ProbeResult, Verdict
from kvdoctor.probes.store import probe_store

__all__ = [
    "Leg",
    "OnLeg",
    "ProbeResult",
    "RoundTrip",
    "Verdict",
    "probe_cache",
    "probe_gpu",
    "probe_store",
    "round_trips_for",
]
