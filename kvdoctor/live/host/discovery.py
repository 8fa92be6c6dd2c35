"""Finding the servers among the machine's processes."""

import time
from collections import defaultdict
from collections.abc import Iterator

from msgspec import Struct

from kvdoctor.errors import KvdoctorError
from kvdoctor.live.host.procfs import Proc, Status
from kvdoctor.products.base import Program
from kvdoctor.products.programs import executable_name, find_program
from kvdoctor.products.vllm.product import VLLM

_FULL_SCAN_SECONDS = 30
"""Between full scans, only servers and newer processes are read."""
_VLLM_TITLE = "VLLM::"


class Found(Struct, frozen=True):
    pid: int
    status: Status
    program: Program
    words: list[str]
    first_argument: int | None
    """None when the words are not the server's arguments: a title that it set, or a script that embeds it."""
    family: list[int]
    """Itself and its workers."""

    @property
    def life(self) -> str:
        return f"{self.pid}@{self.status.start_ticks}"


class ProcessTable:
    def __init__(self, proc: Proc) -> None:
        self._proc = proc
        self._bystanders: dict[int, Status] = {}
        self._scanned_at = -float("inf")

    def servers(self) -> list[Found]:
        statuses, commands = self._scan()
        children = defaultdict(list)
        for pid, status in statuses.items():
            children[status.parent].append(pid)
        programs = {pid: known for pid, words in commands.items() if (known := _program(words))}
        for pid in commands.keys() - programs.keys():
            # vLLM's own processes give away the script that embeds it.
            parent = statuses[pid].parent
            words = self._proc.command(parent)
            if parent in statuses and executable_name(words[0]).startswith("python") and not _is_worker(words):
                programs.setdefault(parent, (VLLM, None))
                commands.setdefault(parent, words)
        found: list[Found] = []
        for pid, (program, first_argument) in sorted(programs.items()):
            above = (programs[each][0] for each in _ancestors(pid, statuses) if each in programs)
            if program not in above:
                others = {each for each, (other, _) in programs.items() if other is not program}
                family = list(_family(pid, children, others))
                found.append(Found(pid, statuses[pid], program, commands[pid], first_argument, family))
        return found

    def _scan(self) -> tuple[dict[int, Status], dict[int, list[str]]]:
        """Every process's status, and the command lines that matter."""
        try:
            pids = self._proc.pids()
        except OSError as error:
            raise KvdoctorError(f"{self._proc.root} cannot be listed: {error.strerror}; --host needs Linux") from None
        full = time.monotonic() - self._scanned_at >= _FULL_SCAN_SECONDS
        statuses = {} if full else {pid: status for pid, status in self._bystanders.items() if pid in pids}
        commands = {}
        for pid in pids - statuses.keys():
            if status := self._proc.status(pid):
                statuses[pid] = status
                words = self._proc.command(pid)
                if _program(words) or words[0].startswith(_VLLM_TITLE):
                    commands[pid] = words
        if full:
            self._bystanders = {pid: status for pid, status in statuses.items() if pid not in commands}
            self._scanned_at = time.monotonic()
        return statuses, commands


def _program(words: list[str]) -> tuple[Program, int | None] | None:
    if words[0].startswith(f"{_VLLM_TITLE}APIServer"):
        return VLLM, None
    if len(words) == 1 and " " in words[0]:
        titled = find_program(words[0].split())
        return (titled[0], None) if titled else None
    return find_program(words)


def _is_worker(words: list[str]) -> bool:
    return any(word.startswith("--multiprocessing-fork") for word in words)


def _ancestors(pid: int, statuses: dict[int, Status]) -> Iterator[int]:
    seen = {pid}
    while (pid := statuses[pid].parent) in statuses and pid not in seen:
        seen.add(pid)
        yield pid


def _family(pid: int, children: dict[int, list[int]], other_servers: set[int]) -> Iterator[int]:
    seen, waiting = set(other_servers), [pid]
    while waiting:
        if (member := waiting.pop()) not in seen:
            seen.add(member)
            yield member
            waiting += children.get(member, [])
