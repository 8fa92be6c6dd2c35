"""A prompt that no cache has seen, and whose continuation depends on its first chunk."""

import re
import secrets

TAIL_TOKENS = 48
"""Tokens after the last whole chunk. vLLM always computes some itself."""
SLACK_TOKENS = 24
"""By how much a tokenizer's count may differ from what was asked for."""

_DIGITS, _DIGITS_GIVEN = 16, 4
_FRAME_TOKENS = 32
# Common words, each one token in the usual vocabularies, so that the length is known without a tokenizer.
_FILLER, _FILLER_TOKENS = "The day is long and the road is dry.", 10


def fresh_prompt(tokens: int) -> str:
    """A random number, filler, and then the number's first digits.

    Even a small model completes the number and is sure of it, which it is not after random words. So the text is
    stable from one engine to the next, and can be right only if the first chunk's KV data is. A chunk's key depends
    on all that precedes it, so the filler's chunks are new too.
    """
    number = f"{secrets.randbelow(10**_DIGITS):0{_DIGITS}d}"
    filler = " ".join([_FILLER] * round((tokens - _FRAME_TOKENS) / _FILLER_TOKENS))
    opening = f"The ticket number is {number}. Keep that ticket number in mind."
    return f"{opening}\n{filler}\nThe ticket number is {number[:_DIGITS_GIVEN]}"


def missing_digits(prompt: str) -> str:
    """The rest of the number with which a fresh prompt ends."""
    return str(re.findall(r"\d+", prompt)[0][_DIGITS_GIVEN:])
