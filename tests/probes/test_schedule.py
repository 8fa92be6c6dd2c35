"""Choosing round trips for live components, and running them from the agent."""

import threading
from contextlib import closing

from msgspec.structs import replace

from kvdoctor.analysis.scene import Scene
from kvdoctor.app.options import Options
from kvdoctor.app.pipeline import take_snapshot
from kvdoctor.app.sources import open_sources
from kvdoctor.model import Contact, Outcome, Snapshot
from kvdoctor.probes import round_trips_for
from kvdoctor.probes.schedule import ScheduledProbes
from kvdoctor_exporters.agent import Agent, AgentSettings
from tests.probes.stand_ins import Cache, Engine, LegacyStore, closed_port, wait_for
from tests.support import engine, snapshot_of


def live(*urls, **options):
    settings = Options(urls=urls, follow=False, timeout=60, **options)
    return take_snapshot(settings), settings


def trips_of(name, snapshot, options):
    return round_trips_for(
        next(each for each in snapshot.components if each.name == name),
        Scene(snapshot, options.rules),
        options.urls,
        options.access,
    )


def test_an_engine_and_its_mp_server_get_the_whole_cache_trip_and_no_reset(start):
    cache = start(Cache().running())
    first, second = (start(Engine(cache).running()) for _ in range(2))
    snapshot, options = live(first.url, second.url, cache.url)

    for name in (first.url, cache.url):
        [trip] = trips_of(name, snapshot, options)
        assert trip.run().proven == ["store", "store in L2", "hit", "same text"]
    assert "/reset_prefix_cache" not in first.requests + second.requests


def test_the_token_goes_only_to_named_addresses(start):
    cache = start(Cache().running())
    vllm = start(Engine(cache).running())
    snapshot, options = live(vllm.url, cache.url, token="s3cret-token")

    for named, expected in ((options, "Bearer s3cret-token"), (replace(options, urls=(vllm.url,)), None)):
        cache.authorizations.clear()
        assert trips_of(vllm.url, snapshot, named)[0].run().passed
        assert cache.authorizations == {expected}


def test_what_is_not_live_or_did_not_answer_has_no_trip(start):
    dead = f"lm://127.0.0.1:{start(closed_port())}"
    declared = snapshot_of({"engine.yaml": engine()})

    assert trips_of(dead, *live(dead)) == []
    assert round_trips_for(declared.components[0], Scene(declared, Options().rules), (), Options().access) == []


def test_the_agent_exports_results_and_a_failure_opens_and_clears(start):
    store = start(LegacyStore().running())
    options = Options(urls=(store.url,), timeout=60)
    sources = [*open_sources(options), ScheduledProbes(["store"], 0.01, options.urls, options.access, options.rules)]
    agent = start(closing(Agent(sources, options, AgentSettings())))

    def cycle_shows(success, has_finding):
        agent.cycle()
        page = agent.published.metrics.decode()
        exported = f'kvdoctor_probe_success{{probe="store",subject="{store.url}"}} {success}' in page
        return exported and ('kvdoctor_finding{check="store-corrupts-data"' in page) == has_finding

    wait_for(lambda: cycle_shows(1, False))
    store.on_put = lambda key, value: store.values.update({key: value[::-1]})
    wait_for(lambda: cycle_shows(0, True))
    store.on_put = store.values.__setitem__
    wait_for(lambda: cycle_shows(1, False))


def test_a_hung_probe_holds_up_no_reading_and_one_dropped_write_is_no_failure(start):
    store = start(LegacyStore().running())
    snapshot, options = live(store.url)
    arrived, released = threading.Event(), threading.Event()

    def hang_then_drop(key, value):
        store.on_put = store.values.__setitem__
        arrived.set()
        released.wait(60)

    store.on_put = hang_then_drop
    probes = start(closing(ScheduledProbes(["store"], 3600, options.urls, options.access, options.rules)))
    probes.see(snapshot)
    assert arrived.wait(60)
    probes.see(snapshot)
    assert probes.collect().findings == [] and probes.results == []

    released.set()
    assert wait_for(lambda: probes.results)[0].passed


def test_a_pass_ends_when_its_target_goes_silent(start):
    snapshot, options = live(start(LegacyStore().running()).url)
    probes = start(closing(ScheduledProbes(["store"], 3600, options.urls, options.access, options.rules)))
    probes.see(snapshot)
    wait_for(lambda: probes.results)

    [store] = snapshot.components
    probes.see(Snapshot(components=[replace(store, contact=Contact(store.contact.address, Outcome.REFUSED))]))

    assert probes.results == []


def test_only_the_probes_asked_for_run_and_an_idle_one_is_a_gap(start):
    store = start(LegacyStore().running())
    snapshot, options = live(store.url)
    probes = start(closing(ScheduledProbes(["cache"], 3600, options.urls, options.access, options.rules)))

    probes.see(snapshot)

    assert [gap.what for gap in wait_for(lambda: probes.collect().gaps)] == ["cache probe"]
    assert store.values == {}
