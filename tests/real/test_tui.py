"""The on-call screen on a real Redis and a real cluster: round trips, fixes, an outage and the recovery."""

import contextlib

import redis
import yaml

from tests.real import lab
from tests.real.clusters import deploy
from tests.remedies.fixing import nameless_engine
from tests.tui.driving import LARGE, feed_of, opened


def policy(store):
    return store.client.config_get("maxmemory-policy")["maxmemory-policy"]


async def test_a_killed_redis_turns_the_screen_critical_until_it_is_back(start):
    store = start(lab.Redis({"maxmemory": "256mb", "maxmemory-policy": "allkeys-lru"}))
    async with opened(feed_of(urls=[store.url], interval=0.3), LARGE) as terminal:
        await terminal.shows("✓ OK")
        await terminal.press("p")
        await terminal.shows("y run")
        await terminal.press("y")
        await terminal.shows("The round trip passed.")
        await terminal.press("escape")

        store.kill()
        await terminal.shows("✗ CRITICAL remote-store-unreachable")
        store.start()
        await terminal.shows("✓ OK")
        await terminal.shows("source back")


async def test_a_full_redis_is_cured_and_the_cure_undone(start):
    store = start(lab.Redis({"maxmemory": "128mb", "maxmemory-policy": "noeviction"}))
    with contextlib.suppress(redis.ResponseError):
        for number in range(200):
            store.client.set(f"chunk-{number}", bytes(1_000_000))
    async with opened(feed_of(urls=[store.url], interval=0.3), LARGE) as terminal:
        await terminal.shows("✗ CRITICAL redis-full-noeviction")
        await terminal.press("f")
        await terminal.shows("can delete cached data")
        assert policy(store) == "noeviction"

        await terminal.press("D")
        await terminal.shows("Applied and verified")
        assert policy(store) == "allkeys-lru"
        await terminal.press("escape")
        await terminal.shows("✓ OK")

        await terminal.press("u")
        await terminal.shows("esc cancel")
        await terminal.press("D" if "can delete cached data" in terminal.words() else "y")
        await terminal.shows("Undone")
        assert policy(store) == "noeviction"


async def test_a_fault_that_is_deployed_to_a_cluster_comes_to_the_screen(start, cluster, namespace, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(cluster.kubeconfig))
    kubelet = start(lab.Kubelet(cluster))
    manifest = yaml.safe_load(nameless_engine())
    manifest["spec"]["selector"] = {"matchLabels": {"app": "chat"}}
    async with opened(feed_of(kube=True, namespace=namespace, timeout=1, interval=0.3), LARGE) as terminal:
        await terminal.shows("UNKNOWN")
        deploy(cluster, kubelet, namespace, yaml.safe_dump(manifest))

        await terminal.shows("CRITICAL controller-instance-id-unset")
        await terminal.press("f")
        await terminal.shows("LMCACHE_LMCACHE_INSTANCE_ID")
