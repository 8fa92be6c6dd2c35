"""The `lm://` cache server, `lmcache_server`."""

from kvdoctor.analysis.scene import Scene
from kvdoctor.checks.base import Problem, Verdicts, check
from kvdoctor.checks.lifecycle.containers import oom_killed
from kvdoctor.checks.wording import evidence_for, from_helm, predicted_if, release, version_evidence
from kvdoctor.model import Action, Certainty, Change, Component, Effect, Outcome, Role, Severity
from kvdoctor.model.units import format_bytes
from kvdoctor.model.versions import within
from kvdoctor.products.base import Protocol
from kvdoctor.products.images import split_image

_BOUNDED_STORE = "Redis or Valkey (maxmemory, allkeys-lru) or LMCache's MP server"
_POPULAR_ADVICE = ("LMCACHE_CACHE_POLICY", "LMCACHE_MAX_LOCAL_CPU_SIZE")


@check(
    "cache-server-unbounded",
    title="The lm:// cache server never evicts",
    severity=Severity.WARNING,
    roles=(Role.LEGACY_SERVER, Role.ENGINE),
    needs="The server's command line, or an engine's lm:// URL.",
    why=(
        "It keeps every chunk until it is OOM-killed, and its clients never reconnect. It reads no settings: "
        "LMCACHE_CACHE_POLICY and LMCACHE_MAX_LOCAL_CPU_SIZE do nothing there."
    ),
    remedy=(
        f"Replace it with {_BOUNDED_STORE}, and set kv_load_failure_policy to recompute so that an eviction fails no "
        "request."
    ),
    effects=(Effect.HOST_MEMORY_EXHAUSTED,),
)
def cache_server_unbounded(component: Component, scene: Scene) -> Verdicts:
    if component.role is Role.ENGINE:
        routes = [route for route in scene.routes(component) if route.link.protocol is Protocol.LEGACY]
        if not routes or routes[0].ends or any(scene.topology.each_in_scope(component, Role.LEGACY_SERVER)):
            return
        server, evidence = f"The server at {routes[0].link.setting.value}", evidence_for(routes[0].link.setting)
    elif component.contact and component.contact.outcome is not Outcome.ANSWERED:
        return
    else:
        server, evidence = "lmcache_server", [component.origin.shows(" ".join(component.command) or "an lm:// server")]
    limit = component.container.memory_limit if component.role is Role.LEGACY_SERVER else None
    end = f"its {format_bytes(limit.size)} limit" if limit else "the memory that there is"
    useless = [name for name in _POPULAR_ADVICE if component.role is Role.LEGACY_SERVER and component.variable(name)]
    killed = component.role is Role.LEGACY_SERVER and oom_killed(component)
    yield Problem(
        summary=f"{server} never evicts, so it grows to {end} and is OOM-killed."
        + (f" It does not read {' or '.join(useless)}." if useless else ""),
        fix=f"Replace it with {_BOUNDED_STORE}, set kv_load_failure_policy to recompute, and restart the engines.",
        certainty=Certainty.OBSERVED if killed else Certainty.PREDICTED,
        evidence=[*evidence, *evidence_for(limit.setting if limit else None)],
        changes=[Change(Action.REPLACE_LEGACY_SERVER)],
    )


@check(
    "probe-script-missing",
    title="A probe runs a script that the image does not have",
    severity=Severity.CRITICAL,
    roles=(Role.LEGACY_SERVER, Role.MP_SERVER, Role.ENGINE, Role.ROUTER),
    needs="The pod's events, or its manifest.",
    why=(
        "The kubelet keeps killing a working server. production-stack's chart probes with health_probe.py from "
        "LMCache's source tree, which release images are reported to lack."
    ),
    remedy="Use a TCP probe on the server's port.",
    effects=(Effect.KILLED_BY_PROBE,),
)
def probe_script_missing(component: Component, scene: Scene) -> Verdicts:
    failures = component.logged("probe-file-missing")
    path = failures[0].fields["path"] if failures else "/workspace/LMCache/"
    probe = next((each for each in component.container.probes if each.method == "exec" and path in each.target), None)
    image = component.container.image
    repository, tag = split_image(image.value) if image else ([], "")
    if not failures and (not probe or "nightly" in tag):
        return
    script = path if failures else next(word for word in probe.target.split() if path in word) if probe else path
    port = next((listener.port for listener in scene.topology.listeners(component)), None)
    purpose = probe.purpose if probe else failures[0].fields["purpose"].lower()
    tcp = f"a TCP probe{f' on port {port}' if port else ''}"
    lacks = (
        "the image does not have, so the kubelet keeps killing"
        if failures
        else "LMCache's release images are reported to lack; the kubelet would keep killing"
    )
    yield Problem(
        summary=f"The {purpose} probe runs {script}, which {lacks} a working server.",
        fix=f"Set cacheserverSpec.livenessProbe to {tcp} with exec: null."
        if from_helm(component)
        else f"Replace it with {tcp}.",
        certainty=Certainty.OBSERVED if failures else predicted_if(repository[-2:] == ["lmcache", "vllm-openai"]),
        evidence=[
            *([probe.origin.shows(f"exec {probe.target}")] if probe else []),
            *(each.evidence for each in failures),
        ],
        severity=None if failures else Severity.WARNING,
        changes=[Change(Action.USE_TCP_PROBE, purpose, str(port), probe.origin)] if probe and port else [],
    )


@check(
    "cache-server-entrypoint-missing",
    title="This LMCache does not have the lm:// server's executable",
    severity=Severity.CRITICAL,
    roles=(Role.LEGACY_SERVER,),
    needs="The server's command line and LMCache's version.",
    why=(
        "lmcache_experimental_server became lmcache_server in 0.3.0, and 0.5.7 removed the server altogether. An "
        "image tag of `latest` walks into that."
    ),
    remedy=f"Run lmcache_server from LMCache 0.5.6 or older, or move to {_BOUNDED_STORE}.",
    effects=(Effect.SERVER_DOWN,),
    caused_by=("helm-value-ignored",),
)
def entrypoint_missing(component: Component, scene: Scene) -> Verdicts:
    version, image = component.version("lmcache"), component.container.image
    if not component.command:
        return
    command = component.origin.shows(" ".join(component.command))
    floating = bool(image and not version and split_image(image.value)[1].startswith("latest"))
    if any("experimental" in word for word in component.command) and (renamed := within(version, "0.3.0")) is not False:
        yield Problem(
            summary=(
                "The command is lmcache_experimental_server, an executable that LMCache no longer ships from 0.3.0, "
                "so the container cannot start."
            ),
            fix="Run /opt/venv/bin/lmcache_server instead, as production-stack's chart 0.1.8 and later does.",
            certainty=predicted_if(renamed or floating),
            evidence=[command, *version_evidence(component, "lmcache")],
        )
    elif within(version, "0.5.7") or floating:
        running = any(instance.ready for instance in component.instances)
        yield Problem(
            summary=(
                f"{'The tag latest now means LMCache 0.5.7 or newer, which' if floating else release(component)} has "
                "no lmcache_server, so the container cannot "
                f"start{' once the image is pulled again' if floating else ''}."
            ),
            fix=f"Pin LMCache 0.5.6 or older, or move to {_BOUNDED_STORE}.",
            certainty=predicted_if(not floating and not running),
            evidence=[command, *evidence_for(image or component.versions.get("lmcache"))],
        )
