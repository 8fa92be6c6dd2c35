"""Real servers for tests and benchmarks. They start only under scripts/in-lab; see docs/testing.md."""

from .cgroup import MemoryCgroup
from .cli import Kvdoctor, Result, python_with_torch
from .kubelet import Kubelet
from .kubernetes import ControlPlane
from .lmcache import Coordinator, LegacyServer, MPServer, StandaloneEngine
from .load import LoadedStack
from .monitoring import Alertmanager, Prometheus, Webhook
from .redis import Redis
from .server import HttpServer, LabError, Server, free_port, wait_for
from .stack import Stack
from .vllm import VLLM, Completion, fresh_prompt

__all__ = [
    "VLLM",
    "Alertmanager",
    "Completion",
    "ControlPlane",
    "Coordinator",
    "HttpServer",
    "Kubelet",
    "Kvdoctor",
    "LabError",
    "LegacyServer",
    "LoadedStack",
    "MPServer",
    "MemoryCgroup",
    "Prometheus",
    "Redis",
    "Result",
    "Server",
    "Stack",
    "StandaloneEngine",
    "Webhook",
    "free_port",
    "fresh_prompt",
    "python_with_torch",
    "wait_for",
]
