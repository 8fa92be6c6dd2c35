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


def uses_latent_attention(model: str) -> bool | None:
    """Whether the model uses MLA, whose KV cache is the same on every tensor-parallel rank."""
    if _LATENT_ATTENTION.search(model):
        return True
    return False if _PER_HEAD_ATTENTION.search(model) else None
