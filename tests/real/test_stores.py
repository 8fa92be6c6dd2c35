"""Redis and Valkey as they are run: Cluster, Sentinel, ACLs, client certificates, TTLs and restarts."""

import contextlib

import pytest
import redis

from tests.real import lab
from tests.real.lab.redis import RedisCluster, Sentinel

BOUNDED = {"maxmemory": "64mb", "maxmemory-policy": "allkeys-lru"}
PASSWORD = "p@ss-word-1"


@pytest.fixture
def check(kvdoctor):
    def run(*urls, more=()):
        result = kvdoctor.check(*(f"--url={url}" for url in urls), "--window", "0", "--timeout", "20s", *more)
        assert " raised " not in result.stdout
        assert "word-1" not in result.stdout
        return result

    return run


def only_alarm(result):
    (finding,) = [each for each in result.findings if each["severity"] != "info"]
    return finding


def is_sound(result):
    return (result.json["status"], result.findings) == ("ok", [])


def write(client, count=30, size=1000, **options):
    """Returns how many of the writes were refused."""
    refused = 0
    for index in range(count):
        try:
            client.set(f"model@{index}", b"x" * size, **options)
        except redis.RedisError:
            refused += 1
    return refused


def agent_report(agent):
    return agent.get("/report")


@pytest.mark.parametrize("valkey", [False, True])
def test_cluster(start, check, kvdoctor, valkey):
    cluster = start(RedisCluster(BOUNDED, password=PASSWORD, valkey=valkey))
    first, second, third = cluster.nodes
    client = redis.RedisCluster(first.address.split(":")[0], first.port, password=PASSWORD)
    assert write(client) == 0
    errors = [node.client.info("errorstats") for node in cluster.nodes]
    assert is_sound(check(cluster.url))
    assert [node.client.info("errorstats") for node in cluster.nodes] == errors

    assert kvdoctor("probe", "store", third.url, "--size", "64KiB", "--format", "json").json["passed"]

    # One node's address leads to the others, but its password does not go with it.
    one = check(first.url)
    assert is_sound(one)
    assert "password" in one.json["not_checked"][0]["why"]

    third.client.config_set("maxmemory-policy", "noeviction")
    third.client.config_set("maxmemory", third.client.info()["used_memory"] // 2)
    assert 0 < write(client) < 30
    for urls in ([cluster.url.partition(",")[0]], [node.url for node in cluster.nodes]):
        full = only_alarm(check(*urls))
        assert (full["check"], full["severity"]) == ("redis-full-noeviction", "critical")
        assert full["subject"].endswith(third.address)
    third.client.config_set("maxmemory-policy", "allkeys-lru")
    third.client.config_set("maxmemory", "64mb")

    first.kill()
    lab.wait_for(lambda: cluster.state(second) == cluster.state(third) == "fail", "the cluster to miss the node")
    for urls in ([cluster.url], [second.url, third.url]):
        down = only_alarm(check(*urls))
        assert (down["check"], down["severity"]) == ("store-slots-down", "critical")
        assert f"5,461 of its 16,384 slots are on {first.address}" in down["summary"]


def test_cluster_taken_for_a_single_server(start, check):
    node = start(RedisCluster(BOUNDED)).nodes[0]
    assert write(node.client, 60) > 20
    assert "MOVED" in only_alarm(check(node.url))["summary"]


def test_sentinel(start, check):
    primary = start(lab.Redis(BOUNDED | {"masterauth": PASSWORD}, password=PASSWORD))
    follows = {"replicaof": primary.address.replace(":", " "), "masterauth": PASSWORD}
    replica = start(lab.Redis(BOUNDED | follows, password=PASSWORD))
    primary.client.config_set("repl-diskless-sync-delay", 0)
    lab.wait_for(lambda: replica.client.info()["master_link_status"] == "up", "the replica")
    sentinels = [start(Sentinel(primary)) for _ in range(3)]
    lab.wait_for(lambda: all(each.watched["sentinels"] == 3 and each.watched["slaves"] for each in sentinels), "peers")
    url = f"redis-sentinel://:{PASSWORD.replace('@', '%40')}@{','.join(each.address for each in sentinels)}"
    assert is_sound(check(sentinels[0].url))
    assert is_sound(check(url))

    # The data is on the primary, so that is where a fault is looked for.
    primary.client.config_set("min-replicas-to-write", 2)
    assert only_alarm(check(url))["subject"].endswith(primary.address)
    primary.client.config_set("min-replicas-to-write", 0)

    sentinels.pop(0).kill()
    primary.kill()
    lab.wait_for(lambda: all(each.watched["address"] == replica.address for each in sentinels), "the failover")
    assert is_sound(check(url))

    sentinels.pop(0).kill()
    lab.wait_for(lambda: check(url).checks("warning") == ["store-cannot-fail-over"], "the quorum to be missed")

    replica.kill()
    lab.wait_for(lambda: sentinels[0].watched["status"] != "ok", "the Sentinel to miss the primary")
    root = check(url).findings[0]
    assert (root["check"], root["severity"]) == ("store-without-primary", "critical")
    assert replica.address in root["summary"]


def test_acl_refusals(start, check):
    store = start(lab.Redis(BOUNDED, password=PASSWORD))
    store.client.execute_command("ACL SETUSER", "cache", "on", ">secret", "~*", "+@read", "+@connection")

    def client(**credentials):
        return redis.Redis(port=store.port, protocol=2, retry=store.client.get_retry(), **credentials)

    for _ in range(30):  # As a liveness probe without the password does.
        with contextlib.suppress(redis.AuthenticationError):
            client().ping()
    assert is_sound(check(store.url))

    assert write(client(username="cache", password="secret")) == 30
    forbidden = only_alarm(check(store.url))
    assert (forbidden["check"], forbidden["severity"]) == ("remote-store-refuses", "critical")
    assert "the user cache may not use SET" in forbidden["summary"]

    store.client.config_resetstat()
    assert write(client()) == 30
    assert "NOAUTH" in only_alarm(check(store.url))["summary"]

    store.client.config_resetstat()
    assert write(client(username="cache", password="rotated")) == 30
    assert "WRONGPASS" in only_alarm(check(store.url))["summary"]


@pytest.mark.parametrize("protocol", ["TLSv1.2", "TLSv1.3"])
def test_client_certificates(start, check, protocol):
    store = start(lab.Redis(BOUNDED | {"tls-auth-clients": "yes", "tls-protocols": protocol}, tls=True))
    trust = ("--ca-file", store.ca_file)
    assert is_sound(check(f"{store.url}?ssl_certfile={store.ca_file}&ssl_keyfile={store.key_file}", more=trust))
    for url, advice in ((store.url, "ssl_certfile=FILE"), (f"redis://{store.address}", "rediss://")):
        refused = check(url, more=trust)
        assert (refused.json["status"], refused.findings) == ("unknown", [])
        assert advice in refused.json["not_checked"][0]["why"]
    assert "its unencrypted key" in check(f"{store.url}?ssl_certfile={store.ca_file}").stderr


def test_a_volatile_policy_frees_only_keys_with_a_ttl(start, check):
    store = start(lab.Redis({"maxmemory": "8mb", "maxmemory-policy": "volatile-lru"}, valkey=True))
    assert write(store.client, 300, 50_000, ex=3600) == 0
    assert is_sound(check(store.url))
    assert write(store.client, 300, 50_000) > 0
    assert only_alarm(check(store.url))["check"] == "redis-full-noeviction"


@pytest.mark.parametrize("error", ["NOREPLICAS", "MISCONF", "READONLY"])
def test_a_store_that_refuses_every_write(start, check, error):
    store = start(lab.Redis(BOUNDED))
    assert write(store.client, 5) == 0
    if error == "NOREPLICAS":
        fault, cure = ("CONFIG SET", "min-replicas-to-write", 1), ("CONFIG SET", "min-replicas-to-write", 0)
    elif error == "READONLY":
        fault, cure = ("REPLICAOF", "127.0.0.1", lab.free_port()), ("REPLICAOF", "NO", "ONE")
    else:
        fault, cure = ("CONFIG SET", "save", "3600 1"), ("CONFIG SET", "save", "")
        (store.folder / "dump.rdb").mkdir()
        store.client.bgsave()
        lab.wait_for(lambda: store.client.info()["rdb_last_bgsave_status"] == "err", "the snapshot to fail")
    store.client.execute_command(*fault)
    if error != "READONLY":
        assert error in only_alarm(check(store.url))["summary"]
    assert write(store.client) == 30
    refusing = only_alarm(check(store.url))
    assert (refusing["check"], refusing["severity"]) == ("store-refuses-writes", "critical")
    assert f"30 writes since start with {error}" in refusing["summary"]

    store.client.execute_command(*cure)
    assert is_sound(check(store.url))


def test_a_restart_loop_is_critical_while_the_store_answers(start, kvdoctor):
    store = start(lab.Redis(BOUNDED))
    agent = start(kvdoctor.agent("--url", store.url, "--interval", "0.5s"))
    lab.wait_for(lambda: agent_report(agent)["status"] == "ok", "a sound store")
    for _ in range(2):
        store.kill()
        store.start()
        lab.wait_for(lambda: store.client.info()["total_connections_received"] > 3, "the agent to read it")
    lab.wait_for(
        lambda: [each["check"] for each in agent_report(agent)["findings"]] == ["store-restarting"], "the loop"
    )
    assert agent_report(agent)["status"] == "critical"


def test_the_alarm_clears_when_a_store_with_a_password_comes_back(start, kvdoctor):
    store = start(lab.Redis(BOUNDED, password=PASSWORD))
    store.kill()
    agent = start(kvdoctor.agent("--url", f"redis://{store.address}", "--interval", "0.5s"))
    lab.wait_for(lambda: agent_report(agent)["status"] == "critical", "the dead store")
    store.start()
    lab.wait_for(lambda: agent_report(agent)["findings"] == [], "the finding to clear")
