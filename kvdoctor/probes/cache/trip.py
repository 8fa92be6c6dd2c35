"""The legs of a cache round trip, in order."""

from dataclasses import dataclass

from kvdoctor.checks.lifecycle.round_trips import CACHE_FAILED
from kvdoctor.model.metrics import Window
from kvdoctor.probes.cache.prompt import SLACK_TOKENS, TAIL_TOKENS, fresh_prompt, missing_digits
from kvdoctor.probes.cache.proof import (
    EXTERNAL_HITS,
    EXTERNAL_QUERIES,
    PROMPT_TOKENS,
    compare_texts,
    external_hit_tokens,
)
from kvdoctor.probes.cache.replies import Generation, SglangSettings
from kvdoctor.probes.cache.servers import GENERATED_TOKENS, Coordinator, EngineServer, MpServer
from kvdoctor.probes.cache.storing import StoreWatch, prove_in_directory
from kvdoctor.probes.recorder import Fault, Recorder, Unproven
from kvdoctor.probes.result import format_time
from kvdoctor.products.vllm.series import CACHE_CONFIG

CHUNKS = 3
DEFAULT_CHUNK_SIZE = 256
_LARGEST_BLOCK = 2**16


@dataclass
class CacheTrip:
    engine: EngineServer
    replica: EngineServer | None
    server: MpServer | None
    coordinator: Coordinator | None
    recorder: Recorder
    may_reset: bool
    replica_may_miss: bool
    wait: float

    def run(self, chunk_size: int | None) -> None:
        recorder = self.recorder
        recorder.begin("connect")
        model = self.engine.choose_model()
        if self.replica:
            self.replica.choose_model(model.id)
        cache_config = _cache_config(self.engine)
        sglang = self.engine.sglang_settings()
        block = min(sglang.page_size or 0, _LARGEST_BLOCK) if sglang else _block_size(cache_config)
        reported = self.server.status().chunk_size if self.server else max(DEFAULT_CHUNK_SIZE, block)
        chunk_size = chunk_size or reported
        chunks = _chunks_that_fit(chunk_size, model.max_model_len)
        watch = StoreWatch(self.engine, self.server, self.wait)
        recorder.passed(f"model {model.id}, chunks of {chunk_size} tokens")

        recorder.begin("cold request")
        prompt = fresh_prompt(chunks * chunk_size + TAIL_TOKENS)
        cold = self.engine.generate(prompt)
        recorder.passed(
            f"first token of a fresh prompt of {cold.prompt_tokens:,} tokens", seconds=cold.first_token_seconds
        )

        if sglang and not sglang.has_outside_tier and not self.replica:
            self._repeat_on_its_own_cache(prompt, cold, sglang)
            return
        recorder.begin("store")
        if sglang and sglang.hicache_storage_backend:
            _require_prompt_use_of_storage(sglang)
        store_seen = watch.prove(chunks, cold.prompt_tokens, recorder)
        if self.server and self.coordinator:
            with recorder.trip():
                recorder.begin("directory")
                prove_in_directory(self.engine.tokenize(prompt), self.server, self.coordinator, self.wait)
                recorder.passed("the coordinator lists every chunk of this prompt", proves="store of this prompt")
        has_local_cache = cache_config.get("enable_prefix_caching") != "False"
        if has_local_cache and not self.replica and not self.may_reset:
            self._stop_at_the_store(watch, store_seen)
        else:
            self._repeat(prompt, cold, chunk_size, store_seen)

    def _stop_at_the_store(self, watch: StoreWatch, store_seen: bool) -> None:
        if not store_seen:
            self.recorder.unproven(watch.why_unproven())
        self.recorder.begin("hit")
        self.recorder.unproven(
            f"{'only the store was proven: ' if store_seen else ''}{self.engine.dialect.title} would serve a repeat "
            "from its own cache. Name a second engine with --replica, or pass --reset-local-cache"
        )

    def _repeat(self, prompt: str, cold: Generation, chunk_size: int, store_seen: bool) -> None:
        recorder, engine = self.recorder, self.replica or self.engine
        if self.may_reset:
            recorder.begin("reset")
            engine.reset_prefix_cache(self.wait)
            recorder.passed(f"{engine.dialect.title}'s own prefix cache was emptied")

        recorder.begin("hit")
        before = engine.metrics()
        warm = engine.prefill(prompt)
        # The counters can trail the reply. With the request's own counts they only help to explain a miss.
        wait = self.wait if PROMPT_TOKENS in before.series and not warm.stats else 0
        counters = engine.watch(before, lambda window: window.increase(PROMPT_TOKENS) >= warm.prompt_tokens, wait)
        if not (served := external_hit_tokens(warm, counters, chunk_size)):
            raise self._miss(engine, warm, counters, store_seen)
        if not store_seen:
            recorder.result.proven.append("store")
        detail = (
            f"the external cache gave {engine.name} {served:,} of {warm.prompt_tokens:,} tokens; first token in "
            f"{format_time(warm.first_token_seconds)} against {format_time(cold.first_token_seconds)} cold"
        )
        recorder.passed(detail, proves="hit", seconds=warm.first_token_seconds)

        self._compare(engine, prompt, cold)

    def _repeat_on_its_own_cache(self, prompt: str, cold: Generation, settings: SglangSettings) -> None:
        """With no tier outside the process, a reset would only cost it all that it holds."""
        self.recorder.begin("local hit")
        warm = self.engine.prefill(prompt)
        detail = f"its own cache gave {warm.cached_tokens or 0:,} of {warm.prompt_tokens:,} tokens"
        if (warm.cached_tokens or 0) < warm.prompt_tokens / 2:
            if not settings.disable_radix_cache:
                why = "another data-parallel rank took the repeat" if settings.dp_size > 1 else "it was evicted at once"
                raise Unproven(f"{detail}; perhaps {why}, so run it again")
            summary = f"{self.engine.name} computed a repeated prompt again: its radix cache is off."
            raise Fault(CACHE_FAILED, summary, detail, "Remove --disable-radix-cache, or the setting that implies it.")
        self.recorder.passed(detail, proves="local hit", seconds=warm.first_token_seconds)
        self.recorder.not_checked(f"external cache of {self.engine.name}", "it has none")
        self._compare(self.engine, prompt, cold)

    def _compare(self, engine: EngineServer, prompt: str, cold: Generation) -> None:
        self.recorder.begin("same text")
        compare_texts(cold, engine.generate(prompt), missing_digits(prompt))
        self.recorder.passed(repr(cold.text), proves="same text")

    def _miss(self, engine: EngineServer, warm: Generation, counters: Window, store_seen: bool) -> Fault | Unproven:
        detail = f"the external cache gave {engine.name} 0 of {warm.prompt_tokens:,} tokens"
        if self.replica and self.replica_may_miss:
            return Unproven(f"{detail}, but that engine is not known to share this cache")
        summary = f"A prompt that {self.engine.name} had just computed was not served by the external cache."
        unasked = not warm.stats and EXTERNAL_HITS in counters.last.series and not counters.increase(EXTERNAL_QUERIES)
        if unasked or ((sglang := engine.sglang_settings()) and not sglang.has_outside_tier):
            fix = f"{engine.name} asked no external cache. {engine.dialect.add_a_cache}"
        elif store_seen and self.replica:
            fix = (
                "The prompt was stored, so the replica looks elsewhere or under other keys. Run `kvdoctor check` on "
                "both engines' settings and logs: they need the same server, model path and parallel sizes."
            )
        else:
            fix = (
                "Run `kvdoctor check` on the engines' settings and logs: their cache server or store may be down, "
                "they may share no tier, or PYTHONHASHSEED may differ. If a chunk is longer than the probe's prompt, "
                "pass --chunk-size."
            )
        return Fault(CACHE_FAILED, summary, detail, fix)


def _require_prompt_use_of_storage(settings: SglangSettings) -> None:
    if settings.hicache_write_policy != "write_through":
        raise Unproven(f"under --hicache-write-policy {settings.hicache_write_policy}, a prompt is not stored at once")
    if settings.hicache_storage_prefetch_policy == "best_effort":
        raise Unproven("under --hicache-storage-prefetch-policy best_effort, a repeat does not wait for the store")


def _cache_config(engine: EngineServer) -> dict[str, str]:
    samples = engine.metrics().series.get(CACHE_CONFIG)
    return samples[0].labels if samples else {}


def _block_size(cache_config: dict[str, str]) -> int:
    """A chunk is at least one block, and a hybrid model's blocks are larger than the usual chunk."""
    size = cache_config.get("block_size", "")
    return min(int(size), _LARGEST_BLOCK) if size.isdecimal() else 0


def _chunks_that_fit(chunk_size: int, context: int | None) -> int:
    if not context:
        return CHUNKS
    fitting = (context - TAIL_TOKENS - GENERATED_TOKENS - SLACK_TOKENS) // chunk_size
    if fitting < 1:
        raise Unproven(f"the model's context of {context:,} tokens has no room for a chunk of {chunk_size:,}")
    return min(CHUNKS, fitting)
