"""SGLang's commands, ports and routes."""

from kvdoctor.model import Component, Role
from kvdoctor.products.base import Engine, Page, Program, Protocol, Socket
from kvdoctor.products.catalogue.flags import CommandLine, UsualNames
from kvdoctor.products.sglang import series, server_info
from kvdoctor.products.sglang.features import FEATURES

_LOOPBACK = "127.0.0.1"

# Checks know the flags that both engines have by vLLM's names.
_VLLM_NAMES = {
    "model": "model",
    "tp": "tensor-parallel-size",
    "pp": "pipeline-parallel-size",
    "dp": "data-parallel-size",
}


def _sockets(engine: Component) -> list[Socket]:
    sockets = [] if "dynamo.sglang" in engine.command else [Socket(Protocol.HTTP, "port", 30000, "host", _LOOPBACK)]
    side = engine.flag("disaggregation-mode")
    if side and side.value == "prefill" and not engine.integer_flag("node-rank"):
        # Dynamo picks a free port where none is given.
        sockets.append(
            Socket(Protocol.OTHER, "disaggregation-bootstrap-port", 8998 if sockets else None, "host", _LOOPBACK)
        )
    return sockets


def _more_kv_room(engine: Component) -> str:
    return "Raise --mem-fraction-static, lower --max-running-requests, use an fp8 KV cache, or add replicas."


SGLANG = Program(
    "sglang",
    Role.ENGINE,
    ("sglang.launch_server", "sglang serve", "dynamo.sglang"),
    ("model",),
    UsualNames(CommandLine("sglang"), _VLLM_NAMES),
    sockets=_sockets,
    routes=(server_info.ROUTES,),
    health_route="/health",
    health_waits=True,
)
SGLANG_ENGINE = Engine(
    title="SGLang",
    programs=(SGLANG,),
    pages=(Page("sglang:", "sglang", SGLANG),),
    series=series.SERIES,
    features=FEATURES,
    read_page=series.split_hits,
    read_reply=server_info.read_reply,
    running_limit_flag="max-running-requests",
    more_kv_room=_more_kv_room,
    memory_share_flag="mem-fraction-static",
    session_affinity="Put SGLang's router in front with its cache_aware policy, aware of the data-parallel ranks.",
    advice_words={
        "--gpu-memory-utilization": "--mem-fraction-static",
        "--max-model-len": "--context-length",
        "--max-num-seqs": "--max-running-requests",
        "--max-num-batched-tokens": "--chunked-prefill-size",
        "--block-size": "--page-size",
        "--enforce-eager": "--disable-cuda-graph",
        "VLLM_HOST_IP": "SGLANG_HOST_IP",
        "VLLM_RPC_BASE_PATH or TMPDIR": "TMPDIR",
        "VLLM_NIXL_SIDE_CHANNEL_PORT": "--disaggregation-bootstrap-port",
    },
    transfer_failures=series.TRANSFER_FAILURES,
    store_failures=series.STORE_FAILURES,
)
