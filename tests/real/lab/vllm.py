"""vLLM on the CPU, serving a small model."""

import json
import random
from dataclasses import dataclass

from .lmcache import engine_environment
from .place import installed
from .server import HOST, HttpServer

# Also the ping's timeout: any shorter, and a busy machine puts the engine in degraded mode.
HEARTBEAT_SECONDS = 5
# A call sent to a server that has just died blocks the worker for this long. The default is 300.
CALL_TIMEOUT_SECONDS = 60
ONE_TOKEN_WORDS = ("time", "year", "way", "day", "man", "world", "life", "hand", "part", "eye", "place", "work")


def fresh_prompt(tokens=600):
    """A prompt of this many tokens that no cache has seen. Only whole chunks of 256 are stored."""
    return " ".join(random.choices(ONE_TOKEN_WORDS, k=tokens))


@dataclass(frozen=True)
class Completion:
    """vLLM's reply to a completion request."""

    reply: dict

    @property
    def text(self):
        return self.reply["choices"][0]["text"]

    @property
    def external_hit_tokens(self):
        """Tokens that LMCache supplied beyond vLLM's own prefix cache."""
        return self.reply["kv_transfer_params"]["cached_token_stats"]["num_lmcache_extra_cached_tokens"]


class VLLM(HttpServer):
    """vLLM in development mode, connected to `mp_server` if one is given. `arguments` are further flags."""

    model = "smollm2"
    start_seconds = 900

    def __init__(self, *arguments, mp_server=None, **options):
        super().__init__("vllm", ready_path="/health", **options)
        settings = {
            "GLOO_SOCKET_IFNAME": "lo",
            "VLLM_CACHE_ROOT": self.folder / "cache",
            "VLLM_CPU_KVCACHE_SPACE": 1,
            "VLLM_CPU_OMP_THREADS_BIND": "nobind",
            "VLLM_HOST_IP": HOST,
            "VLLM_SERVER_DEV_MODE": 1,
        }
        self.env = engine_environment() | settings | self.env
        self.command = [
            *(installed("engine/bin/vllm"), "serve", installed("model"), "--served-model-name", self.model),
            *("--host", HOST, "--port", self.port, "--dtype", "float32", "--enforce-eager"),
            *("--max-model-len", 2048, "--max-num-seqs", 4, "--max-num-batched-tokens", 1024),
            *("--enable-prefix-caching", "--enable-prompt-tokens-details"),
        ]
        if mp_server:
            self.command += ["--kv-transfer-config", json.dumps(mp_connector(mp_server))]
        self.command += arguments

    def complete(self, prompt, salt=None, max_tokens=4):
        """A greedy completion. `salt` is the tenant's cache_salt."""
        body = {
            "model": self.model,
            "prompt": prompt,
            "max_tokens": max_tokens,
            "temperature": 0,
            "cache_salt": salt,
            "kv_transfer_params": {"cached_token_stats": True},
        }
        return Completion(self.request("POST", "/v1/completions", json=body, timeout=280).json())

    def reset_prefix_cache(self):
        """Empty vLLM's own cache, so that the next repeat has to come from LMCache."""
        self.request("POST", "/reset_prefix_cache")

    def degraded_clients(self):
        """How many of its two MP clients, the scheduler and the worker, now take the server for lost."""
        log = self.log()
        return log.count("entering degraded mode") - log.count("resuming normal operation")


def mp_connector(mp_server):
    return {
        "kv_connector": "LMCacheMPConnector",
        "kv_role": "kv_both",
        "kv_connector_extra_config": {
            "lmcache.mp.host": f"tcp://{HOST}",
            "lmcache.mp.port": mp_server.zmq_port,
            "lmcache.mp.heartbeat_interval": HEARTBEAT_SECONDS,
            "lmcache.mp.mq_timeout": CALL_TIMEOUT_SECONDS,
        },
    }
