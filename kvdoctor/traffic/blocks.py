"""Prompts as chains of block keys. Two keys are equal only if everything before them is equal too."""

from array import array
from collections.abc import Iterable, Sequence
from typing import TypeAlias

Keys: TypeAlias = "array[int]"

TOKEN_BYTES = 4
"""A token id is packed into four bytes, and four bytes of text are taken for one token."""


def chained(blocks: Iterable[object], root: object) -> Keys:
    key = hash(root)
    return array("q", [key := hash((key, block)) for block in blocks])


def full_blocks(tokens: bytes, block_size: int) -> list[bytes]:
    step = block_size * TOKEN_BYTES
    return [tokens[start : start + step] for start in range(0, len(tokens) - step + 1, step)]


def packed(token_ids: Sequence[int]) -> bytes:
    return array("I", token_ids).tobytes()


def shared_length(run: Keys, keys: Keys, start: int, stop: int) -> int:
    """How far `run` follows `keys[start:stop]`, given that their first keys are equal."""
    low, high = 1, min(len(run), stop - start)
    if run[high - 1] == keys[start + high - 1]:
        return high
    while high - low > 1:
        middle = (low + high) // 2
        if run[middle - 1] == keys[start + middle - 1]:
            low = middle
        else:
            high = middle
    return low
