"""What two engines must have in common to use each other's KV data."""

import re
from collections.abc import Callable

from kvdoctor.analysis.scene import Scene
from kvdoctor.checks.wording import evidence_for, version_evidence
from kvdoctor.model import Component, Evidence
from kvdoctor.model.versions import format_version, within

_SAME_DTYPE = {"half": "float16", "float": "float32", "fp8_e4m3": "fp8"}
_QUANTISED = re.compile(r"fp[48]|w\da\d|modelopt|quant", re.IGNORECASE)
SEED = "PYTHONHASHSEED"
_KEY_CHANGES = ((0, 3, 10), (0, 3, 13), (0, 4, 1))  # The releases from which a store's older entries miss.
Trait = tuple[str, list[Evidence]] | None


def needs_seed(component: Component, scene: Scene) -> bool:
    algorithm = str(scene.config(component)["pre_caching_hash_algorithm"].value)
    return not (algorithm.startswith("sha256") and within(component.version("vllm"), "0.29"))


def _of_flag(name: str, default: str = "") -> Callable[[Component, Scene], Trait]:
    def trait(component: Component, scene: Scene) -> Trait:
        if setting := component.flag(name):
            return (setting.value, [setting.evidence]) if setting.known and setting.value != "auto" else None
        return (default, []) if default and component.flags_complete else None

    return trait


def _of_dtype(name: str) -> Callable[[Component, Scene], Trait]:
    def trait(component: Component, scene: Scene) -> Trait:
        found = _of_flag(name)(component, scene)
        return (_SAME_DTYPE.get(found[0], found[0]), found[1]) if found else None

    return trait


def _cache_dtype(component: Component, scene: Scene) -> Trait:
    """`auto` is the model's own dtype, unless a quantised checkpoint says otherwise. A local path may hold one."""
    given, model = component.flag("kv-cache-dtype"), component.flag("model")
    if given and given.value != "auto":
        return _of_dtype("kv-cache-dtype")(component, scene) if given.value.startswith("fp8") else None
    plain = model and model.known and not model.value.startswith(("/", ".")) and not _QUANTISED.search(model.value)
    return ("auto", evidence_for(given)) if plain and component.flags_complete else None


def _ranks(component: Component, scene: Scene) -> Trait:
    """An MLA model's cache is the same on every rank, so its keys leave their number out."""
    config = scene.config(component)
    per_rank = config.extra("save_only_first_rank") is False or within(config.version, last="0.3.9")
    if scene.engine(component).latent_attention and not per_rank:
        return None
    return _of_flag("tensor-parallel-size", "1")(component, scene)


def _of_key(key: str) -> Callable[[Component, Scene], Trait]:
    def trait(component: Component, scene: Scene) -> Trait:
        value = scene.config(component)[key]
        return (str(value.value), value.evidence) if value.known and scene.in_process(component) else None

    return trait


def _seed(component: Component, scene: Scene) -> Trait:
    seed = component.variable(SEED)
    relevant = seed and seed.known and scene.in_process(component) and needs_seed(component, scene)
    return (seed.value, [seed.evidence]) if seed and relevant else None


def _key_format(component: Component, scene: Scene) -> Trait:
    version = component.version("lmcache")
    if not version or not scene.in_process(component):
        return None
    since = max((change for change in _KEY_CHANGES if version >= change), default=None)
    return f"that of LMCache {format_version(since) if since else '0.3.9'}", version_evidence(component, "lmcache")


def _in_handshake(trait: Callable[[Component, Scene], Trait], since: str) -> Callable[[Component, Scene], Trait]:
    """NixlConnector refuses a peer that differs in this."""

    def compared(component: Component, scene: Scene) -> Trait:
        nixl = scene.engine(component).connector("Nixl")
        enforced = nixl and nixl.extra.get("enforce_handshake_compat", True)
        return trait(component, scene) if enforced and within(component.version("vllm"), since) else None

    return compared


def _vllm_version(component: Component, scene: Scene) -> Trait:
    return format_version(component.version("vllm") or ()), version_evidence(component, "vllm")


def _hybrid_manager_off(component: Component, scene: Scene) -> Trait:
    """Unless told, vLLM turns it off for any connector up to 0.21, and later for those that do not support it."""
    unasked = "false" if len(scene.engine(component).connectors) == 1 else ""
    default = "true" if within(component.version("vllm"), last="0.21") else unasked
    return _of_flag("disable-hybrid-kv-cache-manager", default)(component, scene)


TRAITS = {
    SEED: _seed,
    "chunk_size": _of_key("chunk_size"),
    "pre_caching_hash_algorithm": _of_key("pre_caching_hash_algorithm"),
    "remote_serde": _of_key("remote_serde"),
    "the model path": _of_flag("model"),
    "--dtype": _of_dtype("dtype"),
    "--kv-cache-dtype": _cache_dtype,
    "--tensor-parallel-size": _ranks,
    "the key format": _key_format,
}
# Connectors that move blocks between two engines directly have no keys, but both ends must lay blocks out alike.
TRANSFER_TRAITS = {
    "--dtype": _of_dtype("dtype"),
    "--kv-cache-dtype": _cache_dtype,
    "--page-size": _of_flag("page-size"),
    "the model path": _in_handshake(_of_flag("model"), since="0.13"),
    "the attention backend": _in_handshake(_of_flag("attention-backend"), since="0.13"),
    "the vLLM version": _in_handshake(_vllm_version, since="0.13"),
    "--disable-hybrid-kv-cache-manager": _in_handshake(_hybrid_manager_off, since="0.18"),
}
