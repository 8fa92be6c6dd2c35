"""The servers of a cache round trip. Every method raises `Fault` or `Unproven`."""

import time
from collections.abc import Callable
from typing import Any, TypeVar
from urllib.parse import urlsplit, urlunsplit

import msgspec

from kvdoctor.checks.lifecycle.round_trips import CACHE_FAILED
from kvdoctor.errors import KvdoctorError
from kvdoctor.inputs.intake import Document
from kvdoctor.inputs.readings.metrics import parse_metrics
from kvdoctor.live.http import Reply, open_client, request
from kvdoctor.live.network import LIVE_SCOPE, Unreachable
from kvdoctor.live.urls import checked_address
from kvdoctor.model import Outcome, Scrape
from kvdoctor.model.metrics import Window
from kvdoctor.model.options import Access
from kvdoctor.model.units import listing
from kvdoctor.probes.cache.dialects import SGLANG, VLLM
from kvdoctor.probes.cache.replies import (
    CachedTokenStats,
    Completion,
    Generation,
    Lookup,
    Model,
    Models,
    MpStatus,
    Registration,
    Reset,
    SglangReply,
    SglangSettings,
    Tokenized,
)
from kvdoctor.probes.recorder import Fault, Unproven
from kvdoctor.products.sglang.server_info import ROUTES as SERVER_INFO

T = TypeVar("T")
GENERATED_TOKENS = 8
POLL_SECONDS = 0.25
_QUOTED_CHARACTERS = 200


class Server:
    def __init__(self, url: str, access: Access) -> None:
        url = url if "://" in url else f"http://{url}"
        address, parts = checked_address(url), urlsplit(url)
        if address.scheme not in ("http", "https"):
            raise KvdoctorError(f"{url}: use an http:// or https:// address; `probe store` takes a store's")
        path = parts.path.rstrip("/").removesuffix("/metrics").removesuffix("/v1")
        self.name = f"{address.scheme}://{address}{path}"
        self._base = urlunsplit((parts.scheme, parts.netloc, path, "", ""))
        self._timeout = access.timeout
        self._client = open_client(address.scheme == "https", access.token, access.ca_file)

    def metrics(self) -> Scrape:
        """Empty when it serves none."""
        reply = self._send("GET", "/metrics")
        text = reply.text if reply.status == 200 else ""
        return parse_metrics(Document(f"{self.name}/metrics", LIVE_SCOPE, text, first_line=0), time.time())

    def watch(self, before: Scrape, done: Callable[[Window], bool], seconds: float) -> Window:
        """The counters since `before`, as soon as they satisfy `done` or the time is up."""
        deadline, pause = time.monotonic() + seconds, POLL_SECONDS
        while not done(window := Window(before, self.metrics())) and (left := deadline - time.monotonic()) > 0:
            time.sleep(min(pause, left))
            pause *= 1.5
        return window

    def close(self) -> None:
        self._client.close()

    def _send(self, method: str, route: str, body: object = None, timeout: float | None = None) -> Reply:
        try:
            return request(
                self._client, method, self._base + route, time.monotonic() + (timeout or self._timeout), body
            )
        except Unreachable as failure:
            if failure.outcome is Outcome.DENIED:
                raise Unproven(f"{self.name}: {failure.detail}") from None
            fix = "Check that it runs and that this machine can reach it."
            if timeout and failure.outcome is Outcome.TIMED_OUT:
                fix = "If its queue is long, raise --time-limit. An engine that is idle and hangs needs a restart."
            summary = f"{self.name} did not answer {method} {route}: {failure.detail}."
            raise Fault(CACHE_FAILED, summary, f"{self.name}{route}: {failure.detail}", fix, self.name) from None

    def _ask(self, route: str, kind: type[T], body: object = None) -> T:
        reply = self._send("POST" if body else "GET", route, body)
        return self._decoded(route, self._accepted(route, reply), kind)

    def _accepted(self, route: str, reply: Reply) -> str:
        detail = f"{self.name}{route} answers HTTP {reply.status}"
        if reply.status in (401, 403):
            raise Unproven(f"{detail}; pass a valid --token")
        if reply.status >= 500:
            raise self._server_error(f"{detail}: {reply.text[:_QUOTED_CHARACTERS]}")
        if reply.status != 200:
            raise Unproven(f"{detail}: {reply.text[:_QUOTED_CHARACTERS]}")
        return reply.text

    def _server_error(self, detail: str) -> Fault:
        summary = f"{self.name} answered the probe with an error."
        return Fault(CACHE_FAILED, summary, detail, "Run `kvdoctor check` on its log.", self.name)

    def _decoded(self, route: str, text: str, kind: type[T]) -> T:
        try:
            return msgspec.json.decode(text, type=kind)
        except (msgspec.DecodeError, RecursionError):
            raise Unproven(f"{self.name}{route} gave a reply that kvdoctor does not know") from None


class MpServer(Server):
    def status(self) -> MpStatus:
        for route in ("/status", "/api/status"):
            if (reply := self._send("GET", route)).status != 404:
                return self._decoded(route, self._accepted(route, reply), MpStatus)
        raise Unproven(f"{self.name} has no /status; --mp-server takes the MP server's HTTP port")


