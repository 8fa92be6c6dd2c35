"""The legs of a cache round trip, in order."""

from dataclasses import dataclass

from kvdoctor.checks.round_trips import CACHE_FAILED
from kvdoctor.effective.metrics import Window
from kvdoctor.probes.cache.prompt import SLACK_TOKENS, TAIL_TOKENS, fresh_prompt
from kvdoctor.probes.cache.proof import (
    EXTERNAL_HITS,
    EXTERNAL_QUERIES,
    PROMPT_TOKENS,
    compare_texts,
    external_hit_tokens,
)
from kvdoctor.probes.cache.replies import Generation
from kvdoctor.probes.cache.servers import GENERATED_TOKENS, Coordinator, MpServer, Vllm
from kvdoctor.probes.cache.storing import StoreWatch, prove_in_directory
from kvdoctor.probes.recorder import Fault, Recorder, Unproven
from kvdoctor.probes.result import format_time

CHUNKS = 3
DEFAULT_CHUNK_SIZE = 256
_LARGEST_BLOCK = 2**16


@dataclass
class CacheTrip:
    engine: Vllm
    replica: Vllm | None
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
        reported = (
            self.server.status().chunk_size if self.server else max(DEFAULT_CHUNK_SIZE, _block_size(cache_config))
        )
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

        recorder.begin("store")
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
            f"{'only the store was proven: ' if store_seen else ''}vLLM would serve a repeat from its own cache. "
            "Name a second engine with --replica, or pass --reset-local-cache"
        )

    def _repeat(self, prompt: str, cold: Generation, chunk_size: int, store_seen: bool) -> None:
        recorder, engine = self.recorder, self.replica or self.engine
        if self.may_reset:
            recorder.begin("reset")
            engine.reset_prefix_cache(self.wait)
            recorder.passed("vLLM's own prefix cache was emptied")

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

        recorder.begin("same text")
        compare_texts(cold, engine.generate(prompt))
        recorder.passed(repr(cold.text), proves="same text")

    def _miss(self, engine: Vllm, warm: Generation, counters: Window, store_seen: bool) -> Fault | Unproven:
        detail = f"the external cache gave {engine.name} 0 of {warm.prompt_tokens:,} tokens"
        if self.replica and self.replica_may_miss:
            return Unproven(f"{detail}, but that engine is not known to share this cache")
        summary = f"A prompt that {self.engine.name} had just computed was not served by the external cache."
        if not warm.stats and EXTERNAL_HITS in counters.last.series and not counters.increase(EXTERNAL_QUERIES):
            fix = f"{engine.name} asked no external cache. Start it with a KV connector in --kv-transfer-config."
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


def _cache_config(engine: Vllm) -> dict[str, str]:
    samples = engine.metrics().series.get("vllm:cache_config_info")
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
