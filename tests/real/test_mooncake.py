"""A real Mooncake master, healthy and broken."""

from tests.real import lab
from tests.real.lab.mooncake import MooncakeClient, MooncakeMaster


def check(kvdoctor, *arguments):
    return kvdoctor.check(*arguments, "--window", "0", "--timeout", "20s")


def test_full_store(start, kvdoctor):
    master = start(MooncakeMaster("--default_kv_lease_ttl=600000"))
    client = start(MooncakeClient(master, segment_mib=64))
    assert client.put(30) == 30
    sound = check(kvdoctor, "--url", master.url)
    assert (sound.json["status"], sound.findings) == ("ok", [])

    assert client.put(70) < 45
    client.put(20, batched=True)
    refused = int(master.metric("master_put_start_alloc_failures_total"))
    for source in (("--url", master.url), ("--host",)):
        (full,) = [each for each in check(kvdoctor, *source).findings if each["severity"] != "info"]
        assert full["check"] == "mooncake-puts-refused"
        assert f"{refused} of 120 puts" in full["summary"]
        assert "--default_kv_lease_ttl" in full["fix"]

    master.kill()
    assert check(kvdoctor, "--url", master.url).json["status"] == "critical"


def test_a_full_store_that_evicts_is_sound(start, kvdoctor):
    master = start(MooncakeMaster("--default_kv_lease_ttl=500", "--eviction_high_watermark_ratio=0.5"))
    client = start(MooncakeClient(master, segment_mib=64))
    for _ in range(5):
        assert client.put(20) == 20
        lab.wait_for(lambda: master.metric("master_allocated_bytes") <= 2**25, "the eviction")
    assert master.metric("master_evicted_key_count") > 60
    assert check(kvdoctor, "--url", master.url).findings == []


def test_lookups_that_no_put_follows(start, kvdoctor):
    master = start(MooncakeMaster())
    client = start(MooncakeClient(master, segment_mib=64))
    assert client.look_up(1200) == 0
    assert [each["check"] for each in check(kvdoctor, "--url", master.url).findings] == ["mooncake-never-written"]

    assert client.put(1) == 1
    assert check(kvdoctor, "--url", master.url).findings == []


def test_the_client_with_the_memory_dies(start, kvdoctor):
    master = start(MooncakeMaster("--client_ttl=5"))
    holder, writer = (start(MooncakeClient(master, segment_mib=size)) for size in (64, 0))
    agent = start(kvdoctor.agent("--url", master.url, "--interval", "1s"))
    assert writer.put(5) == 5
    lab.wait_for(lambda: agent.get("/report")["status"] == "ok", "a sound store")

    def reported():
        return [each["check"] for each in agent.get("/report")["findings"]]

    holder.kill()
    lab.wait_for(lambda: "mooncake-capacity-lost" in reported(), "the loss")
    assert writer.put(5) == 0
    assert "none gives it a segment" in check(kvdoctor, "--url", master.url).findings[0]["summary"]
