"""A prompt that no cache has seen, and whose continuation depends on its first chunk."""

import random

# Common words, each one token in the usual vocabularies, so that the count of words is the count of tokens.
_WORDS = (
    "time year way day man world life hand part eye place work week case point home water room mother area money story "
    "fact month book job word side kind head house friend father power hour game line end law car city name team idea "
    "body back face level office door health art war history party result change morning reason girl food air force"
)
_CUE_AT, _CUE_WORDS = 24, 32
TAIL_TOKENS = 48
"""Tokens after the last whole chunk. vLLM always computes some itself."""
LEAST_TOKENS = _CUE_AT + 3 * _CUE_WORDS


def fresh_prompt(tokens: int) -> str:
    """Random words, ending with a run of words from near the start.

    A model continues such a run with the words that followed it the first time, and is sure of them. So the text is
    stable from one engine to the next, and can be right only if the first chunk's KV data is.
    """
    words = random.SystemRandom().choices(_WORDS.split(), k=tokens - _CUE_WORDS)
    return " ".join([*words, *words[_CUE_AT : _CUE_AT + _CUE_WORDS]])
