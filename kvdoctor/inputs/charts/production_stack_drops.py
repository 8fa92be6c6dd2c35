"""The values that production-stack's chart accepts and then does nothing with."""

import math
from collections.abc import Iterator

from kvdoctor.model import Dropped
from kvdoctor.model.units import GIB, parse_binary_size
from kvdoctor.model.versions import parse_version, within
from kvdoctor.syntax.tree import Node


def is_rendered_size(size: Node) -> bool:
    """The chart keeps a size only if Go's `int` makes a positive number of it."""
    return size.value >= 1 if isinstance(size.value, int | float) else size.text.isdecimal() and int(size.text) > 0


def of_engine(model: Node) -> Iterator[Dropped]:
    size = model.at("lmcacheConfig.cpuOffloadingBufferSize")
    if size and not is_rendered_size(size) and size.number != 0:
        whole = math.ceil(size.number or (parse_binary_size(size.text) or 0) / GIB)
        yield Dropped(
            size.setting("lmcacheConfig.cpuOffloadingBufferSize"),
            "the chart takes only a whole number, so LMCache falls back to 5 GiB for each worker",
            f"Write a whole number of GiB with no unit{f', such as {whole}' if whole else ''}.",
        )
    yield from _of_disaggregation(model)
    config = model["vllmConfig"]
    mounted = any(mount["mountPath"].text.rstrip("/") == "/dev/shm" for mount in model["extraVolumeMounts"])
    if model["shmSize"] and "tensorParallelSize" not in config and not mounted:
        parallel = any(
            word.text.replace("_", "-").startswith(("--tensor-parallel", "-tp")) for word in config["extraArgs"]
        )
        yield Dropped(
            model["shmSize"].setting("shmSize"),
            "the chart mounts /dev/shm only when vllmConfig.tensorParallelSize is set, "
            "so the pod gets 64 MiB of shared memory",
            f"Set vllmConfig.tensorParallelSize{' instead of passing the flag in extraArgs' if parallel else ' to 1'}.",
            certain=parallel,
        )


def _of_disaggregation(model: Node) -> Iterator[Dropped]:
    cache, own_image = model["lmcacheConfig"], model["repository"].text.endswith("lmcache/vllm-openai")
    replaced = any(each["name"].text in ("LMCACHE_ENABLE_PD", "LMCACHE_CONFIG_FILE") for each in model["env"])
    too_new = own_image and within(parse_version(model["tag"].text), "0.3.7")
    if cache["enablePD"].true and cache["enableNixl"].true and too_new and not replaced:
        yield Dropped(
            cache["enableNixl"].setting("lmcacheConfig.enableNixl"),
            "the chart renders LMCACHE_ENABLE_NIXL, which LMCache has not read since 0.3.7, "
            "so no KV data passes from prefill to decode",
            "Use an image from before LMCache 0.3.7, as the chart's tutorial does, "
            "or set LMCACHE_ENABLE_PD and the LMCACHE_PD_* variables in env.",
        )


def of_cache_server(server: Node, has_image_table: bool | None) -> Iterator[Dropped]:
    tag = server["tag"]
    if tag and has_image_table is not False and tag.text != (server.at("image.tag").text or "latest"):
        yield Dropped(
            tag.setting("cacheserverSpec.tag"),
            f"from chart 0.1.11 it is not read, "
            f"so the cache server runs the tag {server.at('image.tag').text or 'latest'}",
            f"Move it to cacheserverSpec.image.tag: {tag.text} "
            "(and the repository to cacheserverSpec.image.repository).",
            rename_to="cacheserverSpec.image.tag",
            certain=bool(has_image_table),
        )
    if server["env"]:
        yield Dropped(
            server["env"].setting("cacheserverSpec.env"),
            "the chart passes no variables to the cache server, which reads no size or eviction setting anyway",
            "Remove it. To bound the cache, use Redis or Valkey with maxmemory, or LMCache's MP server.",
        )


def of_absent_server(server: Node) -> Iterator[Dropped]:
    if "enabled" not in server:
        yield Dropped(
            Node("{...}", server.source, server.line, server.path).setting("cacheserverSpec"),
            "from chart 0.1.11 no cache server is rendered without cacheserverSpec.enabled, "
            "so the engines share nothing",
            "Point the engines at Redis or Valkey with maxmemory, "
            "or set cacheserverSpec.enabled: true (that server never evicts).",
        )
