"""Features that only some releases of LMCache get right."""

from tests.checks.cases import script, serve, verify
from tests.support import IN_PROCESS, MP, found, report_of


def installed(lmcache, *lines, vllm="0.25.0"):
    return script(*([f"pip install lmcache=={lmcache} vllm=={vllm}"] if lmcache else []), *lines)


def test_the_early_mp_connector_does_not_tell_images_apart():
    vision = serve(model="org/Qwen3-VL-8B")
    verify(
        "cache-hits-corrupt",
        firing=installed("0.5.2", vision),
        quiet=installed("0.5.5", vision),
        missing=installed(None, vision),
        says=["leaves images out"],
        severity="warning",
    )
    truncating = found(report_of({"run.sh": installed("0.5.3", vision)}), "cache-hits-corrupt")
    assert truncating.severity == "info" and "16 bits" in truncating.summary


def test_asynchronous_lookups_could_not_carry_a_digest():
    both = "export LMCACHE_PRE_CACHING_HASH_ALGORITHM=sha256_cbor LMCACHE_ENABLE_ASYNC_LOADING=true"
    run = serve(transfer=IN_PROCESS)
    for quiet in (installed("0.4.6", both, run), installed("0.4.5", both.replace("sha256_cbor", "builtin"), run)):
        verify(
            "features-conflict",
            firing=installed("0.4.5", both, run),
            quiet=quiet,
            missing=installed(None, both, run),
            says=["sha256_cbor", "0.4.6"],
        )


def test_the_mp_connector_ignored_the_consumer_role():
    consumer = serve(transfer=MP | {"kv_role": "kv_consumer"})
    verify(
        "connector-setting-ignored",
        firing=installed("0.5.5", consumer),
        quiet=installed("0.5.6", consumer),
        missing=installed(None, consumer),
        says=["kv_consumer"],
        severity="info",
    )
