"""The parts of the engines' and LMCache's replies that the probe reads."""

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
    owned_by: str = ""


class Models(Struct):
    data: list[Model]


class Choice(Struct):
    text: str = ""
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


class SglangSettings(Struct):
    disable_radix_cache: bool = False
    enable_lmcache: bool = False
    enable_unified_cache_external_linker: bool = False
    hicache_storage_backend: str | None = None
    hicache_write_policy: str = "write_through"
    hicache_storage_prefetch_policy: str = "timeout"
    dp_size: int = 1
    page_size: int | None = None

    @property
    def has_outside_tier(self) -> bool:
        """HiCache's host pool is the process's own, and is flushed with its radix cache."""
        return bool(self.enable_lmcache or self.enable_unified_cache_external_linker or self.hicache_storage_backend)


class CachedByTier(Struct):
    host: int = 0
    storage: int | None = None


class SglangCounts(Struct):
    prompt_tokens: int
    cached_tokens: int = 0
    cached_tokens_details: CachedByTier | None = None


class SglangReply(Struct):
    text: str
    meta_info: SglangCounts


class Generation(Struct, frozen=True):
    text: str
    first_token_seconds: float
    prompt_tokens: int
    cached_tokens: int | None
    """From either cache. None without --enable-prompt-tokens-details."""
    stats: CachedTokenStats | None
    """Only SGLang and vLLM's MP connector give them."""

    @classmethod
    def of(cls, parts: list[Completion], first_token_seconds: float) -> "Generation":
        choices = [choice for part in parts for choice in part.choices]
        usage = next((part.usage for part in reversed(parts) if part.usage), TokenUsage())
        transfer = next((part.kv_transfer_params for part in parts if part.kv_transfer_params), TransferParams())
        return cls(
            text="".join(choice.text for choice in choices),
            first_token_seconds=first_token_seconds,
            prompt_tokens=usage.prompt_tokens,
            cached_tokens=(usage.prompt_tokens_details or PromptDetails()).cached_tokens,
            stats=transfer.cached_token_stats,
        )
