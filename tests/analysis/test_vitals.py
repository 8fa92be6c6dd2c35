from kvdoctor.analysis.scene import Scene
from kvdoctor.analysis.vitals import Fill, HitRatio, vitals
from kvdoctor.app.options import Options
from kvdoctor.model.units import MIB
from tests.support import CAPTURES, snapshot_of

ROUND_TRIP = CAPTURES / "vllm-0.32.0/lmcache-mp-round-trip"


def vitals_of(files):
    snapshot = snapshot_of(files)
    (component,) = snapshot.components
    return vitals(component, Scene(snapshot, Options().rules))


def engine_page(hits, queries):
    return f"vllm:prefix_cache_hits_total {hits}\nvllm:prefix_cache_queries_total {queries}\n"


def test_one_reading_gives_the_ratio_since_start_and_two_the_recent_one():
    first, second = engine_page(90, 100), engine_page(100, 200)
    assert vitals_of({"m.prom": second}).hits == {"gpu": HitRatio(0.5, 200, recent=False)}
    assert vitals_of({"m-1.prom": first, "m-2.prom": second}).hits == {"gpu": HitRatio(0.1, 100, recent=True)}


def test_what_is_missing_is_not_zero():
    signs = vitals_of({"m.prom": engine_page(0, 0)})
    assert (signs.hits, signs.tiers) == ({}, {})
    assert {signs.kv_usage, signs.running, signs.waiting, signs.memory, signs.unloaded_tokens} == {None}


def test_engine_cores_add_their_queues_and_the_fullest_counts():
    page = "".join(
        f'vllm:kv_cache_usage_perc{{engine="{core}"}} {usage}\nvllm:num_requests_waiting{{engine="{core}"}} 3\n'
        for core, usage in enumerate((0.75, 0.5))
    )
    signs = vitals_of({"m.prom": page})
    assert (signs.kv_usage, signs.waiting) == (0.75, 6)


def test_a_hit_from_l2_on_a_recorded_mp_server():
    signs = vitals_of({name: ROUND_TRIP / name for name in ("metrics-4.prom", "metrics-5.prom", "status-5.json")})
    assert {tier: hits.ratio for tier, hits in signs.hits.items()} == {"lmcache": 1, "l1": 0, "l2": 1}
    assert signs.tiers["l1"].limit == 512 * MIB
    assert "l2" not in signs.tiers


def test_the_use_of_l2_comes_from_the_store_that_evicts_by_itself():
    page = 'lmcache_mp_l2_usage_bytes{{l2_name="{}"}} 3400\n'
    snapshot = snapshot_of({"m.prom": page.format("resp"), "info": "used_memory:390\nmaxmemory:400\n"})
    server = next(each for each in snapshot.components if each.role == "mp-server")
    assert vitals(server, Scene(snapshot, Options().rules)).tiers["l2"] == Fill(390, 400)
    assert vitals_of({"m.prom": page.format("fs")}).tiers["l2"] == Fill(3400, None)


def test_an_engines_memory_is_not_that_of_its_api_server():
    assert vitals_of({"m.prom": engine_page(1, 2) + "process_resident_memory_bytes 900\n"}).memory is None


def test_a_store_without_maxmemory_has_no_limit():
    info = "redis_version:7.0.0\nused_memory:50\nmaxmemory:{}\nkeyspace_hits:1\nkeyspace_misses:3\n"
    assert vitals_of({"info": info.format(0)}).tiers["store"].share is None
    bounded = vitals_of({"info": info.format(200)})
    assert (bounded.tiers["store"].share, bounded.hits["store"].ratio) == (0.25, 0.25)


def test_workers_that_fail_to_load_the_same_tokens_count_once():
    page = "".join(
        f'lmcache:{name}_total{{role="worker",worker_id="{worker}"}} {count}\n'
        for worker, loaded in enumerate((600, 700))
        for name, count in (("num_requested_tokens", 1000), ("num_hit_tokens", loaded))
    )
    assert vitals_of({"m.prom": page}).unloaded_tokens == 400
