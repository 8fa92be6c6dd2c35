"""How many of an engine's ranks take part in in-process LMCache, which the MLA exception changes."""

from msgspec import Struct

from kvdoctor.model.versions import within
from kvdoctor.products.lmcache.config import LMCacheConfig
from kvdoctor.products.vllm.engine import EngineSettings


class Count(Struct, frozen=True):
    number: int
    certain: bool
    """False when the model may use MLA, which would make the number smaller."""


def controller_workers(engine: EngineSettings, config: LMCacheConfig) -> Count | None:
    """The ranks that register with the controller, each on a port of its own."""
    listed = config["lmcache_worker_ids"]
    if listed.known and listed.value:
        return Count(len(listed.value), True)
    if not engine.world_size:
        return None
    if engine.latent_attention and within(config.version, "0.3.10") is not False:
        return Count(1, True)
    return Count(engine.world_size, engine.latent_attention is not None or engine.world_size == 1)


def allocating_workers(engine: EngineSettings, config: LMCacheConfig) -> Count | None:
    """The ranks in this container that each pin a CPU tier."""
    workers = engine.local_workers
    if not workers:
        return None
    every_rank = (
        engine.latent_attention is False
        or config.extra("save_only_first_rank") is False
        or config["use_layerwise"].value is True
        or within(config.version, last="0.3.9")
    )
    if every_rank:
        return Count(workers, True)
    if not engine.latent_attention:
        return Count(workers, workers == engine.local_copies)
    lists = (config[key] for key in ("lmcache_worker_ids", "lookup_server_worker_ids"))
    ranks = {0, *(rank for listed in lists if listed.known for rank in listed.value or [])}
    return Count(min(workers, len(ranks) * engine.local_copies), True)
