"""Record the incident that `kvdoctor demo --tui` plays: Redis is told not to evict, and steady traffic fills it.

Usage: scripts/in-lab .venv/bin/python -m scripts.record_demo
"""

import itertools
import json
import lzma
import os
import re
from pathlib import Path

from tests.real import lab
from tests.real.lab.stack import ONE_CHUNK_PROMPT_TOKENS

OUTPUT = Path(__file__).parents[1] / "kvdoctor/demo/redis-fills.json.xz"
TENANTS = {"search": 0.25, "support": 0.2, "batch": None}
HEALTHY_FRAMES = 7
FRAMES_WHILE_FULL = 9


def main() -> None:
    redis = lab.Redis({"maxmemory": "320mb", "maxmemory-policy": "allkeys-lru"}, port=6379)
    coordinator = lab.Coordinator(port=9300)
    server = lab.MPServer(redis=redis, coordinator=coordinator, port=8080)
    engine = lab.VLLM(mp_server=server, port=8000)
    routes = {
        engine: ("/metrics",),
        server: ("/metrics", "/status", "/config"),
        coordinator: ("/metrics", "/quota", "/quota/config"),
    }
    frames, full_for = [], 0
    with redis, coordinator, server, engine:
        for salt, quota in TENANTS.items():
            if quota:
                coordinator.set_quota(salt, quota)
        for step in itertools.count():
            if step == HEALTHY_FRAMES:
                redis.client.config_set("maxmemory-policy", "noeviction")
            serve_traffic(engine, server, step)
            frame = {each.url: {route: each.request("GET", route).text for route in routes[each]} for each in routes}
            frames.append(frame | {redis.url: {"INFO": raw_info(redis)}})
            full_for += "errorstat_OOM" in frames[-1][redis.url]["INFO"]
            print(f"frame {step}, full for {full_for}", flush=True)
            if full_for == FRAMES_WHILE_FULL:
                break
    text = json.dumps({"version": 1, "frames": frames})
    for private, neutral in ((os.environ["KVDOCTOR_LAB"], "/opt/lab"), (str(redis.folder), "/data")):
        text = text.replace(private, neutral)
    OUTPUT.write_bytes(lzma.compress(re.sub(r"os:Linux [^\\]*", "os:Linux", text).encode()))


def serve_traffic(engine: lab.VLLM, server: lab.MPServer, step: int) -> None:
    """A new prompt, and repeats of it that are served in turn by the GPU, by L1 and by Redis."""
    salt = list(TENANTS)[step % len(TENANTS)]
    prompt = lab.fresh_prompt(ONE_CHUNK_PROMPT_TOKENS)
    engine.complete(prompt, salt, max_tokens=1)
    engine.complete(prompt, salt, max_tokens=1)
    engine.reset_prefix_cache()
    engine.complete(prompt, salt, max_tokens=1)
    engine.reset_prefix_cache()
    server.clear_l1()
    engine.complete(prompt, salt, max_tokens=1)


def raw_info(redis: lab.Redis) -> str:
    redis.client.set_response_callback("INFO", lambda reply, **_: reply.decode())
    return redis.client.execute_command("INFO")


if __name__ == "__main__":
    main()
