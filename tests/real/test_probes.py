"""The round trips, against real stores, real vLLM and real torch."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from kvdoctor.analysis.scene import Scene
from kvdoctor.app.options import Options
from kvdoctor.app.pipeline import take_snapshot
from kvdoctor.model.options import Access
from kvdoctor.model.units import KIB, MIB, format_bytes
from kvdoctor.probes import probe_cache, probe_store, round_trips_for
from tests.probes.proxy import bit_flipping_proxy
from tests.real import lab

WELL_INSIDE_THE_VALUE = 500_000
FAULTY_COPY_ENGINE = """
import itertools
import torch
from kvdoctor.probes.gpu.devices import Cpu

sound, calls = Cpu.pipeline, itertools.count()

def faulty(self, copies):
    sound(self, copies)
    copies[0][0].view(-1).view(torch.uint8)[next(calls)] ^= 1

Cpu.pipeline = faulty
"""


def probe(kvdoctor, *arguments):
    return kvdoctor("probe", *arguments, "--format", "json")


def verdicts(result):
    return {leg["name"]: leg["verdict"] for leg in result.json["legs"]}


def leg(result, name):
    return next(each for each in result.json["legs"] if each["name"] == name)


@pytest.mark.parametrize("options", [{}, {"valkey": True}, {"tls": True, "password": "s3cret/word"}], ids=str)
def test_a_sound_redis_passes_and_keeps_nothing(start, kvdoctor, options):
    redis = start(lab.Redis(**options))

    result = probe(kvdoctor, "store", redis.url, "--ca-file", redis.ca_file or "")

    assert (result.status, result.json["status"], result.json["passed"]) == (0, "ok", True)
    assert leg(result, "read")["size_bytes"] == 32 * MIB
    assert redis.client.dbsize() == 0
    assert "s3cret" not in result.stdout


def test_the_key_has_its_own_prefix_and_expires(start):
    redis = start(lab.Redis())
    lifetimes = {}

    def look(_):
        lifetimes.update({key: redis.client.ttl(key) for key in redis.client.scan_iter()})

    assert probe_store(redis.url, Access(), size=MIB, on_leg=look).passed
    [(key, seconds)] = lifetimes.items()
    assert key.startswith(b"kvdoctor:probe:") and 0 < seconds <= 60


def test_a_full_redis_fails_at_the_size_of_its_chunks_and_passes_once_it_evicts(start, kvdoctor):
    redis = start(lab.Redis({"maxmemory": "64mb", "maxmemory-policy": "noeviction"}))
    chunk = os.urandom(3_000_000)
    with pytest.raises(Exception, match="maxmemory"):
        for number in range(100):
            redis.client.set(f"model@1@0@{number:x}@half", chunk)

    full = probe(kvdoctor, "store", redis.url)

    assert (full.status, verdicts(full)["write"]) == (1, "failed")
    assert full.checks("critical") == ["redis-full-noeviction", "store-round-trip-failed"]

    redis.client.config_set("maxmemory-policy", "allkeys-lru")
    cured = probe(kvdoctor, "store", redis.url, "--allow-data-loss")
    assert (cured.status, leg(cured, "write")["size_bytes"]) == (0, len(chunk))


def evicting_redis(start, free, policy="allkeys-lru", **options):
    """It holds 600 chunks of 64 KiB, and has `free` bytes left before it evicts."""
    redis = start(lab.Redis({"maxmemory-policy": policy}, **options))
    chunk = os.urandom(64 * KIB)
    for number in range(600):
        redis.client.set(f"model@1@0@{number:x}@half", chunk, ex=3600 if policy.startswith("volatile") else None)
    redis.client.get("model@1@0@0@half")
    redis.client.config_set("maxmemory", "1gb")
    redis.client.dbsize()
    used = max(redis.client.info("memory")["used_memory"] for _ in range(2))
    redis.client.config_set("maxmemory", used + free)
    return redis


@pytest.mark.parametrize("options", [{}, {"valkey": True}, {"policy": "volatile-lru"}], ids=str)
@pytest.mark.parametrize("free", [100 * KIB, 400 * KIB, 3 * MIB, 20 * MIB])
def test_a_probe_evicts_nothing_and_says_what_size_it_proved(start, free, options):
    redis = evicting_redis(start, free, **options)

    results = [probe_store(redis.url, Access(timeout=60), size=size) for size in (None, 32 * MIB)]

    assert (redis.client.dbsize(), redis.client.info("stats")["evicted_keys"]) == (600, 0)
    assert all(result.passed for result in results), results
    written = results[1].legs[1].size_bytes
    assert results[1].proven == [f"round trip of {format_bytes(written)}"] and written < free
    assert "--allow-data-loss" in results[1].gaps[0].why


def test_only_the_command_line_lets_a_probe_evict(start, kvdoctor):
    redis = evicting_redis(start, MIB)
    arguments = ("probe", "store", redis.url, "--size", "8MiB")

    assert kvdoctor(*arguments, env={"KVDOCTOR_ALLOW_DATA_LOSS": "1"}).status == 0 and redis.client.dbsize() == 600
    assert "8 MiB" in kvdoctor(*arguments, "--allow-data-loss").stdout and redis.client.dbsize() < 600


def test_a_store_that_hides_its_memory_gets_a_tiny_value(start):
    redis = start(lab.Redis())
    redis.client.execute_command("ACL", "SETUSER", "blind", "on", ">word", "~*", "+@all", "-info")

    result = probe_store(f"redis://blind:word@{redis.address}", Access(timeout=60))

    assert result.passed and result.legs[1].size_bytes == 64 and result.gaps


def test_scheduled_probes_evict_nothing(start, kvdoctor):
    redis = evicting_redis(start, MIB)
    start(kvdoctor.agent("--url", redis.url, "--interval", "0.5s", "--probe-interval", "0.5s", "--probe", "store"))

    lab.wait_for(lambda: redis.client.info("commandstats").get("cmdstat_del", {}).get("calls", 0) >= 2, "two probes")

    assert redis.client.info("stats")["evicted_keys"] == 0


def test_a_replica_fails_and_a_missing_right_proves_nothing(start, kvdoctor):
    redis = start(lab.Redis())
    redis.client.execute_command("ACL", "SETUSER", "reader", "on", ">word", "~*", "+@read", "+ping")
    denied = probe(kvdoctor, "store", f"redis://reader:word@{redis.address}")
    assert (denied.status, denied.findings) == (2, [])
    assert "may not run SET" in denied.stderr

    replica = start(lab.Redis())
    replica.client.replicaof("127.0.0.1", redis.port)
    read_only = probe(kvdoctor, "store", replica.url)
    assert read_only.status == 1 and "read-only" in read_only.findings[-1]["summary"]


def test_a_redis_that_flips_one_bit_fails(start, kvdoctor):
    redis = start(lab.Redis())
    port = start(bit_flipping_proxy(redis.port, WELL_INSIDE_THE_VALUE))

    result = probe(kvdoctor, "store", f"redis://127.0.0.1:{port}")

    assert (result.status, result.checks()) == (1, ["store-corrupts-data"])
    assert leg(result, "compare")["detail"].startswith("1 of ")
    assert redis.client.dbsize() == 0


def test_the_legacy_server_passes_and_fails_through_a_bad_proxy(start, kvdoctor):
    server = start(lab.LegacyServer())
    assert leg(probe(kvdoctor, "store", server.url), "read")["size_bytes"] == 1024
    assert probe(kvdoctor, "store", server.url, "--size", "8MiB").json["passed"]

    port = start(bit_flipping_proxy(server.port))
    assert probe(kvdoctor, "store", f"lm://127.0.0.1:{port}").checks() == ["store-corrupts-data"]


def test_the_agent_probes_only_when_asked_and_exports_the_result(start, kvdoctor):
    redis = start(lab.Redis({"maxmemory": "16mb"}))
    arguments = ("--url", redis.url, "--interval", "0.5s", "--probe-interval", "1s")
    with kvdoctor.agent(*arguments) as quiet:
        lab.wait_for(lambda: quiet.metric("kvdoctor_cycles_total") >= 3, "three cycles")
    assert "cmdstat_set" not in redis.client.info("commandstats")

    agent = start(kvdoctor.agent(*arguments, "--probe", "store"))
    lab.wait_for(lambda: agent.metric("kvdoctor_probe_success", probe="store") == 1, "a passed probe")

    redis.client.config_set("min-replicas-to-write", 1)
    lab.wait_for(lambda: agent.metric("kvdoctor_finding", check="store-round-trip-failed"), "the probe's finding")
    assert agent.metric("kvdoctor_probe_success") == 0


def test_the_gpu_probe_passes_on_the_cpu_and_says_that_it_is_no_gpu_result(start, kvdoctor_with_torch):
    redis = start(lab.Redis())

    result = probe(kvdoctor_with_torch, "gpu", "--device", "cpu", "--size", "40MiB", "--store", redis.url)

    assert (result.status, result.json["probe"]) == (0, "cpu")
    assert result.json["examined"][0]["seen"] == ["CPU bf16 round trip", "CPU fp8 round trip", "CPU shared memory"]
    assert leg(result, "CPU fp8 store read")["size_bytes"] == 40 * MIB
    assert "no GPU result" in result.json["not_checked"][0]["why"]
    assert redis.client.dbsize() == 0


def test_the_gpu_probe_leaves_out_a_store_with_no_room(start, kvdoctor_with_torch):
    redis = evicting_redis(start, MIB)

    result = probe(kvdoctor_with_torch, "gpu", "--device=cpu", "--size=4MiB", f"--store={redis.url}")

    assert (result.status, verdicts(result)["CPU bf16 through the store"]) == (0, "unproven")
    assert redis.client.dbsize() == 600


def test_the_gpu_probe_finds_one_flipped_bit(start, kvdoctor_with_torch):
    port = start(bit_flipping_proxy(start(lab.Redis()).port, WELL_INSIDE_THE_VALUE))

    result = probe(kvdoctor_with_torch, "gpu", "--device=cpu", "--size=4MiB", f"--store=redis://127.0.0.1:{port}")

    assert (result.status, result.checks()) == (1, ["store-corrupts-data"])
    assert leg(result, "CPU bf16 compare")["detail"].startswith("1 of ")


def test_the_gpu_probe_blames_a_copy_that_flips_one_bit(start, kvdoctor_with_torch, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(FAULTY_COPY_ENGINE)
    arguments = ("gpu", "--device=cpu", "--size=4MiB", f"--store={start(lab.Redis()).url}", "--format=json")

    result = kvdoctor_with_torch("probe", *arguments, env={"PYTHONPATH": tmp_path})

    assert (result.status, result.checks()) == (1, ["gpu-copy-corrupts-data"])


def test_the_gpu_probe_does_not_fall_back_to_the_cpu(kvdoctor_with_torch):
    result = kvdoctor_with_torch("probe", "gpu", env={"CUDA_VISIBLE_DEVICES": ""})

    assert (result.status, result.stdout) == (2, "")
    assert "no GPU" in result.stderr and "no torch" not in result.stderr


def slowest_reply_beside(engine, work):
    """The longest that a client which sends one short request after another waits while `work` runs."""
    waits = []
    with ThreadPoolExecutor(1) as pool:
        working = pool.submit(work)
        while not waits or not working.done():
            began = time.monotonic()
            engine.complete("Hello", max_tokens=1)
            waits.append(time.monotonic() - began)
    return max(waits), working.result()


def test_an_engines_first_probe_delays_others_no_more_than_an_ordinary_prompt(stack):
    """It must stay the first cache probe of the session: only the first use of a path makes vLLM compile it."""
    engine = stack.vllm
    ordinary, _ = slowest_reply_beside(engine, lambda: engine.complete(lab.fresh_prompt(816), max_tokens=8))

    probed, result = slowest_reply_beside(
        engine, lambda: probe_cache(engine.url, Access(timeout=60), mp_server=stack.mp_server.url)
    )

    print(f"slowest reply: {ordinary:.1f} s beside a prompt, {probed:.1f} s beside the probe")
    assert result.passed, result
    assert probed < 2 * ordinary + 3


def test_one_engine_proves_only_the_store_unless_its_cache_may_be_reset(stack, kvdoctor):
    arguments = ("cache", stack.vllm.url, "--mp-server", stack.mp_server.url)

    careful = probe(kvdoctor, *arguments, "--coordinator", stack.coordinator.url)
    assert (careful.status, careful.json["examined"][0]["seen"]) == (
        0,
        ["store", "store in L2", "store of this prompt"],
    )
    assert "only the store was proven" in careful.json["not_checked"][0]["why"]

    reset = probe(kvdoctor, *arguments, "--reset-local-cache")
    assert set(verdicts(reset).values()) == {"passed"}, reset.stdout
    assert list(verdicts(reset))[-3:] == ["reset", "hit", "same text"]


def test_two_replicas_pass_and_fail_once_their_mp_server_is_dead(breakable_stack, kvdoctor):
    stack = breakable_stack
    replica = stack.replica()
    options = Options(urls=(stack.vllm.url, replica.url, stack.mp_server.url), follow=False, timeout=30)
    snapshot = take_snapshot(options)
    [trip] = round_trips_for(
        next(c for c in snapshot.components if c.name == stack.vllm.url),
        Scene(snapshot, options.rules),
        options.urls,
        options.access,
    )

    sound = trip.run()

    assert sound.passed and sound.proven == ["store", "store in L2", "hit", "same text"], sound
    assert " 768 of " in sound.legs[-2].detail
    assert sound.legs[-1].detail.strip("'").isdecimal(), "the text should be the number from the first chunk"

    stack.kill_mp_server()

    blind = probe(kvdoctor, "cache", stack.vllm.url, "--replica", replica.url)
    assert (blind.status, verdicts(blind)["hit"]) == (1, "failed")
    assert "cache-round-trip-failed" in blind.checks("critical")
    named = probe(kvdoctor, "cache", stack.vllm.url, "--replica", replica.url, "--mp-server", stack.mp_server.url)
    assert (named.status, verdicts(named)) == (1, {"connect": "failed"})
    assert named.checks("critical") == ["target-unreachable", "cache-round-trip-failed"]
