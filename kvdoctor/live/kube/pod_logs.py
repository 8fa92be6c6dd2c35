"""A container's log, read once from its start and then as it grows, since a lasting fault may be logged only once."""

import re
import time
from collections.abc import Iterator

from kvdoctor.inputs.logs.scanning import LogScanner, scan
from kvdoctor.live.kube.api import KubeApi
from kvdoctor.live.kube.digests import source_of
from kvdoctor.live.kube.resources import PODS
from kvdoctor.model import Component, LogEvent, limits
from kvdoctor.syntax.logs.exports import WholeLines

MOST_BYTES = 64 * limits.MIB
"""Of one reading. By default the kubelet keeps 10 MiB."""
TAIL_LINES = 2000
_BATCH_BYTES = limits.MIB // 4
_PATIENCE = 30.0
_STAMP = re.compile(rb"(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)(?:\.(\d+))?(Z|[+-]\d\d:\d\d) ")


class PodLog:
    """One life of one container. After the first reading, only new lines are asked for. Methods raise ApiError."""

    def __init__(self, api: KubeApi, namespace: str, pod: str, container: str, site_files: tuple[str, ...]) -> None:
        self._site_files = site_files
        self._api = api
        self._path = f"{PODS.path(namespace, pod)}/log"
        self._container = container
        self._source = f"{source_of('Pod', namespace, pod)} log of {container}"
        self._previous: list[LogEvent] | None = None
        self._scanner = LogScanner(self._source, "", site_files=site_files)
        self._latest = b""
        self._since = ""
        self.has_unread_lines = False

    def current(self) -> list[Component]:
        if not self._since:
            self._scanner = LogScanner(self._source, "", site_files=self._site_files)
        if not self._read():
            self.has_unread_lines = True
            # Never with limitBytes, which would cut off the newest of these lines.
            self._read(tailLines=TAIL_LINES)
        return self._scanner.components()

    def previous(self) -> list[LogEvent]:
        """How the life before this one ended."""
        if self._previous is None:
            blocks = self._blocks(previous="true", tailLines=TAIL_LINES, timestamps="true")
            found = scan(blocks, f"{self._source} (previous, last {TAIL_LINES} lines)", "", site_files=self._site_files)
            self._previous = [event for component in found for event in component.events]
        return self._previous

    def _read(self, **query: str | int) -> bool:
        """Whether it reached the end."""
        size, read_until, deadline = 0, self._latest, time.monotonic() + _PATIENCE
        for block in self._blocks(timestamps="true", **({"sinceTime": self._since} if self._since else {}), **query):
            size += len(block)
            self._feed(_after(read_until, block))
            if size >= MOST_BYTES or time.monotonic() > deadline:
                return False
        return True

    def _blocks(self, **query: str | int) -> Iterator[bytes]:
        lines, pending = WholeLines(), bytearray()
        for chunk in self._api.stream(self._path, {"container": self._container, **query}, _PATIENCE):
            pending += chunk
            if len(pending) >= _BATCH_BYTES:
                yield lines.of(bytes(pending))
                pending.clear()
        yield lines.of(bytes(pending)) + lines.rest()

    def _feed(self, lines: bytes) -> None:
        self._scanner.feed(lines)
        last = _STAMP.match(lines, lines.rfind(b"\n", 0, -1) + 1)
        if last and _sortable(last) > self._latest:
            self._latest, self._since = _sortable(last), (last[1] + last[3]).decode()


def _after(read_until: bytes, lines: bytes) -> bytes:
    """Without the lines that were read before, since `sinceTime` counts whole seconds."""
    start = 0
    while (stamp := _STAMP.match(lines, start)) and _sortable(stamp) <= read_until:
        start = lines.index(b"\n", start) + 1
    return lines[start:]


def _sortable(stamp: re.Match[bytes]) -> bytes:
    return stamp[1] + (stamp[2] or b"").ljust(9, b"0")
