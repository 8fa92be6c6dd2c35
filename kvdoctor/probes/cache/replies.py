"""The parts of vLLM's and LMCache's replies that the probe reads."""

from typing import Annotated, Any

from msgspec import Meta, Struct, field


class Registration(Struct, frozen=True):
    """What an engine's keys are made from. The model's name is its path, not the served name."""

    model_name: str = ""
    world_size: int = 1


class MpStatus(Struct):
    chunk_size: Annotated[int, Meta(gt=0, le=2**16)]
    cache_context_meta: dict[str, Registration] = {}
    non_cuda_context_meta: dict[str, Registration] = {}

    @property
    def registrations(self) -> set[Registration]:
        return {*self.cache_context_meta.values(), *self.non_cuda_context_meta.values()}


class DirectoryEntry(Struct):
    placements: list[Any]


class Lookup(Struct):
    results: list[DirectoryEntry]


class Tokenized(Struct):
    tokens: list[int]


class Reset(Struct):
    success: bool


class Model(Struct):
    id: str
    parent: str | None = None
    """Set for a LoRA adapter."""
    max_model_len: int | None = None


class Models(Struct):
    data: list[Model]


class Logprobs(Struct):
    tokens: list[str] = []
    top_logprobs: list[dict[str, float] | None] = []


class Choice(Struct):
    text: str = ""
    logprobs: Logprobs | None = None
    finish_reason: str | None = None


class PromptDetails(Struct):
    cached_tokens: int | None = None


class TokenUsage(Struct):
    prompt_tokens: int = 0
    prompt_tokens_details: PromptDetails | None = None


class CachedTokenStats(Struct):
    """`num_lmcache_cached_tokens` is left out: it counts vLLM's own hits even when LMCache is empty."""

    local: int = field(name="num_vllm_cached_tokens")
    external: int = field(name="num_lmcache_extra_cached_tokens")


class TransferParams(Struct):
    cached_token_stats: CachedTokenStats | None = None


class Completion(Struct):
    """A whole reply, or one event of a streamed one."""

    choices: list[Choice] = []
    usage: TokenUsage | None = None
    kv_transfer_params: TransferParams | None = None
    error: Any = None


class Token(Struct, frozen=True):
    text: str
    lead: float
    """The log-probability by which it beat the next most likely token; 0 when that is not known."""


class Generation(Struct, frozen=True):
    text: str
    tokens: list[Token]
    first_token_seconds: float
    prompt_tokens: int
    cached_tokens: int | None
    """From either cache. None without --enable-prompt-tokens-details."""
    stats: CachedTokenStats | None
    """Only the MP connector gives them."""

    @classmethod
    def of(cls, parts: list[Completion], first_token_seconds: float) -> "Generation":
        choices = [choice for part in parts for choice in part.choices]
        tokens = [
            Token(text, _lead(rivals or {}))
            for choice in choices
            if choice.logprobs
            for text, rivals in zip(choice.logprobs.tokens, choice.logprobs.top_logprobs, strict=False)
        ]
        usage = next((part.usage for part in reversed(parts) if part.usage), TokenUsage())
        transfer = next((part.kv_transfer_params for part in parts if part.kv_transfer_params), TransferParams())
        return cls(
            text="".join(choice.text for choice in choices),
            tokens=tokens,
            first_token_seconds=first_token_seconds,
            prompt_tokens=usage.prompt_tokens,
            cached_tokens=(usage.prompt_tokens_details or PromptDetails()).cached_tokens,
            stats=transfer.cached_token_stats,
        )


def _lead(logprobs: dict[str, float]) -> float:
    ranked = sorted(logprobs.values(), reverse=True)
    return ranked[0] - ranked[1] if len(ranked) > 1 else 0.0
