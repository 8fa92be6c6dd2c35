import pytest

from tests.checks.cases import log, together, verify
from tests.support import alarms, deployment, engine, found, report_of, service

BLANK = log("Failed to initialize LMCacheManager components: . System will operate in degraded mode.", level="ERROR")
SOUND = {
    "LMCACHE_ENABLE_CONTROLLER": "true",
    "LMCACHE_LMCACHE_INSTANCE_ID": "a",
    "LMCACHE_CONTROLLER_PULL_URL": "router:9000",
    "LMCACHE_CONTROLLER_REPLY_URL": "router:9000",
    "LMCACHE_LMCACHE_WORKER_PORTS": "7001,7002",
    "LMCACHE_LMCACHE_WORKER_HEARTBEAT_TIME": "10",
}


def controlled(version="0.4.0", model="org/Llama-70B", **changed):
    variables = SOUND | {
        name if name.startswith("PYTHON") else f"LMCACHE_{name}": value for name, value in changed.items()
    }
    return engine(version=version, model=model, args=["-tp", "2"], env=variables)


def routed(engine_manifest, logic="kvaware", image="lmcache/lmstack-router:v0.1.12", seed="0"):
    router = deployment("router", image=image, args=["--routing-logic", logic], env={"PYTHONHASHSEED": seed})
    return together(engine_manifest, router, service("router", 9000))


def test_instance_id_unset():
    verify(
        "controller-instance-id-unset",
        firing=controlled(LMCACHE_INSTANCE_ID=None),
        quiet=controlled("0.4.3", LMCACHE_INSTANCE_ID=None),
        missing=controlled("next", LMCACHE_INSTANCE_ID=None),
    )


@pytest.mark.parametrize(
    ("version", "model", "ports", "right"),
    [
        ("0.4.2", "org/Llama-70B", "7001,7002,7003", "7001,7002"),
        ("0.4.3", "org/Llama-70B", "7001,7002,7003", None),
        ("0.4.3", "org/Llama-70B", "7001", "7001,7002"),
        ("0.4.2", "org/DeepSeek-V3", "7001,7002", "7001"),
        ("0.4.2", "org/DeepSeek-V3", "7001", None),
        ("0.4.2", "org/DeepSeek-R1-Distill-Qwen-7B", "7001", "7001,7002"),
    ],
)
def test_port_count_by_version_and_model(version, model, ports, right):
    report = report_of({"e.yaml": controlled(version, model, LMCACHE_WORKER_PORTS=ports)})
    finding = found(report, "controller-port-count")
    assert (finding.changes[0].value if finding else None) == right
    assert alarms(report) == (["controller-port-count"] if right else [])


def test_port_count_is_only_possible_when_the_model_says_nothing():
    report = report_of({"e.yaml": controlled(model="/opt/ml/model", LMCACHE_WORKER_PORTS="7001")})
    assert found(report, "controller-port-count").certainty == "possible"
    assert alarms(report) == []


@pytest.mark.parametrize(
    ("changed", "root"),
    [
        ({"LMCACHE_INSTANCE_ID": None}, "controller-instance-id-unset"),
        ({"LMCACHE_WORKER_PORTS": "1,2,3"}, "controller-port-count"),
    ],
)
@pytest.mark.parametrize("version", ["0.4.1", "next"])
def test_one_blank_error_has_two_causes(changed, root, version):
    report = report_of({"e.yaml": controlled(version, **changed), "e.log": BLANK})
    assert alarms(report) == [root, "lmcache-init-failed"]
    assert report.findings[1].caused_by == report.findings[0].id


def test_a_dead_variable_name_is_the_root_of_what_it_leaves_unset():
    report = report_of({"e.yaml": controlled(CONTROLLER_PULL_URL=None, CONTROLLER_URL="router:9000")})
    assert alarms(report) == ["setting-unknown", "controller-address-unset"]
    assert "LMCACHE_CONTROLLER_PULL_URL" in report.findings[0].fix


def test_address_unset():
    verify(
        "controller-address-unset",
        firing=controlled("0.4.7", CONTROLLER_REPLY_URL=None),
        quiet=controlled("0.4.0", CONTROLLER_REPLY_URL=None),
        missing=controlled("0.4.7", CONTROLLER_REPLY_URL=None, CONFIG_FILE="/unseen.yaml"),
    )


def test_heartbeat_unset():
    silent = controlled(LMCACHE_WORKER_HEARTBEAT_TIME=None)
    verify(
        "controller-heartbeat-unset", firing=routed(silent), quiet=routed(controlled()), missing=silent, says=["30 s"]
    )


def test_routing_not_enabled():
    verify(
        "kv-aware-routing-not-enabled",
        firing=routed(controlled(), "session"),
        quiet=routed(controlled()),
        missing=controlled(),
    )


def test_router_with_another_seed():
    verify(
        "router-disagrees",
        firing=routed(controlled(), seed="7"),
        quiet=routed(controlled()),
        missing=controlled(),
        says=["=0"],
    )


def test_router_with_another_lmcache():
    def files(version):
        return {"all.yaml": routed(controlled()), "router-freeze.txt": f"lmcache=={version}\nvllm==0.13.0\n"}

    verify(
        "router-disagrees", firing=files("0.3.11"), quiet=files("0.4.0"), missing=routed(controlled()), says=["0.3.11"]
    )


def test_instance_id_shared():
    def scaled(replicas, **changed):
        return controlled(**changed).replace("spec:\n  template", f"spec:\n  replicas: {replicas}\n  template")

    verify("instance-id-shared", firing=scaled(3), quiet=scaled(1), missing=controlled(), says=["All 3 replicas"])
