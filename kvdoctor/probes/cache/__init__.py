"""`probe cache`: prove that a fresh prompt is stored, and then served by the external cache."""

from contextlib import ExitStack, closing

from kvdoctor.errors import KvdoctorError
from kvdoctor.model.options import Access
from kvdoctor.probes.recorder import Recorder
from kvdoctor.probes.result import OnLeg, ProbeResult

TIME_LIMIT = 120.0
STORE_WAIT = 15.0
"""Longer than the 10 s at which in-process LMCache publishes its counters."""


def probe_cache(
    url: str,
    access: Access,
    *,
    replica: str = "",
    mp_server: str = "",
    coordinator: str = "",
    reset_local_cache: bool = False,
    replica_may_miss: bool = False,
    model: str = "",
    chunk_size: int | None = None,
    time_limit: float = TIME_LIMIT,
    store_wait: float = STORE_WAIT,
    on_leg: OnLeg | None = None,
) -> ProbeResult:
    """`url` and `replica` are engines' addresses, and `mp_server` is the MP server's HTTP address.

    With `replica_may_miss`, the replica is not known to share the cache, so a miss there is no fault.
    `time_limit` is for each prompt, and `store_wait` for the store that follows it.
    """
    from kvdoctor.probes.cache.servers import Coordinator, EngineServer, MpServer
    from kvdoctor.probes.cache.trip import CacheTrip

    if replica and reset_local_cache:
        raise KvdoctorError("with --replica there is no need for --reset-local-cache; pass one of them")
    if coordinator and not mp_server:
        raise KvdoctorError("--coordinator needs --mp-server, which tells what the engine's keys are made from")
    with ExitStack() as opened:
        engine = opened.enter_context(closing(EngineServer(url, access, model, time_limit)))
        second = opened.enter_context(closing(EngineServer(replica, access, model, time_limit))) if replica else None
        server = opened.enter_context(closing(MpServer(mp_server, access))) if mp_server else None
        directory = opened.enter_context(closing(Coordinator(coordinator, access))) if coordinator else None
        if second and second.name == engine.name:
            raise KvdoctorError("--replica must be another engine: a repeat on the same one proves nothing")
        recorder = Recorder("cache", engine.name, on_leg)
        trip = CacheTrip(engine, second, server, directory, recorder, reset_local_cache, replica_may_miss, store_wait)
        with recorder.trip():
            trip.run(chunk_size)
    return recorder.result
