"""Redis and Valkey as they are run, from saved replies and settings. tests/real/test_stores.py has the live ones."""

import json

import pytest

from kvdoctor.live.following import backends
from kvdoctor.model.options import Access
from kvdoctor.products.addresses import redis_addresses
from tests.checks.cases import script, together, verify
from tests.support import alarms, deployment, engine, found, report_of, run, service, snapshot_of

BOUNDED = ("--maxmemory", "1gb", "--maxmemory-policy", "allkeys-lru")


def lines(**fields):
    return "".join(f"{name}:{value}\r\n" for name, value in fields.items())


def info(**fields):
    sound = {"redis_version": "7.2.0", "used_memory": 100, "maxmemory": 1000, "maxmemory_policy": "allkeys-lru"}
    return lines(**sound | fields)


def nodes(second="master", replica="slave"):
    return (
        f"{'a' * 40} 10.0.0.1:7000@17000 myself,master - 0 0 1 connected 0-8000 8001\n"
        f"{'b' * 40} 10.0.0.2:7000@17000,cache-1 {second} - 0 17 2 connected 8002-16383\n"
        f"{'c' * 40} 10.0.0.3:7000@17000 {replica} {'a' * 40} 0 17 1 connected\n"
    )


def sentinel(status="ok", name="cache"):
    primary = f"name={name},status={status},address=10.0.0.1:6379,slaves=0,sentinels=3"
    return lines(redis_version="7.2.0", redis_mode="sentinel", sentinel_masters=1, master0=primary)


def test_slots_down_from_cluster_info():
    whole = {"cluster_slots_assigned": 16384}
    verify(
        "store-slots-down",
        firing=lines(cluster_state="fail", **whole, cluster_slots_fail=5461),
        quiet=lines(cluster_state="ok", **whole, cluster_slots_fail=0),
        missing=info(cluster_enabled=1),
        says=["5,461 of its 16,384 slots"],
        severity="critical",
    )
    partial = report_of({"i": lines(cluster_state="ok", cluster_slots_assigned=16000)})
    assert "384 of its 16,384 slots belong to no node" in partial.findings[0].summary


def test_slots_down_from_cluster_nodes():
    says = ["8,382 of its 16,384 slots are on 10.0.0.2:7000"]
    verify("store-slots-down", firing=nodes("master,fail"), quiet=nodes(), missing=info(), says=says)


def test_a_lost_replica_is_no_alarm():
    (finding,) = report_of({"nodes.txt": nodes(replica="slave,fail")}).findings
    assert (finding.check, finding.severity) == ("store-cannot-fail-over", "info")


@pytest.mark.parametrize("status", ["sdown", "odown"])
def test_sentinel_without_a_primary(status):
    verify("store-without-primary", firing=sentinel(status), quiet=sentinel(), missing=info(), says=["no replica"])


@pytest.mark.parametrize("kind", ["NOPERM", "WRONGPASS", "NOAUTH"])
def test_refused_credentials(kind):
    def saved(count):
        return info(total_commands_processed=3000, **{f"errorstat_{kind}": f"count={count}"})

    assert alarms(report_of({"i": saved(4000)})) == ["remote-store-refuses"]
    assert alarms(report_of({"i": saved(4)})) == []


def test_health_checks_without_the_password_are_not_the_cache():
    served = {"run_id": "r", "cmdstat_set": "calls=500,usec=9,rejected_calls=0", "errorstat_NOAUTH": "count=90000"}
    assert report_of({"i": info(**served)}).findings == []


@pytest.mark.parametrize(
    ("broken", "sound"),
    [
        ({"errorstat_NOREPLICAS": "count=70"}, {"errorstat_NOREPLICAS": "count=70", "run_id": "r", "role": "master"}),
        ({"min_slaves_good_slaves": 0}, {"min_slaves_good_slaves": 1}),
        ({"aof_last_write_status": "err"}, {"aof_last_write_status": "ok", "errorstat_MISCONF": "count=70"}),
    ],
)
def test_states_that_refuse_every_write(broken, sound):
    verify("store-refuses-writes", firing=info(**broken), quiet=info(**sound), missing=info(), severity="critical")


def test_a_former_primary_is_not_blamed_for_the_writes_during_its_failover():
    counts = {"errorstat_READONLY": "count=9", "cmdstat_set": "calls=90000,rejected_calls=9"}
    assert alarms(report_of({"i": info(role="slave", run_id="r", **counts)})) == []


def test_a_volatile_policy_with_keys_that_expire():
    full = {"used_memory": 999, "maxmemory_policy": "volatile-ttl"}
    verify(
        "redis-full-noeviction",
        firing=info(**full, db0="keys=900,expires=2,avg_ttl=5"),
        quiet=info(**full, db0="keys=900,expires=900,avg_ttl=5"),
        missing=info(),
    )


def with_adapter(store, **adapter):
    adapter = json.dumps({"type": "valkey", "startup_nodes": "127.0.0.1:7000"} | adapter)
    server = f"lmcache server --l1-size-gb 2 --eviction-policy LRU --l2-adapter '{adapter}'"
    return {"run.sh": script(f"valkey-server --port 7000 {store} &", server)}


