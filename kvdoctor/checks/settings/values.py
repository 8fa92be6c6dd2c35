"""Values of the right type that the program cannot use."""

from collections.abc import Iterator

from kvdoctor.analysis.scene import Scene
from kvdoctor.checks.base import Problem, Verdicts, check
from kvdoctor.checks.wording import did_you_mean, evidence_for, predicted_if, release, version_evidence
from kvdoctor.model import Certainty, Component, Effect, Role, Setting, Severity
from kvdoctor.model.units import GIB, MIB, format_bytes
from kvdoctor.model.versions import within
from kvdoctor.products.base import Protocol
from kvdoctor.products.catalogue import catalogue
from kvdoctor.products.catalogue.builds import build_of
from kvdoctor.products.lmcache import catalog, choices
from kvdoctor.products.lmcache.config import LMCacheConfig
from kvdoctor.products.vllm.engine import MP_CONNECTOR, Mode
from kvdoctor.syntax.json_values import parse_object

_PD_ROLE_OF = {"prefill": "sender", "producer": "sender", "decode": "receiver", "consumer": "receiver"}
_SHORTEST_KEY_TAIL = len("@1@0@") + 15 + len("@half")


@check(
    "value-not-usable",
    title="A setting has a value that LMCache cannot use",
    severity=Severity.CRITICAL,
    roles=(Role.ENGINE, Role.MP_SERVER),
    needs="The engine's LMCache settings or the MP server's command line, and LMCache's version.",
    why=(
        "The value parses, but it is not among the choices of this release, or it is in another unit. The process "
        "stops, or serves without the tier."
    ),
    remedy="Use a value that the finding names.",
    effects=(Effect.SETTING_REFUSED, Effect.CACHE_START_FAILS),
)
def value_not_usable(component: Component, scene: Scene) -> Verdicts:
    if component.role is Role.MP_SERVER:
        yield from _server_choices(component)
        yield from _server_numbers(component, scene)
    elif config := scene.in_process(component):
        yield from _choices(component, config)
        yield from _units(config)
        if scene.engine(component).mode is Mode.IN_PROCESS:
            yield from _engine_selection(component, config)
            yield from _long_model_path(component, scene)


def _problem(setting: Setting, summary: str, fix: str, *, sure: bool = True, warning: bool = False) -> Problem:
    return Problem(
        summary=summary,
        fix=fix,
        certainty=predicted_if(sure),
        evidence=[setting.evidence],
        severity=Severity.WARNING if warning else None,
        key=setting.name,
    )


def _is_catalogued(component: Component) -> bool:
    """Another release may have other choices."""
    version = component.version("lmcache")
    return bool(version and catalog.OLDEST <= version <= catalog.NEWEST)


def _choices(component: Component, config: LMCacheConfig) -> Iterator[Problem]:
    for key, allowed, used, effect in (
        ("cache_policy", choices.CACHE_POLICIES, True, "so it fails at start"),
        ("remote_serde", choices.SERDES, config["remote_url"].value, "so it cannot create the remote tier"),
        ("pd_role", choices.PD_ROLES, config["enable_pd"].value, "so it fails at start"),
        ("pre_caching_hash_algorithm", choices.HASH_ALGORITHMS, True, "so it falls back to Python's builtin hash"),
    ):
        value = config[key]
        if not (used and value.known and value.setting and value.value and isinstance(value.value, str)):
            continue
        if (value.value.upper() if key == "cache_policy" else value.value) in allowed or "$" in value.value:
            continue
        role = _PD_ROLE_OF.get(value.value.removeprefix("kv_")) if key == "pd_role" else None
        yield _problem(
            value.setting,
            f"{value.title} is {value.value}, which {release(component)} does not know, {effect}.",
            f"Write {role}." if role else did_you_mean(value.value, allowed, "") or f"Use one of {', '.join(allowed)}.",
            sure=_is_catalogued(component),
            warning=key == "pre_caching_hash_algorithm",
        )


def _units(config: LMCacheConfig) -> Iterator[Problem]:
    cpu, buffer = config["max_local_cpu_size"], config["pd_buffer_size"]
    if cpu.setting and any(entry.setting is cpu.setting for entry in config.out_of_range):
        yield _problem(
            cpu.setting,
            f"{cpu.title} is {cpu.setting.value[:20]}, and LMCache cannot allocate a pool of that size.",
            "Write the GiB for each worker. There is no value for unlimited.",
        )
    if cpu.known and cpu.setting and (cpu.value or 0) >= 100 * MIB:
        yield _in_bytes(cpu.setting, cpu.value)
    if config["enable_pd"].value is True and buffer.known and buffer.setting and 0 < (buffer.value or 0) < 1024:
        yield _problem(
            buffer.setting,
            f"{buffer.title} is in bytes, so {buffer.value} leaves no room for one chunk and nothing is transferred.",
            f"For {buffer.value} GiB, write {buffer.value * GIB}.",
        )


