"""production-stack's router and chart, and what scales and routes by an engine's metrics and events."""

import json

import pytest
import yaml

from tests.checks.cases import script, serve, together, verify
from tests.support import alarms, deployment, engine, found, report_of

IN_CLUSTER = ["--service-discovery", "k8s", "--k8s-namespace", "llm", "--routing-logic", "roundrobin"]


def router(*args, **rest):
    return deployment("router", image="lmcache/lmstack-router:v0.1.9", args=[*IN_CLUSTER, *args], **rest)


def plain(version="0.23.0", **rest):
    return engine(image=f"vllm/vllm-openai:v{version}", transfer=None, **rest)


def values(router=None, **model):
    defaults = {"name": "chat", "repository": "vllm/vllm-openai", "tag": "v0.23.0", "modelURL": "org/m"}
    return yaml.safe_dump({"servingEngineSpec": {"modelSpec": [defaults | model]}, "routerSpec": router or {}})


@pytest.mark.parametrize("locked", [plain(env={"VLLM_API_KEY": "sesame-1"}), plain(args=["--api-key", "sesame-1"])])
def test_the_router_needs_the_engines_key(locked):
    finding = verify(
        "router-cannot-list-engines",
        firing=together(locked, router()),
        quiet=together(locked, router(env={"VLLM_API_KEY": "sesame-1"})),
        missing=together(locked, router(envFrom=[{"secretRef": {"name": "keys"}}])),
        says=["llm/chat", "VLLM_API_KEY"],
    )
    assert "sesame" not in repr(finding)


def test_the_key_of_an_engine_that_is_not_selected_does_not_matter():
    others = plain(name="private", env={"VLLM_API_KEY": "sesame-1"})
    assert not alarms(report_of({"all.yaml": together(plain(), others, router("--k8s-label-selector", "app=chat"))}))


def test_a_selector_that_matches_no_engine_in_the_files_is_only_a_possibility():
    verify(
        "router-cannot-list-engines",
        firing=together(plain(), router("--k8s-label-selector", "app=llama")),
        quiet=together(plain(), router("--k8s-label-selector", "app in (chat,code)")),
        missing=router("--k8s-label-selector", "app=llama"),
        says=["such as app=chat"],
        severity="info",
    )


def test_session_routing_needs_a_key():
    verify(
        "routing-logic-incomplete",
        firing=values({"routingLogic": "session", "sessionKey": ""}),
        quiet=values({"routingLogic": "session", "sessionKey": "x-tenant"}),
        missing=router("--routing-logic", "session", "--dynamic-config-yaml", "/etc/router.yaml"),
        says=["routerSpec.sessionKey"],
    )


def test_disaggregated_routing_needs_both_labels():
    half = ["--routing-logic", "disaggregated_prefill", "--prefill-model-labels", "p"]
    verify(
        "routing-logic-incomplete",
        firing=router(*half),
        quiet=router(*half, "--decode-model-labels", "d"),
        missing=script(f'vllm-router {" ".join(half)} "$@"'),
        says=["without --decode-model-labels"],
    )


def test_prefix_routing_needs_engines_that_keep_prefixes():
    by_prefix = {"routingLogic": "prefixaware"}
    verify(
        "routing-logic-incomplete",
        firing=values(by_prefix, vllmConfig={"maxModelLen": 4096}),
        quiet=values(by_prefix, vllmConfig={"maxModelLen": 4096}, lmcacheConfig={"enabled": True}),
        missing=router("--routing-logic", "prefixaware"),
        says=["vllmConfig.enablePrefixCaching"],
        severity="warning",
    )


@pytest.mark.parametrize(
    "quiet",
    [
        values(),
        values(vllmConfig={"maxModelLen": 4096}, raySpec={"enabled": True}),
        values(vllmConfig={"enablePrefixCaching": False}),
        values(vllmConfig={"extraArgs": ["--enable-prefix-caching"]}),
        "# chart vllm-stack 0.1.2\n" + values(vllmConfig={"maxModelLen": 4096}),
    ],
)
def test_the_chart_turns_off_the_prefix_caching_that_is_not_asked_for(quiet):
    firing = values(vllmConfig={"maxModelLen": 4096})
    verify("prefix-caching-off-by-omission", firing=firing, quiet=quiet, missing=plain(), severity="info")


def test_the_chart_s_disaggregation_needs_an_old_lmcache():
    def prefill(tag):
        cache = {"enabled": True, "enablePD": True, "enableNixl": True, "nixlRole": "sender"}
        return values(repository="lmcache/vllm-openai", tag=tag, lmcacheConfig=cache)

    verify(
        "helm-value-ignored",
        firing=prefill("v0.3.7"),
        quiet=prefill("v0.3.6"),
        missing=prefill("site-build"),
        says=["LMCACHE_ENABLE_PD"],
    )


def scaler(kind, metric, target="chat"):
    spec = {"scaleTargetRef": {"name": target}}
    if kind == "ScaledObject":
        spec["triggers"] = [{"type": "prometheus", "metadata": {"query": f"max({metric})"}}]
    else:
        spec["metrics"] = [{"type": "Pods", "pods": {"metric": {"name": f"prometheus.googleapis.com|{metric}|gauge"}}}]
    return yaml.safe_dump({"kind": kind, "metadata": {"name": "chat", "namespace": "llm"}, "spec": spec})


@pytest.mark.parametrize("kind", ["ScaledObject", "HorizontalPodAutoscaler"])
def test_an_autoscaler_on_a_renamed_metric(kind):
    old = scaler(kind, "vllm:gpu_cache_usage_perc")
    for quiet in (
        together(plain("0.10.1"), old),
        together(plain("0.11.0", args=["--show-hidden-metrics-for-version=0.10"]), old),
        together(plain(), scaler(kind, "vllm:gpu_cache_usage_perc or vllm:kv_cache_usage_perc")),
        together(plain(), scaler(kind, "vllm:gpu_cache_usage_perc", target="other")),
    ):
        verify(
            "watched-metric-gone",
            firing=together(plain(), old),
            quiet=quiet,
            missing=together(engine(image="vllm/vllm-openai:latest", transfer=None), old),
            says=["vLLM 0.23.0", "with vllm:kv_cache_usage_perc"],
        )


def test_the_chart_s_keda_triggers_count_only_when_enabled():
    triggers = [{"metadata": {"query": "rate(vllm:gpu_prefix_cache_hits_total[5m])"}}]
    for enabled in (True, False):
        report = report_of({"values.yaml": values(keda={"enabled": enabled, "triggers": triggers})})
        assert bool(found(report, "watched-metric-gone")) is enabled


def test_events_outside_the_picker_s_topic_filter():
    def stack(topic, **events):
        plugin = {"type": "precise-prefix-cache-scorer", "parameters": {"kvEventsConfig": events}}
        config = json.dumps({"enable_kv_cache_events": True, "publisher": "zmq", "topic": topic})
        return {
            "picker.yaml": yaml.safe_dump({"kind": "EndpointPickerConfig", "plugins": [plugin]}),
            "run.sh": script(serve("--kv-events-config", config, transfer=None)),
        }

    for quiet in (stack("kv@10.0.0.4:8000@org/Llama-8B"), stack("events", topicFilter="ev")):
        verify(
            "kv-events-unusable",
            firing=stack("events"),
            quiet=quiet,
            missing=stack("events")["run.sh"],
            says=["the topic events", "start with kv@"],
        )
