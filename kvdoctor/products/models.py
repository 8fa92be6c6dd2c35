"""What a model's name says of its attention layout. A name that is not listed says nothing."""

import re

_LATENT_ATTENTION = re.compile(
    r"deepseek[-_ ]?(?:coder-)?(?:v[2-9]|r1(?!.*(?:distill|qwen|llama)))|kimi[-_ ]?(?:k2|vl|linear)|moonlight"
    r"|minicpm3|longcat-flash|glm[-_ ]?(?:5|4\.7-flash)|mistral-large-3",
    re.IGNORECASE,
)
_PER_HEAD_ATTENTION = re.compile(
    r"llama|qwen|qwq|mistral-(?:7b|nemo|small-[23])|mixtral|ministral|gemma|phi-?\d|granite|gpt|opt-\d|smollm|glm-4"
    r"|internlm|falcon|yi-|command-r|nemotron|minimax|olmo",
    re.IGNORECASE,
)
_SPARSE_ATTENTION = re.compile(r"deepseek[-_ ]?v(?:3[._]2|32)|glm[-_ ]?5", re.IGNORECASE)
_RECURRENT_LAYERS = re.compile(
    r"mamba|jamba|bamba|zamba|qwen3[-_]next|qwen3\.[5-8]|nemotron-h\b|nemotron-(?:3|nano)|falcon-h1|granite-4\.0-h|kimi-linear|lfm2",
    re.IGNORECASE,
)
_PARAMETERS = re.compile(r"(?<![\w.])(\d{1,3}(?:\.\d+)?)b(?![a-z])", re.IGNORECASE)
_FOUR_BITS = re.compile(r"awq|gptq|int4|fp4|w4a|[234]-?bit|gguf|bnb|gpt-oss|quant", re.IGNORECASE)
_EIGHT_BITS = re.compile(r"fp8|int8|w8a|8-?bit", re.IGNORECASE)
_VISION = re.compile(r"[-_]vl\b|vision|llava|internvl|pixtral", re.IGNORECASE)


def uses_latent_attention(model: str) -> bool | None:
    """Whether the model uses MLA, whose KV cache is the same on every tensor-parallel rank."""
    if _LATENT_ATTENTION.search(model):
        return True
    return False if _PER_HEAD_ATTENTION.search(model) else None


def uses_sparse_attention(model: str) -> bool:
    return bool(_SPARSE_ATTENTION.search(model))


def uses_recurrent_layers(model: str) -> bool:
    """Whether Mamba or linear-attention layers stand among its attention layers."""
    return bool(_RECURRENT_LAYERS.search(model))


def takes_images(model: str) -> bool:
    return bool(_VISION.search(model))


def least_weight_bytes(model: str, quantization: str) -> float | None:
    """From the billions of parameters in its name, such as `70B`."""
    billions = max(map(float, _PARAMETERS.findall(model.replace("_", "-"))), default=0)
    words = f"{model} {quantization}"
    width = 1 if _EIGHT_BITS.search(words) else 0.5 if quantization or _FOUR_BITS.search(words) else 2
    return billions * 1e9 * width or None
