"""Recognising the programs of a KV-cache stack by their command lines."""

import re
from collections.abc import Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from kvdoctor.launch.flags import Argument, parse_flags
from kvdoctor.model import UNKNOWN, Role, Setting


class Program(Struct, frozen=True):
    name: str
    role: Role
    commands: tuple[str, ...]
    """The executable or Python module, with its subcommand."""
    positionals: tuple[str, ...] = ()
    short_forms: Mapping[str, str] = {}


VLLM = Program(
    "vllm",
    Role.ENGINE,
    (
        "vllm serve",
        "vllm.entrypoints.cli.main serve",
        "vllm.entrypoints.openai.api_server",
        "vllm.entrypoints.api_server",
        "vllm.entrypoints.grpc_server",
        "dynamo.vllm",
    ),
    ("model",),
    {
        "tp": "tensor-parallel-size",
        "tensor-parallel": "tensor-parallel-size",
        "pp": "pipeline-parallel-size",
        "dp": "data-parallel-size",
        "dpl": "data-parallel-size-local",
        "dcp": "decode-context-parallel-size",
        "q": "quantization",
        "n": "nnodes",
    },
)
SGLANG = Program(
    "sglang",
    Role.ENGINE,
    ("sglang.launch_server", "sglang serve", "dynamo.sglang"),
    ("model",),
    {
        "model-path": "model",
        "tp": "tensor-parallel-size",
        "tp-size": "tensor-parallel-size",
        "pp": "pipeline-parallel-size",
        "pp-size": "pipeline-parallel-size",
        "dp": "data-parallel-size",
        "dp-size": "data-parallel-size",
    },
)
REDIS = Program("redis", Role.STORE, ("redis-server", "redis-stack-server"), ("config",))
VALKEY = Program("valkey", Role.STORE, ("valkey-server",), ("config",))
PRODUCTION_STACK_ROUTER = Program("vllm-router", Role.ROUTER, ("vllm-router", "vllm_router.app"))
HYPERPOD_DAEMON = Program("ai-toolkit", Role.DAEMON, ("ai-toolkit",))
PROGRAMS = (
    VLLM,
    SGLANG,
    REDIS,
    VALKEY,
    PRODUCTION_STACK_ROUTER,
    HYPERPOD_DAEMON,
    Program(
        "lmcache",
        Role.MP_SERVER,
        ("lmcache server", "lmcache.v1.multiprocess.server", "lmcache.v1.multiprocess.http_server"),
    ),
    Program("lmcache", Role.COORDINATOR, ("lmcache coordinator", "lmcache.v1.mp_coordinator")),
    Program(
        "lmcache_server",
        Role.LEGACY_SERVER,
        (
            "lmcache_server",
            "lmcache_experimental_server",
            "lmcache_v0_server",
            "lmcache.v1.server",
            "lmcache.experimental.server",
            "lmcache.server",
        ),
        ("host", "port", "device"),
    ),
    Program("lmcache_controller", Role.ROUTER, ("lmcache_controller", "lmcache.v1.api_server")),
    Program("dynamo-frontend", Role.ROUTER, ("dynamo.frontend",)),
    Program("mooncake", Role.STORE, ("mooncake_master",)),
)

LAUNCH_COMMAND = re.compile(
    "|".join(re.escape(command).replace(r"\ ", r"[\s\\]+") for program in PROGRAMS for command in program.commands)
)
_BY_COMMAND = {tuple(command.split()): program for program in PROGRAMS for command in program.commands}
_PYTHON = re.compile(rf"python[\d.]*|{UNKNOWN}")


class Invocation(Struct, frozen=True):
    program: Program
    flags: list[Setting]
    complete: bool
    """False when an argument that cannot be resolved may stand for any flags."""


def executable_name(word: str) -> str:
    return word.rpartition("/")[2]


def find_program(words: Sequence[str]) -> tuple[Program, int] | None:
    """The program that a command line runs, and the index of its first argument."""
    start = 0
    if words and _PYTHON.fullmatch(executable_name(words[0])):
        start = 1
        while start < len(words) and words[start].startswith("-"):
            start += 2 if words[start] in ("-W", "-X") else 1
    if start >= len(words):
        return None
    head = executable_name(words[start])
    for command in ((head, *words[start + 1 : start + 2]), (head,)):
        if program := _BY_COMMAND.get(command):
            return program, start + len(command)
    return None


def _as_directives(arguments: Sequence[Argument]) -> list[Argument]:
    """Every word up to the next flag belongs to the directive, as in `--save 60 1`. None of them is a config file."""
    joined: list[Argument] = []
    for argument in arguments:
        follows_value = len(joined) > 1 and joined[-2].text.startswith("--") and not joined[-1].text.startswith("--")
        if follows_value and not argument.text.startswith("--") and argument.text != UNKNOWN:
            joined[-1] = replace(joined[-1], text=f"{joined[-1].text} {argument.text}")
        else:
            joined.append(argument)
    return joined


def invoke(program: Program, arguments: Sequence[Argument]) -> Invocation:
    if program in (REDIS, VALKEY):
        arguments = _as_directives(arguments)
    flags, loose = parse_flags(arguments, program.short_forms)
    given = {flag.name for flag in flags}
    expected = [name for name in program.positionals if name not in given]
    positional = [argument.as_setting(name) for name, argument in zip(expected, loose, strict=False)]
    complete = all(argument.text != UNKNOWN for argument in loose[len(expected) :])
    return Invocation(
        program, positional + flags, complete and not any(flag.name == "config" for flag in positional + flags)
    )