def _in_bytes(setting: Setting, size: float) -> Problem:
    return _problem(
        setting,
        f"{setting.title} is in GiB, so {setting.value} asks for more memory than any machine has.",
        f"For {format_bytes(size)}, write {size / GIB:.3g}.",
    )


def _engine_selection(component: Component, config: LMCacheConfig) -> Iterator[Problem]:
    if config.file and not config.file.value:
        yield _problem(
            config.file,
            f"{config.file.title} is set and empty. LMCache takes that for a path, and the engine cannot start.",
            "Give it the file's path, or leave the variable out altogether.",
            sure=not component.pages,
        )
    switch = component.variable("LMCACHE_USE_EXPERIMENTAL")
    off = switch and switch.value.lower() in ("false", "0", "no", "n", "off")
    if switch and off and within(config.version, "0.3.5", "0.3.11") and component.program == "vllm":
        yield _problem(
            switch,
            f"{switch.title}={switch.value} makes {release(component)} load its legacy configuration, which the "
            "connector refuses, so the engine cannot start.",
            "Remove the variable.",
        )


def _long_model_path(component: Component, scene: Scene) -> Iterator[Problem]:
    model, room = component.flag("model"), choices.LEGACY_KEY_LENGTH - _SHORTEST_KEY_TAIL
    if model and model.known and len(model.value) > room and scene.link(component, Protocol.LEGACY):
        yield _problem(
            model,
            f"The model's path has {len(model.value)} characters and is part of every key. With the hash that is over "
            f"the {choices.LEGACY_KEY_LENGTH} that lm:// takes, so nothing is stored there.",
            "Serve the model from a short path, such as a symbolic link, or use Redis or Valkey.",
        )


def _server_choices(server: Component) -> Iterator[Problem]:
    known, build = catalogue("lmcache"), build_of(server, "lmcache")
    for flag in server.flags:
        if flag.name == "eviction-policy":
            what, value, section = flag.title, flag.value, "eviction_policies"
        elif flag.name == "l2-adapter" and isinstance(kind := (parse_object(flag.value) or {}).get("type"), str):
            what, value, section = f"The type in {flag.title}", kind, "l2_adapters"
        else:
            continue
        allowed = sorted({name for each in build.releases for name in known.section(section, each)})
        if value in allowed or not allowed or not value.isascii() or "$" in value:
            continue
        having = known.releases_with(section, value)
        upgrade = f" Or upgrade to {known.name(having[0])}." if having and having[0] > build.releases[-1] else ""
        if value in ("redis", "valkey") and "resp" in allowed:
            fix = f"Use the type resp, which speaks to Redis and Valkey.{upgrade}"
        elif upgrade:
            fix = f"Upgrade to {known.name(having[0])}" + (", or use LRU." if flag.name == "eviction-policy" else ".")
        else:
            fix = did_you_mean(value, allowed, "") or f"Use one of {', '.join(allowed)}."
        yield Problem(
            summary=f"{what} is {value}, which {release(server)} does not know, so the server exits at once.",
            fix=fix,
            certainty=predicted_if(_is_catalogued(server) and build.known and not server.pages),
            evidence=[flag.evidence, *version_evidence(server, "lmcache")],
            key=f"{flag.name}-{value}",
        )


def _server_numbers(server: Component, scene: Scene) -> Iterator[Problem]:
    size, mark = server.flag("l1-size-gb"), server.flag("eviction-trigger-watermark")
    if size and size.number and size.number >= 100 * MIB:
        yield _in_bytes(size, size.number)
    if mark and mark.number and mark.number > 1:
        yield _problem(
            mark,
            f"{mark.title} is a fraction of L1, so {mark.value} is never reached and nothing is evicted.",
            f"Write {mark.number / 100:g}." if 10 <= mark.number <= 100 else "Write a fraction, such as 0.8.",
        )
    if not within(server.version("lmcache"), "0.5.0"):
        return
    timeout = server.flag("worker-reap-timeout-seconds")
    patience = timeout.number if timeout else 120 if server.flags_complete else None
    connectors = (scene.engine(each).connector(MP_CONNECTOR) for each in scene.clients(server))
    beats = (each.option("lmcache.mp.heartbeat_interval") for each in connectors if each)
    beat = max(filter(None, beats), key=lambda each: each.number or 0, default=None)
    if patience and beat and beat.number and beat.number >= patience:
        yield Problem(
            summary=(
                f"Workers send a heartbeat every {beat.number:g} s, and the server reaps one after {patience:g} s of "
                "silence, so an idle engine loses its registration."
            ),
            fix=f"Lower {beat.title}, or set --worker-reap-timeout-seconds to at least {3 * beat.number:g}.",
            certainty=Certainty.PREDICTED,
            evidence=evidence_for(beat, timeout),
            severity=Severity.WARNING,
            key="reaping",
        )
