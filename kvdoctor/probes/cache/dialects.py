"""What differs between the engines that `probe cache` can talk to."""

from msgspec import Struct


class Dialect(Struct, frozen=True):
    title: str
    reset_route: str
    add_a_cache: str


VLLM = Dialect("vLLM", "/reset_prefix_cache", "Start it with a KV connector in --kv-transfer-config.")
SGLANG = Dialect(
    "SGLang",
    "/flush_cache",
    "Start it with --enable-lmcache, or with --enable-hierarchical-cache and --hicache-storage-backend.",
)
