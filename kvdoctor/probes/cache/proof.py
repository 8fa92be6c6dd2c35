"""What the replies and counters of a repeated prompt do and do not prove."""

from kvdoctor.checks.round_trips import CACHE_CHANGES_TEXT
from kvdoctor.effective.metrics import Window
from kvdoctor.probes.cache.replies import Generation
from kvdoctor.probes.recorder import Fault, Unproven

PROMPT_TOKENS = "vllm:prompt_tokens_total"
EXTERNAL_HITS = "vllm:external_prefix_cache_hits_total"
EXTERNAL_QUERIES = "vllm:external_prefix_cache_queries_total"
LOCAL_HITS = "vllm:prefix_cache_hits_total"

CLEAR_LEAD = 1.0
"""In log-probability. Rounding differs with the batch, and can swap two tokens that are closer than this."""

_SERVED_LOCALLY = "vLLM's own cache served the repeat, so the external one was not asked; name each replica directly"


def external_hit_tokens(warm: Generation, counters: Window, chunk_size: int) -> int:
    """How many tokens of this very request the external cache served; 0 for a certain miss. Raises Unproven."""
    if warm.stats:
        if not warm.stats.external and warm.stats.local >= chunk_size:
            raise Unproven(_SERVED_LOCALLY)
        return warm.stats.external
    if warm.cached_tokens == 0:
        return 0
    if EXTERNAL_HITS not in counters.last.series:
        raise Unproven(f"the engine has no {EXTERNAL_HITS}, which needs vLLM 0.11.1 or newer with its metrics on")
    external, local = counters.increase(EXTERNAL_HITS), counters.increase(LOCAL_HITS)
    # The counters are the whole engine's. Lookups are counted when a request is scheduled, and prompts later.
    all_tokens = max(counters.increase(PROMPT_TOKENS), counters.increase(EXTERNAL_QUERIES) + local)
    others = all_tokens - warm.prompt_tokens
    if others < 0:
        raise Unproven("the engine's counters did not show the request; name each replica directly")
    if external > others:
        return int(external - others)
    if local > others:
        raise Unproven(_SERVED_LOCALLY)
    if not external and local < chunk_size:
        return 0
    raise Unproven(
        f"{others:,.0f} tokens of other requests hide this one in the engine's counters; try an idle replica"
    )


def compare_texts(cold: Generation, warm: Generation) -> None:
    """Raises Fault when they clearly differ, and Unproven when rounding could explain it."""
    if not cold.text and not warm.text:
        raise Unproven("the model ended both replies at once, so there is no text to compare")
    if cold.text == warm.text:
        return
    detail = f"cold {cold.text!r}, warm {warm.text!r}"
    parted = next(
        ((one, other) for one, other in zip(cold.tokens, warm.tokens, strict=False) if one.text != other.text), ()
    )
    if not any(token.lead >= CLEAR_LEAD for token in parted):
        raise Unproven(f"the texts part where two tokens were nearly tied, so run it again: {detail}")
    summary = "The same prompt gave another text when its KV data came from the external cache."
    raise Fault(CACHE_CHANGES_TEXT, summary, detail)
