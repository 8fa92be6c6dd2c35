"""From pages of counters to tallies, and what a tally says of hits and time."""

from msgspec import Struct

from kvdoctor.model import Component, Scrape
from kvdoctor.model.metrics import START_TOLERANCE, total
from kvdoctor.model.trends import Tally
from kvdoctor.model.units import format_duration
from kvdoctor.products.meanings import Meaning
from kvdoctor.products.registry import series_names

SALTS = "salts"
"""Tallied beside the meanings: how many cache salts were seen for the first time."""
LOST_KEYS = "lost_keys"
"""The keys that vanished from a store at one stroke."""

_FEWEST_LOST_KEYS = 10
# Read for every interval of every engine in each cycle, and an enum's members are slow to look up.
_FIRST_TOKENS, _FINISHED = Meaning.FIRST_TOKEN_COUNT.value, Meaning.FINISHED_REQUESTS.value
_GPU_HITS, _GPU_QUERIES = Meaning.GPU_HITS.value, Meaning.GPU_QUERIES.value
_EXTERNAL_HITS, _EXTERNAL_QUERIES = Meaning.EXTERNAL_HITS.value, Meaning.EXTERNAL_QUERIES.value
_COUNTERS = (
    *(Meaning.FINISHED_REQUESTS, Meaning.FIRST_TOKEN_COUNT, Meaning.FIRST_TOKEN_SECONDS),
    *(Meaning.GPU_HITS, Meaning.GPU_QUERIES, Meaning.EXTERNAL_HITS, Meaning.EXTERNAL_QUERIES),
    *(Meaning.LOOKUP_COUNT, Meaning.LOOKUP_SECONDS, Meaning.PREFILL_SECONDS, Meaning.COMPUTED_TOKENS),
    *(Meaning.LOOKUPS, Meaning.LOOKED_UP_TOKENS, Meaning.L1_HITS, Meaning.L2_HITS, Meaning.WRITES),
    *(Meaning.L2_WRITES, Meaning.L2_FIRST_WRITES, Meaning.L2_LOAD_COUNT, Meaning.L2_LOAD_SPEEDS),
    *(Meaning.EVICTIONS, Meaning.L2_EVICTIONS, Meaning.EXPIRIES, Meaning.UPTIME),
    *(Meaning.IDLE_COUNT, Meaning.IDLE_SECONDS, Meaning.RETURN_COUNT, Meaning.RETURN_SECONDS),
)


class Totals(Struct, frozen=True):
    """A component's counters at one reading."""

    since_start: Tally
    keys: float
    time: float | None
    started: float | None


def totals(component: Component, back: int = 0) -> Totals | None:
    """Of its latest reading, or an earlier one. None if it has no counter that is tallied."""
    scrapes = [page[max(0, len(page) - 1 - back)] for page in component.pages.values() if page]
    found = {meaning.value: place for meaning in _COUNTERS if (place := _find(scrapes, meaning))}
    if not found:
        return None
    counts = {meaning: total(*place) for meaning, place in found.items()}
    if salted := found.get(Meaning.LOOKED_UP_TOKENS):
        counts[SALTS] = len({sample.labels.get("cache_salt") for sample in salted[0].series[salted[1]]})
    main, keys = next(iter(found.values()))[0], _find(scrapes, Meaning.KEYS)
    return Totals(Tally(counts), total(*keys) if keys else 0, main.time, main.started)


def _find(scrapes: list[Scrape], meaning: Meaning) -> tuple[Scrape, str] | None:
    for name in series_names(meaning):
        for scrape in scrapes:
            if name in scrape.series:
                return scrape, name
    return None


def restarted(earlier: Totals, later: Totals) -> bool:
    if earlier.started and later.started and abs(earlier.started - later.started) > START_TOLERANCE:
        return True
    return any(count < earlier.since_start[meaning] for meaning, count in later.since_start.counts.items())


def increase(earlier: Totals, later: Totals) -> Tally:
    before = Tally() if restarted(earlier, later) else earlier.since_start
    counts = {meaning: rise for meaning, count in later.since_start.counts.items() if (rise := count - before[meaning])}
    lost = earlier.keys - later.keys - counts.get(Meaning.EVICTIONS, 0) - counts.get(Meaning.EXPIRIES, 0)
    if lost >= max(_FEWEST_LOST_KEYS, earlier.keys / 2):
        counts[LOST_KEYS] = lost
    return Tally(counts, max(0.0, later.time - earlier.time) if later.time and earlier.time else 0.0)


def requests(tally: Tally) -> float:
    """A request is counted at its first token where possible, since that is when its hits are."""
    return tally.counts.get(_FIRST_TOKENS) or tally.counts.get(_FINISHED, 0.0)


def prompt_tokens(tally: Tally) -> float:
    return tally.counts.get(_GPU_QUERIES) or tally.counts.get(_EXTERNAL_QUERIES, 0.0)


def gpu_rate(tally: Tally) -> float:
    # The two counters are not updated together, so a short interval can show more hits than queries.
    return min(1.0, tally.ratio(_GPU_HITS, _GPU_QUERIES) or 0.0)


def external_rate(tally: Tally) -> float:
    """Of what the GPU missed."""
    return min(1.0, tally.ratio(_EXTERNAL_HITS, _EXTERNAL_QUERIES) or 0.0)


def hit_rate(tally: Tally) -> float:
    return 1 - (1 - gpu_rate(tally)) * (1 - external_rate(tally))


def lookup_seconds(tally: Tally) -> float | None:
    return tally.ratio(Meaning.LOOKUP_SECONDS, Meaning.LOOKUP_COUNT)


def first_token_seconds(tally: Tally) -> float | None:
    return tally.ratio(Meaning.FIRST_TOKEN_SECONDS, Meaning.FIRST_TOKEN_COUNT)


def period(tally: Tally) -> str:
    return f"in the last {format_duration(tally.seconds)}" if tally.seconds else "between the samples"
