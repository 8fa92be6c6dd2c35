"""Names and values that LMCache or vLLM does not take as meant."""

import pytest

from tests.checks.cases import mp, mp_server, script, serve, verify
from tests.support import IN_PROCESS, MP, alarms, engine, found, report_of

UNSEEN_FILE = {"LMCACHE_CONFIG_FILE": "/unseen.yaml"}


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("LMCACHE_CHUNK_SIZ", "LMCACHE_CHUNK_SIZE"),
        ("LMCACHE_INSTANCE_ID", "LMCACHE_LMCACHE_INSTANCE_ID"),
        ("LMCACHE_LMCACHE_WORKER_PORT", "LMCACHE_LMCACHE_WORKER_PORTS"),
    ],
)
def test_unknown_name_with_what_was_meant(written, meant):
    finding = verify(
        "setting-unknown",
        firing=engine(env={written: "512"}),
        quiet=engine(env={meant: "512", "LMCACHE_LOG_LEVEL": "INFO", "LMCACHE_SERVER_SERVICE_PORT": "81"}),
        missing=engine(version="0.9.0", env={written: "512"}),
        says=[meant],
    )
    assert finding.changes[0].value == meant


def test_a_key_of_a_later_release_says_which():
    finding = found(
        report_of({"e": engine(version="0.3.7", env={"LMCACHE_REMOTE_STORAGE_PLUGINS": "x"})}), "setting-unknown"
    )
    assert "and later" in finding.fix


@pytest.mark.parametrize(
    ("name", "wrong", "right"),
    [("MAX_LOCAL_CPU_SIZE", "20Gi", "20"), ("LOCAL_CPU", "yes", "true"), ("P2P_INIT_PORTS", "[1, 2]", "1,2")],
)
def test_values_that_parse_to_something_else(name, wrong, right):
    finding = verify(
        "setting-unparsable",
        firing=engine(env={f"LMCACHE_{name}": wrong}),
        quiet=engine(env={f"LMCACHE_{name}": right}),
        missing=script(f"export LMCACHE_{name}=$FROM_CALLER", serve(transfer=IN_PROCESS)),
    )
    assert finding.changes[0].value == right


def test_an_unparsable_size_is_fatal_only_where_it_becomes_none():
    def finding(version):
        return found(
            report_of({"e": engine(version=version, env={"LMCACHE_MAX_LOCAL_CPU_SIZE": "9GB"})}), "setting-unparsable"
        )

    assert (finding("0.3.11").severity, finding("0.3.12").severity) == ("warning", "critical")


def test_in_process_variables_in_mp_mode():
    exported = "export LMCACHE_MAX_LOCAL_CPU_SIZE=90"
    verify(
        "setting-not-read",
        firing=script(exported, mp_server(), serve()),
        quiet=script(exported, serve(transfer=IN_PROCESS)),
        missing=script(exported, 'vllm serve m "$@"'),
        says=["--l1-size-gb"],
    )


def test_variables_with_no_connector():
    env = {"LMCACHE_CHUNK_SIZE": "512"}
    verify(
        "setting-not-read", firing=engine(transfer=None, env=env), quiet=engine(env=env), missing=engine(transfer=None)
    )


def vllm(version, *flags, transfer=None):
    return engine(image=f"vllm/vllm-openai:v{version}", args=flags, transfer=transfer)


def test_flag_that_vllm_removed():
    flags = ("--swap-space", "4")
    verify(
        "flag-not-accepted", firing=vllm("0.20.0", *flags), quiet=vllm("0.16.0", *flags), missing=vllm("next", *flags)
    )


def test_flag_that_the_mp_server_lacks():
    install = "pip install lmcache==0.5.5"
    verify(
        "flag-not-accepted",
        firing=script(install, mp_server("--chunk-sise 512")),
        quiet=script(install, mp_server("--chunk-size 512 --no-l1-use-lazy")),
        missing=script(mp_server("--flag-of-a-fork 512")),
        says=["--chunk-size?"],
    )


