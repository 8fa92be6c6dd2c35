"""A container's log: its start, where settings and failures to initialise stand, and its end. Both are bounded."""

import re
import time
from collections.abc import Iterator

from msgspec.structs import replace

from kvdoctor import limits
from kvdoctor.collectors.kube.api import KubeApi
from kvdoctor.collectors.kube.digests import source_of
from kvdoctor.collectors.kube.resources import PODS
from kvdoctor.collectors.log_ageing import Ageing
from kvdoctor.model import Component, LogEvent
from kvdoctor.readers.logs.scanning import LogScanner, scan
from kvdoctor.upstream.signatures import signatures_by_id

HEAD_BYTES = 512 * 1024
TAIL_LINES = 2000
_TAIL_BYTES = 2 * limits.MIB
_PATIENCE = 30.0
_STAMPED = re.compile(rb"(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)(?:\.(\d+))?(Z|[+-]\d\d:\d\d) (.*)", re.DOTALL)


class PodLog:
    """One life of one container. After the first reading, only new lines are asked for. Methods raise ApiError."""

    def __init__(self, api: KubeApi, namespace: str, pod: str, container: str, site_files: tuple[str, ...]) -> None:
        self._site_files = site_files
        self._api = api
        self._path = f"{PODS.path(namespace, pod)}/log"
        self._container = container
        self._source = f"{source_of('Pod', namespace, pod)} log of {container}"
        self._previous: list[LogEvent] | None = None
        self._start_over()

    def current(self) -> list[Component]:
        tail = {"tailLines": TAIL_LINES, "limitBytes": _TAIL_BYTES}
        if self._since:
            self._feed(self._fetch(timestamps="true", sinceTime=self._since, **tail), may_skip=True)
        else:
            self._start_over()
            head = self._fetch(timestamps="true", limitBytes=HEAD_BYTES)
            cut_short = len(head) >= HEAD_BYTES
            self._feed(head[: head.rfind(b"\n") + 1] if cut_short else head, may_skip=False)
            if cut_short:
                self._feed(self._fetch(timestamps="true", **tail), may_skip=True)
        components = self._scanner.components()
        self._ageing.keep_current(components, self._lines, time.monotonic())
        return [replace(each, events=list(self._still_true(each.events))) for each in components]

    def previous(self) -> list[LogEvent]:
        """How the life before this one ended."""
        if self._previous is None:
            text = self._fetch(previous="true", tailLines=TAIL_LINES, limitBytes=_TAIL_BYTES)
            found = scan([text], f"{self._source} (previous, last {TAIL_LINES} lines)", "", site_files=self._site_files)
            self._previous = [event for component in found for event in component.events]
        return self._previous

    def _start_over(self) -> None:
        self._scanner = LogScanner(self._source, "", site_files=self._site_files)
        self._ageing = Ageing(self._site_files)
        self._latest = b""
        self._since = ""
        self._lines = 0
        self._unread_after = 0
        """The number of the last line before the latest stretch that was not read."""

    def _fetch(self, **query: str | int) -> bytes:
        text = bytearray()
        for chunk in self._api.stream(self._path, {"container": self._container, **query}, _PATIENCE):
            text += chunk
            if len(text) > _TAIL_BYTES:
                break
        return bytes(text)

    def _feed(self, text: bytes, may_skip: bool) -> None:
        """The stamps tell which lines were read before, since `sinceTime` counts whole seconds."""
        lines, read_until, fresh = text.removesuffix(b"\n").split(b"\n") if text else [], self._latest, []
        for line in lines:
            if not (stamped := _STAMPED.match(line)):
                fresh.append(line)
            elif (stamp := stamped[1] + (stamped[2] or b"").ljust(9, b"0")) > read_until:
                fresh.append(stamped[4])
                if stamp > self._latest:
                    self._latest, self._since = stamp, (stamped[1] + stamped[3]).decode()
        if may_skip and len(fresh) >= TAIL_LINES:
            self._unread_after = self._lines
        if fresh:
            self._scanner.feed(b"\n".join(fresh) + b"\n")
        self._lines += len(fresh)

    def _still_true(self, events: list[LogEvent]) -> Iterator[LogEvent]:
        """A fault that can heal, and was last seen before lines that were not read, may have healed in them."""
        for event in events:
            signature = signatures_by_id(self._site_files).get(event.signature)
            if not (signature and signature.cleared_by and event.last_line <= self._unread_after):
                yield event
