"""One pass over the requests, which gives the curve, the causes of the misses and the effect of routing."""

from collections import Counter
from collections.abc import Callable
from itertools import count, islice
from math import ceil

from msgspec import Struct

from kvdoctor.model import Origin, limits
from kvdoctor.model.traffic import Miss, Point, RecordedHits, Routing, RoutingResult, Traffic, short_curve
from kvdoctor.products.sglang import request_log as sglang
from kvdoctor.products.vllm.prefix_cache import RESERVED_BLOCKS, computed_tokens, default_block_size, reusable_blocks
from kvdoctor.traffic import prompts
from kvdoctor.traffic.blocks import TOKEN_BYTES, Keys, chained, full_blocks, packed
from kvdoctor.traffic.changes import ChangeFinder
from kvdoctor.traffic.fleet import Fleet
from kvdoctor.traffic.request import Request, UnusableRecordError
from kvdoctor.traffic.stack import HitCurve, Stack

MOST_TOKENS = 16 * limits.MIB
"""In one request."""
_COMPARED = (Routing.ROUND_ROBIN, Routing.SESSION, Routing.PREFIX, Routing.SHARED)
_KNEE = 0.9
_CURVE_STEPS_PER_DOUBLING = 4


class Plan(Struct, frozen=True, kw_only=True):
    """What to replay the requests on. What is left open is taken from the records."""

    block_size: int | None = None
    capacities: tuple[int, ...] = ()
    """In tokens, for each replica."""
    replicas: int | None = None
    deployed_replicas: int = 1
    """Used where neither the user nor the records say."""
    routing: Routing | None = None
    target: float | None = None
    encode: Callable[[Request], list[int]] | None = None


class _Blocks(Struct):
    """Of a prompt and, where it is known, its answer."""

    contents: list[object] | list[bytes]
    prompt_tokens: int
    computed_tokens: int
    prompt: prompts.Prompt | None = None