@pytest.mark.parametrize(
    ("store", "adapter", "expected"),
    [
        ("--maxmemory 8gb --maxmemory-policy volatile-lfu", {"ttl_seconds": 60}, []),
        ("--maxmemory 8gb --maxmemory-policy volatile-lfu", {}, ["redis-cannot-evict"]),
        ("--maxmemory 8gb", {"max_capacity_gb": 6, "eviction": {"eviction_policy": "LRU"}}, []),
        ("--maxmemory 8gb", {"max_capacity_gb": 9, "eviction": {"eviction_policy": "LRU"}}, ["redis-cannot-evict"]),
        ("--maxmemory 8gb", {"max_capacity_gb": 6}, ["redis-cannot-evict"]),
        (" ".join(BOUNDED), {"cluster_mode": True}, ["remote-store-refuses"]),
        (f"{' '.join(BOUNDED)} --cluster-enabled yes", {}, ["remote-store-refuses"]),
        (f"{' '.join(BOUNDED)} --cluster-enabled yes", {"cluster_mode": True}, []),
    ],
)
def test_valkey_adapter(store, adapter, expected):
    assert alarms(report_of(with_adapter(store, **adapter))) == expected


@pytest.mark.parametrize(
    ("url", "command", "words"),
    [
        ("redis-sentinel://cache:26379,other:26379", ["redis-server", "--sentinel"], None),
        ("redis-sentinel://:pw@cache:26379", ["redis-sentinel", "--port", "26379"], None),
        ("redis://cache:26379", ["redis-sentinel", "--port", "26379"], "a Sentinel, which holds no data"),
        ("redis-sentinel://cache:26379", ["redis-server", "--port", "26379", *BOUNDED], "is not one"),
        ("redis-cluster://cache:26379,other:1", ["redis-server", "--port", "26379", *BOUNDED], "a single server"),
        (
            "redis-cluster://cache:26379",
            ["redis-server", "--port", "26379", "--cluster-enabled", "yes", *BOUNDED],
            None,
        ),
    ],
)
def test_the_scheme_must_fit_the_server(url, command, words):
    store = deployment("cache", image="redis:7", command=command)
    report = report_of({"all.yaml": together(engine(env={"LMCACHE_REMOTE_URL": url}), store, service("cache", 26379))})
    assert alarms(report) == (["remote-store-refuses"] if words else [])
    assert not words or words in found(report, "remote-store-refuses").summary


def test_a_config_file_that_names_sentinels_is_not_a_script():
    files = {"lmcache.yaml": "chunk_size: 256\nlocal_cpu: true\nremote_url: redis-sentinel://a:26379,b:26379\n"}
    (component,) = snapshot_of(files).components
    assert [each.name for each in component.config] == ["chunk_size", "local_cpu", "remote_url"]


@pytest.mark.parametrize(
    ("url", "addresses"),
    [
        ("redis-cluster://u:p,w@a:1,[::1]:2,b/0", ["a:1", "[::1]:2", "b:6379"]),
        ("redis-sentinel://a,redis-sentinel://b:5", ["a:26379", "b:5"]),
        ("REDIS://a:1?ssl_certfile=/home/me@work/c.pem", ["a:1"]),
    ],
)
def test_lists_of_servers(url, addresses):
    assert list(map(str, redis_addresses(url))) == addresses


def test_a_group_is_followed_whole_and_without_its_password():
    leads = snapshot_of({"e": engine(env={"LMCACHE_REMOTE_URL": "redis-cluster://:hunter22@a:1,b:2,127.0.0.1:3"})})
    assert list(backends(leads, Access())[0]) == ["redis-cluster://a:1,b:2"]


@pytest.mark.parametrize("url", ["redis-cluster://127.0.0.1:1,127.0.0.1:x", "redis-sentinel://127.0.0.1:1,,"])
def test_a_bad_list_is_refused(url):
    result = run("check", "--url", url)
    assert (result.exit_code, "port" in result.output) == (2, True)


def server_log(*messages, role="M"):
    return "".join(f"1:{role} 02 Mar 2026 10:00:{second:02}.000 # {text}\n" for second, text in enumerate(messages))


STARTS = "oO0OoO0OoO0Oo Valkey is starting oO0OoO0OoO0Oo"
RUN = (STARTS, "Ready to accept connections tcp")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (server_log(*RUN), []),
        (server_log(*RUN * 4), ["crash-loop"]),
        (
            server_log(
                *(line for port in range(4) for line in (STARTS, f"Running mode=cluster, port=700{port}.", RUN[1]))
            ),
            [],
        ),
        (server_log(*(*RUN, "User requested shutdown...") * 3, *RUN), []),
        (server_log(*RUN, "Cluster state changed: fail"), ["store-slots-down"]),
        (server_log(*RUN, "Cluster state changed: fail", "Cluster state changed: ok"), []),
        (
            server_log(STARTS, "Sentinel ID is 1f", "+sdown master kv 10.0.0.4 6379", role="X"),
            ["store-without-primary"],
        ),
        (server_log(STARTS, "Sentinel ID is 1f", "+sdown master kv a 1", "+switch-master kv a 1 b 1", role="X"), []),
    ],
)
def test_its_own_log(text, expected):
    report = report_of({"store.log": text})
    assert (alarms(report), bool(report.examined)) == (expected, True)


@pytest.mark.parametrize(("name", "expected"), [(None, ["remote-store-refuses"]), ("mymaster", [])])
def test_the_engine_must_ask_for_a_name_that_sentinel_watches(name, expected):
    client = engine(env={"LMCACHE_REMOTE_URL": "redis-sentinel://cache:26379", "REDIS_SERVICE_NAME": name})
    store = deployment("cache", image="redis:7", args=["--sentinel", "monitor", "mymaster", "primary", "6379", "2"])
    assert alarms(report_of({"all.yaml": together(client, store, service("cache", 26379))})) == expected
