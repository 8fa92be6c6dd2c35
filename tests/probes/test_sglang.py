"""`probe cache` on SGLang with the tiers that do not run on a CPU."""

import pytest

from kvdoctor.model.options import Access
from kvdoctor.probes import probe_cache
from tests.probes.stand_ins import Cache, Engine, count_tokens


class Sglang(Engine):
    def __init__(self, cache, **settings):
        super().__init__(cache, prefix_caching=not settings.get("disable_radix_cache"))
        self.settings = settings

    def reply(self, route, body):
        if route == "/generate":
            tokens = count_tokens(body["text"])
            local, external = self._look_up(body["text"], tokens)
            tiers = {"device": local, "host": 0, "storage": external} if local or external else None
            counts = {"prompt_tokens": tokens, "cached_tokens": local + external, "cached_tokens_details": tiers}
            return 200, {"text": " one", "meta_info": counts}
        if route == "/flush_cache":
            self.local.clear()
        models = {"data": [{"id": "small", "owned_by": "sglang"}]}
        replies = {
            "/v1/models": models,
            "/server_info": self.settings,
            "/flush_cache": "Cache flushed.",
            "/metrics": "",
        }
        return (200, replies[route]) if route in replies else super().reply(route, body)


@pytest.fixture
def sglang(start):
    return lambda cache, **settings: start(Sglang(cache, **settings).running())


def probe(engine, **how):
    return probe_cache(engine.url, Access(timeout=60), store_wait=0.05, **how)


@pytest.mark.parametrize("tier", [{"hicache_storage_backend": "mooncake"}, {"enable_lmcache": True}])
@pytest.mark.parametrize("stores", [True, False])
def test_a_tier_outside_the_process(sglang, tier, stores):
    cache = Cache()
    cache.stores = stores
    result = probe(sglang(cache, **tier), reset_local_cache=True)
    assert (result.proven, result.failed) == ((["store", "hit", "same text"], False) if stores else ([], True))


def test_with_no_such_tier_nothing_is_flushed(sglang):
    engine = sglang(None)
    assert probe(engine, reset_local_cache=True).proven == ["local hit", "same text"]
    assert "/flush_cache" not in engine.requests


def test_a_radix_cache_that_is_off(sglang):
    assert "--disable-radix-cache" in probe(sglang(None, disable_radix_cache=True)).findings[0].fix


def test_replicas_that_share_nothing(sglang):
    assert "--hicache-storage-backend" in probe(sglang(None), replica=sglang(None).url).findings[0].fix


def test_a_policy_that_stores_later_proves_nothing(sglang):
    result = probe(sglang(Cache(), hicache_storage_backend="file", hicache_write_policy="write_back"))
    assert not result.failed and not result.passed
