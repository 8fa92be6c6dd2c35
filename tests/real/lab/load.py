"""A stack whose model is small enough to serve steady traffic on a CPU, and that traffic."""

import contextlib
import json
import random
import threading
import time
import uuid

import httpx

from .lmcache import CHUNK_TOKENS, MPServer
from .redis import Redis
from .server import wait_for
from .slow_link import SlowLink
from .vllm import VLLM

REQUESTS_PER_SECOND = 6
DOCUMENTS = 20
DOCUMENT_TOKENS = 2 * CHUNK_TOKENS
QUESTION_TOKENS = 20
REDIS_DOCUMENTS = 30
"""About as many as fit in Redis."""
_MOST_IN_FLIGHT = 12
_TWO_NARROW_LAYERS = {"num_hidden_layers": 2, "hidden_size": 192, "num_attention_heads": 3, "intermediate_size": 192}


def _tokens(count, source=random):
    return source.choices(range(100, 40_000), k=count)


class Load:
    """Questions about a set of documents, at a steady rate. Change the attributes to change the traffic."""

    def __init__(self, engine):
        self.documents = DOCUMENTS
        self.timestamps = False
        self.salts = False
        self.answered = 0
        self._engine = engine
        self._stopped = threading.Event()
        self._slots = threading.Semaphore(_MOST_IN_FLIGHT)
        self._client = httpx.Client(base_url=engine.url, timeout=120, verify=False)

    def __enter__(self):
        threading.Thread(target=self._run, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._stopped.set()

    def wait_for_answers(self, count):
        target = self.answered + count
        wait_for(lambda: self.answered >= target, f"{count} more answers", timeout=600)

    def ask(self, document):
        prompt = [*_tokens(DOCUMENT_TOKENS, random.Random(document)), *_tokens(QUESTION_TOKENS)]
        if self.timestamps:
            prompt[:4] = _tokens(4)
        salt = uuid.uuid4().hex if self.salts else None
        body = {"model": self._engine.model, "prompt": prompt, "max_tokens": 1, "cache_salt": salt}
        self._client.post("/v1/completions", json=body).raise_for_status()
        self.answered += 1

    def _run(self):
        while not self._stopped.is_set():
            # On a machine that cannot keep up the rate falls, and no queue builds.
            self._slots.acquire()
            threading.Thread(target=self._ask_any, daemon=True).start()
            time.sleep(1 / REQUESTS_PER_SECOND)

    def _ask_any(self):
        with contextlib.suppress(httpx.HTTPError):
            self.ask(random.randrange(self.documents))
        self._slots.release()


class LoadedStack:
    """vLLM, the MP server and Redis under `load`. The nearer tiers are small, so Redis serves most hits."""

    def __init__(self):
        self.redis = Redis({"maxmemory": "48mb", "maxmemory-policy": "allkeys-lru"})
        self.link = SlowLink(self.redis)
        self.mp_server = MPServer("--eviction-ratio", 0.5, redis=self.link, l1_size_gb=0.04)
        self.vllm = VLLM(
            *("--load-format", "dummy", "--hf-overrides", json.dumps(_TWO_NARROW_LAYERS)),
            *("--max-model-len", 640, "--num-gpu-blocks-override", 21),
            mp_server=self.mp_server,
        )
        self.load = Load(self.vllm)
        self._started = contextlib.ExitStack()

    @property
    def urls(self):
        return [self.vllm.url, self.mp_server.url, self.link.url]

    def __enter__(self):
        with contextlib.ExitStack() as started:
            for part in (self.redis, self.link, self.mp_server, self.vllm):
                started.enter_context(part)
            for document in range(DOCUMENTS):
                self.load.ask(document)
            self.mp_server.clear_l1()
            started.enter_context(self.load)
            self._started = started.pop_all()
        return self

    def __exit__(self, *_):
        self._started.close()
