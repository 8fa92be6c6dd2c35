"""What the replies and counters of a repeated prompt do and do not prove."""

from kvdoctor.checks.lifecycle.round_trips import CACHE_CHANGES_TEXT
from kvdoctor.model.metrics import Window
from kvdoctor.probes.cache.replies import Generation
from kvdoctor.probes.recorder import Fault, Unproven
from kvdoctor.products.meanings import Meaning
from kvdoctor.products.vllm.series import SERIES

PROMPT_TOKENS = SERIES[Meaning.PROMPT_TOKENS][0]
EXTERNAL_HITS = SERIES[Meaning.EXTERNAL_HITS][0]
EXTERNAL_QUERIES = SERIES[Meaning.EXTERNAL_QUERIES][0]
LOCAL_HITS = SERIES[Meaning.GPU_HITS][0]

_LEAST_DIGITS = 4
_SERVED_LOCALLY = (
    "the engine's own cache served the repeat, so the external one was not asked; name each replica directly"
)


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


def compare_texts(cold: Generation, warm: Generation, digits: str) -> None:
    """Raises Fault when only the cold text gives the prompt's `digits`, and Unproven when they differ otherwise.

    A model that copies a number is sure of each digit. Elsewhere two tokens may be nearly tied, and rounding, which
    differs with the batch, can swap them.
    """
    if not cold.text and not warm.text:
        raise Unproven("the model ended both replies at once, so there is no text to compare")
    if cold.text == warm.text:
        return
    detail = f"cold {cold.text!r}, warm {warm.text!r}"
    copied = cold.text[: len(digits)]
    if len(copied) < _LEAST_DIGITS or not digits.startswith(copied) or warm.text.startswith(copied):
        raise Unproven(f"the texts differ where the model was free to choose, so run it again: {detail}")
    summary = "The same prompt gave another text when its KV data came from the external cache."
    raise Fault(CACHE_CHANGES_TEXT, summary, detail)
