"""vLLM's commands, ports and routes."""

from kvdoctor.model import Component, Role
from kvdoctor.products.base import Engine, Page, Program, Protocol, Socket
from kvdoctor.products.catalogue import catalogue
from kvdoctor.products.catalogue.flags import CommandLine, UsualNames
from kvdoctor.products.vllm import series
from kvdoctor.products.vllm.features import FEATURES

_ROOM_TO_RAISE_BELOW = 0.9


def _sockets(engine: Component) -> list[Socket]:
    if "dynamo.vllm" in engine.command or engine.flag("headless"):
        return []
    return [Socket(Protocol.HTTP, "port", None if engine.flag("uds") else 8000)]


def _more_kv_room(engine: Component) -> str:
    share = engine.flag("gpu-memory-utilization")
    others = "lower --max-num-seqs, use --kv-cache-dtype fp8, or add GPUs or replicas"
    if share and share.number and share.number >= _ROOM_TO_RAISE_BELOW:
        return f"--gpu-memory-utilization is already {share.value}, so {others}."
    return f"Raise --gpu-memory-utilization{f' from {share.value}' if share else ''}, {others}."


VLLM = Program(
    "vllm",
    Role.ENGINE,
    ("vllm serve", "vllm.entrypoints.cli.main serve", "dynamo.vllm", *catalogue("vllm").section("entry_modules", None)),
    ("model",),
    UsualNames(CommandLine("vllm")),
    image="vllm-(?:openai|cpu).*",
    sockets=_sockets,
    routes=(("/version",),),
    health_route="/health",
)
VLLM_ENGINE = Engine(
    title="vLLM",
    programs=(VLLM,),
    pages=(Page("vllm:", "vllm", VLLM),),
    series=series.SERIES,
    features=FEATURES,
    read_page=series.read_settings,
    running_limit_flag="max-num-seqs",
    more_kv_room=_more_kv_room,
    memory_share_flag="gpu-memory-utilization",
    session_affinity=(
        "Run each rank as a server of its own behind a router that routes by session or prefix, or add a cache tier "
        "that the ranks share."
    ),
    transfer_failures=series.TRANSFER_FAILURES,
    store_failures=series.STORE_FAILURES,
)
