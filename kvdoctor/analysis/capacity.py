"""How many tokens each cache holds."""

from kvdoctor.analysis.budget import Tier
from kvdoctor.analysis.scene import Scene
from kvdoctor.model import Component, Role, Setting
from kvdoctor.model.traffic import ModelShape
from kvdoctor.model.units import GIB


def only_model(scene: Scene) -> ModelShape | None:
    """A config.json names no engine, so it counts only where there is one such file and one model."""
    models = scene.snapshot.models
    served = {flag.value for each in scene.snapshot.components if (flag := each.flag("model"))}
    return models[0] if len(models) == 1 and len(served) <= 1 else None


def gpu_capacity(engine: Component) -> Setting | None:
    """In tokens, for one copy of the model."""
    if tokens := engine.flag("kv-cache-size-tokens") or engine.flag("max-total-tokens"):
        return tokens if tokens.integer else None
    for event in engine.logged("gpu-cache-size"):
        return Setting("KV cache size", event.fields["tokens"].replace(",", ""), event.origin)
    blocks, size = engine.flag("num-gpu-blocks") or engine.flag("num-gpu-blocks-override"), engine.flag("block-size")
    if blocks and size and blocks.integer and size.integer:
        return Setting("KV cache size", str(blocks.integer * size.integer), blocks.origin)
    return None


def bytes_per_token(component: Component, scene: Scene, model: ModelShape | None = None) -> int | None:
    """Over all the ranks of one copy of the model. For a server, that of its clients, if they agree."""
    if component.role is not Role.ENGINE:
        sizes = {bytes_per_token(each, scene, model) for each in scene.clients(component) if each.role is Role.ENGINE}
        return sizes.pop() if len(sizes) == 1 else None
    if model := model or only_model(scene):
        return model.bytes_per_token(_ranks(component), _element_bytes(component))
    tokens, workers = gpu_capacity(component), scene.engine(component).world_size
    for event in component.logged("gpu-cache-memory"):
        if tokens and tokens.integer and workers and not component.flag("num-gpu-blocks-override"):
            return round(float(event.fields["gib"]) * GIB * workers / tokens.integer) or None
    return None


def tier_tokens(tier: Tier, component: Component, scene: Scene, model: ModelShape | None = None) -> int | None:
    """For one copy of the model, or for all the clients of a server."""
    if not (size := bytes_per_token(component, scene, model)):
        return None
    if component.role is not Role.ENGINE:
        return int(tier.total / size)
    engine = scene.engine(component)
    workers = max(1, tier.ranks.number // engine.local_copies)
    if engine.latent_attention and workers < _ranks(component) and scene.in_process(component):
        size //= _ranks(component)  # The ranks hold the same, and only the first saves it.
    return int(tier.each * workers / size)


def _ranks(engine: Component) -> int:
    return max(1, engine.integer_flag("tensor-parallel-size") or 1)


def _element_bytes(engine: Component) -> int | None:
    cache, weights = engine.flag("kv-cache-dtype"), engine.flag("dtype")
    if cache and cache.value.startswith(("fp8", "int8")):
        return 1
    return 4 if weights and weights.value in ("float", "float32") and (not cache or cache.value == "auto") else None
