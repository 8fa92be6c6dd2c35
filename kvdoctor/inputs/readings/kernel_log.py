"""The kernel's record of the processes that it killed for memory, from `dmesg` or the journal."""

import re
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from kvdoctor.inputs.intake import Document, Intake
from kvdoctor.model import Basis, Instance, Role, Termination

_FRAGMENT = "Killed process "
_KILLED = re.compile(_FRAGMENT + r"(\d+) \(([^)\n]{1,40})\)")
_JOURNAL_LINE = re.compile(r" (?:kernel|systemd)(?:\[\d+\])?: |oom-kill|Killed process |\d,\d{6}[+-]\d\d:?\d\d ")
_KILLED_EXIT_CODE = 137
_MOST_KILLS = 100
# The kernel keeps the first 15 characters of a process's name.
_PROGRAMS = (
    (re.compile(r"vllm-router"), "vllm-router", Role.ROUTER),
    (re.compile(r"vllm$|VLLM::|ray::RayWorker"), "vllm", Role.ENGINE),
    (re.compile(r"sglang"), "sglang", Role.ENGINE),
    (re.compile(r"lmcache_(?:server|experim)"), "lmcache_server", Role.LEGACY_SERVER),
    (re.compile(r"lmcache$"), "lmcache", Role.MP_SERVER),
    (re.compile(r"redis-server"), "redis", Role.STORE),
    (re.compile(r"valkey-server"), "valkey", Role.STORE),
    (re.compile(r"python|pt_main_thread"), "python", Role.UNKNOWN),
)


def read(document: Document, intake: Intake) -> bool:
    kills = [
        (match, program, role)
        for match in _KILLED.finditer(document.text)
        for pattern, program, role in _PROGRAMS
        if pattern.match(match[2])
    ]
    for match, program, role in kills[-_MOST_KILLS:]:
        origin = document.origin(match.start())
        ended = Termination("OOMKilled", _KILLED_EXIT_CODE, origin)
        instance = Instance(f"{match[2]} (pid {match[1]})", origin, last_termination=ended)
        intake.sightings.append(replace(document.component(role, Basis.SIGNALS, program), instances=[instance]))
    return bool(kills)


def is_journal(start: str) -> bool:
    return bool(_JOURNAL_LINE.search(start))


def watching(blocks: Iterable[bytes], log: Document, intake: Intake) -> Iterator[bytes]:
    """Passes on the blocks of a long journal, reading the kernel's lines in them."""
    line, unfinished = 1, b""
    for block in blocks:
        data = unfinished + block
        end = data.rfind(b"\n") + 1 or len(data)
        if _FRAGMENT.encode() in data:
            read(replace(log, text=data[:end].decode(errors="replace"), first_line=line), intake)
        line, unfinished = line + data.count(b"\n"), data[end:]
        yield block
    read(replace(log, text=unfinished.decode(errors="replace"), first_line=line), intake)
