"""Where LMCache and its Mooncake connector take their settings from."""

import json

from tests.checks.cases import log, script, serve, verify
from tests.support import IN_PROCESS, alarms, engine, report_of

ADDRESSES = {"local_hostname": "10.0.0.4", "metadata_server": "P2PHANDSHAKE", "master_server_address": "master:50051"}
HUGE = {"global_segment_size": 300 * 2**30}


def store(extra=None, version="0.3.15", env=None, **rest):
    variables = {"LMCACHE_REMOTE_URL": "mooncakestore://master:50051/"}
    variables["LMCACHE_EXTRA_CONFIG"] = None if extra is None else json.dumps(extra)
    return engine(version=version, env=variables | (env or {}), **rest)


def with_file(settings, extra=None):
    manifest = store(extra, env={"MOONCAKE_CONFIG_PATH": "/etc/store.json"})
    return {"chat.yaml": manifest} | ({"store.json": json.dumps(settings)} if settings else {})


def test_the_json_file_replaces_extra_config():
    finding = verify(
        "cpu-cache-exceeds-memory-limit",
        firing=with_file(ADDRESSES | HUGE),
        quiet=with_file(ADDRESSES, ADDRESSES | HUGE),
        missing=with_file(None, ADDRESSES | HUGE),
        says=["global_segment_size", "300 GiB"],
    )
    assert "store.json" in {each.source for each in finding.evidence}


def test_the_json_file_s_own_address_is_judged():
    verify(
        "peer-address-is-loopback",
        firing=with_file(ADDRESSES | {"local_hostname": "localhost"}),
        quiet=with_file(ADDRESSES),
        missing=with_file(None),
        severity="info",
    )


def test_a_json_file_that_nothing_names_is_no_engine():
    assert not report_of({"store.json": json.dumps(ADDRESSES)}).examined


def test_later_releases_prefer_the_prefixed_key():
    extra = ADDRESSES | {"mooncake_global_segment_size": HUGE["global_segment_size"]}
    assert alarms(report_of({"chat.yaml": store(extra, "0.4.7")})) == ["cpu-cache-exceeds-memory-limit"]
    assert not alarms(report_of({"chat.yaml": store(extra)}))


def test_the_connector_needs_its_addresses():
    partial = {"master_server_address": "master:50051"}
    for firing, quiet in ((store(version="0.4.7"), store(ADDRESSES)), (store(partial), store(partial, "0.4.7"))):
        verify(
            "required-setting-missing",
            firing=firing,
            quiet=quiet,
            missing=store(envFrom=[{"secretRef": {"name": "store"}}]),
            says=["local_hostname", "metadata_server"],
        )


def test_early_releases_take_the_master_from_the_url():
    elsewhere = ADDRESSES | {"master_server_address": "etcd://etcd:2379"}
    for quiet in (store(elsewhere), store(ADDRESSES, "0.3.7")):
        verify(
            "connector-setting-ignored",
            firing=store(elsewhere, "0.3.7"),
            quiet=quiet,
            missing=store(elsewhere, image="site/engine:1"),
            says=["etcd://etcd:2379", "at master:50051"],
        )


def test_a_connector_s_own_exception_is_no_network_fault():
    failed = "Failed to initialize/re-establish remote connection: "
    for reason, check in (
        ("'metadata_server'", "remote-tier-absent"),
        ("'NoneType' object is not subscriptable", "remote-tier-absent"),
        ("[Errno 111] Connection refused", "remote-store-unreachable"),
    ):
        assert alarms(report_of({"engine.log": log(failed + reason)})) == [check]


def test_a_config_file_that_no_engine_names():
    def folder(*before):
        return {"run.sh": script(*before, serve(transfer=IN_PROCESS)), "cache.yaml": "max_local_cpu_size: 30\n"}

    by_flag = folder() | {"run.sh": script("sglang serve org/m --enable-lmcache --lmcache-config-file cache.yaml")}
    for quiet in (folder("export LMCACHE_CONFIG_FILE=cache.yaml"), folder("export LMCACHE_CHUNK_SIZE=512"), by_flag):
        verify(
            "variable-not-passed",
            firing=folder(),
            quiet=quiet,
            missing=folder()["run.sh"],
            says=["cache.yaml", "LMCACHE_CONFIG_FILE"],
            severity="info",
        )


def test_layerwise_with_asynchronous_loading_is_only_a_possibility():
    layerwise = {"LMCACHE_USE_LAYERWISE": "true"}
    verify(
        "features-conflict",
        firing=engine(env=layerwise | {"LMCACHE_ENABLE_ASYNC_LOADING": "true"}),
        quiet=engine(env=layerwise),
        missing=engine(env=layerwise | {"LMCACHE_CONFIG_FILE": "/etc/cache.yaml"}),
        says=["reported"],
        severity="info",
    )