class Coordinator(Server):
    def lists(self, tokens: list[int], engine: Registration) -> bool:
        """Whether its directory has a place for every chunk of these tokens."""
        body = {"token_ids": tokens, "model_name": engine.model_name, "world_size": engine.world_size}
        entries = self._ask("/directory/lookup", Lookup, body).results
        return bool(entries) and all(entry.placements for entry in entries)


class EngineServer(Server):
    def __init__(self, url: str, access: Access, model: str, time_limit: float) -> None:
        super().__init__(url, access)
        self._model = model
        self._time_limit = time_limit
        self.dialect = VLLM
        """Known once a model is chosen."""

    def choose_model(self, name: str = "") -> Model:
        """The model of this name, else the one that the user named, else the base model."""
        name = name or self._model
        models = self._ask("/v1/models", Models).data
        model = next((each for each in models if (each.id == name if name else not each.parent)), None)
        if not model:
            served = listing([each.id for each in models]) or "nothing"
            raise Unproven(f"{self.name} serves {served}, not {name or 'a base model'}")
        self._model, self.dialect = model.id, SGLANG if model.owned_by == "sglang" else VLLM
        return model

    def sglang_settings(self) -> SglangSettings | None:
        if self.dialect is not SGLANG:
            return None
        route = next((each for each in SERVER_INFO if self._send("GET", each).status != 404), SERVER_INFO[0])
        return self._ask(route, SglangSettings)

    def tokenize(self, prompt: str) -> list[int]:
        return self._ask("/tokenize", Tokenized, {"model": self._model, "prompt": prompt}).tokens

    def generate(self, prompt: str) -> Generation:
        """Streamed, which shows when the first token came.

        It asks for no logprobs: vLLM compiles that path at its first use, and every other client waits meanwhile.
        """
        began = time.monotonic()
        reply = self._complete(prompt, max_tokens=GENERATED_TOKENS, stream=True, stream_options={"include_usage": True})
        events = [line.removeprefix("data:").strip() for line in reply.text.split("\n") if line.startswith("data:")]
        parts = [self._completion(event) for event in events if event != "[DONE]"]
        if "[DONE]" not in events:
            raise self._server_error(f"the reply of {self.name} broke off")
        return Generation.of(parts, reply.began - began)

    def prefill(self, prompt: str) -> Generation:
        """One token, not streamed: only such a reply carries LMCache's counts for the request."""
        began = time.monotonic()
        if self.dialect is SGLANG:
            return self._sglang_prefill(prompt, began)
        reply = self._complete(prompt, max_tokens=1, kv_transfer_params={"cached_token_stats": True})
        return Generation.of([self._completion(reply.text)], reply.began - began)

    def _sglang_prefill(self, prompt: str, began: float) -> Generation:
        """Its own route gives the counts without --enable-cache-report."""
        body = {"text": prompt, "sampling_params": {"max_new_tokens": 1, "temperature": 0}}
        reply = self._send("POST", "/generate", body, self._time_limit)
        answer = self._decoded("/generate", self._accepted("/generate", reply), SglangReply)
        counts, tiers = answer.meta_info, answer.meta_info.cached_tokens_details
        external = tiers.host + (tiers.storage or 0) if tiers else 0
        stats = CachedTokenStats(local=counts.cached_tokens - external, external=external)
        return Generation(answer.text, reply.began - began, counts.prompt_tokens, counts.cached_tokens, stats)

    def reset_prefix_cache(self, patience: float) -> None:
        """An engine declines while a request or a store still holds blocks."""
        route, deadline = self.dialect.reset_route, time.monotonic() + patience
        while True:
            reply = self._send("POST", route)
            if self.dialect is SGLANG:
                if reply.status != 400:
                    self._accepted(route, reply)
                    return
            elif reply.status == 404:
                raise Unproven("vLLM has /reset_prefix_cache only with VLLM_SERVER_DEV_MODE=1; use --replica")
            # Older releases reply with nothing.
            elif not (text := self._accepted(route, reply)) or self._decoded(route, text, Reset).success:
                return
            if time.monotonic() > deadline:
                raise Unproven(
                    f"{self.dialect.title} declines to reset its cache while it serves requests; use --replica"
                )
            time.sleep(2 * POLL_SECONDS)

    def _complete(self, prompt: str, **fields: Any) -> Reply:
        # A model's own generation_config.json may set a penalty, which would work against the prompt's design.
        body = {"model": self._model, "prompt": prompt, "temperature": 0, "repetition_penalty": 1.0, **fields}
        reply = self._send("POST", "/v1/completions", body, self._time_limit)
        self._accepted("/v1/completions", reply)
        return reply

    def _completion(self, text: str) -> Completion:
        completion = self._decoded("/v1/completions", text, Completion)
        if completion.error or any(choice.finish_reason in ("error", "abort") for choice in completion.choices):
            raise self._server_error(f"{self.name} ended the request: {text[:_QUOTED_CHARACTERS]}")
        return completion
