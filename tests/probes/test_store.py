"""`probe store` on directories and on a stand-in lm:// server. Real Redis is in tests/real."""

import json
import shutil
import socket

import pytest

from kvdoctor.model.options import Access
from kvdoctor.model.units import KIB, MIB
from kvdoctor.probes import probe_store
from kvdoctor.probes.payload import describe_difference, fresh_payload, is_intact_payload
from tests.probes.proxy import FLIPPED_BYTE, bit_flipping_proxy
from tests.probes.stand_ins import LegacyStore, closed_port
from tests.support import run

PATIENT = Access(timeout=60)


def test_a_directory_passes_and_never_shows_a_file(tmp_path):
    seen = []

    result = probe_store(
        str(tmp_path), PATIENT, size=MIB, on_leg=lambda leg: seen.append((leg.name, list(tmp_path.iterdir())))
    )

    assert result.passed and not result.findings
    assert seen == [(name, []) for name in ("connect", "write", "read", "compare", "delete")]
    assert result.legs[1].bytes_per_second == pytest.approx(MIB / result.legs[1].seconds)


@pytest.mark.parametrize(("free", "status", "words"), [(MIB // 2, 1, "no room"), (MIB + 1, 2, "at most half")])
def test_the_last_of_the_space_is_not_taken(tmp_path, monkeypatch, free, status, words):
    usage = shutil.disk_usage(tmp_path)._replace(free=free)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)

    result = run("probe", "store", tmp_path, "--size", "1MiB", "--format", "json")

    assert result.exit_code == status and words in result.stdout


def test_json_is_the_usual_report_with_the_legs(tmp_path):
    result = run("probe", "store", "--url", f"file://{tmp_path}", "--size", "4k", "--format", "json")

    report = json.loads(result.stdout)
    assert (result.exit_code, report["schema"], report["status"], report["passed"]) == (0, 1, "ok", True)
    assert (report["findings"], report["not_checked"]) == ([], [])
    assert report["legs"][2]["size_bytes"] == 4 * KIB


def test_a_legacy_server_keeps_one_tiny_key_however_it_is_probed(start):
    store = start(LegacyStore().running())

    results = [probe_store(store.url, PATIENT, size=size) for size in (None, None, MIB)]

    assert [result.legs[2].size_bytes for result in results if result.passed] == [KIB, KIB, MIB]
    assert [len(value) for value in store.values.values()] == [KIB]


def test_one_flipped_bit_fails(start):
    port = start(bit_flipping_proxy(start(LegacyStore().running()).port))

    result = run("probe", "store", f"lm://127.0.0.1:{port}", "--timeout", "60s", "--format", "json")

    [finding] = [each for each in json.loads(result.stdout)["findings"] if not each["caused_by"]]
    assert (result.exit_code, finding["check"], finding["severity"]) == (1, "store-corrupts-data", "critical")
    assert f"1 of {8 * KIB:,} bits changed" in finding["evidence"][0]["text"]


def test_another_probe_on_the_same_key_is_no_corruption(start):
    store = start(LegacyStore().running())
    rivals = [fresh_payload(KIB)]
    store.on_put = lambda key, value: store.values.update({key: rivals.pop() if rivals else value})

    assert probe_store(store.url, PATIENT).passed and not rivals


@pytest.mark.parametrize(("probed_before", "words"), [(False, "did not have it"), (True, "drops new values")])
def test_a_store_that_drops_writes_fails(start, probed_before, words):
    store = start(LegacyStore().running())
    assert not probed_before or probe_store(store.url, PATIENT).passed
    store.on_put = lambda key, value: None

    [finding] = probe_store(store.url, PATIENT).findings

    assert finding.check == "store-round-trip-failed" and words in finding.summary


@pytest.mark.parametrize("prefix", ["lm://", "redis://:hunter22@"])
def test_a_dead_store_is_one_story_and_shows_no_password(start, prefix):
    result = run("probe", "store", f"{prefix}127.0.0.1:{start(closed_port())}")

    assert result.exit_code == 1
    assert "1 root cause" in result.output and "store-round-trip-failed" in result.output
    assert "hunter22" not in result.output


def test_a_hung_store_fails_within_the_timeout(start):
    silent = start(socket.create_server(("127.0.0.1", 0)))

    result = probe_store(f"redis://127.0.0.1:{silent.getsockname()[1]}", Access(timeout=0.1))

    assert result.failed and result.legs[0].detail == "timed out"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "name a store"),
        (["absent"], "no such directory"),
        (["s3://bucket"], "a store is a redis://"),
        (["lm://127.0.0.1"], "needs a host and a port"),
        ([".", "--size", "lots"], "not a size"),
        ([".", "--size", "1TiB"], "between 1 KiB and 512 MiB"),
    ],
)
def test_bad_usage_is_named(tmp_path, monkeypatch, arguments, words):
    monkeypatch.chdir(tmp_path)

    result = run("probe", "store", *arguments)

    assert result.exit_code == 2 and words in result.output


def test_a_payload_shows_its_own_damage():
    sent = fresh_payload(200_000)
    damaged = bytearray(sent)
    damaged[FLIPPED_BYTE] ^= 0b101
    damaged[-1] ^= 1

    assert is_intact_payload(sent) and not is_intact_payload(bytes(damaged))
    assert describe_difference(sent, damaged) == f"3 of 1,600,000 bits changed, the first in byte {FLIPPED_BYTE}"
    assert describe_difference(sent, sent[:-1]) == "199,999 bytes came back for 200,000"