@pytest.mark.parametrize(
    ("broken", "words"),
    [
        (vllm("0.20.0", "--kv-transfer-config", "{kv_connector:LMCacheConnectorV1}"), "not valid JSON"),
        (vllm("0.20.0", transfer={"kv_connector": "NixlConnector"}), "no kv_role"),
        (vllm("0.11.0", transfer=MP), "has no LMCacheMPConnector"),
        (vllm("0.20.0", transfer=MP | {"kv_connector": "OffloadingConnector"}), "cpu_bytes_to_use"),
    ],
)
def test_transfer_config_invalid(broken, words):
    unknown = script('vllm serve m --kv-transfer-config "$CONFIG"')
    verify("transfer-config-invalid", firing=broken, quiet=vllm("0.20.0", transfer=MP), missing=unknown, says=[words])


@pytest.mark.parametrize(
    ("transfer", "flags", "words"),
    [
        (mp(hots="tcp://a"), [], "lmcache.mp.host?"),
        (mp(port=6000) | {"kv_connector": "LMCacheConnectorV1"}, [], "LMCacheMPConnector"),
        (IN_PROCESS | {"kv_connector_extra_config": {"chunk_size": 512}}, [], "lmcache.chunk_size"),
        (IN_PROCESS, ["--kv-offloading-size", "8"], "overwrites the connector"),
    ],
)
def test_connector_setting_ignored(transfer, flags, words):
    firing = engine(transfer=transfer, args=flags)
    verify(
        "connector-setting-ignored",
        firing=firing,
        quiet=engine(transfer=mp(port=6000)),
        missing=engine(transfer=None),
        says=[words],
    )


def test_disk_tier_without_a_size():
    path = {"LMCACHE_LOCAL_DISK": "file:///d"}
    sized = path | {"LMCACHE_MAX_LOCAL_DISK_SIZE": "9"}
    verify("tier-not-created", firing=engine(env=path), quiet=engine(env=sized), missing=engine(env=path | UNSEEN_FILE))


@pytest.mark.parametrize("url", ["", "cache:6379", "lm://cache", "redis://$(UNDEFINED):6379"])
def test_remote_url_invalid(url):
    verify(
        "remote-url-invalid",
        firing=engine(env={"LMCACHE_REMOTE_URL": url}),
        quiet=engine(env={"LMCACHE_REMOTE_URL": "redis://cache"}),
        missing=script("export LMCACHE_REMOTE_URL=$URL", serve(transfer=IN_PROCESS)),
    )


def test_any_value_of_force_skip_save_stops_stores():
    off = {"LMCACHE_FORCE_SKIP_SAVE": "false"}
    verify("stores-switched-off", firing=engine(env=off), quiet=engine(), missing=engine(env=off, transfer=MP))


def test_metrics_hidden():
    unset = {"PROMETHEUS_MULTIPROC_DIR": None}
    unseen = engine(env=unset, envFrom=[{"secretRef": {"name": "s"}}])
    verify("lmcache-metrics-hidden", firing=engine(env=unset), quiet=engine(), missing=unseen, severity="info")
    assert not found(report_of({"e": unseen}), "lmcache-metrics-hidden")


def test_required_setting_missing():
    on = {"LMCACHE_ENABLE_PD": "true", "LMCACHE_PD_ROLE": "sender", "LMCACHE_PD_BUFFER_DEVICE": "cuda"}
    verify(
        "required-setting-missing",
        firing=engine(env=on),
        quiet=engine(env=on | {"LMCACHE_PD_BUFFER_SIZE": "1024"}),
        missing=engine(env=on | UNSEEN_FILE),
        says=["LMCACHE_PD_BUFFER_SIZE"],
    )


def test_a_sound_engine_has_no_finding_at_all():
    report = report_of({"e": engine()})
    assert (report.status, report.findings, alarms(report)) == ("ok", [], [])


@pytest.mark.parametrize(
    "env",
    [
        {"LMCACHE_MAX_LOCAL_DISK_SIZE": "5", "LMCACHE_STORAGE_PLUGINS": "raw_block"},
        {"LMCACHE_LOCAL_DEVICE": "cpu"},
        {"LMCACHE_REMOTE_URL": "mock://100/", "PYTHONHASHSEED": None},
    ],
)
def test_odd_settings_that_lose_nothing_are_no_alarm(env):
    assert alarms(report_of({"e": engine(env=env)})) == []


def test_names_of_old_releases_are_possible_faults_when_the_version_is_unknown():
    finding = found(report_of({"e": engine(version="next", env={"LMCACHE_CONTROLLER_URL": "c:1"})}), "setting-unknown")
    assert (finding.certainty, "LMCACHE_CONTROLLER_PULL_URL" in finding.fix) == ("possible", True)
