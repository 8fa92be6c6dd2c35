"""`kvdoctor check --url` against real servers: quiet while they work, and naming each fault."""

import pytest

from tests.real import lab

ALARMS = ("warning", "critical")


def alarms(result):
    return [found for found in result.findings if found["severity"] in ALARMS]


def seen(result):
    return {each["role"]: each["seen"] for each in result.json["examined"]}


@pytest.fixture
def check(kvdoctor):
    # The time-out is for a machine whose cores are busy with an engine.
    return lambda *urls, window="0": kvdoctor.check(
        *(f"--url={url}" for url in urls), "--window", window, "--timeout", "30s"
    )


def send_a_chunk_that_cannot_be_stored(stack):
    ended = "lmcache_mp_l2_store_completed_requests_total"
    before = stack.mp_server.metric(ended)
    stack.complete(lab.fresh_prompt(300))
    lab.wait_for(lambda: stack.mp_server.metric(ended) > before, "the L2 store to end")


def test_the_working_stack_is_quiet(stack, check):
    stack.prove_store()
    result = check(*stack.urls, window="2s")
    assert (result.status, result.json["status"], alarms(result)) == (0, "ok", [])
    assert all("metrics" in seen(result)[role] for role in ("engine", "mp-server", "coordinator", "store"))


def test_killed_redis(breakable_stack, check):
    stack = breakable_stack
    assert alarms(check(*stack.urls)) == []
    stack.redis.kill()
    send_a_chunk_that_cannot_be_stored(stack)
    assert stack.mp_server.get("/status")["is_healthy"]

    root, *consequences = alarms(check(*stack.urls))
    assert (root["check"], root["severity"]) == ("remote-store-unreachable", "critical")
    assert stack.redis.address in root["subject"]
    assert "restart the MP server" in root["fix"]
    assert all(each["caused_by"] == root["id"] for each in consequences)
    # Without Redis's address, the server's own counters must show it.
    stack.complete(lab.fresh_prompt(1100))
    lab.wait_for(
        lambda: "l2-stores-failing" in check(stack.mp_server.url).checks(*ALARMS), "the lost writes to be named"
    )


def test_full_redis(breakable_stack, check):
    stack = breakable_stack
    assert alarms(check(*stack.urls)) == []
    stack.redis.client.config_set("maxmemory-policy", "noeviction")
    stack.redis.client.config_set("maxmemory", stack.redis.client.info()["used_memory"] // 2)
    send_a_chunk_that_cannot_be_stored(stack)

    root = alarms(check(*stack.urls))[0]
    assert (root["check"], root["severity"]) == ("redis-full-noeviction", "critical")
    assert "allkeys-lru" in root["fix"]


def test_killed_mp_server(breakable_stack, check, kvdoctor):
    stack = breakable_stack
    assert alarms(check(*stack.urls)) == []
    stack.kill_mp_server()

    root = alarms(check(*stack.urls))[0]
    assert root["severity"] == "critical"
    assert stack.mp_server.address in root["subject"]
    assert "MP server" in root["summary"]
    assert kvdoctor.check(stack.vllm.log_path).checks(*ALARMS)[0] == "mp-server-unreachable"
    lab.wait_for(
        lambda: check(stack.coordinator.url).checks(*ALARMS) == ["mp-server-unreachable"], "the coordinator to miss it"
    )


def test_tenant_over_quota(breakable_stack, check, kvdoctor):
    stack = breakable_stack
    # The coordinator evicts a fifth of the keys every 5 s, so with seven the tenant stays over for half a minute.
    stack.complete(lab.fresh_prompt(7 * 256 + 8), salt="acme")
    lab.wait_for(lambda: stack.coordinator.get("/quota/acme")["usage_gb"] > 0.07, "the usage to be reported")
    assert alarms(check(*stack.urls)) == []
    stack.coordinator.set_quota("acme", 0.001)

    (finding,) = alarms(check(*stack.urls))
    assert finding["check"] == "tenant-over-quota"
    assert "acme" in finding["summary"]
    lab.wait_for(lambda: "Eviction plan" in stack.coordinator.log(), "the coordinator to evict")
    assert kvdoctor.check(stack.coordinator.log_path).checks(*ALARMS) == ["tenant-over-quota"]


def test_old_coordinator_is_read_through_its_l2_routes(start, check):
    coordinator = start(lab.Coordinator(version="0.4.7"))
    result = check(coordinator.url)
    assert (result.status, list(seen(result))) == (0, ["coordinator"])


def test_mp_server_that_ignores_its_variables(start, check):
    server = start(lab.MPServer(env={"LMCACHE_MAX_LOCAL_CPU_SIZE": "7", "HF_TOKEN": "planted-secret-value"}))
    result = check(server.url)
    assert result.checks(*ALARMS) == ["setting-not-read"]
    assert "planted-secret-value" not in result.stdout


def test_in_process_engine_leads_to_its_dead_store(start, check):
    redis = start(lab.Redis())
    engine = start(lab.StandaloneEngine(redis.url))
    engine.store()
    healthy = check(engine.url)
    assert (alarms(healthy), set(seen(healthy))) == ([], {"engine", "store"})

    redis.kill()
    assert check(engine.url).checks(*ALARMS) == ["remote-store-unreachable"]


def test_in_process_engine_without_its_daemon(start, check, kvdoctor):
    engine = start(lab.StandaloneEngine(f"sagemaker-hyperpod://127.0.0.1:{lab.free_port()}"))
    lab.wait_for(lambda: "entering degraded mode" in engine.log(), "degraded mode")
    assert check(engine.url).checks(*ALARMS) == ["cache-degraded"]
    assert kvdoctor.check(engine.log_path).checks(*ALARMS)[:2] == ["daemon-missing", "cache-degraded"]


def test_legacy_server(start, check):
    server = start(lab.LegacyServer())
    assert check(server.url).checks() == ["cache-server-unbounded"]
    assert "Traceback" not in server.log()
    server.kill()
    assert check(server.url).checks() == ["remote-store-unreachable"]


def test_valkey_with_a_password_and_tls(start, kvdoctor):
    settings = {"maxmemory": "64mb", "maxmemory-policy": "allkeys-lru"}
    store = start(lab.Redis(settings, password="p@ss/word-1", tls=True, valkey=True))

    def check(url, *more):
        return kvdoctor.check("--url", url, "--window", "0", *more)

    errors_before = store.client.info("errorstats")
    trusted = check(store.url, "--ca-file", store.ca_file)
    assert (trusted.status, trusted.findings) == (0, [])
    assert "word-1" not in trusted.stdout
    assert store.client.info("errorstats") == errors_before
    for refused, advice in (
        (check(store.url), "--ca-file"),
        (check(f"rediss://{store.address}", "--ca-file", store.ca_file), "password"),
    ):
        assert (refused.status, refused.json["status"]) == (2, "unknown")
        assert advice in refused.json["not_checked"][0]["why"]
