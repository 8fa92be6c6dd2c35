"""The script that holds kvdoctor's facts against upstream, run on small wheels of its own."""

import importlib
import zipfile
from pathlib import Path

import pytest

LOGGING = 'logger.warning(\n    "The pool is "\n    "under pressure"\n)\n'
METRICS = 'meter.create_counter("lmcache_mp.l1_refused", unit="chunks")\n'


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "scripts")
    return importlib.import_module("verify_upstream")


@pytest.fixture
def publish(script, tmp_path, monkeypatch):
    """Puts a wheel in the download cache. The script then relies on one log fragment and one metric."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(script, "ROOT", tmp_path)
    monkeypatch.setattr(script, "KNOWN", {"lmcache": ("1.0",)})
    metric = "lmcache_mp_l1_refused_chunks_total"
    facts = [
        script.Fact("log fragment", "pool is under pressure", "pool-full", ("pool is under pressure",)),
        script.Fact("metric", metric, "checks.py", script.metric_spellings(metric)),
    ]
    monkeypatch.setattr(script, "facts", lambda: facts)

    def write(version, source):
        folder = tmp_path / f"kvdoctor/wheels/lmcache-{version}"
        folder.mkdir(parents=True)
        with zipfile.ZipFile(folder / "lmcache.whl", "w") as wheel:
            wheel.writestr("lmcache/pool.py", source)

    return write


def test_it_collects_each_kind_of_fact(script):
    names = {(fact.kind, fact.name) for fact in script.facts()}
    assert {
        ("metric", "vllm:num_preemptions_total"),
        ("route", "/status"),
        ("log fragment", "EngineDeadError: "),
    } <= names


def test_split_messages_and_renamed_instruments_are_found(script, publish):
    publish("1.0", LOGGING + METRICS)
    assert script.verify([])


def test_a_fact_that_is_found_nowhere_fails(script, publish, capsys):
    publish("1.0", LOGGING)
    assert not script.verify([])
    assert "NOT FOUND: metric 'lmcache_mp_l1_refused_chunks_total' (checks.py)" in capsys.readouterr().out


def test_what_a_new_release_dropped_is_listed(script, publish, capsys):
    publish("1.0", LOGGING + METRICS)
    publish("2.0", METRICS)
    assert not script.verify([("lmcache", "2.0")])
    assert "gone: log fragment 'pool is under pressure' (pool-full)" in capsys.readouterr().out