class Replay:
    def __init__(self, plan: Plan, first: Request) -> None:
        self._plan = plan
        usual = sglang.DEFAULT_PAGE_TOKENS if first.format == sglang.FORMAT else default_block_size()
        self.block_size = first.block_size or plan.block_size or usual
        as_recorded = first.replica and not plan.replicas and not plan.routing
        replicas = 1 if as_recorded else plan.replicas or plan.deployed_replicas
        routing = plan.routing or (Routing.RECORDED if as_recorded else Routing.ROUND_ROBIN)
        capacities = [tokens // self.block_size for tokens in plan.capacities]
        self._fleet = Fleet(routing, replicas, capacities)
        others = [each for each in _COMPARED if each is not routing and replicas > 1]
        self._others = [Fleet(each, replicas, capacities[:1]) for each in others]
        # With one replica, that replica's own history serves.
        self._everything = Stack() if replicas > 1 or routing is Routing.RECORDED else None
        self._unisolated: Stack | None = None
        """The isolated requests, as if they had no salt or adapter."""
        self._changes = ChangeFinder()
        self._sessions: dict[int, int] = {}
        self._new_session, self._unknown_block = count(), count()
        self._formats: dict[str, None] = {}
        self._estimated = self._answers_known = False
        self._longest = 0
        self.requests = self._prompt_tokens = self._ceiling_tokens = 0
        self._reusable_tokens = self._isolated_tokens = self._changed_tokens = 0
        self._recorded: Counter[str] = Counter()

    def add(self, request: Request) -> int:
        """Returns the tokens that hit at the first capacity. Raises UnusableRecordError."""
        size, blocks = self.block_size, self._blocks(request)
        most = min(reusable_blocks(blocks.prompt_tokens, size), len(blocks.contents))
        try:
            keys = chained(blocks.contents, (request.model, request.salt, request.adapter))
        except TypeError:
            raise UnusableRecordError("with block ids that are neither numbers nor strings") from None
        # An answer that is not in the record takes room, and is never reused.
        keys.extend(islice(self._unknown_block, blocks.computed_tokens // size - len(keys)))
        has_partial_block = bool(blocks.computed_tokens % size)
        everything = self._everything or self._fleet.replicas[0].history
        unisolated = self._unisolated_hits(request, blocks, keys, most, everything)
        session, before = 0, self._fleet.unbounded_hits
        if self._everything:
            session = self._session(request, self._everything.match(keys, most)[1])
        hits = self._fleet.serve(keys, most, has_partial_block, session, request.replica) * size
        for fleet in self._others:
            fleet.serve(keys, most, has_partial_block, session, request.replica)
        possible = (
            self._everything.use(keys, most, session) if self._everything else self._fleet.unbounded_hits - before
        )
        isolated = max(0, unisolated - possible) * size

        self.requests += 1
        self._formats[request.format] = None
        self._longest = max(self._longest, blocks.computed_tokens)
        self._answers_known |= request.output_ids is not None
        self._prompt_tokens += blocks.prompt_tokens
        self._reusable_tokens += most * size
        self._ceiling_tokens += possible * size
        self._isolated_tokens += isolated
        changed = (
            self._changes.add_prompt(blocks.prompt, blocks.prompt_tokens, possible * size + isolated, most * size)
            if blocks.prompt
            else 0
        )
        self._changed_tokens += changed
        if request.salt:
            self._changes.add_salt(request.salt, isolated, changed, Origin(request.source, request.line))
        if request.cached_tokens is not None:
            counted = request.prompt_tokens or blocks.prompt_tokens
            cached = min(request.cached_tokens, counted)
            self._recorded.update(requests=1, cached=cached, counted=counted, hits=hits, tokens=blocks.prompt_tokens)
        return hits

    def _blocks(self, request: Request) -> _Blocks:
        size = self.block_size
        if max(request.prompt_tokens or 0, request.output_tokens) > MOST_TOKENS:
            raise UnusableRecordError(f"of more than {MOST_TOKENS:,} tokens")
        if request.block_ids is not None:
            tokens = request.prompt_tokens or 0
            if request.block_size != size or tokens <= 0 or len(request.block_ids) < tokens // size:
                raise UnusableRecordError(f"whose blocks are not of {size:,} tokens, as the first request's are")
            return _Blocks(request.block_ids[: tokens // size], tokens, computed_tokens(tokens, request.output_tokens))
        prompt = prompts.from_messages(request) if request.messages else None
        prompt = prompt or (prompts.from_text(request) if request.text else None)
        ids = request.token_ids or (self._plan.encode(request) if self._plan.encode else None)
        try:
            data = prompt.data if prompt and not ids else packed(ids or ())
            answer = packed(request.output_ids[:-1]) if ids and request.output_ids else b""
        except (OverflowError, TypeError):
            raise UnusableRecordError("with token ids out of range") from None
        if not data:
            raise UnusableRecordError("with no prompt")
        self._estimated |= not ids
        tokens = ceil(len(data) / TOKEN_BYTES)
        computed = computed_tokens(tokens, len(request.output_ids or ()) or request.output_tokens)
        return _Blocks(full_blocks(data + answer, size), tokens, computed, prompt or prompts.from_tokens(request, data))

    def _unisolated_hits(self, request: Request, blocks: _Blocks, keys: Keys, most: int, everything: Stack) -> int:
        """What would hit if no request had a salt or an adapter, where that may be more than does."""
        if not request.salt and not request.adapter:
            return self._unisolated.match(keys, most)[0] if self._unisolated else 0
        self._unisolated = self._unisolated or Stack()
        plain = chained(blocks.contents, (request.model, "", ""))
        return max(self._unisolated.use(plain, most), everything.match(plain, most)[0])

    def _session(self, request: Request, continued: int | None) -> int:
        """Without an id, a request belongs to the conversation whose last prompt it extends."""
        if not request.session:
            return next(self._new_session) if continued is None else continued
        if hash(request.session) not in self._sessions:
            self._sessions[hash(request.session)] = next(self._new_session)
        return self._sessions[hash(request.session)]

    def result(self) -> Traffic:
        size, fleet, total, plan = self.block_size, self._fleet, self._prompt_tokens, self._plan
        curve = HitCurve([replica.history for replica in fleet.replicas])

        def points(capacities: list[int]) -> list[Point]:
            hits = curve.hits([blocks * fleet.sharing for blocks in capacities])
            return [
                Point(blocks * size, hit * size, hit * size / total)
                for blocks, hit in zip(capacities, hits, strict=True)
            ]

        def enough_for(blocks: int) -> int:
            """An engine needs room for its longest request, and beside the cached blocks for a partial one."""
            return max(ceil(blocks / fleet.sharing), self._longest // size) + RESERVED_BLOCKS + 1

        def smallest_with(hit_blocks: float) -> Point | None:
            blocks = curve.capacity_for(ceil(hit_blocks))
            return points([enough_for(blocks)])[0] if blocks else None

        whole = points(_steps(enough_for(curve.largest)))
        asked = zip(plan.capacities, fleet.pool_hits, strict=True)
        return Traffic(
            requests=self.requests,
            prompt_tokens=total,
            ceiling=self._ceiling_tokens / total,
            curve=[Point(tokens, hit * size, hit * size / total) for tokens, hit in asked]
            or short_curve(whole, self._longest),
            misses=self._misses(),
            hit_tokens=fleet.hits * size,
            capacity_tokens=plan.capacities[0] if plan.capacities else None,
            block_size=size,
            replicas=len(fleet.replicas) * fleet.sharing,
            routing=fleet.routing,
            estimated=self._estimated,
            answers_known=self._answers_known,
            longest_request_tokens=self._longest,
            formats=list(self._formats),
            whole_curve=whole,
            knee=smallest_with(_KNEE * fleet.unbounded_hits),
            target=smallest_with(plan.target * total / size) if plan.target else None,
            changes=self._changes.changes(self._ceiling_tokens, total),
            routings=[
                RoutingResult(each.routing, each.hits * size, each.hits * size / total, each.busiest_share)
                for routing in Routing
                for each in (fleet, *self._others)
                if each.routing is routing and self._others
            ],
            recorded=self._recorded_hits(),
        )

    def _misses(self) -> dict[Miss, int]:
        own, hits = self._fleet.unbounded_hits * self.block_size, self._fleet.hits * self.block_size
        seen = self._ceiling_tokens + self._isolated_tokens + self._changed_tokens
        return {
            Miss.FIRST_SEEN: self._reusable_tokens - seen,
            Miss.PREFIX_CHANGED: self._changed_tokens,
            Miss.EVICTED: own - hits,
            Miss.OTHER_REPLICA: self._ceiling_tokens - own,
            Miss.ISOLATED: self._isolated_tokens,
            Miss.PARTIAL_BLOCK: self._prompt_tokens - self._reusable_tokens,
        }

    def _recorded_hits(self) -> RecordedHits | None:
        sums = self._recorded
        if not sums["requests"]:
            return None
        return RecordedHits(sums["requests"], sums["cached"] / sums["counted"], sums["hits"] / sums["tokens"])


def _steps(largest: int) -> list[int]:
    steps = (
        round(2 ** (step / _CURVE_STEPS_PER_DOUBLING))
        for step in range(largest.bit_length() * _CURVE_STEPS_PER_DOUBLING)
    )
    return sorted({*(blocks for blocks in steps if blocks < largest), largest})
