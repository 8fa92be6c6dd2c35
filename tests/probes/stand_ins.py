"""Small servers that speak for vLLM, the MP server and an lm:// store, so that faults can be injected."""

import contextlib
import json
import re
import socket
import socketserver
import struct
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.probes.proxy import serving

CHUNK = 256


def count_tokens(text):
    """One for each word, digit and mark."""
    return len(re.findall(r"[A-Za-z]+|[^ ]", text))


@contextlib.contextmanager
def closed_port():
    """A port that refuses connections, and that nothing else can take meanwhile."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (outcome := condition()):
        assert time.monotonic() < deadline, "the condition did not come about"
        time.sleep(0.01)
    return outcome


class LegacyStore:
    """`values` is what it holds. `on_put(key, value)` may replace the storing."""

    def __init__(self):
        self.values = {}
        self.on_put = self.values.__setitem__

    @contextlib.contextmanager
    def running(self):
        store, header = self, struct.Struct("=9i150s")

        class Handler(socketserver.StreamRequestHandler):
            def handle(self):
                while data := self.rfile.read(header.size):
                    command, length, *_, key = header.unpack(data)
                    if command == 1:
                        store.on_put(key, self.rfile.read(length))
                        continue
                    value = store.values.get(key) if command == 2 else b""
                    reply = struct.pack("=9i", 400 if value is None else 200, len(value or b""), *[0] * 7)
                    self.wfile.write(reply + (value or b""))

        with serving(socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler)) as self.port:
            self.url = f"lm://127.0.0.1:{self.port}"
            yield self


class _Http:
    def __init__(self):
        self.counters = Counter()
        self.requests = []
        self.authorizations = set()
        self.replies = {}
        """By route, a status and a text to give in place of the usual ones."""

    @contextlib.contextmanager
    def running(self):
        server = self

        class Handler(BaseHTTPRequestHandler):
            def answer(self):
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "null")
                server.requests.append(self.path)
                server.authorizations.add(self.headers["Authorization"])
                status, text = server.replies.get(self.path) or server.reply(self.path, body)
                self.send_response(status)
                self.end_headers()
                self.wfile.write((text if isinstance(text, str) else json.dumps(text)).encode())

            do_GET = do_POST = answer

            def log_message(self, *_):
                pass

        with serving(ThreadingHTTPServer(("127.0.0.1", 0), Handler)) as port:
            self.url = f"http://127.0.0.1:{port}"
            yield self

    def page(self):
        return "".join(f"{name} {value}\n" for name, value in list(self.counters.items()))


class Cache(_Http):
    """An external cache, with the HTTP side of an MP server."""

    def __init__(self):
        super().__init__()
        self.prompts = set()
        self.stores = self.stores_in_l2 = True
        self.counters["lmcache_mp_l1_eviction_loop_ticks_total"] = 1

    def store(self, prompt):
        if self.stores:
            self.prompts.add(prompt)
            chunks = count_tokens(prompt) // CHUNK
            self.counters["lmcache_mp_l2_store_submitted_objects_chunks_total"] += chunks
            self.counters["lmcache_mp_l2_store_completed_objects_chunks_total"] += chunks * self.stores_in_l2
            self.counters["lmcache_mp_l1_write_chunks_total"] += chunks

    def reply(self, route, body):
        replies = {
            "/metrics": self.page(),
            "/status": {"chunk_size": CHUNK, "cache_context_meta": {"1": {"model_name": "/small"}}},
        }
        return (200, replies[route]) if route in replies else (404, "")


class Engine(_Http):
    """vLLM. Without `stats` it answers as the in-process connector does."""

    def __init__(self, cache, *, stats=True, prefix_caching=True, context=2048):
        super().__init__()
        self.cache, self.stats, self.prefix_caching, self.context = cache, stats, prefix_caching, context
        self.local, self.loaded = set(), set()
        self.text = self.text_when_loaded = "{digits} one two"
        self.fields = set()
        """Those of all its completion requests."""
        self.counters.update(dict.fromkeys(("vllm:prompt_tokens_total", "vllm:external_prefix_cache_hits_total"), 0))
        self.counters[f'vllm:cache_config_info{{block_size="16",enable_prefix_caching="{prefix_caching}"}}'] = 1
        self.counters['vllm:num_requests_running{model_name="small"}'] = 0

    def reply(self, route, body):
        if route == "/v1/completions":
            return 200, self._complete(body)
        if route == "/reset_prefix_cache":
            self.local.clear()
        models = [{"id": "adapter", "parent": "small"}, {"id": "small", "max_model_len": self.context}]
        replies = {"/metrics": self.page(), "/v1/models": {"data": models}, "/reset_prefix_cache": {"success": True}}
        return (200, replies[route]) if route in replies else (404, "")

    def _complete(self, body):
        prompt, tokens = body["prompt"], count_tokens(body["prompt"])
        assert body["temperature"] == 0 and tokens + body["max_tokens"] <= self.context
        self.fields |= body.keys()
        local, external = self._look_up(prompt, tokens)
        usage = {"prompt_tokens": tokens}
        if not body.get("stream"):
            counts = {"num_vllm_cached_tokens": local, "num_lmcache_extra_cached_tokens": external}
            transfer = {"cached_token_stats": counts} if self.stats else None
            return {"choices": [{"text": " one"}], "usage": usage, "kv_transfer_params": transfer}
        assert body["stream_options"] == {"include_usage": True}
        digits = re.search(r"\d{4}(\d+)", prompt)[1]
        text = (self.text_when_loaded if prompt in self.loaded else self.text).format(digits=digits)
        choices = [{"text": character} for character in text]
        events = [*(json.dumps({"choices": [choice]}) for choice in choices), json.dumps({"usage": usage}), "[DONE]"]
        return "".join(f"data: {event}\n\n" for event in events)

    def _look_up(self, prompt, tokens):
        whole = tokens // CHUNK * CHUNK
        local = whole if prompt in self.local else 0
        external = whole if self.cache and not local and prompt in self.cache.prompts else 0
        if external:
            self.loaded.add(prompt)
        elif self.cache and not local:
            self.cache.store(prompt)
        if self.prefix_caching:
            self.local.add(prompt)
        self.counters["vllm:prompt_tokens_total"] += tokens
        self.counters["vllm:prefix_cache_hits_total"] += local
        self.counters["vllm:external_prefix_cache_hits_total"] += external
        self.counters["vllm:external_prefix_cache_queries_total"] += tokens - local if self.cache else 0
        return local, external
