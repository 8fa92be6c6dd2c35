"""The findings that the probes raise. They have no judge, since only a round trip can show them."""

from kvdoctor.checks.base import Check
from kvdoctor.model import Effect, Severity

STORE_FAILED = Check(
    id="store-round-trip-failed",
    title="The store does not keep a chunk-sized value",
    severity=Severity.CRITICAL,
    needs="`kvdoctor probe store`, or `probe gpu --store`",
    why="A store that is full, read-only or evicting at once still answers pings, and LMCache still reports itself "
    "healthy. Every prompt that needed the store is computed again.",
    remedy="Make room in the store or bring it back, then run the probe again.",
    reports=(Effect.STORE_WRITES_FAIL,),
    caused_by=("redis-cannot-evict", "target-unreachable"),
)
STORE_CORRUPTS = Check(
    id="store-corrupts-data",
    title="The store returns other bytes than it was given",
    severity=Severity.CRITICAL,
    needs="`kvdoctor probe store`, or `probe gpu --store`",
    why="An engine uses the KV data that it loads as it comes, so a changed chunk gives wrong answers and no error.",
    remedy="Take the store out of the engines' settings. Probe it again from its own machine, to tell the store from "
    "a proxy or the network, and empty it before it is used again.",
    effects=(Effect.DATA_CORRUPT,),
)
CACHE_FAILED = Check(
    id="cache-round-trip-failed",
    title="A fresh prompt is not stored, or not served by the external cache",
    severity=Severity.CRITICAL,
    needs="`kvdoctor probe cache`",
    why="vLLM keeps answering when its external cache does nothing, and its own prefix cache hides that from a plain "
    "repeat. Every other replica computes the prompt again.",
    remedy="Run `kvdoctor check` on the engine's settings and log to find the cause.",
    reports=(Effect.STORE_WRITES_FAIL, Effect.NOTHING_STORED),
    caused_by=(
        "store-round-trip-failed",
        "l2-stores-failing",
        "worker-not-registered",
        "mp-server-unreachable",
        "mp-server-unhealthy",
        "target-unreachable",
        "engine-crashed",
        "nothing-stored",
    ),
)
CACHE_CHANGES_TEXT = Check(
    id="cache-changes-output",
    title="A prompt served by the external cache gives another text",
    severity=Severity.CRITICAL,
    needs="`kvdoctor probe cache`",
    why="At temperature 0 the same prompt gives the same text, unless two tokens are nearly tied. A clear difference "
    "means that the loaded KV data is not what the engine would have computed.",
    remedy="Stop sharing this cache until the engines agree on the model's weights, the KV dtype and the attention "
    "backend, and `kvdoctor probe store` passes on its store. Then empty it.",
    reports=(Effect.DATA_CORRUPT,),
)
GPU_FAILED = Check(
    id="gpu-round-trip-failed",
    title="A copy between the GPU and the host fails or hangs",
    severity=Severity.CRITICAL,
    needs="`kvdoctor probe gpu`",
    why="Every store and every load of KV data makes this copy.",
    remedy="Look for Xid errors in `dmesg` and at `nvidia-smi -q`, and drain the node if there are any.",
    reports=(Effect.GPU_FAULTY,),
)
GPU_CORRUPTS = Check(
    id="gpu-copy-corrupts-data",
    title="A tensor comes back changed from host memory",
    severity=Severity.CRITICAL,
    needs="`kvdoctor probe gpu`",
    why="The GPU's memory, the host's memory or the link between them changes data, so cached prompts can give wrong "
    "answers.",
    remedy="Drain the node. Check `nvidia-smi -q -d ECC,ROW_REMAPPER` and the host's memory errors, and empty the "
    "caches that it wrote to.",
    reports=(Effect.GPU_FAULTY,),
    effects=(Effect.DATA_CORRUPT,),
)
IPC_FAILED = Check(
    id="cuda-ipc-failed",
    title="A tensor cannot be shared with a second process",
    severity=Severity.WARNING,
    needs="`kvdoctor probe gpu`",
    why="In MP mode the LMCache server opens the workers' KV tensors over CUDA IPC. Where that fails, no worker can "
    "register. The in-process connector does not need it.",
    remedy="Use torch's default allocator, and give the engine and the MP server the same GPUs and one /dev/shm.",
)
