"""What the forecast learns from a real Redis and a real Prometheus."""

from kvdoctor.app.observer import Observer
from kvdoctor.app.options import Options
from kvdoctor.app.sources import open_sources
from tests.real import lab


def observing(**settings):
    options = Options(**settings)
    return Observer(open_sources(options), options)


def usage_in(snapshot):
    [usage] = [usage for component in snapshot.components for usage in component.usage]
    return usage


def test_an_agent_that_restarts_reads_its_history_back(start, kvdoctor):
    redis = start(lab.Redis({"maxmemory": "64mb"}))
    agent = start(kvdoctor.agent("--url", redis.url, "--interval=1s"))
    prometheus = start(lab.Prometheus({"kvdoctor": [agent.address]}))
    lab.wait_for(lambda: prometheus.query("count_over_time(kvdoctor_memory_used_bytes[1m]) > 6"), "a history")
    agent.kill()

    with observing(urls=(redis.url,), prometheus=prometheus.url, relay=False, horizon=60, timeout=30) as restarted:
        readings = usage_in(restarted.observe()).readings

    assert readings[-1].time - readings[0].time >= 4


def test_a_store_tells_when_its_keys_expire(start):
    redis = start(lab.Redis({"maxmemory": "64mb"}))
    for key in range(50):
        redis.client.set(key, "value", ex=600)
    with observing(urls=(redis.url,), timeout=30) as observer:
        lab.wait_for(lambda: usage_in(observer.observe()).expiry, "Redis to sample its keys")
        assert 300 < usage_in(observer.observe()).expiry.mean_ttl <= 600
        for key in range(50):
            redis.client.persist(key)
        assert usage_in(observer.observe()).expiry is None
