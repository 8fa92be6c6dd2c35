"""The size of a model's KV cache, from its Hugging Face config.json."""

from typing import Any

from kvdoctor.model import Origin
from kvdoctor.model.traffic import ModelShape

_FULL_ATTENTION = ("full_attention", "attention")


def model_shape(config: Any, origin: Origin) -> ModelShape | None:
    """None for anything but the config of a transformer."""
    if not isinstance(config, dict):
        return None
    inner = config.get("text_config") or config.get("llm_config")
    config = config | inner if isinstance(inner, dict) else config

    def size(*names: str) -> int:
        return next((value for name in names if isinstance(value := config.get(name), int) and value > 0), 0)

    layers, heads = size("num_hidden_layers", "n_layer", "num_layers"), size("num_attention_heads", "n_head")
    if not layers or not heads:
        return None
    head = size("head_dim", "kv_channels") or size("hidden_size", "n_embd") // heads
    if latent := size("kv_lora_rank"):
        kv_heads, elements = 1, latent + size("qk_rope_head_dim")
    else:
        shared = 1 if config.get("multi_query") is True else heads
        kv_heads = size("num_key_value_heads", "multi_query_group_num") or shared
        elements = head + (size("v_head_dim") or head)
    if not elements:
        return None
    full = _full_attention_layers(config, layers)
    windowed = size("sliding_window") and config.get("use_sliding_window") is not False and "layer_types" not in config
    return ModelShape(
        origin=origin,
        layers=full or layers,
        kv_heads=kv_heads,
        head_elements=elements,
        # Engines serve a float32 checkpoint in 16 bits unless they are told otherwise.
        element_bytes=2,
        hybrid=full < layers or bool(windowed) or any(name.startswith("mamba_") for name in config),
    )


def _full_attention_layers(config: dict[str, Any], layers: int) -> int:
    if isinstance(kinds := config.get("layer_types") or config.get("layers_block_type"), list):
        return sum(kind in _FULL_ATTENTION for kind in kinds)
    if isinstance(pattern := config.get("hybrid_override_pattern"), str):
        return pattern.count("*")
    periods = (config.get(name) for name in ("full_attention_interval", "sliding_window_pattern", "attn_layer_period"))
    return layers // next((period for period in periods if isinstance(period, int) and period > 0), 1)
