"""Variables that never reach the process that would read them, or that break it."""

import re
from collections.abc import Iterator

from kvdoctor.analysis.scene import Scene
from kvdoctor.checks.base import ENGINES, Problem, Verdicts, check
from kvdoctor.checks.wording import evidence_for, release, version_evidence
from kvdoctor.model import Action, Basis, Certainty, Change, Component, Effect, Origin, Platform, Severity
from kvdoctor.model.units import listing
from kvdoctor.model.versions import within
from kvdoctor.products.lmcache.config import CONFIG_FILE, PREFIX, LMCacheConfig
from kvdoctor.products.vllm.engine import Mode

_SEED = "PYTHONHASHSEED"
_FILE_LOOKALIKES = ("CONFIG", "CONFIG_PATH", "CONFIG_FILE_PATH", "CONFIG_YAML")
_LONGEST_SOCKET_PATH = 107
_LMCACHE_SOCKET_NAME = 78  # /engine_UUID_service_lookup_lmcache_rpc_port_0
_VLLM_SOCKET_NAME = 37  # /UUID


def _is_read(name: str, config: LMCacheConfig) -> bool:
    return name in (_SEED, CONFIG_FILE) or (
        name.startswith(PREFIX) and name.removeprefix(PREFIX).lower() in config.keys
    )


def _meant(name: str) -> str:
    if name.replace("_", "").upper() == _SEED:
        return _SEED
    key = re.sub(r"(?i)^(?:VLLM_)?LM_?CACHE_", "", name)
    return name if key == name else CONFIG_FILE if key.upper() in _FILE_LOOKALIKES else PREFIX + key.upper()


@check(
    "variable-not-passed",
    title="A variable for LMCache never reaches it",
    severity=Severity.WARNING,
    roles=ENGINES,
    needs="The engine's launch script or variables.",
    why=(
        "A shell passes on only what is exported, LMCache reads only its own prefix, and before 0.17 vLLM copies "
        "neither LMCACHE_* nor PYTHONHASHSEED to Ray's workers. The defaults then apply without a word."
    ),
    remedy="Export the variable under the name that LMCache reads; with Ray, on every node before `ray start`.",
    effects=(Effect.LOADS_FAIL, Effect.KEYS_DIFFER),
)
def variable_not_passed(component: Component, scene: Scene) -> Verdicts:
    if scene.engine(component).mode is not Mode.IN_PROCESS or not component.env_complete:
        return
    config = scene.config(component)
    kept = [each for each in component.unexported if _is_read(each.name, config) and not component.variable(each.name)]
    if kept and component.platform is not Platform.DOCKER:
        names = list(dict.fromkeys(each.name for each in kept))
        yield Problem(
            summary=f"The script assigns {listing(names)} without `export`, so the engine runs with the defaults.",
            fix=f"Write `export {names[0]}=...`, or put the assignment on the engine's own command line.",
            certainty=Certainty.PREDICTED,
            evidence=[each.origin.shows(f"{each.name} is not exported") for each in kept],
            key="unexported",
        )
    yield from _misnamed(component, config)
    named = kept or any(_meant(each.name) == CONFIG_FILE for each in component.env)
    unread = scene.once(_unread_files).get(component.scope)
    if component.program == "vllm" and not config.entries and not named and unread:
        yield Problem(
            summary=(
                f"The engine has no {CONFIG_FILE}, so it does not read {unread.source} and LMCache runs with its "
                "defaults: it looks for no file by itself."
            ),
            fix=f"If that file is meant for this engine, set {CONFIG_FILE} to its path.",
            certainty=Certainty.POSSIBLE,
            evidence=[unread.shows("no engine reads this file")],
            key="unnamed-file",
        )
    yield from _not_copied_by_ray(component, config)


def _unread_files(scene: Scene) -> dict[str, Origin]:
    """By scope, an LMCache config file that no process names."""
    return {
        each.scope: each.origin for each in scene.snapshot.components if each.basis is Basis.CONTEXT and each.config
    }


def _misnamed(component: Component, config: LMCacheConfig) -> Iterator[Problem]:
    # What LMCache itself sees and does not know is the concern of setting-unknown.
    renames = {
        setting: name
        for setting in component.env
        if (name := _meant(setting.name)) != setting.name
        and (name == CONFIG_FILE or not setting.name.startswith(PREFIX))
        and _is_read(name, config)
        and not component.variable(name)
        and name.removeprefix(PREFIX).lower() not in config.values
    }
    if renames:
        yield Problem(
            summary=f"Nothing reads {listing([each.name for each in renames])}, so LMCache runs with its defaults.",
            fix=f"Rename {listing([f'{each.name} to {name}' for each, name in renames.items()])}.",
            certainty=Certainty.PREDICTED,
            evidence=evidence_for(*renames),
            key="misnamed",
            changes=[Change(Action.RENAME, each.name, name, each.origin) for each, name in renames.items()],
        )


def _not_copied_by_ray(component: Component, config: LMCacheConfig) -> Iterator[Problem]:
    backend = component.flag("distributed-executor-backend")
    needed = [each for each in component.env if _is_read(each.name, config)]
    if backend and backend.value == "ray" and needed and within(component.version("vllm"), last="0.16"):
        yield Problem(
            summary=(
                f"{release(component, 'vllm')} does not copy {listing([each.name for each in needed])} to the workers "
                "of a Ray cluster that is already running, so they may hash differently and use LMCache's defaults."
            ),
            fix="Export them on every node before `ray start`, or upgrade to vLLM 0.17.",
            certainty=Certainty.POSSIBLE,
            evidence=[*evidence_for(backend, *needed[:3]), *version_evidence(component, "vllm")],
            key="ray",
        )


@check(
    "socket-path-too-long",
    title="The temporary directory makes a socket's path too long",
    severity=Severity.CRITICAL,
    roles=ENGINES,
    needs="The engine's variables.",
    why=(
        f"A Unix socket's path holds {_LONGEST_SOCKET_PATH} characters, of which LMCache before 0.5.4 takes "
        f"{_LMCACHE_SOCKET_NAME} for its name. A batch scheduler's scratch directory easily passes the rest."
    ),
    remedy="Set VLLM_RPC_BASE_PATH to a short directory, such as /tmp.",
    effects=(Effect.SETTING_REFUSED, Effect.CACHE_START_FAILS),
)
def socket_path_too_long(component: Component, scene: Scene) -> Verdicts:
    base, engine = component.variable("VLLM_RPC_BASE_PATH") or component.variable("TMPDIR"), scene.engine(component)
    if not base or component.program != "vllm" or not component.env_complete or component.pages:
        return
    long_names = (
        engine.mode is Mode.IN_PROCESS
        and within(component.version("lmcache"), "0.3.5", "0.5.3")
        and "engine_id" not in (engine.transfer or {})
    )
    room = _LONGEST_SOCKET_PATH - (_LMCACHE_SOCKET_NAME if long_names else _VLLM_SOCKET_NAME)
    if len(base.value.rstrip("/")) > room:
        yield Problem(
            summary=(
                f"{base.name} is longer than {room} characters, so the path of {'LMCache' if long_names else 'vLLM'}'s "
                f"IPC socket in it passes the limit of {_LONGEST_SOCKET_PATH}, and the socket cannot be bound."
            ),
            fix="Set VLLM_RPC_BASE_PATH to a short directory, such as /tmp"
            + (", or upgrade to LMCache 0.5.4." if long_names else "."),
            certainty=Certainty.PREDICTED,
            evidence=[base.evidence],
        )
