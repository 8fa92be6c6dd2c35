"""What a replay of recorded requests found. It holds counts and positions, never prompt text or salts."""

from enum import StrEnum
from itertools import pairwise

from msgspec import Struct

from kvdoctor.model.findings import Report
from kvdoctor.model.settings import Origin


class Routing(StrEnum):
    ROUND_ROBIN = "round-robin"
    SESSION = "session"
    PREFIX = "prefix"
    SHARED = "shared"
    RECORDED = "recorded"
    """Each request goes to the replica that its record names."""


class Miss(StrEnum):
    FIRST_SEEN = "first-seen"
    PREFIX_CHANGED = "prefix-changed"
    EVICTED = "evicted"
    OTHER_REPLICA = "other-replica"
    ISOLATED = "isolated"
    PARTIAL_BLOCK = "partial-block"


class Cause(StrEnum):
    """What keeps a request from reusing text that an earlier one also had."""

    SALT = "salt"
    CLOCK = "clock"
    ID = "id"
    COUNTER = "counter"
    TEXT = "text"
    TOOL_SET = "tool-set"
    TOOL_ORDER = "tool-order"
    KEY_ORDER = "key-order"
    PASSAGE_ORDER = "passage-order"
    HISTORY_DROPPED = "history-dropped"
    HISTORY_REWRITTEN = "history-rewritten"


class Place(Struct, frozen=True):
    """A position in a prompt."""

    part: str
    """`tools`, a message's role, `prompt` for plain text, or `tokens` for token ids."""
    message: int = 0
    """Counted from 1. Zero outside the messages."""
    offset: int = 0
    """Characters into the part, or tokens for token ids."""


class PrefixChange(Struct, frozen=True, kw_only=True):
    cause: Cause
    requests: int
    tokens: int
    """A salt's include those that a changed prefix would lose too."""
    hit_rate_once_fixed: float
    """The ceiling without this change and those before it in the prompt."""
    place: Place | None
    """In the example. None for a salt."""
    example: Origin
    compared_with: Origin | None = None
    also: list[Cause] = []
    """What else varies at the same place."""


class Point(Struct, frozen=True):
    capacity_tokens: int
    """For each replica."""
    hit_tokens: int
    hit_rate: float


def short_curve(whole: list[Point], longest_request_tokens: int) -> list[Point]:
    """The points that are worth listing: the last dozen doublings, from about the size of one request."""
    doubled = [each for each in whole[:-1] if (each.capacity_tokens // whole[0].capacity_tokens).bit_count() == 1]
    return [*(each for each in doubled if 4 * each.capacity_tokens > longest_request_tokens), whole[-1]][-12:]


class RoutingResult(Struct, frozen=True):
    routing: Routing
    hit_tokens: int
    hit_rate: float
    busiest_share: float
    """The share of the requests that the busiest replica gets."""


class RecordedHits(Struct, frozen=True):
    """Over the requests whose records say how many tokens were cached."""

    requests: int
    hit_rate: float
    replayed_hit_rate: float


class Traffic(Struct, frozen=True, kw_only=True):
    requests: int
    prompt_tokens: int
    ceiling: float
    """The hit rate of one unbounded cache."""
    curve: list[Point]
    """At the capacities asked for, or else over a useful range."""
    misses: dict[Miss, int]
    hit_tokens: int
    capacity_tokens: int | None
    """At which `hit_tokens`, `misses` and `routings` hold. None is unbounded."""
    block_size: int
    replicas: int
    routing: Routing
    estimated: bool
    """Whether any token counts were estimated from the length of the text."""
    answers_known: bool
    """Whether the records hold the generated token ids, without which no reuse of them is counted."""
    longest_request_tokens: int
    formats: list[str]
    whole_curve: list[Point]
    """Under plain LRU, from one block to the size that holds every reused block."""
    knee: Point | None
    """The smallest cache that gives nine tenths of the hits of an unbounded one."""
    target: Point | None = None
    """The smallest cache that gives the hit rate asked for, if any does."""
    changes: list[PrefixChange] = []
    """In the order in which they stand in the prompt."""
    routings: list[RoutingResult] = []
    recorded: RecordedHits | None = None

    @property
    def hit_rate(self) -> float:
        return self.hit_tokens / self.prompt_tokens

    def hit_rate_at(self, capacity_tokens: float) -> float:
        """Interpolated on the whole curve, unless that size was replayed."""
        if capacity_tokens == self.capacity_tokens:
            return self.hit_rate
        for low, high in pairwise([Point(0, 0, 0.0), *self.whole_curve]):
            if capacity_tokens <= high.capacity_tokens:
                along = (capacity_tokens - low.capacity_tokens) / (high.capacity_tokens - low.capacity_tokens)
                return low.hit_rate + along * (high.hit_rate - low.hit_rate)
        return self.whole_curve[-1].hit_rate if self.whole_curve else 0.0


class ModelShape(Struct, frozen=True, kw_only=True):
    """What a model's config.json says of the size of its KV cache."""

    origin: Origin
    layers: int
    """Those that keep keys and values for each token."""
    kv_heads: int
    """1 under latent attention."""
    head_elements: int
    """Of one head in one layer, keys and values together."""
    element_bytes: int
    hybrid: bool = False
    """Whether some layers keep a window or a recurrent state instead."""

    def bytes_per_token(self, ranks: int = 1, element_bytes: int | None = None) -> int:
        """Over all tensor-parallel ranks, each of which holds at least one head."""
        heads = max(1, self.kv_heads // ranks) * ranks
        return self.layers * heads * self.head_elements * (element_bytes or self.element_bytes)


class Size(Struct, frozen=True):
    """How large each kind of tier must be to hold so many tokens."""

    purpose: str
    """`knee`, `target` or `all`."""
    tokens: int
    hit_rate: float
    bytes: int | None
    """On the GPUs of one replica together, or in a tier that fills before it evicts."""
    mp_server_bytes: int | None
    """LMCache's MP server holds this many tokens even just after an eviction."""


class TierFit(Struct, frozen=True):
    """What a tier of the deployment would hit by itself. An MP server swings between the two rates."""

    name: str
    tokens: int
    least_hit_rate: float
    most_hit_rate: float


class TrafficReport(Struct, frozen=True, kw_only=True):
    """All that `kvdoctor traffic` shows."""

    traffic: Traffic
    report: Report
    sizes: list[Size]
    tiers: list[TierFit] = []
    bytes_per_token: int | None = None
    measured_hit_rate: float | None = None
    """By the engines' own counters."""
    notes: list[str] = []
    """What was assumed, and what makes a figure inexact."""
