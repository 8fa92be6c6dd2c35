"""The rules of vLLM's prefix cache that decide how many of a prompt's tokens hit."""

from kvdoctor.model.versions import Version, within

RESERVED_BLOCKS = 1
"""Counted in the logged size of the cache, and never used."""


def default_block_size(version: Version | None = None) -> int:
    return 64 if within(version, "0.35") else 16


def reusable_blocks(prompt_tokens: int, block_size: int) -> int:
    """Only full blocks are cached, and the last token is always computed."""
    return max(0, prompt_tokens - 1) // block_size


def computed_tokens(prompt_tokens: int, output_tokens: int) -> int:
    """The last token that is sampled never enters the cache."""
    return prompt_tokens + max(0, output_tokens - 1)
